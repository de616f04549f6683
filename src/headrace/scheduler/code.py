"""Keeping the snapshot that goes to workers as new as the DAG folder."""

import time
from collections.abc import Callable
from functools import partial

from msgspec import json

from headrace.executors import snapshots
from headrace.executors.mailbox import Mailbox
from headrace.executors.snapshots import Snapshot
from headrace.model import changes
from headrace.model.records import RunRecord
from headrace.model.states import ACTIVE_RUNS
from headrace.settings import FOR_WORKERS, Settings

Then = Callable[[Snapshot | Exception], object]


class Code:
    """The folder is looked over whenever a run has begun or a DAG has changed, and otherwise about once a second."""

    def __init__(self, settings: Settings, mailbox: Mailbox) -> None:
        self._settings, self._mailbox = settings, mailbox
        #: The settings that go with it.
        self.shared = json.encode({name: getattr(settings, name) for name in FOR_WORKERS})
        self._snapshot: Snapshot | None = None
        self._good_until = self._doubted_at = 0.0
        self._waiting: list[Then] = []
        self._is_looking = False

    def get(self, then: Then) -> None:
        """Pass the snapshot, or the reason that there is none, to a function."""
        if self._snapshot and time.monotonic() < self._good_until:
            then(self._snapshot)
            return
        self._waiting.append(then)
        if not self._is_looking:
            self._is_looking, waiting, self._waiting = True, self._waiting, []
            take = partial(snapshots.take, self._settings, self.shared, self._snapshot)
            self._mailbox.aside(take, partial(self._taken, waiting, time.monotonic()))

    def observe(self, batch: list[changes.Change]) -> None:
        """Whoever starts a run expects it to have the files as they have just saved them."""
        for change in batch:
            if type(change) is changes.DagStored or (type(change) is RunRecord and change.state in ACTIVE_RUNS):
                self._good_until, self._doubted_at = 0.0, time.monotonic()
                return

    def _taken(self, waiting: list[Then], began: float, result: Snapshot | Exception) -> None:
        self._is_looking, later, self._waiting = False, self._waiting, []
        if isinstance(result, Snapshot):
            self._snapshot = result
            self._good_until = time.monotonic() + 1 if began > self._doubted_at else 0.0
        for then in waiting:
            then(result)
        for then in later:
            self.get(then)
