"""A run's life: queued, started, restored after a restart, reopened, ended."""

from functools import partial
from heapq import heapify, heappop, heappush
from typing import Any

from msgspec.structs import replace

from headrace.engine import judging, ledger, mapping, repair, waiting
from headrace.engine.plan import Plan
from headrace.engine.world import Dag, Instance, Run, RunLine, TaskRun, World
from headrace.model.changes import PauseSet
from headrace.model.events import RunRequested, RunRestored
from headrace.model.moments import iso
from headrace.model.records import InstanceRecord, RunRecord, instance_name
from headrace.model.spec import DagSpec
from headrace.model.states import ACTIVE_RUNS, FAILURES, FINISHED, SUCCESSES, RunState, RunType, TaskState


def create(world: World, request: RunRequested) -> Run:
    """Queue a new run."""
    start, end = request.interval or (None, None)
    record = RunRecord(
        id=next(world.ids),
        dag_id=request.spec.dag_id,
        run_id=request.run_id,
        version=request.version,
        run_type=request.run_type,
        run_after=world.now if request.run_after is None else request.run_after,
        queued_at=world.now,
        logical_date=request.logical_date,
        interval_start=start,
        interval_end=end,
        conf=request.conf,
        triggered_by=request.triggered_by,
        backfill=request.backfill,
    )
    world.step.changes.append(record)
    run = _enter(world, request.spec, record)
    if request.backfill is not None and request.logical_date is not None:
        run.dag.covered.add(request.logical_date)
    _queue(world, run)
    return run


def restore(world: World, event: RunRestored) -> None:
    """Take up a stored run where it stood."""
    run = _enter(world, event.spec, event.run)
    if event.instances:
        run.tasks = {plan.id: TaskRun(plan) for plan in run.plan.tasks.values()}
    for record in event.instances:
        scopes = run.plan.tasks[record.task_id].spec.scopes
        for depth, position in enumerate(record.index):
            key = (scopes[depth], record.index[:depth])
            run.sizes[key] = max(run.sizes.get(key, 0), position + 1)
    for instance in [ledger.add(world, run, record, stored=True) for record in event.instances]:
        _take_up(world, instance)
    if event.run.state is RunState.RUNNING:
        _admit(world, run)
        world.to_close[run] = None
    elif event.run.state is RunState.QUEUED:
        _queue(world, run)


def reopen(world: World, run: Run) -> None:
    """After a run's instances were changed by hand, let a finished run go on from there."""
    if run.record.state not in ACTIVE_RUNS:
        _update(world, run, state=RunState.QUEUED, queued_at=world.now, started_at=None, ended_at=None, reason=None)
        _leave_line(world, run)
        _queue(world, run)


def start_queued(world: World, dag: Dag) -> None:
    """Start each queued run of the DAG for which there is room."""
    for backfill, line in dag.lines.items():
        while line.queued and line.running < line.limit and (backfill is not None or not dag.paused):
            _start(world, heappop(line.queued)[2])


def end(world: World, run: Run, state: RunState, reason: str | None) -> None:
    """Give a run its final state. It stays in memory until its last process has gone."""
    _unqueue(run)
    _disarm(world, run)
    _update(world, run, state=state, ended_at=world.now, reason=reason)
    world.to_close[run] = None
    occasion = "success" if state is RunState.SUCCESS else "failure"
    if occasion in run.plan.spec.callbacks:
        world.owe("callback", occasion, run, None, reason or "success")
    if world.alerts and state is RunState.FAILED:
        world.owe("alert", occasion, run, None, reason)
    dag, most = run.dag, run.plan.spec.max_consecutive_failed_runs
    dag.failures = dag.failures + 1 if state is RunState.FAILED else 0
    if 0 < most <= dag.failures and dag.spec and not dag.paused:
        world.admission.resize(dag.gate, 0)
        world.step.changes.append(PauseSet(dag.id, True))
    waiting.announce(world, run, None)


def close(world: World, run: Run) -> None:
    """End a run whose tasks have all finished, and forget it."""
    if run.unfinished or run.record.state is RunState.QUEUED or run.record.id not in world.runs:
        return
    if run.record.state is RunState.RUNNING:
        failed = [each for each in run.instances() if each.record.state in FAILURES]
        fatal = run.plan.spec.fail_fast and any(each.task.plan.spec.decides_run for each in failed)
        if fatal or any(each.task.plan.is_leaf for each in failed):
            end(world, run, RunState.FAILED, _name_failures(failed))
        else:
            end(world, run, RunState.SUCCESS, None)
    for task in run.tasks.values():
        judging.forget_past(world, run, task)
    for key in list(run.measuring):
        mapping.forget_size(world, run, key)
    _leave_line(world, run)
    dag = run.dag
    del world.runs[run.record.id], dag.runs[run.record.run_id]
    if run.record.version != dag.version and not any(other.plan is run.plan for other in dag.runs.values()):
        del dag.plans[run.record.version]
    judging.recheck_past(world, run, None)


def populate(world: World, run: Run) -> None:
    """Give a run its instances, unless it has them."""
    if not run.tasks:
        run.tasks = {plan.id: TaskRun(plan) for plan in run.plan.tasks.values()}
        for task_id, task in run.tasks.items():
            mapping.populate(world, run, task, InstanceRecord(run.record.id, task_id))


def _enter(world: World, spec: DagSpec, record: RunRecord) -> Run:
    dag = world.dag(record.dag_id)
    if record.version not in dag.plans:
        dag.plans[record.version] = Plan(spec)
    if dag.spec is None:
        set_limits(world, dag, spec)
    run = world.runs[record.id] = dag.runs[record.run_id] = Run(dag, dag.plans[record.version], record)
    return run


def set_limits(world: World, dag: Dag, spec: DagSpec) -> None:
    """Take the limits that span a DAG's runs from this version."""
    dag.lines[None].limit = spec.max_active_runs
    world.admission.resize(dag.limit, spec.max_active_tasks)


def line_of(run: Run) -> RunLine:
    """The runs with which this one shares a `max_active_runs`."""
    return run.dag.lines.setdefault(run.record.backfill, RunLine(run.plan.spec.max_active_runs))


def _update(world: World, run: Run, **fields: Any) -> None:
    run.record = replace(run.record, **fields)
    world.step.changes.append(run.record)


def _queue(world: World, run: Run) -> None:
    def join_line() -> None:
        line, record = line_of(run), run.record
        date = record.logical_date or record.run_after
        heappush(line.queued, (-date if line.backwards else date, record.id, run))
        world.to_feed[run.dag] = None

    if run.record.run_after > world.now:
        run.timers.append(world.timers.at(run.record.run_after, join_line))
    else:
        join_line()
    _arm_deadlines(world, run)


def _unqueue(run: Run) -> None:
    if run.record.state is RunState.QUEUED:
        line = line_of(run)
        line.queued = [entry for entry in line.queued if entry[2] is not run]
        heapify(line.queued)


def _leave_line(world: World, run: Run) -> None:
    line_of(run).running -= run.admitted
    run.admitted = False
    world.to_feed[run.dag] = None


def _start(world: World, run: Run) -> None:
    _update(world, run, state=RunState.RUNNING, started_at=world.now)
    if run.tasks:
        world.to_judge.extend(run.instances())
    populate(world, run)
    _admit(world, run)
    world.to_close[run] = None


def _admit(world: World, run: Run) -> None:
    run.admitted = True
    line_of(run).running += 1
    _disarm(world, run)
    _arm_deadlines(world, run)
    if (timeout := run.plan.spec.dagrun_timeout) is not None:
        moment = (run.record.started_at or world.now) + timeout
        run.timers.append(world.timers.at(moment, partial(_time_out, world, run)))


def _take_up(world: World, instance: Instance) -> None:
    record = instance.record
    if record.started_at is not None or record.state is TaskState.SCHEDULED:
        for gate, copy in ledger.gates(instance.run, instance.task, record.index):
            if gate.unfinished[copy]:
                gate.open.add(copy)
    resumes = record.notes.wait is not None and record.notes.wait.resume is not None and record.state not in FINISHED
    if record.attempt is not None or resumes:
        wanted = waiting.needs(world, instance)
        instance.held = tuple(need for need in wanted if record.attempt is not None or need[0].includes_deferred)
        for limit, slots in instance.held:
            limit.used += slots
    if record.attempt is not None:
        world.attempts[record.attempt] = instance
    elif record.state is TaskState.SCHEDULED:
        waiting.line_up(world, instance)
    elif record.state is TaskState.UP_FOR_RETRY:
        waiting.await_retry(world, instance)
    elif record.state in (TaskState.UP_FOR_RESCHEDULE, TaskState.DEFERRED):
        waiting.await_wait(world, instance)


def _name_failures(failed: list[Instance]) -> str:
    causes = [each for each in failed if each.record.state is TaskState.FAILED] or failed
    names = [instance_name(each.record.task_id, each.record.index) for each in causes[:5]]
    return f"failed: {', '.join(names)}" + (f" and {len(causes) - 5} more" if len(causes) > 5 else "")


def _time_out(world: World, run: Run) -> None:
    reason = f"the run passed its dagrun_timeout of {run.plan.spec.dagrun_timeout:g} s"
    repair.abort(world, run, reason)
    end(world, run, RunState.FAILED, reason)


def _disarm(world: World, run: Run) -> None:
    for timer in run.timers:
        world.timers.cancel(timer)
    run.timers.clear()


def _arm_deadlines(world: World, run: Run) -> None:
    record, spec = run.record, run.plan.spec
    # A backfill is late on purpose, so its SLAs count from when each run starts.
    due_from = record.started_at if record.run_type is RunType.BACKFILL_JOB else record.run_after
    for task in spec.tasks if due_from is not None else ():
        if task.sla is not None and f"sla:{task.task_id}" not in record.alerted:
            moment = (due_from or 0) + task.sla
            run.timers.append(world.timers.at(moment, partial(_check_sla, world, run, task.task_id, moment)))
    references = {"logical_date": record.logical_date, "queued_at": record.queued_at}
    for position, deadline in enumerate(spec.deadlines):
        reference = references[deadline.reference] if isinstance(deadline.reference, str) else deadline.reference
        if reference is not None and f"deadline:{position}" not in record.alerted:
            moment = reference + deadline.interval
            run.timers.append(world.timers.at(moment, partial(_miss_deadline, world, run, position, moment)))


def _check_sla(world: World, run: Run, task_id: str, moment: float) -> None:
    instances = [each.record for each in run.tasks[task_id].instances.values()] if run.tasks else []
    late = [each for each in instances or [InstanceRecord(run.record.id, task_id)] if each.state not in SUCCESSES]
    if late:
        _update(world, run, alerted=(*run.record.alerted, f"sla:{task_id}"))
        reason = f'task "{task_id}" had not succeeded by {iso(moment)}'
        if "sla_miss" in run.plan.spec.callbacks:
            world.owe("callback", "sla_miss", run, late[0], reason)
        if "sla_miss" in run.plan.tasks[task_id].spec.mails:
            world.owe("mail", "sla_miss", run, late[0], reason)
        if world.alerts:
            world.owe("alert", "sla_miss", run, late[0], reason)


def _miss_deadline(world: World, run: Run, position: int, moment: float) -> None:
    _update(world, run, alerted=(*run.record.alerted, f"deadline:{position}"))
    reason = f"the run had not finished by {iso(moment)}"
    world.owe("callback", "deadline", run, None, reason, position)
    if world.alerts:
        world.owe("alert", "deadline", run, None, reason, position)
