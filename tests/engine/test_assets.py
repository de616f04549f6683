"""Runs that asset events start."""

from collections import Counter

import pytest

from headrace.model.assets import AssetCondition, AssetKey, AssetUpdate
from headrace.model.outcomes import Succeeded
from headrace.model.schedules import Cron, Firings, Window
from tests.engine.building import dag, task
from tests.engine.simulator import DAY, HOUR, START, Simulator, name_of

A, B, C = (AssetKey(name, f"s3://{name}") for name in "abc")


def consumer(*parts, needs="all", **fields):
    return dag("consumer", task("use"), assets=AssetCondition(needs, parts), **fields)


def update(sim, asset, aliases=(), **fields):
    sim.trigger(dag("producer", task("make")), str(next(sim.ids)), **fields)
    sim.finish("make", Succeeded(assets=(AssetUpdate(asset, aliases=aliases),)))


def events_in_each_run(sim):
    return list(Counter(sim.database.consumed.values()).values())


def test_each_event_of_many_producers_is_in_exactly_one_run():
    sim = Simulator()
    sim.load(consumer(A, max_active_runs=1))
    sim.trigger(dag("producer", task("make"), over={"make": 100}))
    for position in range(100):
        sim.finish(f"make[{position}]", Succeeded(assets=(AssetUpdate(A),)))
        if position % 30 == 0:
            sim.restart()
    assert list(map(name_of, sim.alive.values())) == ["use"]
    sim.drain()
    assert events_in_each_run(sim) == [1, 99]


def test_a_condition_waits_for_what_it_needs_and_says_what_that_is():
    sim = Simulator()
    sim.load(consumer(A, AssetCondition("any", (B, C))))
    update(sim, A)
    update(sim, A)
    sim.restart()
    assert (
        sim.why("consumer") == "2 asset events are waiting for its next run | it waits for an update to the assets b, c"
    )
    update(sim, C)
    update(sim, B)
    assert events_in_each_run(sim) == [3]


@pytest.mark.parametrize("key", [AssetKey(name="a"), AssetKey(uri="s3://a"), AssetKey("latest", alias=True)])
def test_an_asset_is_known_by_its_name_its_uri_or_an_alias(key):
    sim = Simulator()
    sim.load(consumer(key))
    update(sim, B)
    assert not sim.runs("consumer")
    update(sim, A, aliases=("latest",))
    assert events_in_each_run(sim) == [1]


def test_events_wait_while_the_consumer_is_paused():
    sim = Simulator()
    sim.load(consumer(A))
    sim.pause("consumer")
    update(sim, A)
    update(sim, A)
    sim.pause("consumer", False)
    assert events_in_each_run(sim) == [2]


@pytest.mark.parametrize(("version", "dates"), [(2, (START, START - 2 * DAY, START)), (3, (None, None, None))])
def test_only_airflow_2_dates_a_run_by_its_events(version, dates):
    sim = Simulator()
    sim.load(consumer(A, B, airflow_version=version))
    update(sim, A, interval=(START - 2 * DAY, START - DAY))
    update(sim, B, interval=(START - DAY, START))
    (run,) = sim.runs("consumer")
    assert (run.logical_date, run.interval_start, run.interval_end) == dates


def test_a_dag_may_run_on_assets_and_on_time():
    sim = Simulator()
    sim.load(consumer(A, schedule=Firings(Cron(("@hourly",))), window=Window(START + HOUR)))
    update(sim, A)
    sim.advance(HOUR)
    assert [run.run_type for run in sim.runs("consumer")] == ["asset_triggered", "scheduled"]
