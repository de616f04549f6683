"""The owner of runs: it feeds the engine, commits the changes, and only then carries out the effects."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol, assert_never

from headrace.engine import Engine
from headrace.executors.local import LocalExecutor
from headrace.model import calls, changes, effects, events, jobs
from headrace.model.errors import HeadraceError
from headrace.model.outcomes import Failed, Interrupted, Report
from headrace.model.records import Notice, RunRecord
from headrace.model.spec import DagSpec
from headrace.model.states import ACTIVE_RUNS
from headrace.scheduler import triggering
from headrace.scheduler.desk import Desk, tasks_with_groups
from headrace.scheduler.errands import Errands
from headrace.store import Committer, Database, Lease, assets, dags, pools, runs, task_state

log = logging.getLogger("headrace")


class Known(Protocol):
    """A DAG of which runs can be made."""

    @property
    def spec(self) -> DagSpec:
        """Its current version's structure."""

    @property
    def version(self) -> str:
        """That version."""

    @property
    def paused(self) -> bool:
        """Whether it is paused."""


#: Looks a DAG up by id, and passes it, or the reason that there is none, to a function.
FindDag = Callable[[str, Callable[[Known | HeadraceError], object]], None]


class Owner:
    """Holds a lease, and with it the runs of that name. After an exception it must be closed, and another made."""

    def __init__(
        self,
        name: str,
        database: Database,
        desk: Desk,
        executor: LocalExecutor,
        errands: Errands,
        find_dag: FindDag,
        **engine_options: bool,
    ) -> None:
        self.database, self.desk, self.executor, self.errands, self.find_dag = (
            database,
            desk,
            executor,
            errands,
            find_dag,
        )
        with database.writing() as connection:
            self.lease = Lease.take(connection, name, time.time())
        self.ids = self.lease.ids()
        self.engine = Engine(self.ids, **engine_options)
        self._committer = Committer(database, self.lease)
        self._changes: list[changes.Change] = []
        self._effects: list[effects.Effect] = []
        self._after_commit: list[Callable[[], object]] = []
        self._acknowledged: list[int] = []
        self._triggers: dict[int, int] = {}
        self._specs: dict[tuple[str, str], DagSpec] = {}
        #: Each is told of every batch of changes, once it is committed.
        self.observers: list[Callable[[list[changes.Change]], object]] = []

    def restore(self) -> None:
        """Take up the stored runs and the owed notices. Nothing starts until `CapacityChanged`."""
        connection = self.desk.connection
        self.handle(events.PoolsChanged(pools.all_pools(connection)))
        for record in runs.active_runs(connection, self.lease.owner):
            self.take_up(record)
        self._effects += map(effects.Deliver, runs.owed_notices(connection, self.lease.owner))

    def take_up(self, record: RunRecord) -> None:
        """Bring a stored run into memory, unless it is there. A finished one must be changed by the next event."""
        if self.engine.active_run(record.dag_id, record.run_id):
            return
        instances = tuple(runs.find_instances(self.desk.connection, record.id))
        if record.state not in ACTIVE_RUNS:
            # Any attempt that it names was stopped when it ended, or when its worker was next met.
            instances = tuple(map(triggering.without_attempt, instances))
        self.handle(events.RunRestored(self.spec_of(record), record, instances))

    def spec_of(self, run: RunRecord) -> DagSpec:
        """The structure that a run keeps."""
        key = (run.dag_id, run.version)
        if key not in self._specs:
            if len(self._specs) >= 64:
                self._specs.clear()
            self._specs[key] = dags.get_spec(self.desk.connection, *key)
        return self._specs[key]

    def handle(self, event: events.Event) -> None:
        """Give the engine an event. What follows from it waits for `flush`."""
        step = self.engine.handle(event, time.time())
        self._changes += step.changes
        self._effects += step.effects

    def change(self, change: changes.Change) -> None:
        """Add a change of the caller's own to the next commit."""
        self._changes.append(change)

    def after_commit(self, action: Callable[[], object]) -> None:
        """Do something once all that has happened so far is committed."""
        self._after_commit.append(action)

    def turn(self, longest: float | None = None) -> None:
        """Sleep until something happens, or for `longest` at most, and deal with all that has."""
        self.flush()
        due = self.engine.next_timer()
        waits = [wait for wait in (longest, None if due is None else due - time.time()) if wait is not None]
        self.executor.reactor.wait(0 if self.executor.inbox else min(waits, default=None))
        while message := self.executor.next_message():
            self._hear(message)
        if due is not None and due <= time.time():
            self.handle(events.TimePassed())
        self.flush()

    def flush(self) -> None:
        """Commit, then carry out the effects, until they lead to nothing more."""
        while self._changes or self._effects or self._after_commit:
            batch, orders, actions = self._changes, self._effects, self._after_commit
            self._changes, self._effects, self._after_commit = [], [], []
            subscribers = self._committer.commit(batch) if batch else set()
            for order in orders:
                self._carry_out(order)
            if self._acknowledged and (orders or len(self._acknowledged) > 16 or not self.engine.world.attempts):
                self.executor.send(jobs.Acknowledge(tuple(self._acknowledged)))
                self._acknowledged.clear()
            self.executor.flush()
            self._note(batch, subscribers)
            for action in actions:
                action()
        self.executor.flush()

    def reconcile(self, alive: tuple[int, ...], forgive: bool = False) -> None:
        """Square the engine's attempts with those that the worker has. With `forgive`, a lost one costs no retry."""
        self.flush()
        known = self.engine.attempts()
        for attempt, (run, record) in known.items():
            if attempt not in alive:
                had_begun = not forgive and self.executor.had_begun(attempt, run, record)
                outcome = Failed("its worker died") if had_begun else Interrupted()
                self.handle(events.AttemptEnded(attempt, Report(outcome)))
        for attempt in alive:
            if self.engine.running(attempt) is None:
                self.executor.send(jobs.Stop(attempt, "it has been superseded"))

    def close(self) -> None:
        """Give the connection back."""
        self._committer.close()

    def _note(self, batch: list[changes.Change], subscribers: set[str]) -> None:
        for change in batch:
            if isinstance(change, changes.XComSet | changes.XComsCleared):
                self.desk.xcoms_changed(change.run, change.task_id)
        for observer in self.observers:
            observer(batch)
        if subscribers:
            self.read_asset_queues(subscribers)

    def read_asset_queues(self, dag_ids: set[str] | None = None) -> None:
        """Tell the engine of the events that wait for these DAGs, or for any. Nothing may be uncommitted."""
        self.flush()
        for dag_id, queued in assets.queued_events(self.desk.connection, dag_ids).items():
            self.handle(events.AssetEventsQueued(dag_id, tuple(queued)))

    def _hear(self, message: jobs.FromWorker) -> None:
        match message:
            case jobs.Ended(job_id, Report() as report):
                self.handle(events.AttemptEnded(job_id, report))
                self._acknowledged.append(job_id)
            case jobs.Ended():
                self.errands.ended(message)
            case jobs.Asked():
                self._answer(message)
            case jobs.Hello(alive):
                self.errands.resend()
                # What is decided but not yet sent goes to this worker, and so is not lost.
                unsent = tuple(order.attempt for order in self._effects if isinstance(order, effects.StartAttempt))
                self.reconcile(alive + unsent)

    def _answer(self, asked: jobs.Asked) -> None:
        def send(answer: calls.Answer) -> None:
            self.executor.send(jobs.Reply(asked.id, asked.serial, answer))

        def reply(result: object) -> None:
            self.after_commit(partial(send, calls.Answer.of(result)))

        call, record = asked.call, self.engine.running(asked.id)
        is_superseded = record is None and 0 < asked.id < jobs.FIRST_ERRAND_ID
        match call:
            case (
                calls.SetXCom() | calls.SetRendered() | calls.SetState() | calls.SetVariable() | calls.TriggerRun()
            ) if is_superseded:
                reply(HeadraceError("this attempt has been stopped, so it may change nothing more"))
            case calls.SetXCom(key, value) if record:
                self.change(changes.XComSet(record.run, record.task_id, record.index, key, value, time.time()))
                reply(None)
            case calls.SetState(key, text) if record:
                self.change(changes.StateSet(record.run, record.task_id, record.index, key, text))
                reply(None)
            case calls.GetState() if held := self.engine.world.attempts.get(asked.id):
                # An attempt that is being stopped may still read, since `on_kill` needs the id of its outside job.
                it = held.record
                send(calls.Answer.of(task_state.find(self.desk.connection, it.run, it.task_id, it.index)))
            case calls.SetRendered(fields) if record:
                self.change(changes.RenderedSet(record.run, record.task_id, record.index, fields))
                send(calls.Answer.of(None))
            case calls.TriggerRun():
                triggering.trigger(self, call, f"attempt {asked.id:x}.{asked.serial}", reply)
            case calls.FindTasks(dag_id):
                self.find_dag(
                    dag_id, lambda dag: reply(None if isinstance(dag, Exception) else tasks_with_groups(dag.spec))
                )
            case _:
                send(self.desk.answer(call))

    def _carry_out(self, order: effects.Effect) -> None:
        match order:
            case effects.StartAttempt(attempt, spec, task, run, record, ready_at, peers):
                limits = (record.tries_before + task.retries, task.execution_timeout)
                self.executor.send(
                    jobs.Attempt(attempt, jobs.DagRef.of(spec), run, record, *limits, ready_at, time.time(), peers)
                )
            case effects.StopAttempt(attempt, reason):
                self.executor.send(jobs.Stop(attempt, reason))
            case effects.MeasureScope(question, spec, run, scope_id, index):
                self.errands.add(
                    lambda job_id: jobs.Measure(job_id, jobs.DagRef.of(spec), run, scope_id, index),
                    lambda found: self.handle(
                        events.ScopeMeasured(question, getattr(found, "reason", None) or found.size)
                    ),
                )
            case effects.CheckPast(question, run, task_ids):
                self.handle(events.PastChecked(question, runs.past_obstacle(self.desk.connection, run, task_ids)))
            case effects.FindTick(question, spec, last):
                self.errands.add(
                    lambda job_id: jobs.AskTimetable(job_id, jobs.DagRef.of(spec), last, spec.window),
                    lambda found: self.handle(
                        events.TickFound(question, getattr(found, "reason", None) or next(iter(found.ticks), None))
                    ),
                )
            case effects.HostTrigger(question, spec, run, record, trigger):
                self._triggers[question] = self.errands.add(
                    lambda job_id: jobs.AwaitTrigger(job_id, jobs.DagRef.of(spec), run, record, trigger),
                    partial(self._trigger_ended, question),
                )
            case effects.DropTrigger(question):
                self.errands.cancel(self._triggers.pop(question, 0))
            case effects.Deliver(notice):
                dag = jobs.DagRef.of(self.spec_of(notice.run)) if notice.run and notice.channel != "alert" else None
                self.errands.add(lambda job_id: jobs.Notify(job_id, dag, notice), partial(self._delivered, notice))
            case _:
                assert_never(order)

    def _trigger_ended(self, question: int, result: jobs.Fired | jobs.Broke) -> None:
        del self._triggers[question]
        self.handle(events.TriggerEnded(question, getattr(result, "event", None), getattr(result, "reason", None)))

    def _delivered(self, notice: Notice, result: jobs.Notified | jobs.Broke) -> None:
        if isinstance(result, jobs.Broke):
            log.warning("The %s for %s was not delivered: %s", notice.channel, notice.occasion, result.reason)
        self.change(changes.NoticeDelivered(notice.id))
