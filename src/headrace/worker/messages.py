"""The messages between the supervisor and a job's process."""

from struct import calcsize
from typing import ClassVar, Literal

from msgspec import Struct, msgpack

from headrace.model.calls import AnyCall
from headrace.model.jobs import Attempt, Describe, Described, Ended, Job, JobFailed, Reply, Result, Stop
from headrace.model.load_report import SlowLine
from headrace.model.outcomes import Failed, Report
from headrace.model.spec import LoadError
from headrace.system.process_usage import Counters
from headrace.worker.inputs import Input

#: Environment variables that differ from the root fork server's. None stands for one that has been deleted.
Environment = tuple[tuple[bytes, bytes | None], ...]


class Compiled(Struct, frozen=True, tag="Compiled"):
    """A DAG file's bytes and its marshalled code, which is used only while the file still has those bytes."""

    source: bytes
    code: bytes


class Hints(Struct, frozen=True, array_like=True):
    """What a file's earlier jobs have left for its next."""

    compiled: Compiled | None = None
    #: See `YamlCache`.
    documents: dict[bytes, bytes] = {}
    #: The environment variables that its load is known to set.
    variables: tuple[bytes, ...] = ()
    #: For a description: the modules that have led other files to a large library.
    common: tuple[str, ...] = ()
    #: For a description: it is only to say which libraries the file begins by importing, if any.
    asks_for_libraries: bool = False


class Import(Struct, frozen=True, array_like=True):
    """A library's module, and the variables that the user's code had set as it was imported."""

    name: str
    environment: Environment = ()


class LedTo(Struct, frozen=True, array_like=True):
    """A module that a DAG file imports, a large library that this led to, and the library's number of modules."""

    module: str
    library: Import
    size: int


class Imported(Struct, frozen=True, array_like=True):
    """The libraries that a job imported itself, as its file loaded and afterwards."""

    at_load: tuple[Import, ...]
    in_task: tuple[Import, ...]
    #: The environment variables that the load set.
    variables: tuple[bytes, ...]
    #: How many modules these imports led to.
    modules: int
    large: tuple[LedTo, ...] = ()


class Measurements(Struct, frozen=True, array_like=True):
    """What a job has shown of its file."""

    load_seconds: float = 0.0
    imported: Imported | None = None
    #: The YAML that it parsed.
    documents: dict[bytes, bytes] = {}


class Pages(Struct, frozen=True, tag="Pages"):
    """Packed addresses that an attempt has used, for a spare to fault in. With none, the spare is to list its own."""

    #: The type code of an address.
    ADDRESS: ClassVar[str] = "L"

    written: bytes = b""
    read: bytes = b""

    @property
    def are_whole(self) -> bool:
        """Whether both can be unpacked. They come from one task's process, and must not break another's."""
        return not any(len(each) % calcsize(self.ADDRESS) for each in (self.written, self.read))


class Work(Struct, frozen=True, tag="Work"):
    """Do this job."""

    job: Job
    hints: Hints = Hints()


class ShareLoad(Struct, frozen=True, tag="ShareLoad"):
    """Load a file, and if that is safe to fork, become a fork server."""

    file: str
    dag_id: str
    hints: Hints
    #: Whether it will have enough forks to repay a copy of its memory in huge pages.
    is_wide: bool = False


class Preload(Struct, frozen=True, tag="Preload"):
    """Make these imports, and become a fork server, or say `Refused`."""

    imports: tuple[Import, ...]


class Refused(Struct, frozen=True, tag="Refused"):
    """Forks must not share the import of this module."""

    name: str
    reason: str
    #: The other packages that it imports.
    dependencies: tuple[Import, ...]


class TraceLoad(Struct, frozen=True, tag="TraceLoad"):
    """Trace a file's load, and say `Trace`."""

    file: str
    hints: Hints


class Trace(Struct, frozen=True, tag="Trace"):
    """How much of a file's load may be kept."""

    #: How many of its top-level statements do the same each time, while these inputs are unchanged.
    statements: int = 0
    inputs: tuple[Input, ...] = ()
    #: Whether that is all of them, and the cluster policies too. If not, what the next one does.
    is_whole: bool = False
    slow_line: SlowLine | None = None
    #: The file accepts a load that is this many seconds old, so it has not been traced.
    max_age: float | None = None

    @property
    def keeps_all(self) -> bool:
        """Whether a job has nothing of the file left to execute."""
        return self.is_whole or self.max_age is not None


class KeepLoad(Struct, frozen=True, tag="KeepLoad"):
    """Execute the part of a file that may be kept, and become a fork server."""

    file: str
    trace: Trace
    hints: Hints


class Stale(Struct, frozen=True, tag="Stale"):
    """What its fork server holds is out of date, so it has not carried out its order."""

    what: Literal["libraries", "variables", "load", "imports"]
    #: For "imports", which only a description gives: the modules that its `Hints` asked about.
    modules: tuple[str, ...] = ()


class HostTriggers(Struct, frozen=True, tag="HostTriggers"):
    """Say `Began`, then take any number of this file's triggers as `Work`, and say `Ended` for each."""

    file: str


class Serving(Struct, frozen=True, tag="Serving"):
    """This is now a fork server, and its socket takes requests to fork."""

    measured: Measurements = Measurements()
    #: Its libraries that use Airflow and are not providers. They may change DAGs, or define some.
    extensions: tuple[str, ...] = ()


class Asking(Struct, frozen=True, tag="Asking"):
    """A call for the owner."""

    serial: int
    call: AnyCall


class Mask(Struct, frozen=True, tag="Mask"):
    """Keep these out of the log. The process waits for the reply before it can print them."""

    serial: int
    secrets: list[str]


class Rendered(Struct, frozen=True, tag="Rendered"):
    """The task's rendered fields, for the owner to store. It has no reply."""

    fields: str


class Began(Struct, frozen=True, tag="Began"):
    """The file has loaded, so the task's time limit starts."""


class Printed(Struct, frozen=True, tag="Printed"):
    """Whole lines that a trigger has printed, and the name of its task's log."""

    log: str
    data: bytes


class Concluded(Struct, frozen=True, tag="Concluded"):
    """The task has ended with this report. Its callbacks run next, or if `report.called_back`, have just run."""

    report: Report


class Done(Struct, frozen=True, tag="Done", omit_defaults=True):
    """The job's result. The process has nothing more to do."""

    result: Result | Trace | Refused | Stale | None
    measured: Measurements = Measurements()
    #: Processes that it started are still alive. It stays until its socket closes, so that they can be found.
    has_descendants: bool = False
    #: What it has used, and the bytes that it shared with its fork server.
    used: tuple[Counters, int] | None = None
    pages: Pages | None = None


def failure_of(job: Job, reason: str) -> Result:
    """The result of a job that has failed for this reason."""
    if isinstance(job, Describe):
        return Described(error=LoadError(job.file, None, f"while the file loaded, {reason}"))
    return Report(Failed(reason)) if isinstance(job, Attempt) else JobFailed(reason)


ServerOrder = ShareLoad | Preload | TraceLoad | KeepLoad
ToChild = Work | ServerOrder | HostTriggers | Pages | Stop | Reply
FromChild = Compiled | Serving | Asking | Mask | Rendered | Began | Printed | Concluded | Done | Ended
TO_CHILD = msgpack.Decoder(ToChild)
FROM_CHILD = msgpack.Decoder(FromChild)
