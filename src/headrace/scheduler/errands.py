"""Jobs other than attempts: loading files, measuring mappings, asking timetables, delivering notices."""

import os
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any

from headrace.executors.local import LocalExecutor
from headrace.model import jobs
from headrace.model.calls import Answer, AnyCall

Then = Callable[[Any], object]
#: Errands take no task slot, so this is what bounds them. Some wait on the network, hence more than one to a core.
_MOST_AT_ONCE = 4 * (os.cpu_count() or 1)


class Errands:
    """Sends errands a few at a time, and again if the worker is replaced. Each kind has its own line."""

    def __init__(self, executor: LocalExecutor) -> None:
        self._executor = executor
        # Above the errands of any earlier owner, which a lasting worker may still be ending.
        self._ids = count(jobs.FIRST_ERRAND_ID + time.time_ns())
        self._waiting: dict[type, deque[int]] = {}
        self._sent: dict[type, set[int]] = {}
        self._open: dict[int, tuple[jobs.Job, Then]] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def are_notifying(self) -> bool:
        """Whether a callback, mail or alert is on its way."""
        return bool(self._sent.get(jobs.Notify))

    def add(self, make: Callable[[int], jobs.Job], then: Then) -> int:
        """Have the job that `make` gives for an id done, and its result passed to `then`. Gives that id."""
        job = make(next(self._ids))
        self._open[job.id] = (job, then)
        self._waiting.setdefault(type(job), deque()).append(job.id)
        self._send(type(job))
        return job.id

    def cancel(self, job_id: int) -> None:
        """Stop an errand. Its `then` is not called."""
        if entry := self._open.pop(job_id, None):
            self._sent[type(entry[0])].discard(job_id)
            self._executor.send(jobs.Stop(job_id, "it is no longer wanted"))
            self._send(type(entry[0]))

    def ended(self, message: jobs.Ended) -> bool:
        """Pass on a result, and say whether it was an errand's."""
        if message.id not in self._open:
            return False
        job, then = self._open.pop(message.id)
        self._sent[type(job)].discard(job.id)
        self._send(type(job))
        then(message.result)
        return True

    def resend(self) -> None:
        """There is a new worker, which has none of them."""
        for sent in self._sent.values():
            for job_id in sorted(sent):
                self._executor.send(self._open[job_id][0])

    def finish(self, answer: Callable[[AnyCall], Answer]) -> None:
        """Wait until all are done. This is for when no owner's loop is running."""
        while self._open:
            self._executor.flush()
            self._executor.reactor.wait(None)
            while message := self._executor.next_message():
                if isinstance(message, jobs.Hello):
                    self.resend()
                elif isinstance(message, jobs.Asked):
                    self._executor.send(jobs.Reply(message.id, message.serial, answer(message.call)))
                else:
                    self.ended(message)

    def _send(self, kind: type) -> None:
        waiting, sent = self._waiting[kind], self._sent.setdefault(kind, set())
        while waiting and (kind is jobs.AwaitTrigger or len(sent) < _MOST_AT_ONCE):
            if (job_id := waiting.popleft()) in self._open:
                sent.add(job_id)
                self._executor.send(self._open[job_id][0])
