"""What people did and wrote: the audit log, and notes on runs and task instances."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from headrace.model.records import Index
from headrace.store.database import upsert
from headrace.store.rows import index_of, map_path, without_nul
from headrace.store.tables import audit, note


class Entry(NamedTuple):
    """One thing that someone did."""

    id: int
    at: float
    username: str
    action: str
    dag_id: str | None
    run_id: str | None
    detail: str


def record(connection: Connection, at: float, *texts: str | None) -> None:
    """Add an entry, given its fields from `username` on."""
    connection.execute(insert(audit), dict(zip(Entry._fields[1:], (at, *map(without_nul, texts)), strict=True)))


def find_entries(connection: Connection, limit: int, offset: int = 0, **equal: str | None) -> tuple[list[Entry], int]:
    """A page of the entries whose columns have the values that are not None, latest first, and their number."""
    query = select(audit).filter_by(**{name: value for name, value in equal.items() if value is not None})
    total = connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()
    rows = connection.execute(query.order_by(audit.c.id.desc()).limit(limit).offset(offset))
    return [Entry(*row) for row in rows], total


def set_note(connection: Connection, run: int, task_id: str, index: Index, text: str) -> None:
    """Set, or with no text delete, the note on a task instance. An empty `task_id` means the run itself."""
    key = {"run": run, "task_id": task_id, "map_path": map_path(index)}
    if text:
        connection.execute(upsert(connection.dialect.name, note), key | {"text": without_nul(text)})
    else:
        connection.execute(delete(note).filter_by(**key))


def find_notes(connection: Connection, runs: Collection[int]) -> dict[tuple[int, str, Index], str]:
    """The notes on these runs and their task instances."""
    rows = connection.execute(select(note).where(note.c.run.in_(runs)))
    return {(run, task_id, index_of(path)): text for run, task_id, path, text in rows}
