"""Variables and Connections, encrypted with a key that only the home's owner can read."""

import os
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import json
from sqlalchemy import Connection, delete, select

from headrace.durable import sync_folder
from headrace.model.errors import HeadraceError
from headrace.model.records import ConnectionRecord
from headrace.store import tables
from headrace.store.database import upsert
from headrace.store.rows import as_json

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


class Vault:
    """The secrets of one home."""

    def __init__(self, home: str) -> None:
        self._key_file = Path(home, "keys", "secrets.key")

    def get_variable(self, connection: Connection, key: str) -> str | None:
        """A Variable's value."""
        sealed = connection.scalar(select(tables.variable.c.sealed).where(tables.variable.c.key == key))
        return None if sealed is None else self._open(sealed)

    def variables(self, connection: Connection) -> list[tuple[str, str, str | None]]:
        """Every Variable's key, value and description, in order of key."""
        rows = connection.execute(select(tables.variable).order_by(tables.variable.c.key))
        return [(key, self._open(sealed), description) for key, sealed, description in rows]

    def set_variable(self, connection: Connection, key: str, value: str, description: str | None = None) -> None:
        """Store a Variable. Without a description it keeps the one that it has."""
        statement = upsert(connection.dialect.name, tables.variable, keep=("description",) * (description is None))
        connection.execute(statement, {"key": key, "sealed": self._seal(value), "description": description})

    def delete_variable(self, connection: Connection, key: str) -> bool:
        """Delete a Variable, and say whether there was one."""
        return connection.execute(delete(tables.variable).where(tables.variable.c.key == key)).rowcount > 0

    def connections(self, connection: Connection, conn_id: str | None = None) -> list[ConnectionRecord]:
        """Every Connection, or the one of this id, in order of id."""
        query = select(tables.connection.c.sealed).order_by(tables.connection.c.conn_id)
        rows = connection.scalars(query if conn_id is None else query.where(tables.connection.c.conn_id == conn_id))
        return [json.decode(self._open(sealed), type=ConnectionRecord) for sealed in rows]

    def set_connection(self, connection: Connection, record: ConnectionRecord) -> None:
        """Store a Connection."""
        row = {"conn_id": record.conn_id, "sealed": self._seal(as_json(record))}
        connection.execute(upsert(connection.dialect.name, tables.connection), row)

    def delete_connection(self, connection: Connection, conn_id: str) -> bool:
        """Delete a Connection, and say whether there was one."""
        return connection.execute(delete(tables.connection).where(tables.connection.c.conn_id == conn_id)).rowcount > 0

    def _seal(self, text: str) -> str:
        if not self._key_file.exists():
            self._make_key()
        return self._fernet.encrypt(text.encode()).decode()

    def _open(self, sealed: str) -> str:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(sealed).decode()
        except (InvalidToken, OSError, ValueError):
            raise HeadraceError(
                f"a stored secret cannot be decrypted with {self._key_file}; put back the key that it was stored with"
            ) from None

    @cached_property
    def _fernet(self) -> "Fernet":
        from cryptography.fernet import Fernet

        return Fernet(self._key_file.read_bytes())

    def _make_key(self) -> None:
        from cryptography.fernet import Fernet

        self._key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._key_file.parent, buffering=0) as draft:
            draft.write(Fernet.generate_key())
            os.fsync(draft.fileno())
            # A link never replaces, so of two processes that race, both end with the same key.
            with suppress(FileExistsError):
                os.link(draft.name, self._key_file)
        sync_folder(self._key_file.parent)
