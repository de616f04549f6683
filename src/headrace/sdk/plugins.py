"""The `plugins/` folder. Its modules can be imported like any other; they are searched only for macros."""

import sys
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, ClassVar

from headrace.sdk import runtime

#: What a plugin can declare that changes how Airflow runs things, with what to use instead. The rest either needs no
#: declaring here (timetables, operators, hooks) or concerns Airflow's own pages.
_REFUSED = {
    "listeners": "use callbacks in default_args, a cluster policy that sets them, or the setting alert_urls",
    "executors": "remove them; Headrace runs tasks on its own workers",
}


class AirflowPlugin:
    """Subclass it with a `name` and a list of `macros`. Templates call them as `macros.<name>.<function>`."""

    name: str | None = None
    macros: ClassVar[list[Any]] = []

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for part, instead in _REFUSED.items():
            if getattr(cls, part, None):
                raise TypeError(f"Headrace does not support a plugin's {part}; {instead}")
        if cls.name:
            _macros[cls.name] = SimpleNamespace(**{each.__name__: each for each in cls.macros})

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """Airflow's hook, for subclasses that call it."""


_macros: dict[str, SimpleNamespace] = {}


@cache
def load() -> dict[str, str]:
    """Import the files that declare a plugin, and give the error of each that fails."""
    folder, errors = runtime.current.settings.path("plugins"), {}
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    for file in sorted(folder.rglob("*.py")):
        parts = file.relative_to(folder).with_suffix("").parts
        if b"AirflowPlugin" in file.read_bytes() and not any(part.startswith(".") for part in parts):
            try:
                import_module(".".join(parts).removesuffix(".__init__"))
            except Exception as error:
                errors[str(file)] = f"{type(error).__name__}: {error}"
    return errors


def macros_of(name: str) -> SimpleNamespace:
    """The macros of one plugin."""
    errors = {} if name in _macros else load()
    if name not in _macros:
        for file, error in errors.items():
            runtime.task_log.warning("The plugin file %s did not load: %s", file, error)
        raise AttributeError(f'there is no macro or plugin "{name}"')
    return _macros[name]
