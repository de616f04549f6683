"""`python -m benchmarks.web`: the list, the grid and the graph, over the same long history in Headrace and in Airflow.

Each system loads the same DAG files, and the same finished runs are then put straight into its database. A view's time
is that of the requests that it needs, one after another. Headrace sends whole pages. Airflow sends JSON, and the time
that its own pages take to load and to draw that is not counted. No scheduler runs on either side.
"""

import argparse
import json
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import requests

from benchmarks import dags
from benchmarks.on_airflow import Airflow
from benchmarks.on_headrace import Headrace
from benchmarks.processes import BenchmarkError, free_port, listening
from benchmarks.system import expect
from benchmarks.workbench import Workbench
from headrace.web import accounts

TASKS, RUNS, DAGS_IN_A_FILE = 20, 25, 100
SHOWN = "d0_0"
#: Each view's requests, with a text that the reply holds only if it has the data.
Views = dict[str, list[tuple[str, str]]]

_FILE = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain

for number in range({dags}):
    with DAG(f"d{file}_{{number}}") as dag:
        chain(*(EmptyOperator(task_id=f"t{{position}}") for position in range({tasks})))
    globals()[dag.dag_id] = dag
"""
_SERIES = "WITH RECURSIVE series(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM series WHERE n + 1 < {}) "
_LAST_TASK, _LAST_RUN = f"t{TASKS - 1}", f"r{RUNS - 1}"


def _files(count: int) -> dict[str, str]:
    return {f"many{n}": _FILE.format(file=n, dags=DAGS_IN_A_FILE, tasks=TASKS) for n in range(count // DAGS_IN_A_FILE)}


class _Headrace(Headrace):
    def browse(self, count: int, session: requests.Session) -> tuple[int, Views]:
        self._move("browse", _files(count))
        self.processes.run(self.command("dags", "reserialize"))
        at = "1700000000 + 86400 * n"
        with self.client.database.writing() as connection:
            connection.exec_driver_sql(
                _SERIES.format(RUNS) + "INSERT INTO run (id, dag_id, run_id, version, run_type, run_after, queued_at, "
                "logical_date, conf, state, started_at, ended_at, alerted, owner, date) "
                f"SELECT row_number() OVER (ORDER BY n, dag_id), dag_id, 'r' || n, version, 'manual', {at}, {at}, "
                f"{at}, '{{}}', 'success', {at}, {at} + 60, '[]', 'scheduler', {at} FROM series, dag"
            )
            connection.exec_driver_sql(
                _SERIES.format(TASKS) + "INSERT INTO instance "
                "(run, task_id, map_path, try_number, state, tries_before, started_at, ended_at) "
                "SELECT id, 't' || n, '', 1, 'success', 0, started_at + n, started_at + n + 1 "
                "FROM run CROSS JOIN series"
            )
            accounts.add(connection, accounts.new_account("bench", secrets.token_hex(), accounts.Role.ADMIN))
            session.cookies.set("headrace_session", accounts.issue(connection, "bench", "session", None))
        expect("task instances", self.query("SELECT count(*) FROM instance")[0][0], count * RUNS * TASKS)
        self.processes.start(self.command("api-server", "--port", str(port := free_port())))
        self.processes.wait(lambda: listening(port), "the web server", self.POLL)
        return port, {
            "list": [("/", _LAST_RUN)],
            "grid": [(f"/dags/{SHOWN}", f"run={_LAST_RUN}&amp;task={_LAST_TASK}")],
            "graph": [(f"/dags/{SHOWN}/graph", f"task={_LAST_TASK}")],
        }


class _Airflow(Airflow):
    def browse(self, count: int, session: requests.Session) -> tuple[int, Views]:
        home, password = self._prepare(), secrets.token_hex()
        (home / "simple_auth_manager_passwords.json.generated").write_text(json.dumps({"bench": password}))
        dags.write(home / "dags", _files(count))
        self.processes.run(self.command("dags", "reserialize"))
        at = "to_timestamp(1700000000 + 86400 * n)"
        self.query(
            _SERIES.format(RUNS) + "INSERT INTO dag_run (dag_id, run_id, run_type, triggered_by, run_after, queued_at, "
            "logical_date, conf, state, start_date, end_date, created_dag_version_id) "
            f"SELECT dag_id, 'r' || n, 'manual', 'CLI', {at}, {at}, {at}, '{{}}', 'success', {at}, "
            f"{at} + interval '60 s', id FROM series, dag_version ORDER BY n, dag_id"
        )
        self.query(
            _SERIES.format(TASKS) + "INSERT INTO task_instance "
            "(id, dag_id, run_id, task_id, try_number, state, pool, pool_slots, start_date, end_date, dag_version_id) "
            "SELECT gen_random_uuid(), dag_id, run_id, 't' || n, 1, 'success', 'default_pool', 1, "
            "start_date + n * interval '1 s', start_date + (n + 1) * interval '1 s', created_dag_version_id "
            "FROM dag_run, series ORDER BY dag_run.id"
        )
        self.query("VACUUM ANALYZE")
        expect("task instances", int(self.query("SELECT count(*) FROM task_instance")[0][0]), count * RUNS * TASKS)
        self.processes.start(self.command("api-server", "--host", "127.0.0.1", "--port", str(self.port)))
        self.processes.wait(lambda: listening(self.port), "the API server", self.POLL)
        token = self._post("auth/token", {"username": "bench", "password": password})["access_token"]
        session.headers["Authorization"] = f"Bearer {token}"
        every_run = urlencode([("run_ids", f"r{n}") for n in range(RUNS)])
        return self.port, {
            "list": [("/ui/dags?limit=50&dag_runs_limit=14", _LAST_RUN)],
            "grid": [
                (f"/ui/grid/structure/{SHOWN}?limit={RUNS}", _LAST_TASK),
                (f"/ui/grid/runs/{SHOWN}?limit={RUNS}", _LAST_RUN),
                (f"/ui/grid/ti_summaries/{SHOWN}?{every_run}", _LAST_TASK),
            ],
            "graph": [
                (f"/ui/structure/structure_data?dag_id={SHOWN}", _LAST_TASK),
                (f"/ui/grid/ti_summaries/{SHOWN}?run_ids={_LAST_RUN}", _LAST_TASK),
            ],
        }


def _milliseconds(system: _Headrace | _Airflow, count: int, repeats: int) -> dict[str, float]:
    """Each view's median, after one sample that is thrown away."""

    def sample(wanted: list[tuple[str, str]]) -> float:
        began = time.perf_counter()
        for path, proof in wanted:
            reply = session.get(f"http://127.0.0.1:{port}{path}")
            if reply.status_code != 200 or proof.encode() not in reply.content:
                raise BenchmarkError(f'{path} gave {reply.status_code}, without "{proof}": {reply.text[:300]}')
        return 1000 * (time.perf_counter() - began)

    with ExitStack() as stack:
        stack.callback(system.stop)
        session = stack.enter_context(requests.Session())
        session.trust_env = False
        port, views = system.browse(count, session)
        return {name: statistics.median([sample(it) for _ in range(repeats + 1)][1:]) for name, it in views.items()}


def main() -> None:
    """Print a table."""
    parser = argparse.ArgumentParser("python -m benchmarks.web", description=__doc__)
    add, systems = parser.add_argument, {"headrace": _Headrace, "airflow": _Airflow}
    add("--systems", nargs="+", choices=systems, default=list(systems))
    add("--dags", type=int, default=2000, help=f"a multiple of {DAGS_IN_A_FILE} (2000)")
    add("--repeats", type=int, default=20, help="samples of each view, of which the median counts (20)")
    add("--airflow-env", type=Path, metavar="FOLDER", help="an existing virtual environment of Airflow 3")
    add(
        "--postgres",
        type=Path,
        default=max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path()),
        metavar="FOLDER",
    )
    options, results = parser.parse_args(), {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="headrace-benchmark-")))
        named = {"airflow": options.airflow_env.absolute()} if options.airflow_env else {}
        cache = Path.home() / ".cache/headrace-benchmarks"
        bench = Workbench(dags.Sizes(), 1, folder, cache, named, options.postgres.absolute(), 1800, stack)
        for name in options.systems:
            results[name] = _milliseconds(systems[name](bench), options.dags, options.repeats)
            print(name, results[name], file=sys.stderr)
    print(f"{options.dags:,} DAGs, {options.dags * RUNS * TASKS:,} task instances\n")
    print("| View | " + " | ".join(results) + " |\n|---" + "|---:" * len(results) + "|")
    for view in ("list", "grid", "graph"):
        print(f"| {view} | " + " | ".join(f"{each[view]:.1f} ms" for each in results.values()) + " |")


if __name__ == "__main__":
    main()
