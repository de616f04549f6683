"""`headrace why`."""

from typing import Annotated

import typer

from headrace.cli import lookup
from headrace.cli.inputs import DagId
from headrace.cli.output import Format, print_rows
from headrace.engine.why import of_finished
from headrace.model.calls import FindRuns
from headrace.model.commands import Why
from headrace.model.records import SCHEDULER, RunRecord, instance_name
from headrace.model.states import ACTIVE_RUNS, FAILURES
from headrace.scheduler import health
from headrace.scheduler.client import Client
from headrace.store import dags, runs

_RUNS_SHOWN = 3


def command(
    dag_id: DagId,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="The run's id, or its logical date.")] = None,
    task_id: Annotated[str | None, typer.Argument(metavar="[TASK]", help="The task's id.")] = None,
    output: Annotated[Format | None, typer.Option("--output", "-o", help="Print rows.")] = None,
) -> None:
    """Say what a DAG, a run or a task is waiting for, and what would free it."""
    with lookup.connect() as client:
        file = client.dag(dag_id).spec.file
        if fault := health.fault(client.settings):
            reasons = [("scheduler", f"it cannot work: {fault}")]
        elif run is not None:
            reasons = _of_run(client, lookup.find_run(client, dag_id, run), task_id)
        else:
            broken = [error for error in dags.load_errors(client.connection) if error.file == file]
            reasons = [(dag_id, f"its file no longer loads, so its tasks will fail: {error}") for error in broken]
            reasons += client.submit(Why(dag_id))
            active = runs.find_runs(client.connection, FindRuns((dag_id,), states=tuple(ACTIVE_RUNS)))
            for each in active[::-1][:_RUNS_SHOWN]:
                reasons += [(_within(each, subject), reason) for subject, reason in _of_run(client, each, None)]
        if not health.is_running(client.settings) and run is None:
            reasons.append(("scheduler", "it is not running; run: headrace standalone"))
    if output:
        print_rows(({"subject": subject, "reason": reason} for subject, reason in reasons), output)
    else:
        print("\n".join(f"{subject}: {reason}" for subject, reason in reasons))


def _of_run(client: Client, run: RunRecord, task_id: str | None) -> list[tuple[str, str]]:
    if task_id:
        lookup.check_task(dags.get_spec(client.connection, run.dag_id, run.version), task_id)
    if run.state in ACTIVE_RUNS:
        owner = client.owner_of(run.dag_id, run.run_id)
        reasons = client.submit(Why(run.dag_id, run.run_id, task_id), owner)
        if not health.is_alive(client.settings, owner):
            again = "headrace standalone" if owner == SCHEDULER else "the same headrace run, with --run-id"
            reasons.append((run.run_id, f"the process that owns it is not running; run: {again}"))
        if reasons:
            return reasons
        run = runs.need_run(client.connection, run.dag_id, run.run_id)
    instances = runs.find_instances(client.connection, run.id, [task_id] if task_id else None)
    shown = [each for each in instances if task_id or each.state in FAILURES]
    ending = (run.run_id, f"it is {run.state}" + (f": {run.reason}" if run.reason else ""))
    return [ending] * (not task_id) + [(instance_name(it.task_id, it.index), of_finished(it)) for it in shown]


def _within(run: RunRecord, subject: str) -> str:
    return subject if subject == run.run_id else f"{run.run_id} {subject}"
