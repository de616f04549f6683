"""The shapes as Prefect flows, run by Prefect's Python. For each line `SHAPE SIZE` it prints the run's seconds."""

import os
import sys
import time
from typing import Any

from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import TaskRunSort


def mark(name: str) -> None:
    with open(os.path.join(os.environ["BENCHMARK_LINES"], name), "a") as file:
        file.write(f"{time.time()}\n")


step = task(mark, cache_policy=NO_CACHE)


@task(cache_policy=NO_CACHE)
def numbers(size: int) -> list[int]:
    mark("map")
    return list(range(size))


@task(cache_policy=NO_CACHE)
def double(number: int) -> int:
    mark("map")
    return 2 * number


@task(cache_policy=NO_CACHE)
def total(doubled: list[int]) -> None:
    assert sum(doubled) == len(doubled) * (len(doubled) - 1)
    mark("map")


@flow
def shape(name: str, size: int) -> None:
    # A task that has nothing to run beside is called directly, which spares Prefect a thread.
    if name == "fan":
        step(name)
        for future in [step.submit(name) for _ in range(size)]:
            future.result()
        step(name)
    elif name == "map":
        total(double.map(numbers(size)).result())
    else:
        for _ in range(size):
            step(name)


def await_stored(client: Any, run_id: Any, tasks: int) -> None:
    """Task states reach Prefect's database after the flow has ended. That is not timed, and must not slow the next."""
    while True:
        last = client.read_task_runs(
            flow_run_filter=FlowRunFilter(id={"any_": [run_id]}), sort=TaskRunSort.ID_DESC, offset=tasks - 1, limit=1
        )
        if last:
            return
        time.sleep(0.5)


def main() -> None:
    with get_client(sync_client=True) as client:
        for line in sys.stdin:
            name, size = line.split()
            state = shape(name, int(size), return_state=True)
            state.result()
            run = client.read_flow_run(state.state_details.flow_run_id)
            await_stored(client, run.id, int(size) + 2 * (name in ("fan", "map")))
            print((run.end_time - run.created).total_seconds(), flush=True)


if __name__ == "__main__":
    main()
