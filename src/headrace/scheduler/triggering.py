"""Starting a run by hand, whether a person or a task asks."""

import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from headrace.model import events, jobs, schedules
from headrace.model.calls import TriggerRun
from headrace.model.errors import ConflictError, HeadraceError
from headrace.model.params import check_conf
from headrace.model.records import InstanceRecord, RunRecord, default_run_id
from headrace.model.states import ACTIVE_RUNS, RunType, TaskState
from headrace.model.versions import MEANINGS
from headrace.store import runs

if TYPE_CHECKING:
    from headrace.scheduler.owner import Known, Owner

Reply = Callable[[RunRecord | HeadraceError], object]
LONGEST_RUN_ID = 250
_RESERVED = tuple(f"{kind}__" for kind in RunType if kind is not RunType.MANUAL)


def check_run_id(run_id: str) -> None:
    """Raise unless a manual run may have this id."""
    if not 0 < len(run_id) <= LONGEST_RUN_ID or not run_id.isprintable():
        raise HeadraceError(f"a run id must be 1 to {LONGEST_RUN_ID} printable characters, which {run_id!r} is not")
    if run_id.startswith(_RESERVED):
        raise HeadraceError(f'run ids that start with "{run_id.partition("__")[0]}__" are kept for the scheduler')


def trigger(owner: "Owner", call: TriggerRun, by: str, reply: Reply) -> None:
    """Make the run, and pass it or the refusal to `reply`. It is durable after the owner's next commit."""

    def found(dag: "Known | HeadraceError") -> None:
        if isinstance(dag, HeadraceError):
            reply(dag)
            return
        spec, date = dag.spec, call.logical_date
        if date is None and MEANINGS[spec.airflow_version].always_dated:
            date = call.run_after or time.time()
        if date is None:
            make(dag, None, None)
        elif isinstance(spec.schedule, schedules.Custom):
            owner.errands.add(
                lambda job_id: jobs.AskTimetable(job_id, jobs.DagRef.of(spec), manual_at=date),
                lambda result: inferred(dag, date, result),
            )
        else:
            make(dag, date, schedules.manual_interval(spec.schedule, date))

    def inferred(dag: "Known", date: float, result: jobs.Ticks | jobs.Broke) -> None:
        if isinstance(result, jobs.Broke):
            reply(HeadraceError(f'the timetable of DAG "{call.dag_id}" failed: {result.reason}'))
        else:
            make(dag, date, (result.ticks[0].start, result.ticks[0].end))

    def make(dag: "Known", date: float | None, interval: tuple[float, float] | None) -> None:
        try:
            reply(_make(owner, call, by, dag, date, interval))
        except HeadraceError as error:
            reply(error)

    owner.find_dag(call.dag_id, found)


def _make(
    owner: "Owner", call: TriggerRun, by: str, dag: "Known", date: float | None, interval: tuple[float, float] | None
) -> RunRecord:
    if call.fail_if_paused and dag.paused:
        raise HeadraceError(f'DAG "{call.dag_id}" is paused; run: headrace dags unpause {call.dag_id}')
    run_id = call.run_id or default_run_id(RunType.MANUAL, time.time() if date is None else date)
    check_conf(dag.spec.params, json.loads(call.conf))
    owner.flush()
    existing = runs.get_run(owner.desk.connection, call.dag_id, run_id)
    if existing is None:
        check_run_id(run_id)
        owner.handle(
            events.RunRequested(
                dag.spec, dag.version, run_id, RunType.MANUAL, date, interval, call.run_after, call.conf, by
            )
        )
    elif existing.triggered_by == by and by.startswith("attempt "):
        # The worker is repeating a call whose answer was lost with the last owner.
        return existing
    elif call.reset:
        _reset(owner, existing)
    else:
        raise ConflictError(f'DAG "{call.dag_id}" already has a run "{run_id}"')
    owner.flush()
    made = runs.get_run(owner.desk.connection, call.dag_id, run_id)
    assert made is not None
    return made


def _reset(owner: "Owner", run: RunRecord) -> None:
    if run.state in ACTIVE_RUNS and runs.owner_of(owner.desk.connection, run) != owner.lease.owner:
        raise ConflictError(f'run "{run.run_id}" of DAG "{run.dag_id}" is being run by another process')
    owner.take_up(run)
    owner.handle(events.Cleared(run.id, tuple((task.task_id, ()) for task in owner.spec_of(run).tasks)))


def without_attempt(record: InstanceRecord) -> InstanceRecord:
    """An instance whose process is known to have gone."""
    if record.attempt is None:
        return record
    return replace(record, attempt=None, state=None if record.state is TaskState.RESTARTING else record.state)
