"""The authoring API outside a worker, under `headrace python`: it reads and writes the home's database itself."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from headrace import compat
from headrace.compat import import_hook, test_runs
from headrace.model.calls import Administer, Answer, Call, TriggerRun
from headrace.model.dates import parse_date
from headrace.model.masking import add_secret_names
from headrace.model.outcomes import Failed, Outcome
from headrace.model.records import RunRecord
from headrace.model.spec import LoadError
from headrace.sdk import DAG
from headrace.sdk.core import runtime
from headrace.sdk.definitions.airflow_defaults import apply_defaults
from headrace.sdk.task_runtime.task_instance import TaskInstance
from headrace.settings import Settings, load_settings

if TYPE_CHECKING:
    from headrace.cli.inprocess.task_test import InMemoryWrites, Trial
    from headrace.scheduler.core.task_api import TaskApi

T = TypeVar("T")


class DirectRuntime:
    """A `Runtime` that uses the database directly, with no worker and no owner."""

    def __init__(self, memory: "InMemoryWrites | None" = None) -> None:
        self._memory = memory

    @cached_property
    def settings(self) -> Settings:
        """The settings in force."""
        settings = load_settings()
        add_secret_names(settings.sensitive_var_conn_names)
        return settings

    def call(self, request: Call[T]) -> T:
        """Answer from the database, or from the runs that a unit test has made."""
        return self._memory.answer(request, self._answer) if self._memory else self._answer(request)

    def _answer(self, request: Call[T]) -> T:
        result: T = test_runs.answer(request, lambda call: self._ask_database(call).to(call))
        return result

    def _ask_database(self, call: Any) -> Answer:
        # `tasks test` records nothing, so it starts no run.
        is_trigger = isinstance(call, TriggerRun) and not self._memory
        if not (is_trigger or isinstance(call, Administer)):
            return self._task_api.answer(call)
        from headrace.cli.home import cli_username, connect
        from headrace.scheduler.commands import from_tasks

        if is_trigger:
            with connect(self.settings) as client:
                return Answer.of(client.trigger(call))
        return from_tasks.answer(self.settings, call, cli_username())

    def mask(self, secrets: list[str]) -> None:
        """There is no log to mask."""

    def load_dags(self, path: Path) -> "Iterator[DAG | LoadError]":
        """See `Bench`."""
        from headrace.cli.inprocess import dag_test

        return dag_test.load_dags(path)

    def run_dag(
        self,
        dag: "DAG",
        date: float | None,
        conf: str,
        *,
        mark_success_pattern: Any = None,
        connections: Any = None,
        variables: Any = None,
    ) -> RunRecord:
        """See `Bench`."""
        from unittest.mock import patch

        from headrace.cli.inprocess import dag_test

        with patch.dict(os.environ, as_environment(connections, variables)):
            return dag_test.run_dag(self.settings, dag, date, conf, mark_success_pattern)

    def attempt(self, ti: TaskInstance) -> Outcome:
        """See `Bench`."""
        from headrace.cli.inprocess import dag_test

        return dag_test.attempt(ti)

    def test_task(
        self,
        dag: DAG,
        task_id: str,
        when: float | str | None,
        map_index: int = -1,
        params: Any = None,
        trial: "Trial | None" = None,
    ) -> Outcome:
        """Run one task as of a logical date or a run id, and record nothing."""
        from headrace.cli.inprocess import dag_test, task_test

        memory = task_test.InMemoryWrites(task_id, (map_index,) * (map_index >= 0))
        with dag_test.using_runtime(DirectRuntime(memory)):
            return task_test.run_task(dag, memory, when, params, trial or task_test.Trial())

    def run_command(self, dag: "DAG", arguments: Sequence[str]) -> NoReturn:
        """See `Bench`."""
        match arguments:
            case ["dags", "test", *date] if len(date) < 2:
                sys.exit(dag.test(date[0] if date else None).state != "success")
            case ["tasks", "list"]:
                print(*sorted(dag.task_ids), sep="\n")
                sys.exit()
            case ["tasks", "test", task_id, *date] if len(date) < 2:
                when = parse_date(date[0], self.settings.default_timezone) if date else None
                sys.exit(isinstance(self.test_task(dag, task_id, when), Failed))
        sys.exit("dag.cli() takes: dags test [DATE], tasks test TASK [DATE], or tasks list; for the rest, use headrace")

    @cached_property
    def _task_api(self) -> "TaskApi":
        from headrace.scheduler.core.task_api import TaskApi
        from headrace.store import Database

        return TaskApi(Database.of(self.settings), self.settings.home, self.settings.secret_key)


def as_environment(connections: Any, variables: Any) -> dict[str, str]:
    """The Connections and Variables in two exported files, as environment variables."""
    from headrace.cli import exports

    records = exports.read_connections(Path(connections)) if connections else ()
    return exports.as_environment(records, exports.read_variables(Path(variables)) if variables else ())


def install() -> DirectRuntime:
    """Turn the import hook on, and connect it to the home."""
    compat.install()
    runtime.current = installed = DirectRuntime()
    settings = installed.settings
    apply_defaults(settings)
    sys.path += [str(settings.dags_path), f"{settings.airflow_folder}/config", str(settings.plugins_path)]
    return installed


def install_for_python() -> None:
    """`install`, for scripts and tests. As in Airflow, importing `airflow` reads the settings and sets up logging."""

    def set_up() -> None:
        # A conftest.py often sets AIRFLOW_HOME or AIRFLOW__ variables first.
        if isinstance(runtime.current, DirectRuntime):
            install()
        root = logging.getLogger()
        root.setLevel(min(root.level, logging.INFO))

    install()
    import_hook.on_first_import[:] = [set_up]
