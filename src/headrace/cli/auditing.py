"""Recording what the command line changes in the audit log, in the name of this process's user."""

import getpass
import os
import socket
import time

from sqlalchemy import Connection

from headrace.scheduler.commands.client import Client
from headrace.settings import Settings
from headrace.store import audit
from headrace.store.audit import Deed

__all__ = ["AuditedClient", "Deed", "record"]


def record(connection: Connection, deed: Deed) -> None:
    """Add a change that is not a command."""
    audit.record(connection, time.time(), _username(), deed)


class AuditedClient(Client):
    """A client whose commands are recorded."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.username = _username()


def _username() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"cli:{user}@{socket.gethostname()}"
