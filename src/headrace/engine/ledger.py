"""Adding, changing and removing task instances, with every counter that follows from them."""

from typing import Any

from msgspec.structs import replace

from headrace.engine import rules
from headrace.engine.world import CopyGate, Instance, Run, TaskRun, World, standing_of
from headrace.model.changes import InstanceDropped
from headrace.model.records import Index, InstanceRecord
from headrace.model.states import TaskState

_BUSY = frozenset({TaskState.SCHEDULED, TaskState.RUNNING})


def add(world: World, run: Run, record: InstanceRecord, stored: bool = False) -> Instance:
    """Bring an instance into a run."""
    task = run.tasks[record.task_id]
    instance = task.instances[record.index] = Instance(run, task, record)
    run.busy += record.state in _BUSY
    _count(world, instance, record, instance.standing, 1)
    if record.state is None:
        world.to_judge.append(instance)
    if not stored:
        world.step.changes.append(record)
    return instance


def update(world: World, instance: Instance, **fields: Any) -> None:
    """Change an instance's record."""
    old, was = instance.record, instance.standing
    new = instance.record = replace(old, **fields)
    world.step.changes.append(new)
    instance.run.busy += (new.state in _BUSY) - (old.state in _BUSY)
    instance.standing = standing_of(new)
    if instance.standing is not was or (was is not None and new.notes.skips != old.notes.skips):
        _count(world, instance, new, instance.standing, 1)
        _count(world, instance, old, was, -1)
    if new.state is None:
        world.to_judge.append(instance)


def drop(world: World, instance: Instance) -> None:
    """Remove an instance that holds nothing, after what replaces it has been added."""
    record = instance.record
    del instance.task.instances[record.index]
    _count(world, instance, record, instance.standing, -1)
    world.step.changes.append(InstanceDropped(record.run, record.task_id, record.index))


def is_live(instance: Instance) -> bool:
    """Whether the instance is still part of its run."""
    return instance.task.instances.get(instance.record.index) is instance


def facts(instance: Instance) -> int:
    """The facts about what the instance depends on, as bits."""
    index, tallies = instance.record.index, instance.task.tallies
    present = 0
    for depth in range(len(index) + 1):
        if tally := tallies.get(index[:depth]):
            present |= tally.present
    return present


def gates(run: Run, task: TaskRun, index: Index) -> list[tuple[CopyGate, int]]:
    """The gates of the limited groups around an instance, each with the instance's copy."""
    found = []
    for depth, scope_id in enumerate(task.plan.spec.scopes[: len(index)]):
        group = run.plan.groups.get(scope_id)
        if group and group.max_active_copies:
            key = (scope_id, index[:depth])
            if key not in run.gates:
                run.gates[key] = CopyGate(group.max_active_copies)
            found.append((run.gates[key], index[depth]))
    return found


def _count(world: World, instance: Instance, record: InstanceRecord, standing: TaskState | None, change: int) -> None:
    run, index = instance.run, record.index
    if standing is None:
        _count_unfinished(world, instance, change)
    for dependant, depth, tie in instance.task.plan.dependants:
        fact = tie.get(standing)
        if fact is None or (standing is not None and not _applies(tie, record, dependant.id, depth)):
            continue
        task = run.tasks[dependant.id]
        tally = task.tallies[index[:depth]]
        before = tally.counts[fact]
        tally.counts[fact] += change
        # Only the presence of a fact matters, so a wide fan-in is judged a few times, not once for each upstream task.
        if before == 0 or before + change == 0:
            tally.present ^= 1 << fact
            world.to_judge.extend([each for each in run.within(task, index[:depth]) if each.record.state is None])


def _applies(tie: rules.Tie, record: InstanceRecord, dependant: str, depth: int) -> bool:
    if tie is rules.SKIPPER:
        return dependant in record.notes.skips
    # A mapped source gives whatever its successful copies returned.
    return tie is not rules.SOURCE or len(record.index) <= depth


def _count_unfinished(world: World, instance: Instance, change: int) -> None:
    run, task = instance.run, instance.task
    task.unfinished += change
    run.unfinished += change
    if task.unfinished == 0:
        world.ended_tasks.append((run, task))
        if run.unfinished == 0:
            world.to_close[run] = None
    for gate, copy in gates(run, task, instance.record.index) if instance.record.index else ():
        gate.unfinished[copy] += change
        if gate.unfinished[copy] == 0:
            gate.open.discard(copy)
            _open_next(world, gate)


def _open_next(world: World, gate: CopyGate) -> None:
    while gate.line and len(gate.open) < gate.limit:
        copy = gate.line.popleft()
        waiting = gate.waiting.pop(copy)
        if gate.unfinished[copy]:
            gate.open.add(copy)
            world.to_judge.extend(waiting)


def pass_gates(instance: Instance) -> bool:
    """Whether the instance's copy of each limited group is in flight. If not, it is judged again when that changes."""
    for gate, copy in gates(instance.run, instance.task, instance.record.index):
        if copy in gate.open:
            continue
        if len(gate.open) < gate.limit and not gate.line:
            gate.open.add(copy)
            continue
        if copy not in gate.waiting:
            gate.line.append(copy)
        gate.waiting.setdefault(copy, []).append(instance)
        return False
    return True
