"""What is done with each shape."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from benchmarks.shapes import graphs
from benchmarks.shapes.rig import Rig
from benchmarks.system import expect

_RUN = "/dags/d/dagRuns/r"
_CLEAR = {"dry_run": False, "only_failed": False}
_START = datetime(2021, 1, 1, tzinfo=UTC)
_TEST = "import runpy; assert runpy.run_path({!r})['dag'].test().state == 'success'"
#: The most things in one bulk request, which keeps it under the limit on a request's size.
_BULK = 5000


class Scene(NamedTuple):
    """Steps that are taken at some size. The label has a place for the sizes."""

    label: str
    size: int
    play: Callable[[Rig, int], None]


def _run(rig: Rig, files: dict[str, str]) -> int:
    """Run `d` as run `r`, and give the number of its task instances."""
    rig.open(files)
    with rig.timed("Run", "REST"):
        rig.call("POST", "/dags/d/dagRuns", {"dag_run_id": "r"})
        rig.await_runs("d", 0)
    return rig.count("instance")


def _graph(files_of: Callable[[int], dict[str, str]], rig: Rig, size: int) -> None:
    instances = _run(rig, files_of(size))
    rig.python("DagBag", f"from airflow.models import DagBag; assert DagBag({str(rig.file('d'))!r}).dags['d'].tasks")
    rig.page("Grid", "/dags/d", "task=first")
    rig.page("Graph", "/dags/d/graph", "task=last")
    rig.page("Gantt", "/dags/d/run", "task=first")
    rig.rest("List task instances", "GET", f"{_RUN}/taskInstances", proof=f'"total_entries":{instances}')
    rig.cli("List task instances", "tasks", "states-for-dag-run", "d", "r", proof="last")
    with rig.timed("Trigger 20 runs", "REST"):
        for _ in range(20):
            rig.call("POST", "/dags/d/dagRuns", {"run_after": "2100-01-01T00:00:00Z"})
    rig.call("PATCH", "/dags/d", {"is_paused": True})
    repair = "/dags/d/repair?run=r&task=first&downstream=true"
    rig.agree("Clear", repair, rig.page("Preview a clear", repair, f"Clear {instances:,} task"))
    rig.cli("Why", "why", "d", "r", proof="paused")
    mark = {"new_state": "success", "include_downstream": True, "note": "done by hand"}
    rig.rest("Mark", "PATCH", f"{_RUN}/taskInstances/first", mark, "done by hand")
    rig.rest("Clear, with a note", "POST", "/dags/d/clearTaskInstances", {**_CLEAR, "note": "again"}, "again")


def _in_python(files_of: Callable[[int], dict[str, str]], rig: Rig, size: int) -> None:
    rig.open(files_of(size))
    rig.cli("Run", "run", rig.file("d"))
    rig.python("dag.test()", _TEST.format(str(rig.file("d"))))
    rig.cli("Inspect", "inspect", rig.file("d"), "--json", proof='"last"')
    rig.cli("Graph", "dags", "show", "d", proof="last")


def _large_xcom(rig: Rig, rows: int) -> None:
    table = f'return [{{"id": n, "name": f"row {{n}}"}} for n in range({rows})]'
    _run(rig, graphs.handing_on(table, f"assert len(value) == {rows}"))
    rig.page("The task", "/dags/d/task?run=r&task=first", "return_value")
    rig.rest("Read it", "GET", f"{_RUN}/taskInstances/first/xcomEntries/return_value", proof=f"row {rows - 1}")


def _many_xcoms(rig: Rig, count: int) -> None:
    pushes = f'for n in range({count}): ti.xcom_push(f"k{{n}}", n)'
    _run(rig, graphs.handing_on(pushes, f'for n in range({count}): assert ti.xcom_pull("first", key=f"k{{n}}") == n'))
    rig.page("The task", "/dags/d/task?run=r&task=first", "k0")
    rig.rest("List them", "GET", f"{_RUN}/taskInstances/first/xcomEntries", proof=f'"total_entries":{count}')


def _noisy_log(rig: Rig, lines: int) -> None:
    _run(rig, graphs.handing_on(f'for n in range({lines}): print("line", n, "of a task that says a great deal")'))
    last = f"line {lines - 1} "
    rig.page("The task", "/dags/d/task?run=r&task=first", last)
    rig.page("Search", f"/dags/d/log/search?run=r&task=first&q={last}", last)
    rig.page("Download", "/dags/d/log/download?run=r&task=first", last)
    rig.cli("Print", "tasks", "logs", "d", "first", proof=last)


def _hours(count: int) -> dict[str, Any]:
    """A backfill of this many runs, all at once."""
    last = _START + timedelta(hours=count - 1)
    return {"dag_id": "d", "from_date": _START.isoformat(), "to_date": last.isoformat(), "max_active_runs": count}


def _mark_all(rig: Rig, state: str) -> None:
    first = rig.query("SELECT run_id FROM run ORDER BY date LIMIT 1")[0][0]
    mark = {"new_state": state, "include_future": True}
    rig.rest("Mark them all", "PATCH", f"/dags/d/dagRuns/{first}/taskInstances/first", mark, f'"{state}"')


def _backfill(rig: Rig, count: int) -> None:
    rig.open(graphs.hourly())
    body = _hours(count)
    since, until = body["from_date"], body["to_date"]
    rig.rest("Preview", "POST", "/backfills/dry_run", body, f'"total_entries":{count}')
    rig.cli("Run", "backfill", "create", "--dag-id", "d", "-s", since, "-e", until, "--wait")
    rig.settle(count)
    rig.page("Home", "/", "backfill__")
    rig.page("Grid", "/dags/d", f"{count:,} runs")
    rig.rest("List runs", "GET", "/dags/d/dagRuns?order_by=-end_date", proof=f'"total_entries":{count}')
    rig.cli("List runs", "dags", "list-runs", "d", proof=until[:13])
    _mark_all(rig, "failed")
    rig.cli("Preview a clear", "tasks", "clear", "d", "--dry-run", proof="failed")
    # Backfilled runs are kept until the schedule has passed their dates.
    rig.call("PATCH", "/dags/d", {"is_paused": False})
    rig.settle(1)
    rig.cli("Retention", "db", "clean", "--clean-before-timestamp", "2100-01-01", "--yes", proof=str(count))


def _active_runs(rig: Rig, count: int) -> None:
    """Every run starts, and its task waits for a pool that does not exist."""
    rig.open(graphs.hourly('pool="shut"'))
    rig.rest("Backfill", "POST", "/backfills", _hours(count))
    expect("running runs", rig.count("run WHERE state = 'running'"), count)
    rig.restart("Restart")
    rig.page("Home", "/", "backfill__")
    rig.page("Grid", "/dags/d", f"{count:,} runs")
    rig.page("Pools", "/pools", "shut")
    rig.cli("Why", "why", "d", proof="shut")
    rig.rest("Clear them all", "POST", "/dags/d/clearTaskInstances", _CLEAR, f'"total_entries":{count}')
    _mark_all(rig, "success")
    rig.settle(count)
    rig.cli("Delete the DAG", "dags", "delete", "d", "--yes", proof=str(count))


def _waiting_for_the_past(rig: Rig, count: int) -> None:
    rig.open(graphs.hourly("depends_on_past=True"))
    with rig.timed("Run", "REST"):
        rig.call("POST", "/backfills", _hours(count))
        rig.settle(count)


def _assets(rig: Rig, count: int) -> None:
    rig.open(graphs.on_assets(count))
    rig.rest("List assets", "GET", "/assets", proof=f'"total_entries":{count}')
    asset_id = rig.call("GET", "/assets?dag_ids=d").json()["assets"][0]["id"]
    with rig.timed("Send as many events", "REST"):
        for _ in range(count):
            rig.call("POST", "/assets/events", {"asset_id": asset_id})
    rig.rest("List events", "GET", "/assets/events", proof=f'"total_entries":{count}')
    rig.cli("List events", "assets", "events", "a0", proof="a0")
    rig.page("Lineage", "/lineage", f"a{count - 1}")
    rig.page("The asset", "/asset?name=a0", f"{count:,}")
    rig.cli("Why", "why", "d", proof=f"{count:,} asset events")
    with rig.timed("Consume the events", "REST"):
        rig.call("PATCH", "/dags/d", {"is_paused": False})
        rig.await_runs("d", 0)


def _secrets(rig: Rig, count: int) -> None:
    rig.open(graphs.hourly())
    kinds = {
        "variables": [{"key": f"k{n}", "value": f"value {n}"} for n in range(count)],
        "connections": [{"connection_id": f"k{n}", "conn_type": "http", "host": "here"} for n in range(count)],
    }
    for kind, entities in kinds.items():
        with rig.timed(f"Import {kind}", "REST"):
            for first in range(0, count, _BULK):
                action = {"action": "create", "entities": entities[first : first + _BULK]}
                rig.call("PATCH", f"/{kind}", {"actions": [action]})
        rig.rest(f"List {kind}", "GET", f"/{kind}", proof=f'"total_entries":{count}')
        rig.rest(f"Read one of the {kind}", "GET", f"/{kind}/k0", proof="k0")
        rig.page(f"List {kind}", f"/{kind}", "k0")
        file = rig.folder / f"{kind}.json"
        rig.cli(f"Export {kind}", kind, "export", file)
        expect(f"exported {kind}", len(json.loads(file.read_text())), count)
        rig.cli(f"Import {kind}", kind, "import", file, *["--overwrite"] * (kind == "connections"))


SCENES = {
    "chain": Scene("Chains of {} tasks", 50, partial(_graph, graphs.chain)),
    "wide": Scene("DAGs of {} tasks", 500, partial(_graph, graphs.wide)),
    "dense": Scene("Dense layers of {} edges", 5000, partial(_graph, graphs.dense)),
    "groups": Scene("Groups {} deep", 50, partial(_graph, graphs.groups)),
    "setups": Scene("Setups and teardowns, {} tasks", 90, partial(_graph, graphs.setups)),
    "map": Scene("Mappings of {} copies", 200, partial(_graph, graphs.mapped)),
    "python": Scene("{} tasks side by side, run from a file", 100, partial(_in_python, graphs.wide)),
    "pandas": Scene("Chains of {} tasks that import pandas", 20, partial(_in_python, graphs.with_pandas)),
    "large_xcom": Scene("XComs of {} rows", 50_000, _large_xcom),
    "many_xcoms": Scene("{} XComs of one task", 500, _many_xcoms),
    "log": Scene("Logs of {} lines", 100_000, _noisy_log),
    "backfill": Scene("Backfills of {} hours", 876, _backfill),
    "active": Scene("{} active runs", 876, _active_runs),
    "past": Scene("{} active runs with depends_on_past", 100, _waiting_for_the_past),
    "assets": Scene("{} assets", 200, _assets),
    "secrets": Scene("{} Variables, and as many Connections", 300, _secrets),
}
