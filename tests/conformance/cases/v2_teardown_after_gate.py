"""A short circuit spares a teardown, whose failure fails the run only when it is asked to."""
from datetime import datetime

from airflow import DAG
from airflow.decorators import task


def step(ok):
    if not ok:
        raise RuntimeError("on purpose")


with DAG("v2_teardown_after_gate", start_date=datetime(2024, 1, 1), schedule_interval="@once"):
    create = task(step, task_id="create")(True)
    delete = task(step, task_id="delete")(False).as_teardown(setups=create, on_failure_fail_dagrun=True)
    gate = task.short_circuit(lambda: False, task_id="gate")()
    create >> gate >> task(step, task_id="use", trigger_rule="all_done")(True) >> delete
