"""Pools."""

from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select

from headrace.model.records import PoolRecord
from headrace.store.database import upsert
from headrace.store.tables import pool


def all_pools(connection: Connection) -> tuple[PoolRecord, ...]:
    """Every pool that has been set, in order of name."""
    return tuple(PoolRecord(*row) for row in connection.execute(select(pool).order_by(pool.c.name)))


def set_pool(connection: Connection, record: PoolRecord) -> None:
    """Make or change a pool."""
    connection.execute(upsert(connection.dialect.name, pool), asdict(record))


def delete_pool(connection: Connection, name: str) -> bool:
    """Delete a pool, and say whether there was one."""
    return connection.execute(delete(pool).where(pool.c.name == name)).rowcount > 0
