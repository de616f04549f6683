"""Opening the database, and bringing its schema up to date."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Insert, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DatabaseError

from headrace.model.errors import HeadraceError
from headrace.store import tables

#: How long a writer waits for another, in seconds. Too low fails under a long clean-up.
_BUSY_TIMEOUT = 60


class Database:
    """A database at the current schema."""

    def __init__(self, url: str) -> None:
        parsed = make_url(url) if not url.startswith(_SQLITE) else make_url(_SQLITE).set(database=url[len(_SQLITE) :])
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self.engine = create_engine(parsed, connect_args={"timeout": _BUSY_TIMEOUT} if self.is_sqlite else {})
        self._name = parsed.database if self.is_sqlite else str(parsed)
        if self.is_sqlite:
            event.listen(self.engine, "connect", _prepare_sqlite)
        try:
            if self.is_sqlite and parsed.database:
                _create_sqlite_file(Path(parsed.database))
            self._migrate()
        except (DatabaseError, OSError) as error:
            raise HeadraceError(f"cannot open the database {self._name}: {getattr(error, 'orig', error)}") from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection for queries."""
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction, committed durably when the block ends."""
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # Take the write lock first: a transaction that has read cannot wait for it.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        """Close every connection."""
        self.engine.dispose()

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _revision(connection) == tables.REVISION:
                return
        with self.writing() as connection:
            revision = _revision(connection)
            if revision is None:
                # A new database skips Alembic, which takes longer to import than a short run takes in all.
                tables.metadata.create_all(connection, checkfirst=False)
                connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
                connection.execute(text("INSERT INTO alembic_version VALUES (:it)"), {"it": tables.REVISION})
            elif revision > tables.REVISION:
                raise HeadraceError(f"the database {self._name} was made by a newer Headrace; upgrade Headrace")
            else:
                upgrade(connection)


_SQLITE = "sqlite:///"


def upgrade(connection: Connection) -> None:
    """Apply every migration that the database lacks."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "headrace.store:migrations")
    command.upgrade(config, "head")


def upsert(dialect: str, table: Table, keep: tuple[str, ...] = ()) -> Insert:
    """An insert that, where the key exists, updates every column but those in `keep`."""
    if dialect == "sqlite":
        from sqlalchemy.dialects.sqlite import insert
    else:
        from sqlalchemy.dialects.postgresql import insert  # type: ignore[assignment]
    statement = insert(table)
    updated = {c.name: statement.excluded[c.name] for c in table.columns if not c.primary_key and c.name not in keep}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=updated)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _create_sqlite_file(path: Path) -> None:
    """Make the file whole and in WAL mode, since two processes that both switch an existing file can fail."""
    if path.exists():
        return
    import sqlite3
    import tempfile

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-") as draft:
        fresh = sqlite3.connect(draft.name)
        fresh.execute("PRAGMA journal_mode=WAL")
        fresh.close()
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return


def _prepare_sqlite(connection: Any, _: object) -> None:
    # The driver's own guesses about when to begin a transaction are off; `writing` says when.
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
