"""The changes that both APIs and the pages offer. Each is one of the scheduler's operations, and an audit entry."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from headrace.model import commands
from headrace.model.assets import AssetEvent, AssetKey, AssetUpdate, Partition, checked_key
from headrace.model.calls import FindRuns, TriggerRun
from headrace.model.changes import BackfillRecord
from headrace.model.errors import HeadraceError, NotFoundError
from headrace.model.moments import iso
from headrace.model.records import ConnectionRecord, Index, PoolRecord, RunRecord, instance_name
from headrace.model.spec import DEFAULT_POOL
from headrace.model.states import FAILURES, RunState, TaskState
from headrace.scheduler import backfilling, catalog, forecast
from headrace.scheduler.client import pools_changed
from headrace.scheduler.selecting import Chosen, Reach, choose
from headrace.store import audit, backfills, dags, pools, runs
from headrace.web.visits import Visit

#: How the `triggered_by` of a run begins if a user started it here.
BY_USER = "user "
_NAMES_RECORDED = 20


def as_json(value: dict[str, Any] | None) -> str:
    """A conf or an event's metadata, in its stored form."""
    return json.encode(value or {}).decode()


def trigger(visit: Visit, call: TriggerRun, note: str | None = None) -> RunRecord:
    """Start a run."""
    visit.dag(call.dag_id)
    run = visit.client.trigger(replace(call, by=f"{BY_USER}{visit.person.username}"))
    visit.record("trigger", "", run.dag_id, run.run_id)
    if note:
        set_note(visit, run, "", (), note)
    return run


def set_paused(visit: Visit, dag_id: str, paused: bool) -> None:
    """Pause or unpause a DAG."""
    visit.dag(dag_id)
    visit.client.submit(commands.SetPaused(dag_id, paused))
    visit.record("pause" if paused else "unpause", "", dag_id)


def delete_dag(visit: Visit, dag_id: str) -> None:
    """Delete a DAG's history."""
    visit.dag(dag_id)
    visit.record("delete_dag", f"{visit.client.submit(commands.DeleteDag(dag_id))} runs", dag_id)


def set_note(visit: Visit, run: RunRecord, task_id: str, index: Index, text: str) -> None:
    """Write on a task instance or, with an empty `task_id`, on a run."""
    with visit.writing() as connection:
        audit.set_note(connection, run.id, task_id, index, text)
    visit.record("note", instance_name(task_id, index), run.dag_id, run.run_id)


def neighbours(visit: Visit, run: RunRecord, past: bool, future: bool) -> list[RunRecord]:
    """A run and, if asked, its DAG's earlier or later runs, oldest first."""
    if not past and not future:
        return [run]
    date = run.run_after if run.logical_date is None else run.logical_date
    wanted = FindRuns((run.dag_id,), since=None if past else date, until=None if future else date)
    return runs.find_runs(visit.db, wanted)[::-1]


def clearing(
    upstream: bool, downstream: bool, only_failed: bool, only_running: bool = False, sensors: bool = False
) -> Reach:
    """How far a clear goes."""
    if only_failed and only_running:
        raise HeadraceError("only_failed and only_running exclude each other; set only_failed to false")
    states = FAILURES if only_failed else frozenset({TaskState.RUNNING}) if only_running else None
    return Reach(upstream, downstream, markers=downstream, sensors=sensors, setups=True, states=states)


def preview(
    visit: Visit, among: Sequence[RunRecord], keys: Collection[commands.Key] | None, reach: Reach
) -> list[Chosen]:
    """What a clear or a mark would touch, starting from these tasks, or from all, in each of these runs."""
    outlines = [visit.outline(run) for run in among]
    for task_id in {task_id for task_id, _ in keys or ()}:
        if outlines and not any(task_id in outline.tasks for outline in outlines):
            dags.need_task(outlines[-1].spec, task_id)
    starts = [
        (run, [(task_id, ()) for task_id in outline.tasks] if keys is None else keys)
        for run, outline in zip(among, outlines, strict=True)
    ]
    return choose(visit.db, starts, reach)


def clear(visit: Visit, chosen: Sequence[Chosen]) -> None:
    """Have task instances run again."""
    visit.client.clear(each.selection for each in chosen)
    _record_each(visit, "clear", chosen)


def mark(visit: Visit, chosen: Sequence[Chosen], state: TaskState) -> None:
    """Give task instances a final state."""
    for each in chosen:
        visit.client.mark(each, state)
        _record_each(visit, f"mark_{state}", [each])


def mark_run(visit: Visit, run: RunRecord, state: RunState) -> None:
    """End a run."""
    visit.client.submit(commands.MarkRun(run.dag_id, run.run_id, state), visit.client.owner_of(run.dag_id, run.run_id))
    visit.record(f"mark_run_{state}", "", run.dag_id, run.run_id)


def plan_backfill(visit: Visit, command: commands.StartBackfill, since: float, until: float) -> list[backfilling.Step]:
    """What a backfill would do about each date."""
    spec = dags.get_dag(visit.db, command.dag_id).spec
    catalog.check_version_is_known(spec)
    return backfilling.plan(
        visit.db, spec.dag_id, forecast.between(visit.client, spec, since, until), command.reprocess
    )


def start_backfill(visit: Visit, command: commands.StartBackfill, since: float, until: float) -> BackfillRecord:
    """Queue a backfill's runs."""
    ticks = tuple(step.tick for step in plan_backfill(visit, command, since, until))
    record = backfills.get_backfill(visit.db, visit.client.submit(replace(command, ticks=ticks)))
    visit.record("backfill", f"{record.id}, from {iso(record.since)} to {iso(record.until)}", record.dag_id)
    return record


def cancel_backfill(visit: Visit, backfill_id: int) -> BackfillRecord:
    """Fail a backfill's runs that have not started."""
    record = backfills.get_backfill(visit.db, backfill_id)
    visit.client.submit(commands.CancelBackfill(backfill_id))
    visit.record("cancel_backfill", str(backfill_id), record.dag_id)
    return record


def emit(visit: Visit, asset: AssetKey, extra: dict[str, Any] | None, key: str | None = None) -> AssetEvent:
    """Say that an asset, or the partition of it that has this key, has changed."""
    partition = None if key is None else Partition(checked_key(key))
    event = visit.client.submit(commands.EmitAssetEvent(AssetUpdate(asset, as_json(extra), partition=partition)))
    visit.record("asset_event", str(asset))
    return event


def set_pool(visit: Visit, record: PoolRecord) -> None:
    """Make or change a pool."""
    _check_name("a pool", record.name)
    with visit.writing() as connection:
        pools.set_pool(connection, record)
    visit.record("set_pool", f"{record.name}: {record.slots} slots")
    pools_changed(visit.site.settings)


def delete_pool(visit: Visit, name: str) -> None:
    """Delete a pool."""
    if name == DEFAULT_POOL:
        raise HeadraceError(f"{name} cannot be deleted; to lift its limit, give it -1 slots")
    with visit.writing() as connection:
        _check_found(pools.delete_pool(connection, name), "pool", name)
    visit.record("delete_pool", name)
    pools_changed(visit.site.settings)


def set_variable(visit: Visit, key: str, value: str, description: str | None) -> None:
    """Make or change a Variable."""
    _check_name("a variable", key)
    with visit.writing() as connection:
        visit.site.vault.set_variable(connection, key, value, description)
    visit.record("set_variable", key)


def delete_variable(visit: Visit, key: str) -> None:
    """Delete a Variable."""
    with visit.writing() as connection:
        _check_found(visit.site.vault.delete_variable(connection, key), "variable", key)
    visit.record("delete_variable", key)


def set_connection(visit: Visit, record: ConnectionRecord) -> None:
    """Make or change a Connection."""
    _check_name("a connection", record.conn_id)
    if not record.conn_type:
        raise HeadraceError(f'connection "{record.conn_id}" needs a conn_type, such as postgres')
    with visit.writing() as connection:
        visit.site.vault.set_connection(connection, record)
    visit.record("set_connection", record.conn_id)


def delete_connection(visit: Visit, conn_id: str) -> None:
    """Delete a Connection."""
    with visit.writing() as connection:
        _check_found(visit.site.vault.delete_connection(connection, conn_id), "connection", conn_id)
    visit.record("delete_connection", conn_id)


def _check_name(kind: str, name: str) -> None:
    if not name.strip() or len(name) > 250 or not name.isprintable():
        raise HeadraceError(f"the name of {kind} is 1 to 250 printable characters")


def _check_found(found: bool, kind: str, name: str) -> None:
    if not found:
        raise NotFoundError(f'there is no {kind} "{name}"')


def _record_each(visit: Visit, action: str, chosen: Iterable[Chosen]) -> None:
    for run, instances in chosen:
        names = ", ".join(instance_name(each.task_id, each.index) for each in instances[:_NAMES_RECORDED])
        more = len(instances) - _NAMES_RECORDED
        visit.record(action, names + f" and {more} more" * (more > 0), run.dag_id, run.run_id)
