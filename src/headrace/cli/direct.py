"""The authoring API outside a worker, under `headrace python`: it reads and writes the home's database itself."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from headrace import compat
from headrace.model.calls import Call
from headrace.sdk import runtime
from headrace.settings import Settings, load_settings

if TYPE_CHECKING:
    from headrace.scheduler.desk import Desk

T = TypeVar("T")


class Direct:
    """A `Runtime` with no worker and no owner."""

    @cached_property
    def settings(self) -> Settings:
        """The settings in force."""
        return load_settings()

    def call(self, request: Call[T]) -> T:
        """Answer from the database."""
        return self._desk.answer(request).to(request)  # type: ignore[arg-type]

    def mask(self, secrets: list[str]) -> None:
        """There is no log to mask."""

    @cached_property
    def _desk(self) -> "Desk":
        from headrace.scheduler.desk import Desk
        from headrace.store import Database

        return Desk(Database(self.settings.database), self.settings.home)


def install() -> None:
    """Turn the import hook on, and connect it to the home."""
    compat.install()
    runtime.current = Direct()
