"""What Airflow's real scheduler does with DAG files. It is slow, so each outcome is kept in the cache."""

import hashlib
import json

from comparison.peers import wait_for

_ENDED = "select dag_id, state from dag_run where state in ('success', 'failed')"
_INSTANCES = """
    select t.dag_id, t.task_id, t.map_index, t.state, t.try_number, {value} as return_value
    from task_instance t left join xcom x on x.key = 'return_value'
        and (x.dag_id, x.task_id, x.map_index) = (t.dag_id, t.task_id, t.map_index)
"""
_VALUE = {2: "convert_from(x.value, 'UTF8')::json", 3: "x.value"}


def outcome(state, instances):
    """A run in the form that is compared. A task that never started counts as being on its first try."""
    tasks = {
        each["task_id"] + f"[{each['map_index']}]" * (each["map_index"] >= 0): {
            "state": each["state"],
            "try_number": max(each["try_number"], 1),
            "return_value": each["return_value"],
        }
        for each in instances
    }
    return {"state": state, "tasks": dict(sorted(tasks.items()))}


def record(airflow, sources, cache):
    """The outcome of each DAG, by id. `sources` has each one's file, whose schedule must be `@once`."""
    folder = cache / f"outcomes-{airflow.version}"
    folder.mkdir(parents=True, exist_ok=True)
    kept = {name: folder / f"{name}-{_digest(text)}.json" for name, text in sources.items()}
    if wanted := {name: path for name, path in kept.items() if not path.exists()}:
        for name in wanted:
            (airflow.dags / f"{name}.py").write_text(sources[name], encoding="utf-8")
        airflow.env["AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION"] = "False"
        airflow.make_database()
        if refused := wanted.keys() - {row["dag_id"] for row in airflow.rows("select dag_id from dag")}:
            raise SystemExit(f"Airflow refused {sorted(refused)}: {airflow.rows('select * from import_error')}")
        airflow.start_scheduler()
        wait_for(lambda: _keep_ended(airflow, wanted), f"Airflow {airflow.version} to finish its runs")
    return {name: json.loads(path.read_text()) for name, path in kept.items()}


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _keep_ended(airflow, wanted):
    """Save the runs that have ended, take them out of `wanted`, and say whether that was all."""
    ended = [run for run in airflow.rows(_ENDED) if run["dag_id"] in wanted]
    instances = airflow.rows(_INSTANCES.format(value=_VALUE[airflow.major])) if ended else []
    for run in ended:
        own = [each for each in instances if each["dag_id"] == run["dag_id"]]
        wanted.pop(run["dag_id"]).write_text(json.dumps(outcome(run["state"], own)))
    return not wanted
