"""The schema, and databases of other ages."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, inspect, text

from headrace.model.errors import HeadraceError
from headrace.store import Database, tables
from headrace.store.database import upgrade


def schema(engine):
    found = inspect(engine)
    return {
        table: (
            {column["name"]: (str(column["type"]), column["nullable"]) for column in found.get_columns(table)},
            found.get_pk_constraint(table)["constrained_columns"],
            {index["name"]: (index["column_names"], index["unique"]) for index in found.get_indexes(table)},
            found.get_table_options(table),
        )
        for table in found.get_table_names()
    }


def test_the_migrations_add_up_to_the_tables(tmp_path):
    migrated = create_engine(f"sqlite:///{tmp_path}/migrated.db")
    with migrated.begin() as connection:
        upgrade(connection)
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == tables.REVISION
    with closing(Database(f"sqlite:///{tmp_path}/fresh.db")) as fresh:
        assert schema(migrated) == schema(fresh.engine)
    assert set(tables.metadata.tables) < set(schema(migrated))
    migrated.dispose()


def test_a_database_from_a_newer_headrace_is_refused_untouched(tmp_path):
    path = tmp_path / "headrace.db"
    Database(f"sqlite:///{path}").close()
    with closing(sqlite3.connect(path)) as raw, raw:
        raw.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(HeadraceError, match="made by a newer Headrace"):
        Database(f"sqlite:///{path}")
    assert path.read_bytes() == before
    assert not any(log.stat().st_size for log in tmp_path.glob("*-wal"))
