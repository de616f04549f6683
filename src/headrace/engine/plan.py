"""A DAG's structure, worked out once for all its runs."""

from collections import defaultdict
from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import NamedTuple

from headrace.engine import rules
from headrace.model.groups import groups_from
from headrace.model.spec import DagSpec, GroupSpec, TaskSpec
from headrace.model.states import TriggerRule, WeightRule
from headrace.model.versions import MEANINGS


class Dependant(NamedTuple):
    """A task that depends on another, within the `depth` mappings that the two share."""

    task: "TaskPlan"
    depth: int
    tie: rules.Tie


class TaskPlan:
    """One task, and those that depend on it."""

    __slots__ = ("dependants", "feeds", "gates", "id", "is_leaf", "priority", "retry_groups", "spec", "upstream")

    def __init__(self, spec: TaskSpec) -> None:
        self.id = spec.task_id
        self.spec = spec
        self.upstream: list[TaskPlan] = []
        self.dependants: list[Dependant] = []
        self.priority = spec.priority_weight
        #: Whether its failure fails the run.
        self.is_leaf = False
        #: The groups around it that have retries, innermost first, each with the number of mappings around its tasks.
        self.retry_groups: list[tuple[GroupSpec, int]] = []
        #: The mapped groups around it that limit their copies: the place of each among its scopes, and the limit.
        self.gates: list[tuple[int, int]] = []
        #: The mappings over its output.
        self.feeds: list[str] = []

    def shared_depth(self, other: "TaskPlan") -> int:
        """How many mappings lie around both tasks."""
        return sum(mine == theirs for mine, theirs in zip(self.spec.scopes, other.spec.scopes, strict=False))

    def add_dependant(self, task: "TaskPlan", tie: rules.Tie) -> None:
        """Make `task` depend on this one."""
        self.dependants.append(Dependant(task, self.shared_depth(task), tie))


class Plan:
    """One version of a DAG."""

    def __init__(self, spec: DagSpec) -> None:
        self.spec = spec
        self.tasks = {task.task_id: TaskPlan(task) for task in spec.tasks}
        self.scopes = {scope.scope_id: scope for scope in spec.scopes}
        self.groups = {group.group_id: group for group in spec.groups}
        self.loop_gates = [scope.gate for scope in spec.scopes if scope.gate]
        self.slas = {task.task_id: task.sla for task in spec.tasks if task.sla is not None}
        self.depends_on_past = any(task.depends_on_past for task in spec.tasks)
        #: The tasks inside each mapping and each group.
        self.members: dict[str, list[TaskPlan]] = defaultdict(list)
        for task in self.tasks.values():
            self._place(task)
        reach = _Reach(self.tasks)
        for task in self.tasks.values():
            self._tie_distant(task, reach)
            task.priority += reach.inherited_weight(task)
        for scope in spec.scopes:
            for source in scope.sources if self.members[scope.scope_id] else ():
                self.tasks[source].feeds.append(scope.scope_id)
        for group in spec.groups:
            if group.retries:
                self._tie_group(self.members[group.group_id])

    def expanded_with(self, scope_id: str, task: TaskPlan) -> list[TaskPlan]:
        """The tasks of a mapping that get their copies when this one of them does."""
        members = self.members[scope_id]
        # What counts over a whole copy needs all its tasks there.
        if MEANINGS[self.spec.airflow_version].groups_expand_whole or any(
            each.gates or each.retry_groups or len(each.spec.scopes) > 1 for each in members
        ):
            return members
        found, edge = {task}, [task]
        while edge:
            following = {each.task for each in edge.pop().dependants if each.depth} - found
            found |= following
            edge += following
        return [each for each in members if each in found]

    def _place(self, task: TaskPlan) -> None:
        downstream = [self.tasks[task_id] for task_id in task.spec.downstream]
        task.is_leaf = task.spec.decides_run and not any(each.spec.decides_run for each in downstream)
        for each in downstream:
            each.upstream.append(task)
            task.add_dependant(each, rules.UPSTREAM)
        groups = list(groups_from(self.groups, task.spec.group))
        for position, group in enumerate(groups):
            depth = sum(each.group_id in self.scopes for each in groups[position:])
            if group.retries:
                task.retry_groups.append((group, depth))
            if group.max_active_copies and group.group_id in self.scopes:
                task.gates.insert(0, (depth - 1, group.max_active_copies))
        for container in {*task.spec.scopes, *(group.group_id for group in groups)}:
            self.members[container].append(task)
        for source_id in sorted({source for scope in task.spec.scopes for source in self.scopes[scope].sources}):
            source = self.tasks[source_id]
            is_grouped = any(scope != source_id for scope in source.spec.scopes[source.shared_depth(task) :])
            source.add_dependant(task, rules.GROUPED_SOURCE if is_grouped else rules.SOURCE)

    def _tie_group(self, members: list[TaskPlan]) -> None:
        inside = set(members)
        followers = {each.task: None for task in members for each in task.dependants if each.task not in inside}
        for follower in followers:
            if follower.spec.trigger_rule is not TriggerRule.ALWAYS:
                for task in members:
                    task.add_dependant(follower, rules.GROUP)

    def _tie_distant(self, task: TaskPlan, reach: "_Reach") -> None:
        if task.spec.skips is None and task.spec.role != "setup":
            return
        downstream = [self.tasks[task_id] for task_id in task.spec.downstream]
        if task.spec.skips:
            for target in downstream if task.spec.skips == "downstream" else reach.tasks_in(reach.below[task.id]):
                # One copy of a mapped branch cannot speak for a task that all its copies share.
                if task.shared_depth(target) == len(task.spec.scopes):
                    task.add_dependant(target, rules.SKIPPER)
        if task.spec.role == "setup":
            teardowns = [each for each in downstream if each.spec.role == "teardown"]
            covered = reach.below[task.id] & (reach.above_any(teardowns) if teardowns else -1)
            for each in reach.tasks_in(covered):
                if each.spec.role != "teardown" and each.spec.trigger_rule != TriggerRule.ALL_DONE_SETUP_SUCCESS:
                    task.add_dependant(each, rules.SETUP)
            for each in downstream:
                if each.spec.trigger_rule == TriggerRule.ALL_DONE_SETUP_SUCCESS:
                    task.add_dependant(each, rules.SETUP)
                    for between in reach.tasks_in(reach.below[task.id] & reach.above_any([each])):
                        between.add_dependant(each, rules.SCOPE)


class _Reach:
    """Each task's descendants and ancestors, as sets of bits, which keeps a DAG of thousands of tasks quick."""

    def __init__(self, tasks: dict[str, TaskPlan]) -> None:
        order = TopologicalSorter({task.id: task.spec.downstream for task in tasks.values()}).static_order()
        self._leaves_first = [tasks[task_id] for task_id in order]
        bits = {task.id: 1 << position for position, task in enumerate(self._leaves_first)}
        self.below = dict.fromkeys(tasks, 0)
        self._above = dict.fromkeys(tasks, 0)
        self._by_weight: dict[int, int] = defaultdict(int)
        for task in self._leaves_first:
            self._by_weight[task.spec.priority_weight] |= bits[task.id]
            for task_id in task.spec.downstream:
                self.below[task.id] |= bits[task_id] | self.below[task_id]
        for task in reversed(self._leaves_first):
            for each in task.upstream:
                self._above[task.id] |= bits[each.id] | self._above[each.id]

    def above_any(self, tasks: Iterable[TaskPlan]) -> int:
        found = 0
        for task in tasks:
            found |= self._above[task.id]
        return found

    def tasks_in(self, bits: int) -> list[TaskPlan]:
        return [task for task, bit in zip(self._leaves_first, reversed(bin(bits)), strict=False) if bit == "1"]

    def inherited_weight(self, task: TaskPlan) -> int:
        if task.spec.weight_rule is WeightRule.ABSOLUTE:
            return 0
        relatives = (self.below if task.spec.weight_rule is WeightRule.DOWNSTREAM else self._above)[task.id]
        if not relatives:
            return 0
        return sum(weight * (relatives & bits).bit_count() for weight, bits in self._by_weight.items())
