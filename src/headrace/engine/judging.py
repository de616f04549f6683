"""Deciding what becomes of an instance that has no state yet."""

from functools import partial
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from headrace.engine import ledger, mapping, repair, rules, waiting
from headrace.engine.rules import Act
from headrace.engine.world import Dag, Instance, Run, TaskRun, World
from headrace.model.effects import CheckPast
from headrace.model.states import RunState, TaskState

#: How often a blocked task looks at the run before again. That run may have another owner, or have been deleted.
_PAST_RECHECK = 60.0


def verdict(instance: Instance) -> rules.Verdict:
    """What the tasks that it depends on say of an instance."""
    return rules.verdict(instance.task.plan.spec.trigger_rule, ledger.facts(instance), mapping.is_unexpanded(instance))


def judge(world: World, instance: Instance) -> None:
    """Move the instance on, if it can be."""
    record, run = instance.record, instance.run
    if record.state is not None or run.record.state is not RunState.RUNNING or not ledger.is_live(instance):
        return
    act, reason = verdict(instance)
    if act is Act.WAIT:
        return
    if act is not Act.RUN:
        settle(world, instance, TaskState.SKIPPED if act is Act.SKIP else TaskState.UPSTREAM_FAILED, reason)
    elif _outside_own_dates(instance):
        settle(world, instance, TaskState.SKIPPED, "the run's date is outside the task's start_date and end_date")
    elif mapping.is_unexpanded(instance):
        _expand(world, instance)
    elif run.restarting and record.tries_before and (instance.task.plan.feeds or record.task_id in run.plan.loop_gates):
        # The old copies must have gone, and been folded, before their source or their loop's gate makes new ones.
        run.held_back[instance] = None
    elif _past_is_clear(world, run, instance.task) and ledger.pass_gates(instance) and _is_due(world, instance):
        _begin(world, instance)


def settle(world: World, instance: Instance, state: TaskState, reason: str | None, **fields: object) -> None:
    """Finish an instance that did not run."""
    world.timers.cancel(instance.timer)
    ledger.update(world, instance, state=state, reason=reason, ended_at=world.now, not_before=None, **fields)


def recheck_past(world: World, run: Run, task_ids: list[str] | None) -> None:
    """These tasks of a run have ended, or with None all have: the next run, if it waits for them, looks again."""
    waiters, date = run.dag.past_waiters, run.record.date
    for task_id in list(waiters) if task_ids is None else [each for each in task_ids if each in waiters]:
        _, nearest = next(groupby(waiters[task_id].after(date), attrgetter("record.date")), (None, ()))
        for later in list(nearest):
            _ask_about_past(world, later, later.tasks[task_id])


def forget_past(world: World, run: Run, task: TaskRun) -> None:
    """Withdraw whatever is known or asked about the task in the run before."""
    if type(task.past) is int:
        world.questions.pop(task.past, None)
    task.past = None
    waiters = run.dag.past_waiters
    if task.plan.id in waiters:
        waiters[task.plan.id].discard(run)
        if not waiters[task.plan.id]:
            del waiters[task.plan.id]
        if not waiters:
            world.timers.cancel(run.dag.past_timer)
            run.dag.past_timer = None


def _begin(world: World, instance: Instance) -> None:
    try_number = instance.record.try_number + 1
    if instance.task.plan.spec.empty:
        now = world.now
        times = {"started_at": now, "ended_at": now, "not_before": None}
        ledger.update(world, instance, state=TaskState.SUCCESS, try_number=try_number, **times)
    else:
        waiting.make_ready(world, instance, try_number=try_number)


def _outside_own_dates(instance: Instance) -> bool:
    spec, date = instance.task.plan.spec, instance.run.record.logical_date
    if date is None:
        return False
    return (spec.start_date is not None and date < spec.start_date) or (
        spec.end_date is not None and date > spec.end_date
    )


def _expand(world: World, instance: Instance) -> None:
    run, key = instance.run, mapping.next_scope(instance)
    fault = run.measuring.get(key)
    if run.sizes.get(key, run.plan.scopes[key[0]].size) == 0:
        settle(world, instance, TaskState.SKIPPED, "there was nothing to map over")
    elif isinstance(fault, str):
        notes = replace(instance.record.notes, retries_group=repair.group_to_retry(instance))
        settle(world, instance, TaskState.FAILED, fault, notes=notes)
        repair.follow_failure(world, instance)
    else:
        mapping.measure(world, run, key, instance.task.plan)


def _is_due(world: World, instance: Instance) -> bool:
    not_before = instance.record.not_before
    if not_before is None:
        return True
    world.timers.cancel(instance.timer)
    if not_before <= world.now:
        return True
    instance.timer = world.timers.at(not_before, partial(world.to_judge.append, instance))
    return False


def _past_is_clear(world: World, run: Run, task: TaskRun) -> bool:
    if not task.plan.spec.depends_on_past:
        return True
    if task.past is None:
        _ask_about_past(world, run, task)
    return task.past is True


def _ask_again(world: World, dag: Dag) -> None:
    dag.past_timer = None
    for run, task_id in [(run, task_id) for task_id, waiters in dag.past_waiters.items() for run in waiters]:
        _ask_about_past(world, run, run.tasks[task_id])


def _ask_about_past(world: World, run: Run, task: TaskRun) -> None:
    dag = run.dag

    def answered(obstacle: str | None) -> None:
        if obstacle is None:
            forget_past(world, run, task)
            world.to_judge.extend(task.instances.values())
        else:
            world.to_feed[dag] = None
            if dag.spec and dag.past_timer is None:
                dag.past_timer = world.timers.at(world.now + _PAST_RECHECK, partial(_ask_again, world, dag))
        task.past = obstacle or True

    forget_past(world, run, task)
    spec = task.plan.spec
    dag.past_waiters[spec.task_id].add(run)
    task.past = world.ask(answered)
    task_ids = (spec.task_id, *(spec.downstream if spec.wait_for_downstream else ()))
    world.step.effects.append(CheckPast(task.past, run.record, task_ids))
