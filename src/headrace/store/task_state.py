"""What task instances keep for their own later tries."""

from sqlalchemy import Connection, delete, select

from headrace.model.records import Index
from headrace.store.rows import map_path, path_bounds
from headrace.store.tables import task_state


def find(connection: Connection, run: int, task_id: str, index: Index) -> dict[str, str]:
    """Every key and value of one instance."""
    query = select(task_state.c["key", "value"]).filter_by(run=run, task_id=task_id, map_path=map_path(index))
    return {row[0]: row[1] for row in connection.execute(query)}


def clear(connection: Connection, run: int, task_id: str, within: Index) -> None:
    """Forget the state of the instances at or within an index."""
    low, high = path_bounds(within)
    paths = (task_state.c.map_path >= low, task_state.c.map_path < high)
    connection.execute(delete(task_state).filter_by(run=run, task_id=task_id).where(*paths))
