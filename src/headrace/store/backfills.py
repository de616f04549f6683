"""Backfills, and how far each has come."""

from sqlalchemy import Connection, func, select

from headrace.model.changes import BackfillRecord
from headrace.model.errors import NotFoundError
from headrace.model.records import RunRecord
from headrace.model.states import RunState
from headrace.store.rows import run_of
from headrace.store.tables import backfill, run


def next_id(connection: Connection) -> int:
    """A number that no backfill has. Only the scheduler's owner makes backfills, so none can take it meanwhile."""
    return int(connection.scalar(select(func.max(backfill.c.id))) or 0) + 1


def find_backfills(connection: Connection, dag_id: str | None = None) -> list[BackfillRecord]:
    """Every backfill, or those of one DAG, oldest first."""
    query = select(backfill).order_by(backfill.c.id)
    rows = connection.execute(query if dag_id is None else query.where(backfill.c.dag_id == dag_id))
    return [BackfillRecord(*row) for row in rows]


def get_backfill(connection: Connection, backfill_id: int) -> BackfillRecord:
    """One backfill."""
    for row in connection.execute(select(backfill).where(backfill.c.id == backfill_id)):
        return BackfillRecord(*row)
    raise NotFoundError(f"there is no backfill {backfill_id}; run: headrace backfill list")


def progress(connection: Connection, record: BackfillRecord) -> dict[RunState, int]:
    """How many of a backfill's runs are in each state."""
    query = select(run.c.state, func.count()).filter_by(dag_id=record.dag_id, backfill=record.id).group_by(run.c.state)
    return dict.fromkeys(RunState, 0) | {RunState(state): count for state, count in connection.execute(query)}


def queued_runs(connection: Connection, record: BackfillRecord) -> list[RunRecord]:
    """A backfill's runs that have not started."""
    query = select(run).filter_by(dag_id=record.dag_id, backfill=record.id, state=RunState.QUEUED.value)
    return [run_of(row) for row in connection.execute(query)]
