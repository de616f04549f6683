"""The loop that owns runs: it feeds the engine, commits the changes, and only then carries out the effects."""

import logging
import os
import time
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, assert_never

from msgspec.structs import replace

from headrace.executors.thread_bridge import ThreadBridge
from headrace.executors.worker_pool import Workers
from headrace.model import calls, changes, effects, events, jobs
from headrace.model.access import Caller
from headrace.model.errors import HeadraceError
from headrace.model.outcomes import Failed, Interrupted, Postponed, Report
from headrace.model.records import InstanceRecord, Placement, RunRecord
from headrace.model.spec import CELERY, LOCAL, DagSpec
from headrace.model.states import ACTIVE_RUNS, TaskState
from headrace.scheduler.cleanup.unused_xcom_files import delete_unused_files
from headrace.scheduler.commands import backfill, trigger_run
from headrace.scheduler.core import backlog, task_access, watcher_events
from headrace.scheduler.core.callbacks import NoticeSender
from headrace.scheduler.core.cluster_hooks import Remote, Uploads
from headrace.scheduler.core.system_jobs import SystemJobs
from headrace.scheduler.core.task_api import TaskApi, tasks_with_groups
from headrace.scheduler.core.writer import FindDag, Refuse, Writer
from headrace.scheduler.dag_processing import reloading
from headrace.store import Database
from headrace.store.db.database import BusyError
from headrace.store.queries import runs, task_state, usage
from headrace.store.queries.xcoms import TooManyError

log = logging.getLogger("headrace")

#: The seconds until a write that found the database busy is tried again.
_WRITE_AGAIN = 0.05


class Owner(Writer):
    """A `Writer` with a worker and an event loop, so that its runs make progress."""

    def __init__(
        self,
        name: str,
        database: Database,
        task_api: TaskApi,
        executor: Workers,
        system_jobs: SystemJobs,
        find_dag: FindDag,
        **engine_options: bool,
    ) -> None:
        super().__init__(name, database, task_api, **engine_options)
        self.executor, self.system_jobs, self.find_dag = executor, system_jobs, find_dag
        #: Brings the results of other threads to the loop.
        self.bridge = ThreadBridge(executor.reactor)
        system_jobs.later = self.later
        self.notices = NoticeSender(self, system_jobs, self.later, self._find)
        self.run_trigger = trigger_run.RunTrigger(self, find_dag, self.bridge, system_jobs)
        #: Loads a run's file again. A scheduler has its DAG folder do that.
        self.reload_file: Callable[[DagSpec, reloading.Then], None] = partial(
            reloading.reload_own_file, self, system_jobs
        )
        #: Set by `cluster.setup`, if the settings name remote executors or storage.
        self.remote: Remote | None = None
        self.uploads: Uploads | None = None
        #: Applies a call of users' code as the command line would, in someone's name. See `from_tasks`.
        self.administer: Callable[[calls.Administer, str, Caller | None], calls.Answer] | None = None
        self._capacity = events.CapacityChanged(0)
        self._acknowledged: list[int] = []
        self._triggers: dict[int, int] = {}
        #: The writes that wait for another process's transaction, by job and serial, since a call may be repeated.
        self._delayed_writes: dict[
            tuple[int, int], tuple[jobs.Asked, Caller | None, Callable[[jobs.Reply], object]]
        ] = {}
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._serials = count()
        self.observers.append(partial(delete_unused_files, self))

    def later(self, delay: float, action: Callable[[], object]) -> None:
        """Do something in a turn at least `delay` seconds from now."""
        heappush(self._timers, (time.monotonic() + delay, next(self._serials), action))

    def set_capacity(self, **parts: Any) -> None:
        """Change some parts of `CapacityChanged`."""
        self._capacity = replace(self._capacity, **parts)
        self.handle(self._capacity)

    def attempt(self, attempt: int) -> tuple[RunRecord, InstanceRecord]:
        """An attempt whose end has not been reported."""
        instance = self.engine.state.attempts[attempt]
        return instance.run.record, instance.record

    def order_of(self, attempt: int) -> effects.StartAttempt | None:
        """See `Engine.order_of`."""
        order = self.engine.order_of(attempt)
        return order and self._redirected(order)

    def local_attempts(self) -> dict[int, tuple[RunRecord, InstanceRecord]]:
        """The attempts that went to a scheduler's own worker, and have not ended."""
        return {attempt: found for attempt, found in self.engine.attempts().items() if not found[1].notes.executor}

    @property
    def is_working(self) -> bool:
        """Whether stopping now would cut something short. Remote attempts carry on without a leader."""
        return bool(self.local_attempts() or self.system_jobs.are_notifying or (self.uploads and self.uploads.is_busy))

    @property
    def is_surely_leader(self) -> bool:
        """Whether no other owner can have taken over yet, and so be counting its workers' leases."""
        return True

    def restore(self) -> None:
        """Restore the stored runs and the pending notices. Nothing starts until `set_capacity`."""
        self.handle(events.UsageRestored(usage.of_tasks(self.task_api.connection)))
        super().restore()
        self._effects += map(effects.Deliver, runs.pending_notices(self.task_api.connection, self.lease.owner))

    def runs_to_restore(self) -> list[RunRecord]:
        """Long queues of runs are left for later turns."""
        return backlog.defer(self, self.later, super().runs_to_restore())

    def restored(self, record: RunRecord) -> events.RunRestored:
        """Any attempt that a finished run names was stopped when it ended, or when its worker next connected."""
        event = super().restored(record)
        if record.state in ACTIVE_RUNS:
            return event
        return replace(event, instances=tuple(map(_without_attempt, event.instances)))

    def turn(self, longest: float | None = None) -> None:
        """Sleep until something happens, or for `longest` at most, and deal with all that has."""
        self.flush()
        due = self.engine.next_timer()
        waits = [wait for wait in (longest, None if due is None else due - time.time()) if wait is not None]
        waits += [at - time.monotonic() for at, _, _ in self._timers[:1]]
        self.executor.reactor.wait(0 if self.executor.has_messages else min(waits, default=None))
        while message := self.executor.next_message():
            self._on_message(message)
        if due is not None and due <= time.time():
            self.handle(events.TimePassed())
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            heappop(self._timers)[2]()
        self.flush()

    def flush(self) -> None:
        """Commit, carry out the effects, and send all that is queued for the worker."""
        super().flush()
        self.executor.flush()
        if self.remote:
            self.remote.flush()

    def discard(self) -> None:
        """See `Writer`. The worker keeps the results that were not committed, for the next owner."""
        super().discard()
        self._acknowledged.clear()

    def close(self) -> None:
        """See `Writer`. What other threads have yet to finish is dropped."""
        self.bridge.close()
        super().close()

    def reconcile(self, alive: tuple[int, ...], forgive: bool = False) -> None:
        """End attempts that the worker lost, and stop its extra ones. With `forgive`, a lost one costs no retry."""
        self.flush()
        for attempt, (run, record) in self.local_attempts().items():
            if attempt not in alive:
                had_begun = not forgive and self.executor.had_begun(attempt, run, record)
                outcome = Failed("its worker died") if had_begun else Interrupted()
                self._end(attempt, Report(outcome))
        for attempt in alive:
            if self.engine.running(attempt) is None:
                self.executor.send(jobs.Stop(attempt, "it has been superseded"))

    def dump_stack(self, attempt: int) -> None:
        """See `Writer.dump_stack`."""
        if not (self.remote and self.remote.dump_stack(attempt)):
            self.executor.send(jobs.DumpStack(attempt))
            self.executor.flush()

    def _dispatch_early(self, orders: list[effects.Effect]) -> bool:
        """A Celery message can travel during the commit. It starts nothing: the worker's claim is committed first."""
        if not (self.remote and all(type(it) is effects.StartAttempt and it.executor == CELERY for it in orders)):
            return False
        for order in orders:
            self._carry_out(order)
        return True

    def _dispatch(self, orders: list[effects.Effect]) -> None:
        for order in orders:
            self._carry_out(order)
        if self._acknowledged and (orders or len(self._acknowledged) > 16 or not self.engine.state.attempts):
            self.executor.send(jobs.Acknowledge(tuple(self._acknowledged)))
            self._acknowledged.clear()
        self.executor.flush()

    def _on_message(self, message: jobs.FromWorker) -> None:
        match message:
            case jobs.Ended(job_id, Report() as report):
                caller = self.executor.caller_of(job_id)
                self._end(job_id, task_access.checked_report(self.task_api.connection, caller, report))
                self._acknowledged.append(job_id)
            case jobs.Ended():
                self.system_jobs.ended(message)
            case jobs.Asked():
                self.answer(message, self.executor.caller_of(message.id), self.executor.send)
            case jobs.Hello(alive):
                self.system_jobs.resend()
                # What is decided but not yet sent goes to this worker, and so is not lost.
                unsent = tuple(order.attempt for order in self._effects if isinstance(order, effects.StartAttempt))
                self.reconcile(alive + unsent)

    def _end(self, attempt: int, report: Report) -> None:
        if self.uploads:
            self.uploads.ended(attempt)
        self.take_report(attempt, report)

    def take_report(self, attempt: int, report: Report) -> None:
        """End an attempt, and store the rendered fields that come with its report."""
        if report.rendered is not None and (record := self.engine.running(attempt)):
            self._store_rendered(record, report.rendered)
        self.handle(events.AttemptEnded(attempt, report))

    def _store_rendered(self, record: InstanceRecord, fields: str) -> None:
        self.change(changes.RenderedSet(record.run, record.task_id, record.index, fields, record.try_number))

    def answer(self, asked: jobs.Asked, caller: Caller | None, tell: Callable[[jobs.Reply], object]) -> None:
        """Answer a job's call, now or once what it changes is committed. An error in it fails only that call."""

        def refuse(error: HeadraceError) -> None:
            tell(jobs.Reply(asked.id, asked.serial, calls.Answer.of(error)))

        self.handle_request(partial(self._answer, asked, caller, tell, refuse), refuse)

    def _answer(
        self, asked: jobs.Asked, caller: Caller | None, tell: Callable[[jobs.Reply], object], refuse: Refuse
    ) -> None:
        def send_read(answer: calls.Answer | Exception) -> None:
            if isinstance(answer, Exception):
                raise answer
            send(answer)

        def send(answer: calls.Answer) -> None:
            tell(jobs.Reply(asked.id, asked.serial, answer))

        def reply(result: object) -> None:
            self.after_commit(partial(send, calls.Answer.of(result)))

        call, record = asked.call, self.engine.running(asked.id)
        task_access.check(self.task_api.connection, caller, call)
        is_superseded = record is None and 0 < asked.id < jobs.FIRST_SYSTEM_JOB_ID
        match call:
            case (
                calls.SetXCom()
                | calls.SetRendered()
                | calls.SetState()
                | calls.SetVariable()
                | calls.SetWatchState()
                | calls.RecordChecks()
                | calls.TriggerRun()
                | calls.SetConnection()
                | calls.SetPool()
                | calls.SetNote()
                | calls.RunCommands()
            ) if is_superseded:
                reply(HeadraceError("this attempt has been stopped, so it may change nothing more"))
            case calls.SetXCom(key, value) if record:
                self.change(changes.XComSet(record.run, record.task_id, record.index, key, value, time.time()))
                reply(None)
            case calls.SetState(key, text) if record:
                self.change(changes.StateSet(record.run, record.task_id, record.index, key, text))
                reply(None)
            case calls.GetState() if held := self.engine.state.attempts.get(asked.id):
                # An attempt that is being stopped may still read, since `on_kill` needs the id of its outside job.
                it = held.record
                send(calls.Answer.of(task_state.find(self.task_api.connection, it.run, it.task_id, it.index)))
            case calls.TakeClearedXComs() if record:
                send(calls.Answer.of(self.cleared_xcoms.take(record)))
            case calls.SetRendered(fields) if record:
                self._store_rendered(record, fields)
                reply(None)
            case calls.UploadFile() | calls.FetchFile() if self.uploads:
                self.uploads.serve(call, send)
            case calls.RecordWatcherEvent() if asked.id < 0:
                watcher_events.record(self, call)
                reply(None)
            case calls.TriggerRun():
                self.run_trigger.trigger(call, f"attempt {asked.id:x}.{asked.serial}", reply, refuse)
            case _ if isinstance(call, calls.Administer) and self.administer:
                who = f"task:{self.attempt(asked.id)[0].dag_id}.{record.task_id}" if record else "dag-file"
                self.bridge.run_in_thread(
                    partial(self.administer, call, who, caller),
                    lambda it: self.handle_request(partial(send_read, it), refuse),
                )
            case calls.FindTasks(dag_id):
                self.find_dag(
                    dag_id, lambda dag: reply(None if isinstance(dag, Exception) else tasks_with_groups(dag.spec))
                )
            case _:
                self._delayed_writes.pop((asked.id, asked.serial), None)
                try:
                    send(self.task_api.answer(call, caller, wait=False))
                except TooManyError:
                    self.bridge.run_in_thread(
                        self.task_api.long_read(call, caller),
                        lambda it: self.handle_request(partial(send_read, it), refuse),
                    )
                except BusyError:
                    if not self._delayed_writes:
                        self.later(_WRITE_AGAIN, self._retry_delayed_writes)
                    self._delayed_writes[asked.id, asked.serial] = asked, caller, tell

    def _retry_delayed_writes(self) -> None:
        waiting, self._delayed_writes = self._delayed_writes, {}
        for asked, caller, tell in waiting.values():
            self.answer(asked, caller, tell)

    def _carry_out(self, order: effects.Effect) -> None:
        match order:
            case effects.StartAttempt() if self.remote and order.executor != LOCAL:
                self.remote.offer(order)
            case effects.StartAttempt():
                self.executor.send(jobs.Attempt.of(self._redirected(order), time.time()))
                if self.uploads:
                    self.uploads.began(order.attempt, order.run, order.instance)
            case effects.StopAttempt(attempt, reason):
                if not (self.remote and self.remote.stop(attempt, reason)):
                    self.executor.send(jobs.Stop(attempt, reason))
            case effects.MeasureScope(question, spec, run, scope_id, index):
                self.system_jobs.add(
                    lambda job_id: jobs.Measure(job_id, self._find(spec), run, scope_id, index),
                    partial(self._measured, question),
                )
            case effects.PlaceTry(question, spec, run, record):
                self.system_jobs.add(
                    lambda job_id: jobs.Place(job_id, self._find(spec), run, record), partial(self._placed, question)
                )
            case effects.ReloadFile(question, spec):
                self.reload_file(spec, lambda found: self.handle(events.FileReloaded(question, found)))
            case effects.CheckPast(question, run, task_ids):
                self.handle(events.PastChecked(question, runs.past_obstacle(self.task_api.connection, run, task_ids)))
            case effects.FindTick(question, spec, last):
                self.system_jobs.add(
                    lambda job_id: jobs.AskTimetable(job_id, jobs.DagRef.of(spec), last, spec.window),
                    lambda found: self.handle(
                        events.TickFound(question, getattr(found, "reason", None) or next(iter(found.ticks), None))
                    ),
                )
            case effects.HostTrigger(question, spec, run, record, trigger):
                self._triggers[question] = self.system_jobs.add(
                    lambda job_id: jobs.AwaitTrigger(job_id, self._find(spec), run, record, trigger, mark=question),
                    partial(self._trigger_ended, question),
                )
                if self.uploads:
                    self.uploads.trigger_began(question, run, record)
            case effects.HostWatcher(question, spec, watcher):
                self._triggers[question] = self.system_jobs.add(
                    lambda job_id: jobs.AwaitTrigger(
                        job_id, jobs.DagRef.of(spec), None, None, watcher.trigger, watcher.asset
                    ),
                    partial(self._trigger_ended, question),
                )
            case effects.RouteEvents(question, spec, updates):
                self.system_jobs.add(
                    lambda job_id: jobs.AskMappers(job_id, jobs.DagRef.of(spec), updates),
                    partial(self._routed, question, spec.dag_id),
                )
            case effects.BeginRerun(dag_id, backfill_id):
                self.later(0, partial(backfill.begin_rerun, self, self.later, dag_id, backfill_id))
            case effects.DropTrigger(question):
                self.system_jobs.cancel(self._triggers.pop(question, 0))
                if self.uploads:
                    self.uploads.trigger_ended(question)
            case effects.Deliver(notice):
                self.notices.deliver(notice)
            case _:
                assert_never(order)

    def _in_current_file(self, spec: DagSpec) -> DagSpec:
        """A run's structure, with the file that has its DAG now, since files are renamed or moved into the folder."""
        now = (dag := self.engine.state.dags.get(spec.dag_id)) and dag.spec
        if not now or spec.revision or (now.relative_file == spec.relative_file and now.code == spec.code):
            return spec
        if not spec.relative_file and os.path.exists(spec.file):
            return spec
        return replace(spec, file=now.file, relative_file=now.relative_file, code=now.code)

    def _find(self, spec: DagSpec) -> jobs.DagRef:
        return jobs.DagRef.of(self._in_current_file(spec))

    def _redirected(self, order: effects.StartAttempt) -> effects.StartAttempt:
        spec = self._in_current_file(order.spec)
        return order if spec is order.spec else replace(order, spec=spec)

    def _measured(self, question: int, result: jobs.Measured | jobs.JobFailed) -> None:
        self.handle(
            events.ScopeMeasured(question, result.size if isinstance(result, jobs.Measured) else _fault(result))
        )

    def _placed(self, question: int, result: Placement | jobs.JobFailed) -> None:
        self.handle(events.TryPlaced(question, result if isinstance(result, Placement) else _fault(result)))

    def _trigger_ended(self, question: int, result: jobs.Fired | jobs.JobFailed) -> None:
        del self._triggers[question]
        if self.uploads:
            self.uploads.trigger_ended(question)
        if isinstance(result, jobs.Fired):
            self.handle(events.TriggerEnded(question, result.event))
        else:
            self.handle(events.TriggerEnded(question, None, result.reason, result.is_file_fault))

    def _routed(self, question: int, dag_id: str, result: jobs.Routes | jobs.JobFailed) -> None:
        routes = result.reason if isinstance(result, jobs.JobFailed) else result.routes
        for fault in [routes] if isinstance(routes, str) else [each for each in routes if isinstance(each, str)]:
            log.warning('The partition mapper of DAG "%s" failed: %s', dag_id, fault)
        self.handle(events.EventsRouted(question, routes))


def _fault(failed: jobs.JobFailed) -> Postponed | str:
    return Postponed(failed.reason, is_file_fault=True) if failed.is_file_fault else failed.reason


def _without_attempt(record: InstanceRecord) -> InstanceRecord:
    if record.attempt is None:
        return record
    return replace(record, attempt=None, state=None if record.state is TaskState.RESTARTING else record.state)
