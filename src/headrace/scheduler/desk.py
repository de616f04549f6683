"""Answering the calls that need only the database."""

import time
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection

from headrace.model import calls
from headrace.model.changes import WatchStateSet
from headrace.model.errors import HeadraceError
from headrace.model.records import Index
from headrace.model.spec import DagSpec
from headrace.store import Database, assets, checks, dags, runs, xcoms
from headrace.store.database import cause_of, is_callers_fault
from headrace.store.vault import Vault

#: Each has a transaction of its own, so that one which the database refuses fails only its task.
Write = calls.SetVariable | calls.RecordChecks | calls.SetWatchState


class Desk:
    """Reads what is committed, and does each `Write`."""

    def __init__(self, database: Database, home: str, secret_key: str = "") -> None:
        self._database, self.home = database, home
        self._vault = Vault(home, secret_key)
        self.connection = database.engine.connect()
        #: Each copy of a mapped task asks which copies of its source have a value, and the answer is as long as that.
        self._indexes = lru_cache(maxsize=64)(self._find_indexes)
        self._generations: dict[tuple[int, str], object] = {}

    def answer(self, call: calls.AnyCall, *, wait: bool = True) -> calls.Answer:
        """The answer, or the refusal. Without `wait`, a `Write` raises `BusyError` while another is writing."""
        try:
            if isinstance(call, Write):
                with self._database.writing(wait=wait) as connection:
                    self._write(connection, call)
                return calls.Answer.of(None)
            return calls.Answer.of(self._read(call))
        except HeadraceError as error:
            return calls.Answer.of(error)
        except Exception as error:
            # A call is repeated until it is answered, so this one would bring down each owner that came after.
            if not is_callers_fault(error):
                raise
            return calls.Answer.of(HeadraceError(f"the database refused {type(call).__name__}: {cause_of(error)}"))

    def xcoms_changed(self, run: int, task_id: str) -> None:
        """Forget what is remembered about a task's XComs."""
        self._generations.pop((run, task_id), None)

    def close(self) -> None:
        """Give the connection back."""
        self.connection.close()

    def _write(self, connection: Connection, call: Write) -> None:
        match call:
            case calls.SetVariable(key, None):
                self._vault.delete_variable(connection, key)
            case calls.SetVariable(key, str(value), description):
                self._vault.set_variable(connection, key, value, description)
            case calls.RecordChecks():
                checks.record(connection, call, time.time())
            case calls.SetWatchState(name, key, value):
                assets.set_watch_state(connection, WatchStateSet(name, key, value))

    def _read(self, call: calls.AnyCall) -> Any:
        connection = self.connection
        match call:
            case calls.GetXComs():
                return xcoms.find_xcoms(connection, call)
            case calls.GetNthXCom(run, task_id, key, within, position):
                indexes = self._indexes(run, task_id, key, within, self._generation(run, task_id))
                if not 0 <= position < len(indexes):
                    return len(indexes), None
                found = xcoms.find_xcoms(connection, calls.GetXComs(run, (task_id,), key, indexes[position]))
                return len(indexes), found[0].value
            case calls.GetVariable(key):
                return self._vault.get_variable(connection, key)
            case calls.GetConnection(conn_id):
                return next(iter(self._vault.connections(connection, conn_id)), None)
            case calls.RecentValues():
                return checks.recent_values(connection, call)
            case calls.FindCached(key):
                return xcoms.find_cached(connection, key)
            case calls.FindRuns():
                return runs.find_runs(connection, call)
            case calls.FindInstances(run, task_ids):
                return runs.find_instances(connection, run, task_ids)
            case calls.FindTasks(dag_id):
                return next((tasks_with_groups(each.spec) for each in dags.find_dags(connection, dag_id)), None)
            case calls.FindAssetEvents(run, asset, only):
                return assets.find_events(connection, run, asset, only)
            case calls.GetWatchState(name, only_key):
                return assets.watch_state_of(connection, name, only_key)
            case calls.KeepFile():
                return None
            case calls.FetchFile():
                return False
            case _:
                raise HeadraceError("this works only inside a task that Headrace runs")

    def _generation(self, run: int, task_id: str) -> object:
        if len(self._generations) > 1024:
            self._generations.clear()
        return self._generations.setdefault((run, task_id), object())

    def _find_indexes(self, run: int, task_id: str, key: str, within: Index, generation: object) -> list[Index]:
        return xcoms.indexes_with(self.connection, run, task_id, key, within)


def tasks_with_groups(spec: DagSpec) -> dict[str, tuple[str, ...]]:
    """The answer to `FindTasks`."""
    parents = {group.group_id: group.parent for group in spec.groups}

    def around(group_id: str | None) -> tuple[str, ...]:
        return () if group_id is None else (group_id, *around(parents[group_id]))

    return {task.task_id: around(task.group) for task in spec.tasks}
