"""Runs a DAG file one top-level statement at a time, and records its inputs until it does something unknown."""

import ast
import builtins
import os
import sys
import time
import traceback
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from itertools import islice, takewhile
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

from msgspec.structs import replace

from headrace.model.calls import Call, GetConnection, GetVariable
from headrace.model.errors import HeadraceError
from headrace.model.load_report import SlowLine
from headrace.sdk.core import loading, runtime
from headrace.worker import inputs
from headrace.worker.forkserver import reuse
from headrace.worker.inputs import Input
from headrace.worker.messages import Trace
from headrace.worker.runner import loader, yaml_cache
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.state import ProcessState
from headrace.worker.tracing import instrumenting, purity

#: Modules that may call native functions which others may not, by the start of those functions' names.
_ALLOWED_IN: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("importlib._bootstrap", "importlib._bootstrap_external", "zipimport", __name__), ("",)),
    **dict.fromkeys(("_frozen_importlib", "_frozen_importlib_external"), ("",)),
    # The time and the process of a log record go only to the log.
    "logging": ("time.", "posix.getpid"),
    # So do Cosmos' timings of its own steps.
    **dict.fromkeys(("cosmos.cache", "cosmos.converter", "cosmos.dbt.graph"), ("time.perf_counter", "posix.getpid")),
    # It empties its cache of file systems in a new process.
    "fsspec.spec": ("posix.getpid",),
    # It formats fixed dates to learn the locale's names.
    "_strptime": ("time.",),
    yaml_cache.__name__: ("_pickle.",),
}
#: Functions that read the clock and keep only the date.
_DATE_ONLY = {
    ("pendulum", "today"),
    ("headrace.compat.legacy.helpers", "days_ago"),
    ("dateutil.parser._parser", "parse"),
}
#: Functions of `os.path` and `pathlib` that use only a file's type. A folder's other facts change with its files.
_TYPE_ONLY = {"exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir", "is_symlink", "realpath"}
_TYPE_ONLY |= {"_joinrealpath", "resolve"}
#: Audit events of native classes that the standard library calls.
_EVENTS = {"socket": "uses the network", "subprocess": "starts a process", "ctypes": "uses ctypes", "mmap": "uses mmap"}
#: Values of these types cannot be called, or are Python code, which the profiler follows.
_NOT_NATIVE = purity.PLAIN_TYPES | {FunctionType, int}
_PARSING = "uses get_parsing_context()"


class Tracer:
    """Alters the process for good. `finish` is given the result, and must end the process."""

    def __init__(self, state: ProcessState, client: TaskClient, file: str, finish: Callable[[Trace], NoReturn]) -> None:
        self._state, self._client, self._file, self._finish = state, client, file, finish
        self._inputs: dict[tuple[str, bytes], Input] = {}
        #: How many statements have run safely and left no file open, and how many inputs they had.
        self._safe = (0, 0)
        self._line = 0
        self._is_paused = True
        self._followed = {file}
        self._names: dict[tuple[object, str], tuple[str, str | None]] = {}
        self._safe_classes: set[int] = set()
        #: Keeps those classes alive, so that no other gets the id of one.
        self._classes: list[object] = []

    def run(self) -> NoReturn:
        """Trace the file."""
        self._note_path("content", self._file)
        source = loader.read(self._file)
        module, files = loader.new_module(self._state.settings, self._file), reuse.open_files()
        if (max_age := loader.max_load_age(source)) is not None:
            self._finish(Trace(max_age=max_age))
        statements = ast.parse(source, self._file).body
        flags = loader.future_flags(statements)
        self._install()
        for count, statement in enumerate(statements, 1):
            self._line = statement.lineno
            code = loader.compile_statements([instrumenting.instrumented(statement)], self._file, flags, count == 1)
            with self._tracing():
                exec(code, vars(module))
            if reuse.open_files() == files:
                self._safe = (count, len(self._inputs))
        if self._safe[0] < len(statements):
            self._line = statements[self._safe[0]].lineno
            self._stop("leaves a file open")
        self._line = 0
        with self._tracing():
            loader.Loaded.of(module, source)
        self._finish(replace(self._trace(len(statements), len(self._inputs)), is_whole=True))

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        self._is_paused = False
        try:
            yield
        except BaseException as error:
            self._stop(f"raised {type(error).__name__}")
        self._is_paused = True

    def _trace(self, statements: int, count: int) -> Trace:
        found = dict(islice(self._inputs.items(), count))
        # Reading a file shows that it exists.
        kept = [each for (kind, path), each in found.items() if kind != "access 0" or ("content", path) not in found]
        return Trace(statements, tuple(kept))

    def _stop(self, effect: str) -> NoReturn:
        self._is_paused = True
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
        places = [(file, line) for file, line in frames if loader.is_users_file(file, self._file)]
        line = next((line for file, line in places if file == self._file), self._line)
        within = "{}:{}".format(*places[0]) if places and places[0][0] != self._file else None
        self._finish(replace(self._trace(*self._safe), slow_line=SlowLine(line or None, effect, within)))

    def _install(self) -> None:
        tracer, get_code, call = self, SourceFileLoader.get_code, self._client.call

        class Parsing:
            def __getattr__(self, name: str) -> NoReturn:
                tracer._stop(_PARSING)

            def __iter__(self) -> NoReturn:
                tracer._stop(_PARSING)

        def code_of(source_loader: SourceFileLoader, name: str) -> CodeType | None:
            if not loading.is_users_file(path := source_loader.path):
                return get_code(source_loader, name)
            self._note_path("content", path)
            self._followed.add(path)
            tree = instrumenting.instrumented(ast.parse(loader.read(path), path))
            return compile(tree, path, "exec", dont_inherit=True)

        def ask(request: Call[Any]) -> Any:
            if not isinstance(request, GetVariable | GetConnection):
                self._stop(f"asks the scheduler for {type(request).__name__}")
            try:
                result = call(typing.cast(Call[Any], request))
            except HeadraceError:
                # The file might catch this, and a refusal is not an input that a fork can check.
                self._stop("asks for a Variable or a Connection that is refused")
            self._note(inputs.of_call(request, result))
            return result

        self._parsing = runtime.parsing = Parsing()  # type: ignore[assignment]
        replacements: list[tuple[object, str, object]] = [
            (builtins, instrumenting.HOOK, self._seen),
            (SourceFileLoader, "get_code", self._paused(code_of)),
            (self._client, "call", self._paused(ask)),
            (self._client, "mask", self._paused(self._client.mask)),
            (builtins, "compile", self._compiling_templates()),
            (self, "find_spec", self._paused(self._note_import)),
            *((os, name, self._recording(name)) for name in ("stat", "lstat", "readlink", "access", "mkdir")),
        ]
        for owner, name, value in replacements:
            setattr(owner, name, value)
        sys.meta_path.insert(0, self)  # type: ignore[arg-type]
        sys.addaudithook(self._audit)
        sys.setprofile(self._profiler())

    def _compiling_templates(self) -> Callable[..., Any]:
        """`compile`, which now treats the code that Jinja makes of a template as the user's."""
        original, instrumented = compile, self._paused(lambda text: instrumenting.instrumented(ast.parse(text)))

        def compiling(source: Any, filename: Any, *args: Any, **options: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") == "jinja2.environment":
                self._followed.add(filename)
                source = instrumented(source)
            return original(source, filename, *args, **options)

        return compiling

    def _paused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function that runs without being traced."""

        def paused(*args: Any, **options: Any) -> Any:
            was_paused, self._is_paused = self._is_paused, True
            # The profiler slows all code, even while it ignores it.
            profile = sys.getprofile()
            sys.setprofile(None)
            try:
                return function(*args, **options)
            finally:
                sys.setprofile(profile)
                self._is_paused = was_paused

        return paused

    def _profiler(self) -> Callable[[FrameType, str, Any], None]:
        """The function for `sys.setprofile`. It is called some fifty times for each task, so it must be quick."""
        followed, parsing = self._followed, self._parsing
        # Native functions that have been found harmless wherever they are called.
        harmless: set[object] = set()

        def profile(frame: FrameType, event: str, value: Any) -> None:
            if event == "call":
                if frame.f_code.co_filename not in followed and not self._is_paused:
                    self._enter(frame)
            elif event == "c_call":
                owner = value.__self__
                if type(owner) in purity.PLAIN_TYPES or value in harmless or self._is_paused:
                    return
                if self._check_native(frame, value) and type(owner) is ModuleType:
                    harmless.add(value)
            elif value is parsing and not self._is_paused:
                self._stop(_PARSING)

        return profile

    def _check_native(self, frame: FrameType, function: Any) -> bool:
        """Stop unless this code may call the native function, and say whether any code may."""
        owner = function.__self__
        key = (id(owner) if issubclass(type(owner), (type, ModuleType)) else type(owner), function.__qualname__)
        if (known := self._names.get(key)) is None:
            self._classes.append(owner if type(key[0]) is int else None)
            known = self._names[key] = (name := purity.builtin_name(function), purity.effect_of(name))
        if known[1] and not known[0].startswith(_ALLOWED_IN.get(frame.f_globals.get("__name__", ""), ())):
            self._call_native(frame, known[0], known[1])
        return not known[1]

    def _enter(self, frame: FrameType) -> None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        if loading.is_users_file(code.co_filename):
            self._stop(f"runs {code.co_filename} without importing it")
        if code.co_name == "<module>" and module.partition(".")[0] in self._state.settings.never_preload:
            self._stop(f"imports {module}, which is not preloaded")
        if code.co_filename.startswith("<") or purity.is_followed(module):
            if code.co_name != "<module>":
                self._followed.add(code.co_filename)
        elif code.co_name == "<module>":
            self._stop(f"imports {module}, which is not preloaded")
        # Any package may add an import finder, or import its own modules on first use.
        elif not ("find_spec" in code.co_qualname or code.co_name in ("find_module", "__getattr__")):
            self._stop(f"calls {module}.{code.co_qualname}")

    def _call_native(self, frame: FrameType, name: str, effect: str) -> None:
        # The user's own function may use the time, even when one that keeps only the date has called it.
        frames = takewhile(lambda each: not self._is_users(each[0]), traceback.walk_stack(frame))
        callers = {(each.f_globals.get("__name__"), each.f_code.co_name) for each, _ in frames}
        if name != "the date" and not (name == "datetime.datetime.now" and callers & _DATE_ONLY):
            self._stop(effect)
        self._note(inputs.until((time.time() // inputs.QUARTER_HOUR + 1) * inputs.QUARTER_HOUR))

    def _is_users(self, frame: FrameType) -> bool:
        return loader.is_users_file(frame.f_code.co_filename, self._file)

    def _seen(self, value: Any) -> Any:
        # The first test settles most values, and calls nothing that the profiler would be told of.
        if type(value) in _NOT_NATIVE or self._is_paused or not callable(value) or id(value) in self._safe_classes:
            return value
        self._is_paused = True
        names = purity.native_names(value)
        found = [(name, effect) for name in names if (effect := purity.effect_of(name))]
        if value is exec or value is eval:
            found = [(names[0], f"calls {value.__name__}")]
        if issubclass(type(value), type):
            # A class cannot be given a stand-in, since code may derive from it or test for it.
            if found:
                self._stop(found[0][1].replace("calls", "uses", 1))
            self._safe_classes.add(id(value))
            self._classes.append(value)
        is_date = names == ["datetime.date.today"] and not hasattr(getattr(value, "__self__", None), "hour")
        self._is_paused = False
        if not found:
            return value

        def stand_in(*args: Any, **options: Any) -> Any:
            self._paused(self._call_native)(sys._getframe(), "the date" if is_date else found[0][0], found[0][1])
            return value(*args, **options)

        return stand_in

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_paused:
            return
        self._is_paused = True
        if event == "open":
            self._open(arguments[0], arguments[2])
        elif event in ("os.listdir", "os.scandir"):
            # What an import looks for is noted by name, so that other files in the folder may come and go.
            if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                self._note_path("listing", "." if arguments[0] is None else arguments[0])
        elif event == "import" and arguments[1] and arguments[0] not in sys.stdlib_module_names:
            self._stop(f"imports {arguments[0]}, which is not preloaded")
        elif event != "socket.gethostname" and (effect := _EVENTS.get(event.partition(".")[0])):
            self._stop(effect)
        self._is_paused = False

    def _open(self, path: Any, flags: int) -> None:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._stop("writes a file")
        self._note_path("content", path)
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            self._stop(f"reads {os.fsdecode(path)}, which is not a regular file")

    def _recording(self, name: str) -> Callable[..., Any]:
        """A function of `os` that takes a path, and now notes it."""
        function, note = getattr(os, name), self._paused(self._note_status)

        def recording(path: Any, *args: Any, **options: Any) -> Any:
            if not self._is_paused:
                note(name, path, args, options, sys._getframe(1))
            return function(path, *args, **options)

        return recording

    def _note_status(
        self, name: str, path: Any, args: tuple[Any, ...], options: dict[str, Any], caller: FrameType
    ) -> None:
        callers = [frame for frame, _ in islice(traceback.walk_stack(caller), 3)]
        if options.keys() - {"follow_symlinks", "mode"} or (name == "access" and (options or not args)):
            self._stop(f"calls os.{name} with options")
        if caller.f_code.co_name == "getatime":
            self._stop("reads a file's time of access")
        kind = "lstat" if options.get("follow_symlinks") is False else name
        if name == "access":
            kind += f" {args[0]}"
        elif name == "mkdir":
            # Where something exists, as with `exist_ok` after the first time, it only finds that out.
            kind = "lstat type" if os.path.lexists(path) else self._stop("makes a folder")
        elif name != "readlink" and any(map(_needs_only_type, callers)):
            kind += " type"
        self._note_path(kind, path)

    def _note_import(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        for folder in list(sys.path if path is None else path):
            base = os.path.join(folder, name.rpartition(".")[2])
            self._note_path("access 0", f"{base}.py")
            self._note_path("access 0", base)
            if self._inputs.get(("access 0", os.fsencode(base)), inputs.until(0)).seen == (1,):
                self._note_path("access 0", f"{base}/__init__.py")

    def _note_path(self, kind: str, path: Any) -> None:
        if isinstance(path, int):
            self._stop("uses a file descriptor")
        whole = os.path.abspath(os.fsdecode(path))
        if f"{whole}/".startswith(reuse.KERNEL_FILES) and not whole.startswith("/dev/shm/"):
            self._stop(f"reads {whole}")
        if (kind, os.fsencode(path)) not in self._inputs and not self._state.imports.is_installed(whole):
            self._note(inputs.of_path(kind, path))

    def _note(self, found: Input) -> None:
        if self._inputs.setdefault((found.kind, found.subject), found) != found:
            self._stop("reads a value that changed during the load")


def _needs_only_type(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__")).partition(".")[0]
    return module in ("genericpath", "posixpath", "pathlib") and frame.f_code.co_name in _TYPE_ONLY
