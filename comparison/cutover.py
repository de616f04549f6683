"""A cut-over from a real Airflow with history, by the steps in docs/moving.md."""

import json
import subprocess
from collections import Counter

from comparison import ours
from comparison.peers import wait_for

#: One file serves both schedulers. Airflow is given an earlier last day, so Headrace has intervals left to run.
DAGS = """
import os
from datetime import datetime
from airflow import DAG
from airflow.decorators import task

@task(depends_on_past=True, pool="narrow")
def note(ds=None, dag=None, data_interval_end=None, var=None):
    with open(os.environ["LEDGER"], "a") as file:
        print(dag.dag_id, ds, data_interval_end.day, var["value"].get("city"), file=file)

last_day = datetime(2024, 3, int(os.environ["LAST_DAY"]))
for name in ("live", "idle"):
    with DAG(name, start_date=datetime(2024, 3, 1), end_date=last_day, schedule="@daily", catchup=True):
        note()
"""
VARIABLES = {"city": "上海", "api_token": "variable-secret", "nested": {"password": "nested-secret"}}
CONNECTION = {
    "conn_type": "postgres",
    "host": "localhost",
    "password": "connection-secret",
    "extra": {"sslmode": "require", "token": "extra-secret"},
}
SECRETS = ("variable-secret", "nested-secret", "connection-secret", "extra-secret")


def compare(airflow):
    """Print each check that fails, and say whether none did."""
    ledger = airflow.home / "ledger"
    _make_history(airflow, ledger)
    checks = {}
    for source in ("api", "files"):
        mine = airflow.home / f"ledger-{source}"
        env = ours.environment(airflow.home / source) | {"LEDGER": str(mine), "LAST_DAY": "6"}
        env["AIRFLOW_PASSWORD"] = airflow.password
        found = (_import_from_api if source == "api" else _import_from_files)(airflow, env)
        stored = _stored(env)
        found["the exports bring every secret"] = all(secret in stored for secret in SECRETS)
        if found["the DAG is unpaused"]:
            _schedule_until(env, lambda file=mine: "2024-03-06" in _text(file))
        # Airflow 2 dates a run at the start of the day that it covers, and 3 when it fires.
        days = [f"live 2024-03-0{day} {day + (airflow.major == 2)} 上海" for day in range(1, 7)]
        found["each interval ran once"] = Counter((_text(ledger) + _text(mine)).splitlines()) == Counter(days)
        checks |= {f"{source}: {name}": held for name, held in found.items()}
    for name in (name for name, held in checks.items() if not held):
        print(f"  not so: {name}")
    print(f"Airflow {airflow.version}: {sum(checks.values())} of {len(checks)} checks of the cut-over hold")
    return all(checks.values())


def _make_history(airflow, ledger):
    (airflow.dags / "daily.py").write_text(DAGS, encoding="utf-8")
    airflow.env |= {"LEDGER": str(ledger), "LAST_DAY": "3"}
    airflow.env["AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD"] = "90"
    airflow.make_database()
    airflow.start_api()
    airflow.api("/pools", "POST", {"name": "narrow", "slots": 1})
    for key, value in VARIABLES.items():
        airflow.api("/variables", "POST", {"key": key, "value": value if isinstance(value, str) else json.dumps(value)})
    airflow.api("/connections", "POST", CONNECTION | {"connection_id": "db", "extra": json.dumps(CONNECTION["extra"])})
    airflow.api("/dags/live", "PATCH", {"is_paused": False}, update_mask="is_paused")
    airflow.start_scheduler()
    wait_for(lambda: len(airflow.api("/dags/live/dagRuns", state="success")["dag_runs"]) == 3, "Airflow's three runs")
    for kind in ("pools", "variables", "connections"):
        airflow.command(kind, "export", f"{kind}.json")


def _import_from_api(airflow, env):
    live = ("import-airflow", "--url", airflow.url, "--user", "admin", "--config", airflow.home / "airflow.cfg")
    checks = {
        "a dry run makes no home": "dry run" in _say(env, *live, "--dry-run") and not (airflow.home / "api").exists()
    }
    checks["the DAG is held while Airflow schedules"] = "DAG live: held paused: Airflow's scheduler" in _say(env, *live)
    stored = _stored(env)
    checks["nothing masked is stored"] = "***" not in stored and "上海" in stored and "sslmode" in stored
    airflow.stop("scheduler")
    health = "/monitor/health" if airflow.major == 3 else "/health"
    wait_for(lambda: airflow.api(health)["scheduler"]["status"] != "healthy", "Airflow to miss its scheduler")
    said = _say(env, *live, *_files(airflow, "variables", "connections"))
    checks["the DAG is unpaused"] = "DAG live: unpaused" in said
    checks["a repeat adds no run"] = "DAG live: unpaused, as it was set here; runs added: 0" in _say(env, *live)
    return checks


def _import_from_files(airflow, env):
    (airflow.home / "dags.json").write_text(airflow.command("dags", "list", "-o", "json"))
    named = ("-d", "live") if airflow.major == 2 else ("live",)
    (airflow.home / "runs.json").write_text(airflow.command("dags", "list-runs", *named, "-o", "json"))
    files = _files(airflow, "pools", "variables", "connections", "dags", "runs")
    said = _say(
        env, "import-airflow", *files, "--config", airflow.home / "airflow.cfg", "--airflow-version", airflow.major
    )
    return {"the DAG is unpaused": "DAG live: unpaused" in said}


def _files(airflow, *kinds):
    return [part for kind in kinds for part in (f"--{kind}", airflow.home / f"{kind}.json")]


def _say(env, *args):
    done = subprocess.run(ours.argv(*args), env=env, capture_output=True, text=True)
    if done.stderr and args[0] == "import-airflow":
        print(done.stderr)
    return done.stdout


def _stored(env):
    return _say(env, "variables", "export", "-") + _say(env, "connections", "export", "-", "--file-format", "json")


def _schedule_until(env, condition):
    with subprocess.Popen(ours.argv("scheduler"), env=env, stderr=subprocess.DEVNULL) as scheduler:
        try:
            wait_for(lambda: condition() or scheduler.poll() is not None, "Headrace to run the remaining intervals")
        finally:
            scheduler.terminate()


def _text(path):
    return path.read_text(encoding="utf-8") if path.exists() else ""
