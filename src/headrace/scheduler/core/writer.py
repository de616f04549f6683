"""Applies events to the engine and commits the resulting changes under the owner's lease."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol

from sqlalchemy.exc import DBAPIError

from headrace.engine import Engine
from headrace.model import changes, effects, events
from headrace.model.assets import AssetEvent
from headrace.model.commands import Deploy, Key
from headrace.model.errors import ConflictError, HeadraceError
from headrace.model.records import SCHEDULER, Notice, RunRecord
from headrace.model.spec import DagSpec
from headrace.model.states import ACTIVE_RUNS
from headrace.scheduler import stored_dags
from headrace.scheduler.core.cleared_xcoms import ClearedXComs
from headrace.scheduler.core.task_api import TaskApi
from headrace.store import Committer, Database, Lease, LeaseLostError
from headrace.store.db.database import cause_of, is_outage
from headrace.store.queries import assets, dags, leadership, pools, runs, suspensions

log = logging.getLogger("headrace")

#: Answers one call or command with a refusal.
Refuse = Callable[[HeadraceError], object]
#: Changes, and the request or event that led to them.
Sourced = tuple[list[changes.Change], Refuse | events.Event]


class Failure(NamedTuple):
    """What a writer was doing when an error left its memory unfit for use."""

    source: Refuse | events.Event | None = None
    #: If it was committing: the changes, and where they came from.
    batch: list[changes.Change] | None = None
    sources: list[Sourced] | None = None


def refusal(error: BaseException) -> HeadraceError:
    """Turn an exception into the error that the caller is shown."""
    if isinstance(error, HeadraceError):
        return error
    kind = type(getattr(error, "orig", error)).__name__
    text = cause_of(error)[:1000].replace("\0", "").encode(errors="replace").decode()
    return HeadraceError(f"the scheduler could not handle it ({kind}: {text}); its log has the traceback")


class KnownDag(Protocol):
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
FindDag = Callable[[str, Callable[[KnownDag | HeadraceError], object]], None]


class Writer:
    """Holds a lease, and with it the runs of that name. After an exception it must be closed, and another made.

    By itself it has no worker, and drops the effects: an owner that restores the runs finds the same things to do.
    """

    def __init__(self, name: str, database: Database, task_api: TaskApi, **engine_options: bool) -> None:
        self.database, self.task_api = database, task_api
        with database.writing() as connection:
            if database.is_shared:
                leadership.need(connection, name, database.process)
            self.lease = Lease.take(connection, name, time.time())
        self.ids = self.lease.ids()
        self.engine = Engine(self.ids, **engine_options)
        self._committer = Committer(database, self.lease)
        self._changes: list[changes.Change] = []
        self._effects: list[effects.Effect] = []
        self._after_commit: list[Callable[[], object]] = []
        self._specs: dict[tuple[str, str], DagSpec] = {}
        #: The runs that `make_run` has made since the last commit.
        self._new_runs: dict[tuple[str, str], RunRecord] = {}
        self.suspended = suspensions.find(task_api.connection) if name == SCHEDULER else {}
        self.failure: Failure | None = None
        #: Sees each event first, and gives the one that the engine is to have in its place, if any.
        self.screen: Callable[[events.Event], events.Event | None] | None = None
        self._sources: list[Sourced] = []
        #: The call or command in hand, and whether anything that it did is not yet committed.
        self._request: Refuse | None = None
        self._is_request_under_way = False
        #: Begins a `Deploy`, if this process manages the sources.
        self.deploy: Callable[[Deploy], int] | None = None
        #: Begins to load a DAG's file again, if this process is the scheduler.
        self.reparse: Callable[[DagSpec], None] | None = None
        self.cleared_xcoms = ClearedXComs(task_api.connection)
        #: Each is told of every batch of changes, once it is committed.
        self.observers: list[Callable[[list[changes.Change]], object]] = []

    def restore(self) -> None:
        """Restore the pools and the stored runs."""
        self.read_pools()
        for record in self.runs_to_restore():
            self.take_up(record)

    def runs_to_restore(self) -> list[RunRecord]:
        """The stored runs that `restore` loads."""
        return [
            it for it in runs.active_runs(self.task_api.connection, self.lease.owner) if it.dag_id not in self.suspended
        ]

    def take_up(self, record: RunRecord) -> None:
        """Bring a stored run into memory, unless it is there. A finished one must be changed by the next event."""
        self._check_not_suspended(record.dag_id)
        if not self.engine.active_run(record.dag_id, record.run_id):
            self.handle(self.restored(record))

    def restored(self, record: RunRecord) -> events.RunRestored:
        """The event that brings a stored run into an engine."""
        instances = tuple(runs.find_instances(self.task_api.connection, record.id))
        return events.RunRestored(self.spec_of(record), record, instances)

    def check_is_mine(self, run: RunRecord) -> None:
        """Raise if a stored run is active under another owner."""
        if run.state in ACTIVE_RUNS and runs.owner_of(self.task_api.connection, run) != self.lease.owner:
            raise ConflictError(f'run "{run.run_id}" of DAG "{run.dag_id}" is being run by another process')

    def find_run(self, dag_id: str, run_id: str) -> RunRecord | None:
        """A run, even if it is not yet committed."""
        return (
            self.engine.active_run(dag_id, run_id)
            or self._new_runs.get((dag_id, run_id))
            or runs.get_run(self.task_api.connection, dag_id, run_id)
        )

    def make_run(self, request: events.RunRequested) -> RunRecord:
        """Make a run, and give it as it was queued."""
        self._check_not_suspended(request.spec.dag_id)
        start = len(self._changes)
        self.handle(request)
        made = next(change for change in self._changes[start:] if isinstance(change, RunRecord))
        self._new_runs[made.dag_id, made.run_id] = made
        return made

    def clear(
        self, run: RunRecord, keys: Iterable[Key] | None = None, *, latest: bool | None = None, conf: str | None = None
    ) -> None:
        """Have task instances of a run, or all of them, run again. For `latest` see `commands.Clear`."""
        self.take_up(run)
        held = self.engine.state.runs[run.id]
        chosen = tuple((task_id, ()) for task_id in (*held.plan.tasks, *held.removed)) if keys is None else tuple(keys)
        self._changes += [changes.StateCleared(run.id, *key) for key in chosen]
        moves = stored_dags.moves_to_latest(self.task_api.connection, held.plan.spec, latest)
        self.handle(events.Cleared(run.id, chosen, moves, conf))

    def why(self, dag_id: str, run_id: str | None, task_id: str | None) -> list[tuple[str, str]]:
        """See `Engine.why`."""
        return self.engine.why(dag_id, run_id, task_id)

    def dump_stack(self, attempt: int) -> None:
        """Have a running attempt write its stacks to its log."""
        raise HeadraceError("no scheduler is running, so the task's process cannot be reached")

    def spec_of(self, run: RunRecord) -> DagSpec:
        """The structure that a run has."""
        key = (run.dag_id, run.version)
        if key not in self._specs:
            if len(self._specs) >= 64:
                self._specs.clear()
            self._specs[key] = dags.get_spec(self.task_api.connection, *key)
        return self._specs[key]

    def handle(self, event: events.Event) -> None:
        """Give the engine an event. What follows from it waits for `flush`."""
        if self.screen:
            if (screened := self.screen(event)) is None:
                return
            event = screened
        self._is_request_under_way = True
        try:
            step = self.engine.handle(event, time.time())
        except Exception:
            self.failure = Failure(self._request or event)
            raise
        if step.changes:
            self._changes += step.changes
            self._sources.append((step.changes, self._request or event))
        self._effects += step.effects

    def handle_request(self, work: Callable[[], object], refuse: Refuse) -> None:
        """Do the work of one call or command, and refuse it if that raises. If it was half done, the error goes on."""
        outer, was_under_way = self._request, self._is_request_under_way
        self._request, self._is_request_under_way = refuse, False
        try:
            work()
        except Exception as error:
            if self.failure or isinstance(error, LeaseLostError) or is_outage(error):
                raise
            if self._is_request_under_way:
                self.failure = Failure(refuse)
                raise
            if not isinstance(error, HeadraceError):
                log.exception("A call or command failed")
            refuse(refusal(error))
        finally:
            self._request = outer
            self._is_request_under_way |= was_under_way

    def change(self, change: changes.Change) -> None:
        """Add a change of the caller's own to the next commit."""
        if (
            isinstance(change, changes.DagStored)
            and (it := self.suspended.get(change.spec.dag_id))
            and it.version == change.version
        ):
            # Storing this version may be what failed.
            return
        self._changes.append(change)
        if self._request:
            self._is_request_under_way = True
            self._sources.append(([change], self._request))

    def discard(self) -> None:
        """Drop all that is not committed. The engine is then ahead of the database, and must be told nothing more."""
        self._changes, self._effects, self._after_commit, self._sources = [], [], [], []
        self.failure = None
        self.observers.clear()

    def add_notice(self, notice: Notice) -> None:
        """Store a notice, and have it delivered."""
        self._changes.append(notice)
        self._effects.append(effects.Deliver(notice))

    def drop_notices(self) -> None:
        """Forget the callbacks and alerts that the events since the last commit have called for."""
        self._changes = [change for change in self._changes if not isinstance(change, Notice)]
        self._effects = [order for order in self._effects if not isinstance(order, effects.Deliver)]

    def after_commit(self, action: Callable[[], object]) -> None:
        """Do something once all that has happened so far is committed."""
        self._after_commit.append(action)

    def flush(self) -> None:
        """Commit, then carry out the effects, until they lead to nothing more."""
        request, self._request = self._request, None
        try:
            self._flush()
        except Exception:
            self.failure = self.failure or Failure()
            raise
        self._request, self._is_request_under_way = request, False

    def _flush(self) -> None:
        while self._changes or self._effects or self._after_commit:
            batch, orders, actions, sources = self._changes, self._effects, self._after_commit, self._sources
            self._changes, self._effects, self._after_commit, self._sources = [], [], [], []
            if self._dispatch_early(orders):
                orders = []
            try:
                self.cleared_xcoms.remember(batch)
                queued = self._committer.commit(batch) if batch else {}
            except Exception:
                self.failure = Failure(None, batch, sources)
                raise
            self._new_runs.clear()
            self._dispatch(orders)
            self._queue_events(queued)
            for change in batch:
                if isinstance(change, changes.XComSet | changes.XComsCleared):
                    self.task_api.xcoms_changed(change.run, change.task_id)
            for observer in self.observers:
                observer(batch)
            for action in actions:
                action()

    def confirm(self) -> None:
        """Raise unless the lease is still held."""
        self._committer.commit(())

    def read_pools(self) -> None:
        """Tell the engine of the pools as they are stored."""
        connection = self.task_api.connection
        self.handle(events.PoolsChanged(pools.all_pools(connection), pools.recent_starts(connection)))

    def read_asset_queues(self, dag_ids: set[str] | None = None) -> None:
        """Tell the engine of the events that wait for these DAGs, or for any."""
        # An event that an uncommitted run has consumed would be read as waiting.
        self.flush()
        self._queue_events(assets.queued_events(self.task_api.connection, dag_ids))

    def close(self) -> None:
        """Close the connection. A `headrace run` has a name of its own, so its lease goes too."""
        self._committer.close()
        if self.lease.owner != SCHEDULER:
            with suppress(DBAPIError), self.database.unsynced() as connection:
                self.lease.give_up(connection)

    def _check_not_suspended(self, dag_id: str) -> None:
        if dag_id in self.suspended:
            raise HeadraceError(self.suspended[dag_id].message)

    def _queue_events(self, queued: dict[str, list[AssetEvent]]) -> None:
        for dag_id, waiting in queued.items():
            self.handle(events.AssetEventsQueued(dag_id, tuple(waiting)))

    def _dispatch_early(self, orders: list[effects.Effect]) -> bool:
        """Carry out effects that do no harm if their changes are never committed, and say whether these were such."""
        return False

    def _dispatch(self, orders: list[effects.Effect]) -> None:
        """Carry out effects whose changes are committed."""
