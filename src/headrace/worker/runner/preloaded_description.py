"""Lets a file be described by a process that holds large libraries, its own and other files'."""

import ast
import builtins
import importlib._bootstrap
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from headrace.model.jobs import Described
from headrace.sdk.core import loading
from headrace.worker.forkserver import libraries, reuse
from headrace.worker.forkserver.profiles import package_of
from headrace.worker.messages import Stale
from headrace.worker.runner import kept_load, loader
from headrace.worker.runner.import_log import EVERY_FILE
from headrace.worker.runner.state import ProcessState

_IN_A_LIBRARYS_IMPORT = re.compile(r"-packages/.*, in <module>$", re.MULTILINE)


def ask_for_libraries(file: str, known: tuple[str, ...]) -> None:
    """Before any of the file has run, raise if its top level imports a module that is known to lead to a large one."""
    modules = [EVERY_FILE]
    for statement in _statements(file):
        match statement:
            case ast.Import(names):
                modules += _with_parents(alias.name for alias in names)
            case ast.ImportFrom(str(module), names, 0):
                modules += _with_parents(f"{module}.{alias.name}" for alias in names)
    if found := tuple(each for each in dict.fromkeys(modules) if each in known):
        raise kept_load.OutOfDate(Stale("imports", modules=found))


def ask_for_first_libraries(state: ProcessState, file: str) -> None:
    """Before any of the file has run, raise if it imports new libraries before it does anything that could matter."""
    found: list[str] = []
    for module, names in _first_imports(_statements(file)):
        if module in sys.modules or module.partition(".")[0] in sys.stdlib_module_names:
            continue
        # What a namespace package such as `google.cloud` gives can only be a module.
        candidates = [module] if _is_installed(state, module) else [f"{module}.{name}" for name in names]
        if installed := [each for each in candidates if _is_installed(state, each)]:
            found += installed
        elif module.partition(".")[0] not in ("airflow", "headrace"):
            break
    if found:
        raise kept_load.OutOfDate(Stale("imports", modules=tuple(dict.fromkeys(found))))


def _statements(file: str) -> list[ast.stmt]:
    # The load reports a file that cannot be read.
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse(loader.read(file)).body
    return []


def _first_imports(statements: list[ast.stmt]) -> Iterator[tuple[str, list[str]]]:
    """Each module that is imported, and the names that are taken from it."""
    for statement in statements:
        match statement:
            case ast.Import(names):
                yield from ((alias.name, []) for alias in names)
            case ast.ImportFrom(str(module), names, 0):
                yield module, [alias.name for alias in names]
            case ast.Expr(ast.Constant()) | ast.FunctionDef(decorator_list=[]):
                pass
            case ast.Assign() if not any(isinstance(each, ast.Call | ast.Subscript) for each in ast.walk(statement)):
                pass
            case _:
                return


def _is_installed(state: ProcessState, module: str) -> bool:
    path = module.replace(".", "/")
    files = (f"{root}{path}{ending}" for root in state.imports.roots for ending in (".py", "/__init__.py"))
    return state.imports.is_installed(next(filter(os.path.isfile, files), ""))


def describe(state: ProcessState, load: Callable[[], Described]) -> Described:
    """Load the file, and raise unless a new process would have imported each held library that it uses as it was."""
    path, packages, asked = sys.path[:], set[str](), set[str]()
    misfits: list[str] = []
    # The file sees the variables that a library sets only once it has imported that library.
    hidden, setters = set(state.imports.changes()), state.library_variables or {}
    libraries.set_variables((name, state.imports.original.get(name)) for name, _ in hidden)

    def asked_for(*modules: str) -> None:
        for name in _with_parents(modules):
            if name in asked or not (held := state.preloaded.get(name)):
                continue
            is_first = (package := package_of(name)) not in packages
            if (is_first or name == held.name) and not hidden >= set(state.imports.changes()) ^ set(held.environment):
                misfits.append(name)
            state.imports.add(name, held.environment)
            libraries.set_variables(pair for pair in hidden if is_first and setters.get(pair[0]) == package)
            asked.add(name)
            packages.add(package)

    def statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> None:
        # What a library's function imports has mostly come with the library. Only a module's top level has `locals`.
        is_direct = not globals or locals is globals or loading.is_users_file(str(globals.get("__file__")))
        if is_direct and not level:
            asked_for(name, *(f"{name}.{each}" for each in fromlist or ()))

    # Import finders are not asked for a module that has been imported.
    with (
        reuse.observed(builtins, "__import__", statement, None),
        reuse.observed(importlib._bootstrap, "_gcd_import", lambda name, *_: asked_for(name), None),
    ):
        described = load()
    # A library may fail to import only because another was there first.
    is_conflict = described.error and _IN_A_LIBRARYS_IMPORT.search(described.error.traceback)
    misfits += [] if described.error else [name for name in state.extensions if name not in asked]
    if misfits or is_conflict or _shadows_a_module(path):
        raise kept_load.OutOfDate(Stale("imports"))
    return described


def _shadows_a_module(path_before: list[str]) -> bool:
    """Whether the file has put a folder on the path that has its own copy of a module which came from elsewhere."""
    for folder in set(sys.path).difference(path_before):
        with suppress(OSError, TypeError):
            for name in os.listdir(folder):
                file = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None)
                if isinstance(file, str) and "-packages/" in file and not file.startswith(os.path.abspath(folder)):
                    return True
    return False


def _with_parents(modules: Iterable[str]) -> Iterator[str]:
    for parts in (module.split(".") for module in modules):
        yield from (".".join(parts[: count + 1]) for count in range(len(parts)))
