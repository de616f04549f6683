"""Small DAG files made from a seed. Even seeds are written for Airflow 2 and odd ones for Airflow 3."""

import random
from dataclasses import dataclass, field

RULES = (
    "all_success", "all_failed", "all_done", "all_skipped", "none_failed", "none_skipped",
    "none_failed_min_one_success", "one_success", "one_failed", "one_done", "always",
)  # fmt: skip
#: These can start a task while some of its upstream tasks still run, so they would race with an order to skip.
EAGER_RULES = frozenset({"one_success", "one_failed", "one_done", "always"})
OUTCOMES = {"ok": 12, "fail": 3, "skip": 2, "flaky": 1, "fatal": 1}
KINDS = {"plain": 10, "empty": 1, "branch": 2, "gate": 2, "mapped": 3, "group": 2, "setup": 2}

IMPORTS = {
    2: "from airflow import DAG\n"
    "from airflow.decorators import task, task_group\n"
    "from airflow.operators.empty import EmptyOperator",
    3: "from airflow.providers.standard.operators.empty import EmptyOperator\n"
    "from airflow.sdk import DAG, task, task_group",
}
PRELUDE = """from datetime import datetime, timedelta

from airflow.exceptions import AirflowFailException, AirflowSkipException
{imports}


def act(outcome, value=None, ti=None):
    if outcome == "fail" or (outcome == "flaky" and ti.try_number == 1):
        raise RuntimeError(outcome)
    if outcome == "fatal":
        raise AirflowFailException(outcome)
    if outcome == "skip":
        raise AirflowSkipException(outcome)
    return outcome if value is None else value


def gather(values):
    return None if values is None else list(values)


def group(name, rule, second):
    @task_group(group_id=name)
    def steps(item):
        task(act, task_id="a")(item) >> task(act, task_id="b", trigger_rule=rule)(second)

    return steps


with DAG("{dag_id}", start_date=datetime(2024, 1, 1), schedule="@once", default_args={{"retry_delay": timedelta(0)}}):
"""


@dataclass
class Node:
    """A task, or a mapped group of two."""

    name: str
    kind: str
    upstream: list["Node"] = field(default_factory=list)

    def may_be_told_to_skip(self):
        return any(each.kind == "branch" or each.follows_gate() for each in self.upstream)

    def follows_gate(self):
        return self.kind == "gate" or any(each.follows_gate() for each in self.upstream)

    def ancestors(self):
        return {name for each in self.upstream for name in (each.name, *each.ancestors())}


def version(seed):
    """The major version of Airflow that a seed's DAG is written for."""
    return 2 + seed % 2


def dag_id(seed):
    return f"random_{seed}"


def source(seed):
    """The text of a seed's DAG file."""
    dice = random.Random(seed)
    nodes = []
    for number in range(dice.randint(4, 6)):
        upstream = dice.sample(nodes, min(len(nodes), dice.choice((0, 1, 1, 1, 2, 2, 3))))
        nodes.append(Node(f"t{number}", _weighted(dice, KINDS), upstream))
    lines = [line for node in nodes for line in _define(dice, node, nodes)]
    lines += [f"{each.name} >> {node.name}" for node in nodes for each in node.upstream]
    lines += [line for node in nodes if node.kind == "setup" for line in _teardown(dice, node, nodes)]
    prelude = PRELUDE.format(imports=IMPORTS[version(seed)], dag_id=dag_id(seed))
    return prelude + "".join(f"    {line}\n" for line in lines)


def _weighted(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


def _rule(dice, node):
    if not node.upstream or dice.random() < 0.4:
        return "all_success"
    return dice.choice([rule for rule in RULES if not (rule in EAGER_RULES and node.may_be_told_to_skip())])


def _define(dice, node, nodes):
    name, outcome = node.name, _weighted(dice, OUTCOMES)
    # Airflow refuses any other rule on what follows a setup.
    follows_setup = any(each.kind == "setup" for each in node.upstream)
    rule = "all_success" if follows_setup or node.kind == "setup" else _rule(dice, node)
    retries = int(outcome in ("flaky", "fatal") or dice.random() < 0.1)
    options = f"task_id={name!r}, trigger_rule={rule!r}, retries={retries}"
    match node.kind:
        case "plain":
            yield f"{name} = task(act, {options})({outcome!r})"
        case "setup":
            yield f"{name} = task(act, {options})({outcome!r}).as_setup()"
        case "empty":
            yield f"{name} = EmptyOperator({options})"
        case "branch":
            children = [each.name + ".a" * (each.kind == "group") for each in nodes if node in each.upstream]
            chosen = [child for child in children if dice.random() < 0.5]
            yield f"{name} = task.branch(act, {options})({outcome!r}, {chosen!r})"
        case "gate":
            options += f", ignore_downstream_trigger_rules={dice.random() < 0.5}"
            yield f"{name} = task.short_circuit(act, {options})({outcome!r}, {dice.random() < 0.3})"
        case _:
            yield from _define_mapping(dice, node, options, rule)


def _define_mapping(dice, node, options, rule):
    name = node.name
    items = repr([_weighted(dice, OUTCOMES) for _ in range(dice.choice((0, 1, 2, 2, 2, 3)))])
    if rule not in EAGER_RULES and dice.random() < 0.6:
        yield f"{name}_items = task(act, task_id='{name}_items')({_weighted(dice, OUTCOMES)!r}, {items})"
        items = f"{name}_items"
    if node.kind == "group":
        inner = dice.choice(("all_success", "all_success", "all_done", "none_failed", "all_failed"))
        yield f"{name} = group({name!r}, {inner!r}, {_weighted(dice, OUTCOMES)!r}).expand(item={items})"
    else:
        yield f"{name} = task(act, {options}).expand(outcome={items})"
        if dice.random() < 0.4:
            last = dice.choice(("all_success", "all_done", "none_failed"))
            yield f"task(gather, task_id='{name}_all', trigger_rule={last!r})({name})"


def _teardown(dice, node, nodes):
    name = f"{node.name}_down"
    options = f"setups={node.name}, on_failure_fail_dagrun={dice.random() < 0.3}"
    yield f"{name} = task(act, task_id={name!r})({_weighted(dice, OUTCOMES)!r}).as_teardown({options})"
    for each in nodes:
        if node.name in each.ancestors() and dice.random() < 0.7:
            yield f"{each.name} >> {name}"
