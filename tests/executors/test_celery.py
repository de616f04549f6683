"""Celery workers, on real brokers."""

import json
import signal
import time
from contextlib import ExitStack
from itertools import count

import pytest
import requests

from headrace.store.queries import dags
from tests.support import brokers, servers
from tests.support.clusters import Cluster
from tests.support.home import PATIENCE, Home, wait_until
from tests.support.scheduler import Service

pytestmark = pytest.mark.cluster

DAGS = """
import os
from airflow.sdk import DAG, Variable, task
from seen import seen

with DAG("gated", default_args={"retry_delay": 0}):
    @task(retries=1)
    def retried(run_id, ti):
        with seen(f"{run_id} retried", gated=True):
            Variable.set(run_id, str(ti.try_number))
            return ti.try_number

    @task
    def once(run_id):
        with seen(f"{run_id} once", gated=True):
            return "once"

    retried(), once()

with DAG("quick"):
    @task
    def look():
        print("looked around")
        return sorted(name for name in os.environ if name.startswith("HEADRACE_"))

    look()

with DAG("ranked"):
    for rank in (2, 4, 1, 3):
        @task(task_id=f"rank{rank}", queue="gpu", priority_weight=rank)
        def work(ti):
            with seen(ti.task_id):
                pass

        work()

with DAG("hungry"):
    for number in range(3):
        @task(task_id=f"eat{number}", resources={"ram": 600})
        def eat(ti):
            with seen(ti.task_id, gated=True):
                pass

        eat()

with DAG("chained"):
    @task
    def work(ti):
        with seen(ti.task_id):
            return ti.try_number

    work.override(task_id="first")() >> work.override(task_id="second")()

with DAG("large"):
    @task(queue="one")
    def make(ti):
        print("made it")
        ti.xcom_push("replaced", "a" * 100_000)
        ti.xcom_push("replaced", "small")
        return "x" * 100_000

    @task(queue="two")
    def use(text):
        return len(text)

    use(make())
"""
#: Holds up the first commit that queues the task `second`. A rollback does not take back a sequence's number.
STALL_ONE_COMMIT = """
CREATE SEQUENCE commits;
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN PERFORM pg_sleep(600) WHERE nextval('commits') = 1; RETURN NEW; END $$;
CREATE TRIGGER stall BEFORE INSERT OR UPDATE ON instance
    FOR EACH ROW WHEN (NEW.task_id = 'second' AND NEW.state = 'queued') EXECUTE FUNCTION stall();
"""
SHORT_LEASE = {"worker_lease": 8, "kill_grace": 1}


@pytest.fixture
def start(request, tmp_path, start_broker):
    """Starts a cluster with one scheduler."""
    with ExitStack() as stack:

        def start(kind=brokers.Redis, database_url=None, **settings):
            url = database_url or request.getfixturevalue("postgres_server").new_database()
            cluster = stack.enter_context(Cluster(tmp_path, url, start_broker(kind, request), **settings))
            cluster.write(DAGS)
            cluster.add_scheduler()
            return cluster

        yield start


def hold(cluster, run_id):
    """Start both gated tasks, and give their executions."""
    cluster.trigger("gated", run_id)
    return [cluster.witness.wait_for(f"{run_id} {name}") for name in ("retried", "once")]


def release(cluster, run_id):
    for name in ("retried", "once"):
        cluster.witness.open(f"{run_id} {name}")


@pytest.mark.parametrize("kind", [brokers.Redis, brokers.Sentinel, brokers.ImpatientRabbitMq])
def test_tasks_carry_on_through_the_loss_of_the_broker(start, kind):
    cluster = start(kind)
    cluster.add_worker()
    executions = hold(cluster, "run")
    if kind is brokers.ImpatientRabbitMq:
        cluster.broker.wait_for("has timed out waiting for delivery acknowledgement")
    if kind is brokers.Sentinel:
        cluster.broker.master.stop()
    else:
        cluster.broker.stop()
        cluster.trigger("quick", "meanwhile")
        wait_until(lambda: "broker at" in cluster.service.why("quick", "meanwhile"), "the broker to be blamed")
        cluster.broker.start()
        cluster.finish("quick", "meanwhile")
    variables = cluster.run("quick")["look"]
    assert "HEADRACE_HOME" in variables
    assert not {"HEADRACE_BROKER_URL", "HEADRACE_DATABASE_URL", "HEADRACE_SECRET_KEY"} & {*variables}
    release(cluster, "run")
    assert cluster.finish("gated") == {"retried": 1, "once": "once"}
    assert cluster.witness.executions == sorted(executions, key=cluster.witness.executions.index)


def test_a_queue_that_nobody_serves_says_so_and_priorities_hold_once_somebody_does(start):
    cluster = start()
    cluster.add_worker()
    cluster.trigger("ranked")
    wait_until(lambda: "headrace celery worker -q gpu" in cluster.service.why("ranked", "run"), "the reason")
    worker = cluster.add_worker("-q", "gpu", "-c", "1")
    cluster.finish("ranked")
    assert [execution.name for execution in cluster.witness.executions] == ["rank4", "rank3", "rank2", "rank1"]
    found = cluster.service.instances("ranked", "run").values()
    assert {(it.try_number, it.notes.worker.partition("/")[0]) for it in found} == {(1, worker.name)}
    listed = {
        row["worker_name"]: (row["queues"], row["slots"]) for row in cluster.service.cli("celery", "list-workers")
    }
    assert listed[worker.name] == (["gpu"], 1)
    (logs,) = worker.path.glob("snapshots/*/*/logs/ranked")
    wait_until(lambda: not any(logs.iterdir()), "the worker to keep nothing of the run")


def test_a_worker_takes_only_the_tasks_that_fit_in_its_memory(start):
    cluster = start()
    # Together they have the memory for all three tasks, but each has room for one.
    workers = [cluster.add_worker(wait=False, task_memory=1000) for _ in range(2)]
    wait_until(lambda: len(cluster.workers()) == 2, "both workers to be found")
    cluster.trigger("hungry")
    wait_until(lambda: len(cluster.witness.executions) == 2, "two tasks to begin")
    wait_until(lambda: "to have 600 MB free" in cluster.service.why("hungry", "run"), "the reason")
    found = cluster.service.instances("hungry", "run")
    assert sorted(it.notes.worker.partition("/")[0] for it in found.values() if it.notes.worker) == sorted(
        worker.name for worker in workers
    )
    for name in found:
        cluster.witness.open(name)
    cluster.finish("hungry")
    assert {it.try_number for it in cluster.service.instances("hungry", "run").values()} == {1}


def test_a_message_that_redis_delivers_again_runs_nothing(start):
    cluster = start()
    impatient = {"broker_transport_options": '{"ack_emulation": true, "visibility_timeout": 0.01}'}
    first = cluster.add_worker("-c", "2", **impatient)
    executions = hold(cluster, "run")
    # A worker that starts puts back every message that has been out for too long.
    second = cluster.add_worker("-v", **impatient)
    wait_until(lambda: second.process.output.read_text().count("not run") >= 2, "both to be delivered again")
    # One signal waits for the running tasks.
    first.process.send_signal(signal.SIGTERM)
    wait_until(lambda: "Warm shutdown" in first.process.output.read_text(), "the worker to drain")
    release(cluster, "run")
    assert cluster.finish("gated") == {"retried": 1, "once": "once"}
    assert len(cluster.witness.executions) == len(executions)
    assert first.process.wait(PATIENCE) == 0
    wait_until(lambda: not first.processes(), "the worker's processes to end")
    assert not list(first.path.glob("snapshots/*"))


def test_a_worker_learns_a_files_libraries_and_keeps_its_load_until_a_variable_changes(start):
    cluster = start()
    cluster.add_worker()
    source = """
        import yaml
        from airflow.sdk import DAG, Variable, chain, task
        WORD = Variable.get("word", "first")
        sum(range(500_000))
        with DAG("kept"):
            chain(*[task(lambda: WORD, task_id=f"t{n}")() for n in range(3)])
    """
    cluster.write(source, "kept.py")
    runs = (f"run{number}" for number in count())

    def cost_once_kept():
        cluster.run("kept", next(runs))
        cost = dags.start_cost(cluster.service.db, "kept")
        return cost.kept == "all" and cost

    assert "yaml" in wait_until(cost_once_kept, "the load to be kept").preloaded
    assert cluster.service.home.command("variables", "set", "word", "second").returncode == 0
    assert set(cluster.run("kept", next(runs)).values()) == {"second"}


def test_a_worker_that_dies_with_a_queue_message_costs_no_try(start):
    cluster = start()
    astray = cluster.add_worker("-v", api_url=f"http://127.0.0.1:{servers.free_ports(1)[0]}")
    cluster.trigger("quick")
    wait_until(lambda: "cannot be reached" in astray.process.output.read_text(), "the message to be taken")
    astray.stop_everything()
    wait_until(lambda: "no worker has claimed" in cluster.service.why("quick", "run"), "the reason")
    cluster.add_worker()
    cluster.finish("quick")
    assert cluster.service.instances("quick", "run")["look"].try_number == 1


def test_a_worker_that_is_cut_off_stops_before_its_task_is_retried_and_is_not_heard_afterwards(start):
    cluster = start(**SHORT_LEASE)
    relay = cluster.relay()
    cluster.add_worker("-c", "2", api_url=f"http://127.0.0.1:{relay.port}")
    retried, once = hold(cluster, "run")
    cluster.add_worker()
    with relay.cut():
        second = cluster.witness.wait_for("run retried", 2)
        assert retried not in second.beside and not retried.is_done
        lost = cluster.service.wait_for_task("gated", "run", "once", "failed")
        assert "was not heard from for 8 s" in lost.reason
        wait_until(lambda: lost.reason in cluster.log("gated", "once"), "the reason in the log")
        release(cluster, "run")
        wait_until(lambda: once.is_over, "the task without retries to end")
    assert cluster.service.wait_for_run("gated", "run").state == "failed"
    assert cluster.run("quick") and cluster.service.values("gated", "run") == {"retried": 2}


def test_tasks_outlast_a_scheduler_that_is_down_for_longer_than_a_lease(start):
    cluster = start(worker_lease=12, kill_grace=1)
    cluster.add_worker()
    hold(cluster, "run")
    assert cluster.schedulers[0].stop() == 0
    time.sleep(13)
    cluster.service.process = cluster.schedulers[0].start().process
    release(cluster, "run")
    assert cluster.finish("gated") == {"retried": 1, "once": "once"}


def test_a_database_outage_of_30_seconds_fails_no_running_task(start, own_postgres):
    cluster = start(database_url=own_postgres.new_database())
    cluster.add_worker()
    hold(cluster, "run")
    own_postgres.stop()
    release(cluster, "run")
    time.sleep(30)
    own_postgres.start()
    cluster.reconnect()
    assert cluster.finish("gated") == {"retried": 1, "once": "once"}
    assert len(cluster.witness.executions) == 2


def test_a_message_whose_commit_fails_runs_nothing_and_costs_no_try(start, postgres_server):
    import psycopg

    cluster = start(database_url=(url := postgres_server.new_database()))
    output = cluster.add_worker("-v").process.output
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(STALL_ONE_COMMIT)
        cluster.trigger("chained")
        wait_until(lambda: "chained.second" in output.read_text(), "the message to arrive during its commit")
        stalled = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        wait_until(lambda: database.execute(f"SELECT pid {stalled}").fetchall(), "the commit to stall")
        assert not cluster.witness.of("second")
        database.execute(f"SELECT pg_terminate_backend(pid) {stalled}")
    cluster.reconnect()
    assert cluster.finish("chained") == {"first": 1, "second": 1}
    wait_until(lambda: "not run" in output.read_text(), "the first message to be refused")
    assert [it.name for it in cluster.witness.executions] == ["first", "second"]


def test_logs_and_large_values_are_in_s3_after_every_other_copy_has_gone(start, missing):
    s3fs = pytest.importorskip("s3fs") if servers.program("weed") else missing("SeaweedFS is not installed")
    with servers.s3() as s3:
        options = {"key": s3["login"], "secret": s3["password"], "endpoint_url": s3["extra"]["endpoint_url"]}
        bucket = s3fs.S3FileSystem(**options, use_listings_cache=False)
        bucket.mkdir("lake")
        cluster = start(storage_url="s3://lake/headrace", storage_options=json.dumps(options))
        workers = [cluster.add_worker("-q", queue) for queue in ("one", "two")]
        cluster.trigger("large")
        assert cluster.service.wait_for_run("large", "run").state == "success"
        assert not list(cluster.api.path.glob("xcoms/*"))
        wait_until(lambda: len(bucket.find("lake/headrace/logs")) == 2, "both logs")
        wait_until(lambda: len(bucket.find("lake/headrace/xcoms")) == 1, "the replaced value to be deleted")
        for worker in workers:
            worker.stop_everything()
        for log in cluster.api.path.glob("logs/*/*/*.log"):
            log.unlink()
        assert "made it" in cluster.log("large", "make")
        place = "/api/v2/dags/large/dagRuns/run/taskInstances/{}/xcomEntries/return_value"
        assert [cluster.get(place.format(name)).json()["value"] for name in ("make", "use")] == ["x" * 100_000, 100_000]
        assert cluster.home.command("dags", "delete", "large", "--yes").returncode == 0
        wait_until(lambda: not bucket.find("lake/headrace"), "the DAG's files to be deleted")


def test_flower_shows_workers_and_tasks_but_no_token(start):
    cluster = start()
    worker, (port,) = cluster.add_worker(), servers.free_ports(1)
    flower = worker.start("celery", "flower", "--port", port, FLOWER_UNAUTHENTICATED_API="true")
    wait_until(lambda: "Connected to" in flower.output.read_text(), "Flower")

    def ask(what):
        return requests.get(f"http://127.0.0.1:{port}/api/{what}", timeout=PATIENCE).json()

    wait_until(lambda: worker.name in ask("workers?refresh=1"), "the worker in Flower")
    numbers = iter(range(1000))

    def seen_task():
        # Flower has workers send events a few seconds after it starts.
        cluster.run("quick", f"run{next(numbers)}")
        time.sleep(0.2)
        return next((task for task in ask("tasks").values() if task["state"] == "SUCCESS" and task["name"]), None)

    task = wait_until(seen_task, "a task in Flower")
    assert (task["name"], task["result"]) == ("quick.look", "'succeeded'")
    assert task["args"].endswith("look, try 1") and "token" not in json.dumps(ask("tasks"))


def test_one_home_on_sqlite_needs_only_a_broker(home, start_broker, request, tmp_path):
    broker, (port,) = start_broker(brokers.Redis, request), servers.free_ports(1)
    home.write("def seen(): ...", "seen.py")
    home.write(DAGS)
    worker = Home(tmp_path / "worker")
    request.addfinalizer(worker.stop_everything)
    worker.start("celery", "worker", "-q", "one,two", HEADRACE_BROKER_URL=broker.url)
    service = Service(home)
    service.process = home.start(
        "standalone", "--port", port, HEADRACE_EXECUTOR="CeleryExecutor", HEADRACE_BROKER_URL=broker.url
    )
    service.wait_for_dag("large")
    service.unpause("large")
    assert service.wait_for_run("large", service.trigger("large")).state == "success"
    assert "made it" in home.log("make")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "needs the setting broker_url"),
        ({"BROKER_URL": "sentinel://a;sentinel://b"}, "master_name"),
        ({"BROKER_URL": "pigeon://:hush@loft"}, "cannot use the setting broker_url"),
        ({"BROKER_URL": "redis://a", "API_URL": "headrace:8080"}, "must start with http"),
        ({"BROKER_URL": "redis://a", "STORAGE_URL": "attic://box"}, "storage_url"),
        ({"EXECUTOR": "dask"}, "HEADRACE_EXECUTOR"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_starts(home, settings, cause):
    env = {f"HEADRACE_{name}": value for name, value in ({"EXECUTOR": "celery"} | settings).items()}
    done = home.command("scheduler", **env)
    assert done.returncode == 2 and cause in done.stderr and "hush" not in done.stderr
