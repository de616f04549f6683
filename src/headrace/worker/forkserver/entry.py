"""The supervisor's record of a fork server other than the root."""

import time
from collections.abc import Callable

from headrace.worker.forkserver.pool import ForkServer
from headrace.worker.messages import Import, Trace

#: How long a load may be shared, unless loading took longer.
_FRESH_FOR = 1.0


class Entry:
    """A fork server that is being made, or that has been, or that could not be."""

    def __init__(self, libraries: tuple[Import, ...] = (), sent_at: float = 0.0, for_tasks: bool = True) -> None:
        self.libraries, self.sent_at, self.for_tasks = libraries, sent_at, for_tasks
        #: Whether it gathers the libraries of many files, for their descriptions.
        self.is_common = False
        self.began = time.monotonic()
        #: When it is dropped, unless it is used again.
        self.kept_until = 0.0
        #: When its making ended, well or not.
        self.made_at: float | None = None
        self.server: ForkServer | None = None
        #: The entry whose memory it shares.
        self.parent: Entry | None = None
        self.memory = 0
        #: The trace that its load was kept by, if it has one.
        self.trace: Trace | None = None
        self.waiting: list[Callable[[], object]] = []
        self.is_dropped = False

    @property
    def making(self) -> float:
        """The seconds that its making took."""
        return (self.made_at or self.began) - self.began

    @property
    def expires(self) -> float:
        """When it is too old to be a shared load."""
        return float("inf") if self.made_at is None else self.made_at + max(_FRESH_FOR, self.making)

    @property
    def inherited_memory(self) -> int:
        """Its own bytes and its ancestors'."""
        return self.memory + (self.parent.inherited_memory if self.parent else 0)

    def when_made(self, action: Callable[[], object]) -> None:
        """Do something once its making has ended, well or not."""
        self.waiting.append(action) if self.made_at is None else action()

    def drop(self) -> None:
        """Retire it, now or once it has been made and has served those that wait for it."""
        self.is_dropped = True
        if self.server:
            self.server.retire()
            self.server = None
