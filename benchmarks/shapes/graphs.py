"""The DAG files of the shapes. A graph's first task is `first`, and its last is `last`."""

from math import isqrt

_HEAD = """\
from datetime import datetime

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, Asset, TaskGroup, chain, chain_linear, task


def step(task_id, **options):
    return PythonOperator(task_id=task_id, python_callable=int, **options)


with DAG("{name}", start_date=datetime(2020, 1, 1), max_active_tasks=64, {options}) as dag:
"""
_AWAKE = "is_paused_upon_creation=False"


def _file(body: str, name: str = "d", options: str = _AWAKE) -> dict[str, str]:
    return {name: _HEAD.format(name=name, options=options) + body + "\n"}


def _between(middle: str, joined_by: str = "chain") -> dict[str, str]:
    return _file(f'    {joined_by}(step("first"), *{middle}, step("last"))')


def chain(tasks: int) -> dict[str, str]:
    """One task after another."""
    return _between(f'[step(f"t{{n}}") for n in range({tasks})]')


def wide(tasks: int) -> dict[str, str]:
    """Many chains of two, side by side."""
    return _between(f'[[step(f"t{{layer}}_{{n}}") for n in range({tasks // 2})] for layer in range(2)]')


def dense(edges: int) -> dict[str, str]:
    """Layers, each task of which waits for the whole of the layer before."""
    layers = f'[[step(f"t{{layer}}_{{n}}") for n in range({isqrt(edges // 2)})] for layer in range(3)]'
    return _between(layers, "chain_linear")


def groups(depth: int) -> dict[str, str]:
    """Groups within groups, with a task in each."""
    return _file(f"""
    group, steps = None, []
    for n in range({depth}):
        group = TaskGroup(f"g{{n}}", parent_group=group, prefix_group_id=False)
        steps.append(step(f"t{{n}}", task_group=group))
    step("first") >> steps >> step("last")
""")


def setups(tasks: int) -> dict[str, str]:
    """Tasks side by side, each between a setup and a teardown of its own."""
    return _file(f"""
    first, last = step("first"), step("last")
    for n in range({tasks // 3}):
        setup = step(f"up{{n}}").as_setup()
        first >> setup >> step(f"t{{n}}") >> [step(f"down{{n}}").as_teardown(setups=setup), last]
""")


def mapped(copies: int) -> dict[str, str]:
    """A mapping over a list, and a sum of its results."""
    return _file(f"""
    @task
    def first():
        return list(range({copies}))

    @task
    def each(number):
        return number

    @task
    def last(numbers):
        assert sum(numbers) == sum(range({copies}))

    last(each.expand(number=first()))
""")


def handing_on(first: str, last: str = "pass") -> dict[str, str]:
    """Two tasks, given by their bodies. The second gets the first's result as `value`."""
    return _file(f"""
    @task
    def first(ti=None):
        {first}

    @task
    def last(value, ti=None):
        {last}

    last(first())
""")


def with_pandas(tasks: int) -> dict[str, str]:
    """A chain in a file that imports pandas."""
    return {name: "import pandas\n" + text for name, text in chain(tasks).items()}


def hourly(task_options: str = "") -> dict[str, str]:
    """A paused DAG of one task, which only backfills run."""
    return _file(f'    step("first", {task_options})', options='schedule="@hourly"')


def on_assets(count: int) -> dict[str, str]:
    """A DAG that names many assets, and a paused one that waits for the first of them."""
    producer = f'    for n in range({count}):\n        step(f"t{{n}}", outlets=[Asset(f"a{{n}}")])'
    return _file(producer, "producer") | _file('    step("first")', options='schedule=[Asset("a0")]')
