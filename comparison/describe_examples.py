"""Run by Airflow's own Python: writes the structure of the example DAGs that it ships to the file given."""

import json
import sys
from pathlib import Path

import airflow.example_dags
from airflow.models import DagBag

core = Path(airflow.example_dags.__file__).parent
folders = [each for each in (core, core.parent / "providers" / "standard" / "example_dags") if each.is_dir()]
found = {}
for folder in folders:
    bag = DagBag(str(folder))
    found[str(folder)] = {
        "errors": sorted(bag.import_errors),
        "dags": {
            dag_id: {
                task.task_id: {
                    "downstream": sorted(task.downstream_task_ids),
                    "trigger_rule": task.trigger_rule,
                    "retries": task.retries or 0,
                }
                for task in dag.tasks
            }
            for dag_id, dag in bag.dags.items()
        },
        "files": {dag_id: dag.fileloc for dag_id, dag in bag.dags.items()},
    }
Path(sys.argv[1]).write_text(json.dumps(found))
