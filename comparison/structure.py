"""The tasks, edges, trigger rules and retries of the example DAGs that Airflow ships, read where they lie."""

import json
import os
import sys
from pathlib import Path

from comparison import ours

TARGET = 0.95


def compare(airflow):
    """Print each DAG that differs, and say whether enough are equal."""
    # Some examples read Airflow's database as they load.
    airflow.command("db", "migrate")
    answer = airflow.home / "examples.json"
    airflow.python(Path(__file__).with_name("describe_examples.py"), answer)
    # The examples import libraries that Airflow brings, so Headrace is put beside it, as in a shared environment.
    packages = airflow.python("-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    env = ours.environment(airflow.home / "headrace", airflow.major)
    env |= {"PYTHONPATH": os.pathsep.join([*sys.path[1:], packages]), "PYTHONDONTWRITEBYTECODE": "1"}
    total = equal = 0
    for folder, theirs in json.loads(answer.read_text()).items():
        found = ours.ask(env, "inspect", folder, "--runs", 0)
        tasks = {dag["dag_id"]: dag["tasks"] for dag in found["dags"]}
        errors = {str(Path(folder, error["file"])): error for error in found["errors"]}
        for file in theirs["errors"]:
            print(f"  not counted, since Airflow cannot load it either: {Path(file).name}")
        for dag_id, expected in theirs["dags"].items():
            difference = _difference(expected, tasks.get(dag_id), errors.get(theirs["files"][dag_id]))
            total, equal = total + 1, equal + (not difference)
            if difference:
                print(f"  {dag_id}: {difference}")
    print(f"Airflow {airflow.version}: {equal} of {total} example DAGs have the same structure")
    return total > 0 and equal >= TARGET * total


def _difference(expected, got, error):
    if got is None:
        return "{file}:{line}: {message}".format(**error) if error else "Headrace did not find it"
    for task in got.values():
        task["downstream"].sort()
    names = sorted(name for name in expected.keys() | got.keys() if expected.get(name) != got.get(name))
    return "; ".join(f"{name} is {got.get(name)}, not {expected.get(name)}" for name in names[:3])
