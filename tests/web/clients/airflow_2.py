"""A user's script for Airflow 2's official client, which checks the type of every field of every reply."""

import sys
import time

import airflow_client.client as af
from airflow_client.client import apis, models

url, username, password = sys.argv[1:]
client = af.ApiClient(af.Configuration(host=f"{url}/api/v1", username=username, password=password))
dags, runs, tasks = apis.DAGApi(client), apis.DAGRunApi(client), apis.TaskInstanceApi(client)
RUN = ("sales", "broken-2")


def status_of(call, *args):
    try:
        call(*args)
    except af.ApiException as error:
        return error.status


def wait_for(state):
    while str(runs.get_dag_run(*RUN).state) != state:
        time.sleep(0.02)


assert str(apis.MonitoringApi(client).get_health().scheduler.status) == "healthy"
listed = {each.dag_id: each for each in dags.get_dags().dags}
assert listed["daily"].is_paused and listed["sales"].tags[0].name == "finance"
assert dags.get_dag_details("daily").catchup
assert [dags.patch_dag("dormant", models.DAG(is_paused=it)).is_paused for it in (False, True)] == [False, True]
assert len(dags.get_tasks("sales").tasks) == 4
assert "def extract" in dags.get_dag_source(listed["sales"].file_token).content
assert "nowhere" in apis.ImportErrorApi(client).get_import_errors().import_errors[0].stack_trace

body = models.DAGRun(dag_run_id=RUN[1], conf={"rows": 2})
assert runs.post_dag_run("sales", body).conf == {"rows": 2}
assert (status_of(runs.post_dag_run, "sales", body), status_of(dags.get_dag, "sails")) == (409, 404)
wait_for("failed")
assert RUN[1] in [each.dag_run_id for each in runs.get_dag_runs("~", state=["failed", "queued"]).dag_runs]
assert runs.get_dag_runs_batch(models.ListDagRunsForm(dag_ids=["sales"], order_by="-start_date")).total_entries
assert runs.set_dag_run_note(*RUN, models.SetDagRunNote(note="seen")).note == "seen"
assert [each.task_id for each in tasks.get_task_instances(*RUN, state=["failed"]).task_instances] == ["load"]
assert [each.map_index for each in tasks.get_mapped_task_instances(*RUN, "shape.double").task_instances] == [0, 1]
assert "the warehouse is down" in tasks.get_log(*RUN, "load", 1).content
assert apis.XComApi(client).get_xcom_entry(*RUN, "extract", "return_value").value == "[0, 1]"

cleared = dags.post_clear_task_instances("sales", models.ClearTaskInstances(dag_run_id=RUN[1], dry_run=False))
assert {each.task_id for each in cleared.task_instances} == {"load", "report"}
wait_for("failed")
assert tasks.get_task_instance(*RUN, "load").try_number == 2
marking = {"task_id": "load", "dag_run_id": RUN[1], "new_state": models.UpdateTaskState("success"), "dry_run": False}
dags.post_set_task_instances_state("sales", models.UpdateTaskInstancesState(**marking))
wait_for("success")
assert str(runs.update_dag_run_state(*RUN, models.UpdateDagRunState(state="failed")).state) == "failed"

datasets = apis.DatasetApi(client)
assert datasets.get_dataset("s3://lake/orders").consuming_dags[0].dag_id == "dashboard"
assert datasets.create_dataset_event(models.CreateDatasetEvent(dataset_uri="s3://lake/orders")).source_dag_id is None
assert datasets.get_dataset_events(source_run_id=RUN[1]).total_entries == 1
datasets.create_dataset_event(models.CreateDatasetEvent(dataset_uri="heap2"))
assert datasets.get_dag_dataset_queued_event("hoard2", "heap2").uri == "heap2"
assert datasets.get_dataset_queued_events("heap2").total_entries == 1
assert [status_of(datasets.delete_dataset_queued_events, "heap2") for _ in range(2)] == [None, 404]
assert apis.DagStatsApi(client).get_dag_stats("sales").dags[0].dag_id == "sales"
assert [status_of(runs.delete_dag_run, *RUN) for _ in range(2)] == [None, 404]

pools, variables, connections = apis.PoolApi(client), apis.VariableApi(client), apis.ConnectionApi(client)
assert pools.post_pool(models.Pool(name="two", slots=2)).open_slots == 2
assert variables.post_variables(models.Variable(key="two", value="2")).value == "2"
assert connections.post_connection(models.Connection(connection_id="two", conn_type="http", host="h")).host == "h"
for delete in (pools.delete_pool, variables.delete_variable, connections.delete_connection):
    assert [status_of(delete, "two") for _ in range(2)] == [None, 404]
