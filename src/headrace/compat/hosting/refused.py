"""Names that providers import as they load, and that cannot work here. Using one is an error that says why."""

from typing import Any, NoReturn

from headrace.compat.tables.providers import REFUSED
from headrace.sdk.exceptions import AirflowException


def __getattr__(name: str) -> type:
    if name not in REFUSED:
        raise AttributeError(name)

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise AirflowException(f"{name} cannot be used: {REFUSED[name]}")

    return type(name, (), {"__new__": refuse})
