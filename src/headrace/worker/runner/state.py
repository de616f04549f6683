"""The state of a fork server or of a job's process. A fork starts with a copy of its parent's."""

from dataclasses import dataclass, field
from random import Random

from headrace.model.jobs import Job
from headrace.sdk.task_runtime.task_instance import TaskInstance
from headrace.settings import Settings
from headrace.worker.inputs import Input
from headrace.worker.messages import Import
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.import_log import ImportLog
from headrace.worker.runner.loader import Loaded, Unfinished
from headrace.worker.runner.yaml_cache import YamlCache


@dataclass(slots=True)
class ProcessState:
    """Made once in the root fork server, and passed to all that runs in its forks."""

    settings: Settings
    #: Descriptors that fork servers keep open to show that they are alive. A job closes them.
    held: list[int]
    imports: ImportLog = field(default_factory=ImportLog)
    yaml: YamlCache = field(default_factory=YamlCache)
    #: For each preloaded module of an installed package, the import that led to it.
    preloaded: dict[str, Import] = field(default_factory=dict)
    #: See `Serving.extensions`.
    extensions: tuple[str, ...] = ()
    #: What the preloaded libraries were built from, and the variables that the user's code had set for them.
    library_inputs: tuple[Input, ...] = ()
    needed_variables: set[tuple[bytes, bytes | None]] = field(default_factory=set)
    #: The variables that the libraries set themselves, each with its package. None if no library is preloaded.
    library_variables: dict[bytes, str] | None = None
    #: The libraries' random number generators, which each fork seeds again.
    generators: list[Random] = field(default_factory=list)
    #: The files that the libraries have left open for reading, which each fork opens again.
    read_only_files: set[tuple[int, int]] = field(default_factory=set)
    #: The load that its parent made for it, or the start of one, and what that was built from.
    load: Loaded | Unfinished | None = None
    load_inputs: tuple[Input, ...] = ()
    #: Its mappings before its job began, if it is to list the pages that the job uses.
    mappings: bytes = b""
    load_seconds: float = 0.0
    #: The bytes that a fork of this process begins with.
    shared_memory: int = 0
    #: Set in a job's process, and so also in the processes that the job forks.
    client: TaskClient | None = None
    job: Job | None = None
    #: The task instance whose code is running.
    running: TaskInstance | None = None
    #: Why the job was stopped, if it was.
    stopped: BaseException | None = None
