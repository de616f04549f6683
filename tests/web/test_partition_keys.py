"""`partition_key` in the REST API."""

from tests.conftest import ON_SQLITE


@ON_SQLITE
def test_a_key_given_to_a_run_or_an_event_reaches_the_run_that_follows(own_web):
    own_web.home.write(
        """
        from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task

        with DAG("by_region", schedule=PartitionedAssetTimetable(assets=Asset("stock")), is_paused_upon_creation=False):
            task(lambda dag_run=None: dag_run.partition_key, task_id="key")()
        """,
        "regions.py",
    )
    own_web.wait_for_dag("by_region")
    op, runs = own_web.caller("Op"), "/api/v2/dags/by_region/dagRuns"
    (asset,) = (each for each in op.json("/api/v2/assets")["assets"] if each["name"] == "stock")

    assert op.post(runs, json={"logical_date": None, "partition_key": "华东"}).json()["partition_key"] == "华东"
    event = op.post("/api/v2/assets/events", json={"asset_id": asset["id"], "partition_key": "eu"})
    assert event.json()["partition_key"] == "eu"

    seen = {run.run_id: own_web.values("by_region", run.run_id)["key"] for run in own_web.wait_for_runs("by_region", 2)}
    assert sorted(seen.values()) == ["eu", "华东"]
    assert {run["dag_run_id"]: run["partition_key"] for run in op.json(runs)["dag_runs"]} == seen
