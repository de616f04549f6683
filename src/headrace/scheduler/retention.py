"""Deleting runs and DAGs, with their logs and XCom files."""

from headrace.model import changes, events, places
from headrace.model.calls import FindRuns
from headrace.model.commands import Clean
from headrace.model.errors import ConflictError
from headrace.model.records import RunRecord
from headrace.model.states import ACTIVE_RUNS, RunState
from headrace.scheduler.discarding import discard
from headrace.scheduler.keeper import Keeper
from headrace.settings import Settings
from headrace.store import dags, runs, upkeep

#: Runs deleted in one commit. Too many holds up scheduling; too few takes a commit for little.
_BATCH = 100


def clean(keeper: Keeper, settings: Settings, command: Clean) -> int:
    """Delete a batch of expired runs, and give their number."""
    found = upkeep.expired_runs(keeper.desk.connection, command.before, command.dag_ids, _BATCH)
    expired = [run for run in found if not keeper.engine.active_run(run.dag_id, run.run_id)]
    # Files go first: after a crash the rows are still there to name them.
    _delete_files(settings, [places.run_folder(run.dag_id, run.run_id) for run in expired])
    if expired:
        keeper.change(changes.RunsDeleted(tuple(run.id for run in expired)))
    elif command.dag_ids is None:
        keeper.change(changes.LeftoversDeleted(command.before))
    return len(expired)


def delete_run(keeper: Keeper, settings: Settings, run: RunRecord) -> None:
    """Delete a run that has ended, or that has not started."""
    if run.state is RunState.QUEUED:
        keeper.take_up(run)
        keeper.handle(events.RunMarked(run.id, RunState.FAILED, "it was deleted"))
        keeper.drop_notices()
        keeper.flush()
        run = runs.need_run(keeper.desk.connection, run.dag_id, run.run_id)
    _need_ended(keeper, run)
    _delete_files(settings, [places.run_folder(run.dag_id, run.run_id)])
    keeper.change(changes.RunsDeleted((run.id,)))


def delete_dag(keeper: Keeper, settings: Settings, dag_id: str) -> int:
    """Delete a DAG that has no active run, and give the number of its runs."""
    connection = keeper.desk.connection
    dags.get_dag(connection, dag_id)
    found = runs.find_runs(connection, FindRuns((dag_id,)))
    for run in found:
        _need_ended(keeper, run)
    _delete_files(settings, [places.file_name(dag_id)])
    keeper.handle(events.DagWithdrawn(dag_id))
    keeper.change(changes.DagDeleted(dag_id))
    return len(found)


def _need_ended(keeper: Keeper, run: RunRecord) -> None:
    if run.state in ACTIVE_RUNS or keeper.engine.active_run(run.dag_id, run.run_id):
        raise ConflictError(
            f'run "{run.run_id}" of DAG "{run.dag_id}" has not ended; wait for it, or end it with: '
            f"headrace dags mark {run.dag_id} {run.run_id} failed"
        )


def _delete_files(settings: Settings, folders: list[str]) -> None:
    names = [f"{kind}/{folder}" for folder in folders for kind in ("logs", "xcoms")]
    discard(settings.home, names)
    if settings.storage_url or settings.api_url:
        from headrace.scheduler.cluster import elsewhere

        elsewhere.forget(settings, names)
