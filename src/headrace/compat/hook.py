"""The import hook that serves `airflow.*` from the tables in `names`."""

import builtins
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from headrace.compat import names

_PACKAGES = {module.rsplit(".", depth)[0] for module in names.MODULES for depth in range(module.count(".") + 1)}


class _Hook:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name != "airflow" and not name.startswith("airflow."):
            return None
        if name not in _PACKAGES:
            raise ModuleNotFoundError(names.why_missing(name), name=name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from headrace.compat import old

        old.teach()
        module.__dict__["__getattr__"] = lambda name: _attribute(module, name)


def _attribute(module: ModuleType, name: str) -> Any:
    full, table = f"{module.__name__}.{name}", names.MODULES.get(module.__name__, {})
    if name == "__all__":
        return list(table)
    if name in table:
        source, _, attribute = table[name].partition(":")
        found = import_module(f"headrace.{source}")
        value = module.__dict__[name] = getattr(found, attribute) if attribute else found
        return value
    if full in _PACKAGES:
        return import_module(full)
    if name.startswith("__"):
        raise AttributeError(name)
    # `from x import y` hides an AttributeError's text, so a name that has an explanation raises ImportError.
    raise (ImportError if full in names.UNSUPPORTED else AttributeError)(names.why_missing(full))


def install() -> None:
    """Serve `airflow.*` in this process."""
    if not any(isinstance(finder, _Hook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Hook())


def preload() -> None:
    """Import every name now, so that a forked process finds each in `sys.modules`."""
    for name, table in names.MODULES.items():
        module = import_module(name)
        for attribute in table:
            getattr(module, attribute)


@contextmanager
def watching_for_old_paths() -> Iterator[None]:
    """While a file loads, note whether the user's code imports a module path that only Airflow 1.10 and 2 have."""
    from headrace.sdk import loading

    real = builtins.__import__

    def watch(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
        module = real(name, globals, locals, fromlist, level)
        if name.startswith("airflow") and "site-packages" not in str((globals or {}).get("__file__")):
            loading.shows_version_2 |= any(
                map(names.is_old_path, [name, *(f"{name}.{each}" for each in fromlist or ())])
            )
        return module

    builtins.__import__ = watch
    try:
        yield
    finally:
        builtins.__import__ = real
