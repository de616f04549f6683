"""Learns which installed libraries a job imports, and with which environment variables set."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from headrace.sdk.core import loading
from headrace.worker.messages import Environment, Import, Imported, LedTo

#: Begins the names of the variables that describe the running task.
TASK_VARIABLES = "AIRFLOW_CTX_"
#: Stands for the module of an import that no statement of the DAG file led to, such as a plugin's.
EVERY_FILE = ""
#: A library of this many modules, at about 1 ms each, is worth sharing between the descriptions of files.
_LARGE = 10
_SETTERS = {"putenv", "load_dotenv"}
_MAPPING_SETTERS = {"update", "setdefault", "pop"}


class Entry(NamedTuple):
    """An import that no library's own import made."""

    name: str
    environment: Environment
    #: The modules that it led to, each after the name of the module that imported it.
    nested: list[tuple[str, str]]
    #: The module that the DAG file itself was importing.
    origin: str


class ImportLog:
    """An import finder that finds nothing. Python asks it only for modules that are not imported yet."""

    def __init__(self) -> None:
        #: Where installed libraries are. The user's folders are not on the path yet.
        self.roots = tuple(os.path.join(each, "") for each in sys.path if each)
        self.entries: list[Entry] = []
        #: The root fork server's environment.
        self.original = self._after_load = _variables().copy()
        self._made_by_load: int | None = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Note an import."""
        self.add(name)

    def add(self, name: str, environment: Environment | None = None) -> None:
        """Note that the running code imports a module, which was imported with this environment if it is held."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        importer, file = (frame.f_globals.get("__name__", ""), frame.f_code.co_filename) if frame else ("__main__", "")
        if importer == "__main__":
            origin = EVERY_FILE
        elif _is_users(file):
            origin = self.entries[-1].origin if self.entries and file != loading.file else name
        else:
            if self.entries:
                self.entries[-1].nested.append((importer, name))
            return
        self.entries.append(Entry(name, self.changes() if environment is None else environment, [], origin))

    def changes(self, variables: dict[bytes, bytes] | None = None) -> Environment:
        """How the environment differs from the root fork server's."""
        now = _variables() if variables is None else variables
        if now == self.original:
            return ()
        names = sorted({name for name, _ in now.items() ^ self.original.items()})
        return tuple((name, now.get(name)) for name in names if not name.startswith(TASK_VARIABLES.encode()))

    def end_load(self) -> None:
        """Note that the file has loaded. Later imports are the task's."""
        self._made_by_load, self._after_load = len(self.entries), _variables().copy()

    def skip_load(self) -> None:
        """Note that the file had loaded before this process was forked."""
        self._made_by_load = len(self.entries)

    def take(self) -> Imported | None:
        """The imports so far that a fork server could have made in advance. The log starts again."""
        if self._made_by_load is None and self.entries:
            self.end_load()
        entries, count, self.entries, self._made_by_load = self.entries, self._made_by_load, [], None
        if not entries:
            return None
        environment = self.changes(self._after_load)
        # A later job can check only what the environment is after its load, not what it was during an import.
        at_load = [each for each in entries[:count] if set(each.environment) <= set(environment)]
        in_task = [each for each in entries[count:] if each.environment == environment]
        at_load, in_task = ([each for each in some if self._is_library(each)] for some in (at_load, in_task))
        if in_task and any(map(_configures_imports, _users_files())):
            in_task = []
        return Imported(
            tuple(Import(each.name, each.environment) for each in at_load),
            tuple(Import(each.name, each.environment) for each in in_task),
            tuple(name for name, _ in environment),
            sum(1 + len(each.nested) for each in (*at_load, *in_task)),
            tuple(
                LedTo(each.origin, Import(each.name, each.environment), len(each.nested))
                for each in at_load
                if len(each.nested) >= _LARGE
            ),
        )

    def is_installed(self, file: str) -> bool:
        """Whether a file is part of Python, of Headrace, or of a package on the worker's own path."""
        return loading.is_own_file(file) or (file.startswith(self.roots) and not _is_users(file))

    def _is_library(self, entry: Entry) -> bool:
        files = filter(None, (file_of(name) for _, name in entry.nested))
        return self.is_installed(file_of(entry.name)) and all(map(self.is_installed, files))


def file_of(module: str) -> str:
    """The file of an imported module, or "". It runs none of the module's code."""
    try:
        file = object.__getattribute__(sys.modules[module], "__dict__").get("__file__")
    except (KeyError, AttributeError):
        return ""
    return file if isinstance(file, str) else ""


def _variables() -> dict[bytes, bytes]:
    # `os.environ` would decode every name and value.
    return os.environb._data  # type: ignore[attr-defined, no-any-return]


def _is_users(file: str) -> bool:
    return file == loading.file or loading.is_users_file(file)


def _users_files() -> Iterator[str]:
    return (file for file in map(file_of, list(sys.modules)) if file.endswith(".py") and _is_users(file))


def _configures_imports(file: str) -> bool:
    """Whether a function in a file both sets a variable and imports. Its library must not be imported before that."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        source = Path(file).read_bytes()
        for function in ast.walk(ast.parse(source)) if b"env" in source else ():
            nodes = list(ast.walk(function)) if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) else []
            if any(isinstance(each, ast.Import | ast.ImportFrom) for each in nodes) and any(map(_sets_variable, nodes)):
                return True
    return False


def _sets_variable(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(value=target, ctx=ast.Store() | ast.Del()) | ast.AugAssign(target=target):
            return _last_name(target) == "environ"
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _MAPPING_SETTERS:
            return _last_name(target) == "environ"
        case ast.Call(func=function):
            return _last_name(function) in _SETTERS
    return False


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
