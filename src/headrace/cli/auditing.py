"""Recording what the command line changes in the audit log, under the names that the pages and the API use."""

import getpass
import os
import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection

from headrace.model import commands
from headrace.model.calls import Call, TriggerRun
from headrace.model.moments import iso
from headrace.model.records import SCHEDULER, instance_name
from headrace.scheduler.client import Client
from headrace.store import audit

T = TypeVar("T")
_NAMES_RECORDED = 20


class Deed(NamedTuple):
    """Something that was done. `detail` must hold no secret."""

    action: str
    detail: str = ""
    dag_id: str | None = None
    run_id: str | None = None


def record(connection: Connection, deed: Deed) -> None:
    """Add to the audit log, in the name of this process's user."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    name = f"cli:{user}@{socket.gethostname()}"
    audit.record(connection, time.time(), name, deed.action, deed.dag_id, deed.run_id, deed.detail)


class AuditedClient(Client):
    """A client that records each command that changed something."""

    def submit(self, command: Call[T], owner: str = SCHEDULER) -> T:
        """See `Client`."""
        result = super().submit(command, owner)
        if deeds := list(_deeds(command, result)):
            with self.database.writing() as connection:
                for deed in deeds:
                    record(connection, deed)
        return result


def _deeds(command: object, result: Any) -> Iterator[Deed]:
    match command:
        case TriggerRun():
            yield Deed("trigger", "", result.dag_id, result.run_id)
        case commands.SetPaused(dag_id, paused):
            yield Deed("pause" if paused else "unpause", "", dag_id)
        case commands.Clear(selections):
            yield from (_on_instances("clear", each) for each in selections)
        case commands.MarkTasks(selection, state):
            yield _on_instances(f"mark_{state}", selection)
        case commands.Wake(dag_id, run_id, key):
            yield Deed("answer", instance_name(*key), dag_id, run_id)
        case commands.MarkRun(dag_id, run_id, state):
            yield Deed(f"mark_run_{state}", "", dag_id, run_id)
        case commands.StartBackfill(dag_id, ticks):
            yield Deed("backfill", f"{result}, from {iso(ticks[0].start)} to {iso(ticks[-1].start)}", dag_id)
        case commands.CancelBackfill(backfill):
            yield Deed("cancel_backfill", str(backfill))
        case commands.EmitAssetEvent(update):
            yield Deed("asset_event", str(update.asset))
        case commands.DeleteDag(dag_id):
            yield Deed("delete_dag", f"{result} runs", dag_id)
        case commands.Clean(before) if result:
            yield Deed("clean", f"{result} runs from before {iso(before)}")
        case commands.ImportHistory(dag_id):
            yield Deed("import_history", f"{result} runs", dag_id)


def _on_instances(action: str, selection: commands.Selection) -> Deed:
    names = ", ".join(instance_name(*key) for key in selection.keys[:_NAMES_RECORDED])
    more = len(selection.keys) - _NAMES_RECORDED
    return Deed(action, names + f" and {more} more" * (more > 0), selection.dag_id, selection.run_id)
