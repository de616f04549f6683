"""Delivering what is owed: the callbacks of runs, and of tasks whose process could not run them."""

from contextlib import suppress

from headrace.model.errors import HeadraceError
from headrace.model.records import InstanceRecord, Notice
from headrace.model.states import FAILURES
from headrace.sdk import DAG, Context, execution
from headrace.sdk.context import running
from headrace.sdk.exceptions import AirflowException
from headrace.sdk.instances import DagRun, TaskInstance


def deliver(notice: Notice, dag: DAG | None) -> None:
    """Deliver one notice."""
    if notice.channel != "callback" or notice.occasion in ("sla_miss", "deadline"):
        raise HeadraceError(f"no {notice.channel} for {notice.occasion} can be sent")
    assert dag is not None
    if notice.instance is None:
        execution.call_back(getattr(dag, f"on_{notice.occasion}_callback"), run_context(notice, dag))
    else:
        context = task_context(notice, dag, notice.instance)
        execution.call_back(getattr(context["task"], f"on_{notice.occasion}_callback"), context)


def task_context(notice: Notice, dag: DAG, record: InstanceRecord) -> Context:
    """The context of a task instance, with its fields rendered if they can be."""
    assert notice.run is not None
    task = dag.get_task(record.task_id)
    ti = TaskInstance(notice.run, record, task, record.tries_before + (task.retries or 0))
    running.append(ti.context)
    # A field that cannot be rendered may be why the task failed, and must not silence the callback.
    with suppress(Exception):
        execution.render(ti)
    if record.reason:
        ti.context["exception"] = AirflowException(record.reason)
    return ti.context


def run_context(notice: Notice, dag: DAG) -> Context:
    """The context for a run's callback: that of the task that failed first, or else of the one that ended last."""
    assert notice.run is not None
    run = DagRun(notice.run, dag)
    records = [ti.record for ti in run.get_task_instances() if ti.task]
    failed = [record for record in records if record.state in FAILURES and record.started_at]
    ordered = sorted(failed or records, key=lambda record: record.ended_at or 0, reverse=not failed)
    context = task_context(notice, dag, ordered[0]) if ordered else Context(dag=dag, dag_run=run, run_id=run.run_id)
    context["reason"] = notice.reason
    return context
