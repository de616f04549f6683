"""The home's secrets, for the commands that read and change them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from headrace.cli.auditing import Deed, record
from headrace.model.errors import HeadraceError
from headrace.settings import load_settings
from headrace.store import Database
from headrace.store.database import explained
from headrace.store.vault import Vault


@contextmanager
def opened(writing: bool = False) -> Iterator[tuple[Connection, Vault]]:
    """A connection and the vault. What is written is one transaction."""
    settings = load_settings()
    with (
        closing(Database(settings.database)) as database,
        explained(database),
        database.writing() if writing else database.reading() as it,
    ):
        try:
            yield it, Vault(settings.home, settings.secret_key)
        except UnicodeEncodeError:
            raise HeadraceError("an argument is not UTF-8 text; set the terminal to UTF-8") from None


@contextmanager
def changing(action: str, detail: str) -> Iterator[tuple[Connection, Vault]]:
    """A transaction that is recorded in the audit log, unless it raises. `detail` must hold no secret."""
    with opened(writing=True) as (connection, vault):
        yield connection, vault
        record(connection, Deed(action, detail))
