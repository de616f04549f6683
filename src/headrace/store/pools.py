"""Pools."""

from msgspec.structs import asdict
from sqlalchemy import Connection, delete, select

from headrace.model.records import PoolRecord
from headrace.model.spec import DEFAULT_POOL
from headrace.store.database import upsert
from headrace.store.tables import pool


def all_pools(connection: Connection) -> tuple[PoolRecord, ...]:
    """Every pool that has been set, in order of name."""
    return tuple(PoolRecord(*row) for row in connection.execute(select(pool).order_by(pool.c.name)))


def known_pools(connection: Connection) -> dict[str, PoolRecord]:
    """Every pool by name, the default first. Until that one is set, only `parallelism` limits it."""
    return {each.name: each for each in (PoolRecord(DEFAULT_POOL, -1, "Default pool"), *all_pools(connection))}


def set_pool(connection: Connection, record: PoolRecord) -> None:
    """Make or change a pool."""
    connection.execute(upsert(connection.dialect.name, pool), asdict(record))


def delete_pool(connection: Connection, name: str) -> bool:
    """Delete a pool, and say whether there was one."""
    return connection.execute(delete(pool).where(pool.c.name == name)).rowcount > 0
