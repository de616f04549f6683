"""Imports libraries in a new fork server, and refuses those whose import forks must not share."""

import gc
import os
import random
import re
import sys
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from importlib import import_module
from itertools import takewhile
from types import CodeType, ModuleType
from typing import Any

from headrace.sdk.core import loading
from headrace.system import host
from headrace.worker import inputs, process_tree
from headrace.worker.forkserver import huge_pages, page_map, reuse
from headrace.worker.forkserver.profiles import package_of
from headrace.worker.inputs import Input
from headrace.worker.messages import Environment, Import, Refused
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.import_log import TASK_VARIABLES, file_of
from headrace.worker.runner.state import ProcessState

#: These must be imported by the process that uses them, for reasons that their import does not show.
_NEVER = frozenset({"django", "eventlet", "gevent", "jax", "jpype", "mpi4py", "tensorflow"})
#: A fork works without these threads. They return freed memory to the system, and delete Polars' old spill files.
_OPTIONAL_THREADS = frozenset({"jemalloc_bg_thd", "polars-ooc-clea"})
#: Values that hold the time of an import or a random one, and that no task's result depends on.
_HARMLESS = frozenset(
    {
        "numpy.f2py.rules.generationtime",
        # Sentinels, which need only differ from the other values in their process.
        "google.cloud.pubsub_v1.subscriber._protocol.helper_threads.STOP",
        "torch.distributed._composable.contract.REGISTRY_KEY",
        "torch.distributed._composable.contract.STATE_KEY",
        # Part of a User-Agent header.
        "transformers.utils.hub.SESSION_ID",
    }
)
#: How long a thread may take to name itself or to go, in seconds.
_THREAD_WAIT = 1.0
#: While large imports go on, this many bytes are reserved each time that they have made this many small objects.
_RESERVATION, _OBJECTS_A_RESERVATION = 8 << 20, 70_000
_AIRFLOW_MODULE = re.compile(r"(?:airflow|headrace)(?![^ .])")
#: The first word of the state of NumPy's global generator, while its seed is the system's.
_NUMPY_UNSEEDED = 0x80000000


def preload(state: ProcessState, client: TaskClient, imports: Sequence[Import]) -> Refused | None:
    """Make the imports. After a refusal this process must exit, since an import cannot be undone."""
    state.library_inputs += (*installation(state), inputs.until(_next_hour()))
    watch, state.library_variables = _Watch(state, client), state.library_variables or {}
    for each in imports:
        if each.name not in sys.modules and (reason := watch.attempt(each)):
            return Refused(each.name, reason, tuple(_dependencies(state, each)))
        for name, _ in state.imports.changes():
            state.library_variables.setdefault(name, package_of(each.name))
    state.library_inputs += tuple(watch.files.values())
    state.needed_variables |= {pair for each in imports for pair in each.environment}
    _skip_needless_finalizers()
    huge_pages.collapse(own_share=0.5)
    return None


def _skip_needless_finalizers() -> None:
    """At exit PyTorch unregisters its operators, which takes longer than a fork and changes nothing outside it."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        if (pending := finalizer.peek()) and getattr(pending[1], "__module__", None) == "torch.library":
            finalizer.atexit = False


def installation(state: ProcessState) -> Iterator[Input]:
    """The package folders, whose time stamps change when a package is installed, upgraded or removed."""
    return (inputs.of_path("stat", root) for root in state.imports.roots if root.endswith("-packages/"))


def fit_environment(state: ProcessState, expected: tuple[bytes, ...]) -> bool:
    """Whether the load has set the variables that the libraries were imported with, and only the `expected` others."""
    if state.library_variables is None:
        return True
    changes = state.imports.changes()
    others = {name for name, _ in changes} - state.library_variables.keys()
    return state.needed_variables.issubset(changes) and others.issubset(expected)


def _next_hour() -> float:
    """A library may keep the date or the hour of its import, in UTC or in local time."""
    now = time.time()
    return now + min(3600 - (now + offset) % 3600 for offset in (0, time.localtime(now).tm_gmtoff))


def _dependencies(state: ProcessState, refused: Import) -> Iterator[Import]:
    """The other packages that a refused one imports, which may be held without it."""
    package = _package(refused.name)
    for entry in state.imports.entries:
        for importer, name in entry.nested:
            if _package(importer) == package != _package(name) and state.imports.is_installed(file_of(name)):
                yield Import(name, refused.environment)


def _package(module: str) -> str:
    return module.partition(".")[0]


def set_variables(pairs: Iterable[tuple[bytes, bytes | None]]) -> None:
    """Set environment variables, and delete those whose value is None."""
    for name, value in pairs:
        os.environb.pop(name, None) if value is None else os.environb.update({name: value})


@contextmanager
def _variables_set(environment: Environment) -> Iterator[None]:
    """Those that have the value already were set by a library, and stay."""
    before = tuple((name, os.environb.get(name)) for name, value in environment if os.environb.get(name) != value)
    set_variables(environment)
    yield
    set_variables(before)


class _Watch:
    """Gathers the evidence on each import."""

    def __init__(self, state: ProcessState, client: TaskClient) -> None:
        self._state, self._client = state, client
        #: The files outside the installation that imports have read.
        self.files: dict[bytes, Input] = {}
        self._is_on = self._uses_airflow = False
        self._reason: str | None = None
        self._drawn: list[bytes] = []
        self._temporary: list[str] = []
        self._shared_mappings = page_map.shared_mappings()
        self._reserve_at = sys.getallocatedblocks() + _OBJECTS_A_RESERVATION // 4
        sys.addaudithook(self._audit)

    def attempt(self, wanted: Import) -> str | None:
        """Import a module, and say why forks must not share it, if they must not."""
        last, descriptors, began = next(reversed(sys.modules)), reuse.open_files(), time.time()
        self._state.imports.entries.clear()
        self._uses_airflow, dags = False, len(loading.registered)
        gc.freeze()
        try:
            with _variables_set(wanted.environment), self._watching():
                import_module(wanted.name)
        except (Exception, SystemExit) as error:
            return f"it cannot be imported on its own ({type(error).__name__})"
        names = list(takewhile(last.__ne__, reversed(sys.modules)))
        files = {name: file_of(name) for name in names}
        if listed := (_NEVER | set(self._state.settings.never_preload)).intersection([*names, *map(_package, names)]):
            return f"{min(listed)} is never preloaded"
        if own := [name for name, file in files.items() if file and not self._state.imports.is_installed(file)]:
            return f"it imports your module {own[0]}"
        if threads := _lasting_threads():
            return f"its import starts a thread ({min(threads)})"
        if process_tree.has_children():
            return "its import starts a process"
        if page_map.shared_mappings() - self._shared_mappings:
            return "its import makes shared memory, such as a lock of multiprocessing"
        left_open = reuse.open_files() - descriptors
        if not all(reuse.may_be_reopened(each) for each, _ in left_open) or any(map(os.path.exists, self._temporary)):
            return "its import leaves a file or a socket open, or a temporary file behind"
        self._state.read_only_files |= left_open
        for descriptor, _ in left_open:
            self._note_read(os.readlink(f"/proc/self/fd/{descriptor}"))
        if (numpy := sys.modules.get("numpy.random")) and numpy.get_state()[1][0] != _NUMPY_UNSEEDED:
            return "its import seeds or uses NumPy's random numbers"
        installed = [
            name
            for name, file in files.items()
            if file and _package(name) not in sys.stdlib_module_names and not loading.is_own_file(file)
        ]
        if self._uses_airflow or len(loading.registered) > dags:
            self._state.extensions += (wanted.name,)
        self._state.preloaded |= dict.fromkeys(installed, wanted)
        return self._reason or self._kept_value([sys.modules[name] for name in installed], began)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        def note(reason: str) -> None:
            self._reason = self._reason or reason

        def variable(_: object, name: object) -> None:
            if isinstance(name, str) and name.startswith(TASK_VARIABLES):
                note(f"its import reads {name}")

        def seeded(generator: random.Random, a: object = None, *_: object, **__: object) -> None:
            if a is None and type(generator) is not random.SystemRandom:
                self._state.generators.append(generator)

        with ExitStack() as stack:
            for owner, name, before, after in (
                (self._client, "call", lambda _: note("its import reads a Variable or a Connection"), None),
                (type(os.environ), "__getitem__", variable, None),
                (random.Random, "seed", seeded, None),
                (random, "seed", lambda *_, **__: note("its import seeds random numbers"), None),
                (os, "urandom", None, self._drawn.append),
                (random, "_urandom", None, self._drawn.append),
            ):
                stack.enter_context(reuse.observed(owner, name, before, after))
            self._is_on = True
            yield
            self._is_on = False

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event == "import" and (count := sys.getallocatedblocks()) >= self._reserve_at:
            self._reserve_at = count + _OBJECTS_A_RESERVATION
            huge_pages.reserve(_RESERVATION)
        elif event == "exec" and isinstance(code := arguments[0], CodeType) and not self._uses_airflow:
            is_provider = "/airflow/providers/" in code.co_filename or loading.is_own_file(code.co_filename)
            self._uses_airflow = not is_provider and _imports_airflow(code)
        elif event == "socket.connect":
            self._reason = "its import opens a connection"
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._temporary.append(arguments[0])
        elif event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            self._is_on = False
            self._note_read(os.path.abspath(os.fsdecode(arguments[0])))
            self._is_on = True

    def _note_read(self, path: str) -> None:
        if not (self._state.imports.is_installed(path) or path.startswith(reuse.KERNEL_FILES) or ".pyc" in path):
            self.files.setdefault(os.fsencode(path), inputs.of_path("content", path))

    def _kept_value(self, modules: list[ModuleType], began: float) -> str | None:
        """Look for the time of the import, or for a random value, among what it has left in memory."""
        if not modules:
            return None
        now, year = time.time(), datetime.now().year
        objects = gc.get_referents(*gc.get_objects())
        # The collector does not list a dict that holds only plain values.
        objects += gc.get_referents(*(each for each in objects if type(each) is dict and not gc.is_tracked(each)))
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, datetime)}
        renewed = getattr(sys.modules.get(reuse.DBT_INVOCATION), "_INVOCATION_STARTED_AT", None)
        moments = (each for each in objects if type(each) in kinds and each is not renewed)
        if any(each.microsecond and abs(each.year - year) <= 1 for each in moments):
            return "its import keeps the current time"
        minutes = {time.strftime("%Y%m%d%H%M", f(at)) for f in (time.gmtime, time.localtime) for at in (began, now)}
        tokens = [each[:5].hex() for each in self._drawn if len(each) > 4]
        for module in modules:
            for name, value in list(vars(module).items()):
                kind, place = type(value), f"{module.__name__}.{name}"
                if place in _HARMLESS or (name.startswith("_") and kind.__name__ != "Generator"):
                    continue
                text = str(value)[:200] if kind is str or kind.__name__ == "UUID" else ""
                text = value[:100].hex() if kind is bytes else text
                digits = "".join(filter(str.isdigit, text))
                if (kind in (int, float) and int(began) <= value <= now) or any(each in digits for each in minutes):
                    return f"its import keeps the current time in {place}"
                is_generator = kind.__name__ in ("Generator", "RandomState") and kind.__module__.startswith("numpy")
                if any(is_generator or each in text.replace("-", "") for each in tokens):
                    return f"its import keeps a random value in {place}"
        return None


def _imports_airflow(code: CodeType) -> bool:
    """Whether a module's code, or that of a function in it, names one of Airflow's or Headrace's modules."""
    parts = [code]
    for part in parts:
        parts += [each for each in part.co_consts if type(each) is CodeType]
    return bool(_AIRFLOW_MODULE.search(" ".join(name for part in parts for name in part.co_names)))


def _lasting_threads() -> set[str]:
    """The threads that a fork would lack. Those that stop for a fork and start again on demand (OpenBLAS) are fine."""
    if not host.other_threads() - _OPTIONAL_THREADS:
        return set()
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    deadline = time.monotonic() + _THREAD_WAIT
    while (threads := host.other_threads() - _OPTIONAL_THREADS) and time.monotonic() < deadline:
        time.sleep(0.005)
    return threads
