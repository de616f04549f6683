"""What DAGs, runs and tasks wait for, as pairs of a subject and a reason: from the owner, or else from the store."""

from headrace.engine.why import LOOKS_AGAIN, of_finished
from headrace.model.calls import FindRuns
from headrace.model.commands import Why
from headrace.model.records import SCHEDULER, RunRecord, instance_name
from headrace.model.states import ACTIVE_RUNS, FAILURES, RunState
from headrace.scheduler.commands.client import Client
from headrace.scheduler.views import health
from headrace.store import dags, runs

_RUNS_SHOWN = 3


def of_dag(client: Client, dag_id: str) -> list[tuple[str, str]]:
    """Why a DAG starts no run, why its latest run failed if it did, and what its oldest active runs wait for."""
    file = client.dag(dag_id).spec.file
    if fault := _fault(client):
        return fault
    broken = [error for error in dags.load_errors(client.connection) if error.file == file]
    reasons = [(dag_id, f"its file no longer loads, so its tasks will fail: {error}") for error in broken]
    reasons += client.submit(Why(dag_id))
    active = runs.find_runs(client.connection, FindRuns((dag_id,), states=tuple(ACTIVE_RUNS)))
    latest = runs.find_runs(client.connection, FindRuns((dag_id,), limit=1))
    for each in [*(it for it in latest if it.state is RunState.FAILED), *active[::-1][:_RUNS_SHOWN]]:
        reasons += [(_within(each, subject), reason) for subject, reason in of_run(client, each, None)]
    if not health.is_running(client.settings):
        reasons.append(("scheduler", "it is not running; run: headrace standalone"))
    return reasons


def of_run(client: Client, run: RunRecord, task_id: str | None) -> list[tuple[str, str]]:
    """What a run, or one task in it, waits for, or how it ended."""
    if task_id:
        dags.need_task(dags.get_spec(client.connection, run.dag_id, run.version), task_id)
    if run.state in ACTIVE_RUNS:
        if fault := _fault(client):
            return fault
        owner = client.owner_of(run.dag_id, run.run_id)
        reasons = _with_questions(client, run, client.submit(Why(run.dag_id, run.run_id, task_id), owner))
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


def _with_questions(client: Client, run: RunRecord, reasons: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """To the engine, a task that waits for a person's answer is rescheduled like any sensor."""
    if not any(reason.startswith(LOOKS_AGAIN) for _, reason in reasons):
        return reasons
    from headrace.scheduler.commands.approving import open_questions

    asked = {
        instance_name(it.task_id, it.position): (
            f'it waits for an answer to "{it.asked["subject"]}"; run: headrace approvals list'
        )
        for it in open_questions(client.connection, client.settings, run)
    }
    return [(subject, asked.get(subject, reason)) for subject, reason in reasons]


def _within(run: RunRecord, subject: str) -> str:
    return subject if subject == run.run_id else f"{run.run_id} {subject}"


def _fault(client: Client) -> list[tuple[str, str]]:
    fault = health.fault(client.settings)
    return [("scheduler", f"it cannot work: {fault}")] if fault else []
