"""What follows a mapping that had no copies: over nothing, over a skipped or failed source, or told to skip."""
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException


def items(outcome):
    if outcome == "skip":
        raise AirflowSkipException("on purpose")
    if outcome == "fail":
        raise RuntimeError("on purpose")
    return []


def same(value):
    return value


def gather(values):
    return {"got": None if values is None else list(values)}


with DAG("v2_unexpanded", start_date=datetime(2024, 1, 1), schedule_interval="@once"):
    for outcome in ("empty", "skip", "fail"):
        each = task(same, task_id=f"{outcome}_each").expand(value=task(items, task_id=outcome)(outcome))
        task(gather, task_id=f"{outcome}_gather", trigger_rule="all_done")(each)
    passed_over = task(same, task_id="branch_each").expand(value=task(same, task_id="branch_items")([1, 2]))
    task.branch(same, task_id="branch")([]) >> passed_over
    task(gather, task_id="branch_gather", trigger_rule="all_done")(passed_over)
