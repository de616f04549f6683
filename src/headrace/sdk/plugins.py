"""The `plugins/` folder. Its modules can be imported like any other; a plugin is loaded only when it is needed."""

import re
import runpy
import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from headrace.sdk import runtime

if TYPE_CHECKING:
    from headrace.sdk.dags import DAG

_DECLARES_LISTENERS = re.compile(rb"\blisteners\b")
_plugins: dict[str, type["AirflowPlugin"]] = {}
#: The files that have been searched for plugins, each with its error if it did not load.
_tried: dict[Path, str | None] = {}


class AirflowPlugin:
    """Subclass it with a `name`, and with `macros` or `listeners`. Templates call `macros.<name>.<function>`.

    Timetables, operators and priority strategies need no declaring, and what concerns Airflow's pages is ignored.
    """

    name: str | None = None
    macros: ClassVar[list[Any]] = []
    listeners: ClassVar[list[Any]] = []

    def __init_subclass__(cls, **kwargs: Any) -> None:
        from headrace.sdk.listeners import register

        super().__init_subclass__(**kwargs)
        if getattr(cls, "executors", None):
            raise TypeError("Headrace does not support a plugin's executors; remove them, and use its own")
        for listener in cls.listeners:
            register(listener)
        if cls.name:
            _plugins[cls.name] = cls

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """Airflow's hook, for subclasses that call it."""


@cache
def listening_files(home: str) -> tuple[Path, ...]:
    """The plugin files that may have listeners. A warm process looks once, so a new one needs a restart."""
    files = _files(Path(home, "plugins"))
    return tuple(file for file in files if _DECLARES_LISTENERS.search(file.read_bytes()))


def add_listeners(dags: Iterable["DAG"]) -> None:
    """Give the DAGs of a file that has just loaded the plugins' listeners. A plugin that has some must load."""
    if files := listening_files(runtime.current.settings.home):
        from headrace.sdk.listeners import attach

        for file in files:
            _import(file)
        for dag in dags:
            attach(dag)


def declared(part: str) -> dict[str, dict[str, Any]]:
    """For each plugin, its `macros`, or the `operators`, `hooks` or `sensors` that Airflow 1.10 took, by name."""
    _load_all()
    return {name: _by_name(cls, part) for name, cls in _plugins.items()}


def failures() -> str:
    """Words to add to an error, if plugin files did not load."""
    return "".join(f"; the plugin file {file} did not load ({error})" for file, error in _tried.items() if error)


def macros_of(name: str) -> SimpleNamespace:
    """The macros of one plugin."""
    if name not in _plugins:
        _load_all()
    if name not in _plugins:
        if failures():
            runtime.task_log.warning('There is no plugin "%s"%s', name, failures())
        raise AttributeError(f'there is no macro or plugin "{name}"')
    return SimpleNamespace(**_by_name(_plugins[name], "macros"))


def _by_name(plugin: type[AirflowPlugin], part: str) -> dict[str, Any]:
    return {each.__name__: each for each in getattr(plugin, part, ())}


def _files(folder: Path) -> list[Path]:
    visible = (file for file in folder.rglob("*.py") if "/." not in f"/{file.relative_to(folder)}")
    return sorted(file for file in visible if b"AirflowPlugin" in file.read_bytes())


def _load_all() -> None:
    # A plugin may itself import what another declares, which comes back here.
    for file in _files(runtime.current.settings.path("plugins")):
        if file not in _tried:
            _tried[file] = None
            try:
                _import(file)
            except Exception as error:
                _tried[file] = f"{type(error).__name__}: {error}"


@cache
def _import(file: Path) -> None:
    folder = runtime.current.settings.path("plugins")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    if file == folder / "__init__.py":
        # The folder is no package, so this file has no name to be imported by.
        runpy.run_path(str(file))
    else:
        import_module(".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"))
