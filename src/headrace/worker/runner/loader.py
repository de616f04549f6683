"""Executes a DAG file."""

import __future__

import ast
import codecs
import marshal
import math
import os
import re
import signal
import sys
import traceback
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from headrace.model.errors import HeadraceError
from headrace.model.spec import LoadError
from headrace.sdk import DAG
from headrace.sdk.core import loading, runtime
from headrace.sdk.extensions import policies
from headrace.sdk.task_runtime import failures
from headrace.settings import Settings
from headrace.worker.cpu_wait import Extensions
from headrace.worker.messages import Compiled
from headrace.worker.runner.client import TaskClient

_MAX_LOAD_AGE = re.compile(rb"^[ \t]*#[ \t]*headrace:(.*)", re.MULTILINE | re.IGNORECASE)
#: Those of the time limit, while a file is being executed.
_extensions: Extensions | None = None


class LoadTimeout(BaseException):
    """The file took too long to load."""


class FileFault(HeadraceError):
    """The file does not load, or is not the version that the job is for."""


class Loaded:
    """A file that has been executed."""

    def __init__(self, dags: list[DAG], source: bytes) -> None:
        self.dags, self.source, self.checksum = dags, source, zlib.crc32(source)
        self._by_id = {dag.dag_id: dag for dag in reversed(dags)}

    @classmethod
    def of(cls, module: ModuleType, source: bytes) -> "Loaded":
        """Find the DAGs of a file's module, and apply the cluster policies."""
        named = [value for value in vars(module).values() if issubclass(type(value), DAG)]
        return cls(policies.apply(list({id(dag): dag for dag in (*loading.registered, *named)}.values())), source)

    def find(self, dag_id: str) -> DAG | None:
        """The DAG of this id."""
        return self._by_id.get(dag_id)


class Unfinished(NamedTuple):
    """A file's module, and the code that is still to be executed in it."""

    module: ModuleType
    source: bytes
    rest: CodeType

    def finish(self, settings: Settings) -> Loaded:
        """Execute the rest, within the time limit."""
        _execute(settings, self.rest, self.module)
        return Loaded.of(self.module, self.source)


@cache
def dags_folder(settings: Settings) -> str:
    """The DAG folder. Working it out in a fork would touch as much memory as building a DAG does."""
    return str(settings.dags_path)


def load(client: TaskClient, file: str, compiled: Compiled | None, keep_code: bool = True) -> Loaded:
    """Execute a file as it is now, within the time limit."""
    source = read(file)
    if compiled and compiled.source == source:
        code: CodeType = marshal.loads(compiled.code)
    else:
        code = compile(source, file, "exec", dont_inherit=True)
        if keep_code:
            client.send(Compiled(source, marshal.dumps(code)))
    return Unfinished(new_module(client.settings, file), source, code).finish(client.settings)


def load_start(settings: Settings, file: str, count: int) -> Unfinished:
    """Execute the first `count` top-level statements of a file."""
    source = read(file)
    statements = ast.parse(source, file).body
    module, flags = new_module(settings, file), future_flags(statements)
    _execute(settings, compile_statements(statements[:count], file, flags, is_start=True), module)
    return Unfinished(module, source, compile_statements(statements[count:], file, flags))


def read(file: str) -> bytes:
    """A file's content, without the cost of a file object."""
    descriptor = os.open(file, os.O_RDONLY)
    source = os.read(descriptor, os.fstat(descriptor).st_size + 1)
    os.close(descriptor)
    return source


def new_module(settings: Settings, file: str) -> ModuleType:
    """The empty module in which a file is to be executed."""
    folder, _, name = file.rpartition("/")
    if folder not in sys.path:
        sys.path.append(folder)
    # The name is the same in every process and on every machine, so that a class defined here can be an XCom.
    within = file.removeprefix(dags_folder(settings))
    module = ModuleType(f"dag_{zlib.crc32(os.fsencode(within)):08x}_{name.partition('.')[0]}")
    module.__file__ = loading.file = file
    sys.modules[module.__name__] = module
    return module


def future_flags(statements: list[ast.stmt]) -> int:
    """The compiler flags that a file's imports from `__future__` set."""
    imports = [each for each in statements if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    return sum({getattr(__future__, alias.name).compiler_flag for each in imports for alias in each.names})


def compile_statements(statements: list[ast.stmt], file: str, flags: int, is_start: bool = False) -> CodeType:
    """Compile part of a file's top level. Only at the file's start is a string a docstring."""
    if statements and not is_start and isinstance(statements[0], ast.Expr):
        statements = [ast.copy_location(ast.Pass(), statements[0]), *statements]
    code: CodeType = compile(ast.Module(statements, []), file, "exec", flags, dont_inherit=True)
    return code


def max_load_age(source: bytes) -> float | None:
    """The seconds in a file's comment `# headrace: max_load_age = SECONDS`."""
    text = source.removeprefix(codecs.BOM_UTF8)
    for found in _MAX_LOAD_AGE.finditer(text) if b"max_load_age" in text else ():
        name, _, value = found[1].partition(b"#")[0].partition(b"=")
        if b"max_load_age" not in name:
            continue
        with suppress(ValueError):
            if name.strip() == b"max_load_age" and 0 < float(value) < math.inf:
                return float(value)
        error = HeadraceError('max_load_age takes a number of seconds above 0, as in "# headrace: max_load_age = 300"')
        error.__dict__["place"] = (loading.file, text.count(b"\n", 0, found.start()) + 1)
        raise error
    return None


def _execute(settings: Settings, code: CodeType, module: ModuleType) -> None:
    global _extensions
    _extensions = Extensions(settings.dag_load_timeout)
    signal.setitimer(signal.ITIMER_REAL, settings.dag_load_timeout)
    try:
        exec(code, module.__dict__)
    finally:
        _extensions = None
        signal.setitimer(signal.ITIMER_REAL, 0)


def extend_time_limit() -> bool:
    """When the timer has run out: give a load back the time that it waited for a CPU, and say whether there was any."""
    if seconds := _extensions.take(os.getpid()) if _extensions else 0:
        signal.setitimer(signal.ITIMER_REAL, seconds)
    return bool(seconds)


def load_error(file: str, error: BaseException) -> LoadError:
    """An exception from loading, at the line of the DAG file that led to it."""
    place = error.__dict__.get("place")
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    message = str(error) if isinstance(error, LoadTimeout) else failures.reason_for(error)
    if isinstance(error, SyntaxError):
        place, message = (error.filename or file, error.lineno), f"{type(error).__name__}: {error.msg}"
        if re.search("codec can't decode|null bytes|Non-UTF-8 code", message):
            message += "; save the file as UTF-8"
    places = [each for each in (*frames, *[place] * bool(place)) if each and is_users_file(each[0], file)]
    line = next((number for name, number in reversed(places) if name == file), None)
    if places and places[-1][0] != file:
        message += f" (at {places[-1][0]}:{places[-1][1]})"
    return LoadError(file, line, message, runtime.redact(failures.user_traceback(error)))


def is_users_file(name: str, dag_file: str) -> bool:
    """Whether a source file is the DAG file or one of the user's own modules, not part of Python or of a package."""
    return name == dag_file or loading.is_users_file(name)


def helpers(dag_file: str, last_before: str) -> tuple[str, ...]:
    """The files of the user's own modules imported after `last_before`, and the data that the DAG file has named."""
    # Merely looking at a module of the fork server copies its page.
    since = [sys.modules[name] for name in takewhile(last_before.__ne__, reversed(sys.modules))]
    files = {vars(module).get("__file__") for module in since if isinstance(module, ModuleType)}
    modules = {name for name in files if name and name != dag_file and is_users_file(name, dag_file)}
    return tuple(sorted(modules | runtime.data_files))


def digest(files: Iterable[str]) -> str:
    """A digest of what the Python files among these hold. It is empty if there are none."""
    if not (modules := [Path(name) for name in files if name.endswith(".py")]):
        return ""
    return f"{zlib.crc32(b''.join(sorted(path.read_bytes() for path in modules if path.is_file()))):08x}"
