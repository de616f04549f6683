"""Queues the jobs other than attempts: loading files, sizing mappings, calling timetables, running callbacks."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from headrace.executors.worker_pool import Workers
from headrace.model import jobs
from headrace.model.access import Caller
from headrace.model.calls import Answer, AnyCall
from headrace.scheduler.core.slices import Later
from headrace.system.cpu_count import usable_cores

Then = Callable[[Any], object]
#: System jobs take no task slot, so this is what bounds them. Some wait on the network, hence more than one to a core.
_MOST_AT_ONCE = 4 * max(usable_cores(), 2)
_MOST_OF_A_DAG = _MOST_AT_ONCE // 2
#: If none of a kind ends for this many seconds while others wait, its oldest is taken to hang, and gives up its place.
_STALLED_AFTER = 0.5
_MOST_HANGING = 16 * _MOST_AT_ONCE


class _Queue:
    """The jobs of one kind. The DAG that has the fewest running goes next, and DAGs with as few take turns."""

    def __init__(self) -> None:
        self._waiting: dict[str, deque[int]] = {}
        self._running: Counter[str] = Counter()
        #: The DAG of each running job, oldest first.
        self.sent: dict[int, str] = {}
        self._hanging: set[int] = set()
        #: How many have been sent.
        self.moves = 0
        self.is_watched = False

    @property
    def is_blocked(self) -> bool:
        """Whether a job waits only because other DAGs' have every place."""
        has_room = len(self.sent) - len(self._hanging) < _MOST_AT_ONCE
        return not has_room and any(self._running[dag] < _MOST_OF_A_DAG for dag in self._waiting)

    def add(self, job_id: int, dag: str) -> None:
        self._waiting.setdefault(dag, deque()).append(job_id)

    def remove(self, job_id: int, dag: str) -> None:
        if self.sent.pop(job_id, None) is not None:
            self._hanging.discard(job_id)
            self._running -= Counter([dag])
            return
        self._waiting[dag].remove(job_id)
        if not self._waiting[dag]:
            del self._waiting[dag]

    def take(self) -> int | None:
        """The next to send, if there is room."""
        if not self._waiting or len(self.sent) - len(self._hanging) >= _MOST_AT_ONCE:
            return None
        idle = next((dag for dag in self._waiting if dag not in self._running), None)
        dag = min(self._waiting, key=self._running.__getitem__) if idle is None else idle
        if self._running[dag] >= _MOST_OF_A_DAG:
            return None
        job_ids = self._waiting.pop(dag)
        job_id = job_ids.popleft()
        if job_ids:
            self._waiting[dag] = job_ids
        self.sent[job_id] = dag
        self.moves += 1
        self._running[dag] += 1
        return job_id

    def mark_oldest_hanging(self) -> None:
        """Stop counting the oldest running job against other DAGs. It still counts against its own."""
        if len(self._hanging) < _MOST_HANGING:
            self._hanging.add(next(job_id for job_id in self.sent if job_id not in self._hanging))


class SystemJobs:
    """Sends jobs a few at a time, and again if the worker is replaced. Each kind has a queue, fair among DAGs."""

    def __init__(self, executor: Workers) -> None:
        self._executor = executor
        # Above the jobs of any earlier owner, which a worker that outlived it may still be ending.
        self._ids = count(jobs.FIRST_SYSTEM_JOB_ID + time.time_ns())
        self._queues: defaultdict[type, _Queue] = defaultdict(_Queue)
        self._open: dict[int, tuple[jobs.Job, Then]] = {}
        #: `Owner.later`, once there is an owner.
        self.later: Later | None = None

    def __bool__(self) -> bool:
        return bool(self._open)

    @property
    def are_notifying(self) -> bool:
        """Whether a callback, mail or alert is on its way."""
        return bool(self._queues[jobs.Notify].sent)

    def add(self, make: Callable[[int], jobs.Job], then: Then) -> int:
        """Have the job that `make` gives for an id done, and its result passed to `then`. Gives that id."""
        job = make(next(self._ids))
        self._open[job.id] = (job, then)
        if isinstance(job, jobs.AwaitTrigger):
            # Triggers share a process, and wait for as long as they like.
            self._executor.send(job)
        else:
            self._queues[type(job)].add(job.id, _dag_of(job))
            self._send(self._queues[type(job)])
        return job.id

    def cancel(self, job_id: int) -> None:
        """Stop a job. Its `then` is not called."""
        if entry := self._open.pop(job_id, None):
            self._executor.send(jobs.Stop(job_id, "it is no longer wanted"))
            self._remove(entry[0])

    def ended(self, message: jobs.Ended) -> bool:
        """Pass on a result, and say whether it was a system job's."""
        if message.id not in self._open:
            return False
        job, then = self._open.pop(message.id)
        self._remove(job)
        then(message.result)
        return True

    def resend(self) -> None:
        """Send every open job to a new worker."""
        for job, _ in self._open.values():
            if isinstance(job, jobs.AwaitTrigger) or job.id in self._queues[type(job)].sent:
                self._executor.send(job)

    def finish(self, answer: Callable[[AnyCall, Caller | None], Answer], is_busy: Callable[[], bool] = bool) -> None:
        """Wait until all are done, and `is_busy` is false. This is for when no owner's loop is running."""
        while self._open or is_busy():
            self._executor.flush()
            self._executor.reactor.wait(0 if self._executor.has_messages else None)
            while message := self._executor.next_message():
                if isinstance(message, jobs.Hello):
                    self.resend()
                elif isinstance(message, jobs.Asked):
                    given = answer(message.call, self._executor.caller_of(message.id))
                    self._executor.send(jobs.Reply(message.id, message.serial, given))
                else:
                    self.ended(message)

    def _remove(self, job: jobs.Job) -> None:
        if not isinstance(job, jobs.AwaitTrigger):
            self._queues[type(job)].remove(job.id, _dag_of(job))
            self._send(self._queues[type(job)])

    def _send(self, queue: _Queue) -> None:
        while job_id := queue.take():
            self._executor.send(self._open[job_id][0])
        if self.later and not queue.is_watched and queue.is_blocked:
            queue.is_watched = True
            self.later(_STALLED_AFTER, partial(self._unblock, queue, queue.moves))

    def _unblock(self, queue: _Queue, moves: int) -> None:
        queue.is_watched = False
        if queue.moves == moves and queue.is_blocked:
            queue.mark_oldest_hanging()
        self._send(queue)


def _dag_of(job: jobs.Job) -> str:
    """The DAG or file whose share a job uses. Alerts have one of their own."""
    if isinstance(job, jobs.Describe):
        return job.file
    return job.dag.dag_id if job.dag else ""
