"""Triggers: what a deferred task waits for."""

from collections.abc import AsyncIterator
from typing import Any

from headrace.model.records import Resume, TriggerSpec, Wait
from headrace.sdk import values
from headrace.sdk.runtime import LoggingMixin


class TriggerEvent:
    """What a trigger fires with. The task gets its payload as `event`."""

    def __init__(self, payload: Any) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TriggerEvent) and self.payload == other.payload

    def __repr__(self) -> str:
        return f"TriggerEvent<{self.payload!r}>"


class BaseTrigger(LoggingMixin):
    """Waits, without blocking, beside many others in one process. Subclass it and write `serialize` and `run`."""

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        """The dotted path of its class, and the arguments that make it again."""
        raise NotImplementedError

    def run(self) -> AsyncIterator[TriggerEvent]:
        """An asynchronous generator, whose first event ends the wait."""
        raise NotImplementedError

    async def cleanup(self) -> None:
        """Runs when it has fired or been cancelled."""

    def as_wait(self, resume: Resume, deadline: float | None) -> Wait:
        """It as the engine sees it. A trigger that the engine can follow by itself overrides this."""
        classpath, kwargs = self.serialize()
        return Wait(trigger=TriggerSpec(classpath, values.encode(kwargs)), resume=resume, deadline=deadline)
