"""Overriding the course of a run: clearing, marking, aborting, and retrying a whole group."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from headrace.engine import judging, ledger, mapping, waiting
from headrace.engine.world import Instance, Run, World
from headrace.model.changes import XComsCleared
from headrace.model.effects import StopAttempt
from headrace.model.records import NO_NOTES, Index, InstanceNotes
from headrace.model.states import FINISHED, TaskState


def notify(world: World, instance: Instance, occasion: str, called_back: bool = False) -> None:
    """Store the mail that the occasion calls for, and the callbacks unless the task's process has run them."""
    spec, record = instance.task.plan.spec, instance.record
    if occasion in spec.callbacks and not called_back:
        world.owe("callback", occasion, instance.run, record, record.reason)
    if occasion in spec.mails:
        world.owe("mail", occasion, instance.run, record, record.reason)


def select(run: Run, keys: Iterable[tuple[str, Index]]) -> list[Instance]:
    """The instances at or within each key."""
    found = (each for task_id, index in keys if task_id in run.tasks for each in run.within(run.tasks[task_id], index))
    return list(dict.fromkeys(found))


def mark(world: World, instance: Instance, state: TaskState, reason: str) -> None:
    """Give an instance a final state. If it is running, what follows it still waits until its process has gone."""
    was_running = instance.record.state is TaskState.RUNNING
    _interrupt(world, instance, reason)
    notes = replace(instance.record.notes, wait=None)
    ledger.update(world, instance, state=state, reason=reason, ended_at=world.now, not_before=None, notes=notes)
    if was_running and state is TaskState.FAILED:
        notify(world, instance, "failure")


def abort(world: World, run: Run, reason: str, spare_teardowns: bool = False) -> None:
    """Fail what has started and skip what has not."""
    started = (TaskState.RUNNING, TaskState.DEFERRED, TaskState.UP_FOR_RESCHEDULE, TaskState.UP_FOR_RETRY)
    for instance in run.instances():
        state = instance.record.state
        if state not in FINISHED and not (spare_teardowns and instance.task.plan.spec.role == "teardown"):
            mark(world, instance, TaskState.FAILED if state in started else TaskState.SKIPPED, reason)


def clear(world: World, run: Run, instances: list[Instance], reason: str, **fields: Any) -> None:
    """Have these instances run again. A mapping that is cleared whole, with its source, is measured anew."""
    for instance in instances:
        record = instance.record
        _interrupt(world, instance, reason)
        if record.state not in (TaskState.UP_FOR_RETRY, TaskState.RESTARTING):
            mapping.archive(world, record)
        # A try that never began keeps its number.
        tries = record.try_number - (record.state is TaskState.SCHEDULED and record.started_at is None)
        world.step.changes.append(XComsCleared(record.run, record.task_id, record.index))
        judging.forget_past(world, run, instance.task)
        blank = {"scheduled_at": None, "started_at": None, "ended_at": None, "not_before": None, "notes": NO_NOTES}
        state = None if record.attempt is None else TaskState.RESTARTING
        ledger.update(world, instance, state=state, try_number=tries, tries_before=tries, reason=None, **blank | fields)
    for key in _mappings_fed_by(run, instances):
        mapping.forget_size(world, run, key)
        _fold_if_idle(world, run, key)


def finish_stopping(world: World, instance: Instance) -> None:
    """The process of an instance that was marked or cleared has gone."""
    restarting = instance.record.state is TaskState.RESTARTING
    ledger.update(world, instance, attempt=None, state=None if restarting else instance.record.state)
    for depth, scope_id in enumerate(
        instance.task.plan.spec.scopes[: len(instance.record.index)] if restarting else ()
    ):
        key = (scope_id, instance.record.index[:depth])
        if any(source.standing is None for source in _sources(instance.run, key)):
            _fold_if_idle(world, instance.run, key)


def retry_group(world: World, failed: Instance) -> bool:
    """Run again the innermost group around a failed instance that has retries left, if there is one."""
    run, used = failed.run, failed.record.notes.group_retries
    groups = failed.task.plan.retry_groups
    for position, group in enumerate(groups):
        if used.get(group.group_id, 0) < group.retries:
            prefix = failed.record.index[: run.plan.group_depth(group.group_id)]
            members = select(run, [(task.id, prefix) for task in run.plan.members[group.group_id]])
            counts = {outer.group_id: used.get(outer.group_id, 0) for outer in groups[position:]}
            counts[group.group_id] += 1
            fields = {"notes": InstanceNotes(group_retries=counts), "not_before": world.now + group.retry_delay}
            clear(world, run, members, f'group "{group.group_id}" is being retried', **fields)
            return True
    return False


def _interrupt(world: World, instance: Instance, reason: str) -> None:
    waiting.call_off(world, instance)
    waiting.stop_watching(world, instance)
    if instance.record.attempt is None:
        waiting.release(world, instance)
    elif instance.record.state is TaskState.RUNNING:
        world.step.effects.append(StopAttempt(instance.record.attempt, reason))


def _sources(run: Run, key: tuple[str, Index]) -> list[Instance]:
    scope_id, prefix = key
    member = run.plan.members[scope_id][0]
    sources = [run.tasks[source] for source in run.plan.scopes[scope_id].sources]
    return [each for task in sources for each in run.within(task, prefix[: task.plan.shared_depth(member)])]


def _mappings_fed_by(run: Run, cleared: list[Instance]) -> list[tuple[str, Index]]:
    """Outermost first: the mappings whose source is among `cleared`, or that have a stand-in there."""
    chosen = set(cleared)
    task_ids = {instance.record.task_id for instance in cleared}
    stand_ins = {mapping.next_scope(instance) for instance in cleared if mapping.is_unexpanded(instance)}
    fed = [
        key
        for key in [*run.sizes, *run.measuring]
        if key in stand_ins
        or (not task_ids.isdisjoint(run.plan.scopes[key[0]].sources) and not chosen.isdisjoint(_sources(run, key)))
    ]
    return sorted(fed, key=lambda key: len(key[1]))


def _fold_if_idle(world: World, run: Run, key: tuple[str, Index]) -> None:
    members = select(run, [(task.id, key[1]) for task in run.plan.members[key[0]]])
    if not run.sizes.get(key):
        # Its question may have been withdrawn, so each stand-in asks again.
        world.to_judge.extend(members)
    elif all(member.record.state is None for member in members):
        mapping.fold(world, run, key)
