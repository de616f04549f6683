"""Third-party packages and older providers, unchanged, as `headrace packages add` installs them."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.home import wait_until

KEPT = "The whole load is reused"


def test_an_unrelated_dag_imports_none_of_them_and_older_providers_run(home):
    source = """
        import os, sys
        from airflow import DAG
        from airflow.decorators import task
        from airflow.providers.http.operators.http import SimpleHttpOperator
        from airflow.providers.sqlite.operators.sqlite import SqliteOperator

        with DAG("d"):
            task(task_id="imported")(lambda: sorted({"cosmos.plugin", "dagfactory", "openlineage"} & set(sys.modules)))()
            task(task_id="classes")(lambda: [SimpleHttpOperator.__module__, SqliteOperator.__module__])()
            SqliteOperator(task_id="query", sql="select 6 * 7")
    """
    run = home.run(
        source, AIRFLOW_CONN_SQLITE_DEFAULT=json.dumps({"conn_type": "sqlite", "host": str(home.scratch / "db")})
    )
    assert run.values == {
        "imported": [],
        "classes": ["airflow.providers.http.operators.http", "airflow.providers.sqlite.operators.sqlite"],
        "query": [[42]],
    }, run.stderr
    assert "did not load" not in run.stderr


@pytest.mark.slow
def test_cosmos_runs_a_dbt_project_in_order_with_its_tests(home, missing):
    dbt = Path(sys.prefix, "dbt/bin/dbt")
    if not dbt.exists():
        missing("dbt is not installed; run .ci/dbt")
    for name, text in {
        "dbt_project.yml": "name: shop\nversion: '1.0'\nprofile: shop",
        "profiles.yml": f"shop: {{target: dev, outputs: {{dev: {{type: duckdb, path: {home.scratch}/shop.duckdb}}}}}}",
        "models/orders.sql": "select 1 as id union all select 1",
        "models/totals.sql": "select count(*) as n from {{ ref('orders') }}",
        "models/schema.yml": "models: [{name: orders, columns: [{name: id, data_tests: [unique]}]}]",
    }.items():
        home.write(text, home.scratch / "shop" / name)
    source = f"""
        from airflow.sdk import DAG
        from cosmos import DbtTaskGroup, ExecutionConfig, InvocationMode, ProfileConfig, ProjectConfig, RenderConfig

        with DAG("d"):
            DbtTaskGroup(
                group_id="shop",
                project_config=ProjectConfig("{home.scratch}/shop", install_dbt_deps=False),
                profile_config=ProfileConfig("shop", "dev", profiles_yml_filepath="{home.scratch}/shop/profiles.yml"),
                execution_config=ExecutionConfig(dbt_executable_path="{dbt}"),
                render_config=RenderConfig(dbt_executable_path="{dbt}", invocation_mode=InvocationMode.SUBPROCESS),
            )
    """
    run = home.run(source, TMPDIR=str(home.scratch))
    expected = {"shop.orders.run": "success", "shop.orders.test": "failed", "shop.totals_run": "upstream_failed"}
    assert run.states == expected, run.stderr
    assert "unique_orders_id" in home.log("shop.orders.test")
    # That run has cached `dbt ls` in a Variable.
    assert KEPT in home.command("doctor", "--speed", home.dags / "dag.py", TMPDIR=str(home.scratch)).stdout


def test_a_cosmos_load_from_a_manifest_is_kept(home):
    node = {"resource_type": "model", "original_file_path": "a.sql", "tags": [], "config": {}}
    manifest = home.write(json.dumps({"nodes": {"model.shop.a": node}}), home.scratch / "manifest.json")
    source = f"""
        from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig  # airflow

        dag = DbtDag(
            dag_id="d",
            project_config=ProjectConfig(manifest_path="{manifest}", project_name="shop"),
            profile_config=ProfileConfig("shop", "dev", profiles_yml_filepath="{manifest}"),
            execution_config=ExecutionConfig(dbt_project_path="{home.dags}"),
        )
    """
    assert KEPT in home.command("doctor", "--speed", home.write(source), TMPDIR=str(home.scratch)).stdout


def test_dag_factory_builds_a_dag_from_yaml(home):
    home.write("def double(number): return 2 * number\ndef numbers(): return [1, 2]", "steps.py")
    definition = """
        made:
          schedule: "0 3 * * *"
          default_args: {start_date: 2024-01-01, retries: 1}
          task_groups: [{group_name: first, tooltip: The start}]
          tasks:
            - task_id: greet
              operator: airflow.providers.standard.operators.bash.BashOperator
              bash_command: echo {{ ds }}
              task_group_name: first
            - {task_id: numbers, decorator: airflow.sdk.task, python_callable: steps.numbers, dependencies: [first]}
            - task_id: double
              decorator: airflow.sdk.task
              python_callable: steps.double
              expand: {number: +numbers}
    """
    file = home.write(definition, "made.yml")
    source = f"from dagfactory import load_yaml_dags  # airflow\nload_yaml_dags(globals(), config_filepath='{file}')"
    run = home.run(source, "--logical-date", "2024-03-15")
    assert run.values == {"first.greet": "2024-03-15", "numbers": [1, 2], "double[0]": 2, "double[1]": 4}, run.stderr


def test_gusty_builds_a_dag_from_a_folder(home):
    bash = "operator: airflow.providers.standard.operators.bash.BashOperator"
    home.write("default_args: {owner: ana}", "report/METADATA.yml")
    home.write(f"{bash}\nbash_command: echo one", "report/first.yml")
    home.write(f"{bash}\nbash_command: echo {{{{ task.owner }}}}", "report/later/second.yml")
    home.write("dependencies: [first]", "report/later/METADATA.yml")
    home.write(
        "# ---\n# python_callable: main\n# dependencies: [second]\n# ---\ndef main(): return 3", "report/last.py"
    )
    run = home.run(f"from gusty import create_dag  # airflow\ndag = create_dag('{home.dags}/report')")
    assert run.values == {"latest_only": None, "first": "one", "second": "ana", "last": 3}, run.stderr
    assert run.tasks["first"]["end_date"] <= run.tasks["second"]["start_date"] <= run.tasks["last"]["start_date"]


@pytest.fixture
def lineage(home):
    """Turns OpenLineage on. Call it for the events so far."""
    transport = {"type": "file", "log_file_path": str(home.scratch / "events.json"), "append": True}
    home.env["AIRFLOW__OPENLINEAGE__TRANSPORT"] = json.dumps(transport)
    events = home.scratch / "events.json"
    # The last line may still be being written.
    return lambda: list(map(json.loads, events.read_bytes().split(b"\n")[:-1])) if events.exists() else []


@pytest.mark.slow
def test_openlineage_reports_runs_and_tasks_with_their_datasets_and_without_secrets(home, lineage):
    source = """
        from airflow.providers.openlineage.extractors import OperatorLineage
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.providers.standard.operators.python import PythonOperator
        from airflow.sdk import DAG, BaseOperator
        from openlineage.client.event_v2 import Dataset

        class Copy(BaseOperator):
            def execute(self, context):
                self.table = "totals"

            def get_openlineage_facets_on_complete(self, task_instance):
                return OperatorLineage(outputs=[Dataset("shop", self.table)])

        with DAG("d"):
            Copy(task_id="copy")
            PythonOperator(task_id="left_out", python_callable=int)
            BashOperator(task_id="id", bash_command="echo {{ macros.OpenLineageProviderPlugin.lineage_run_id(ti) }}")
            BashOperator(task_id="fails", bash_command="false {{ var.value.api_secret }}")
    """
    run = home.run(
        source,
        AIRFLOW__OPENLINEAGE__DISABLED_FOR_OPERATORS="airflow.providers.standard.operators.python.PythonOperator",
        AIRFLOW_VAR_API_SECRET="opensesame",
    )
    events = {(each["job"]["name"], each["eventType"]): each for each in lineage()}
    ends = {"d": "FAIL", "d.copy": "COMPLETE", "d.id": "COMPLETE", "d.fails": "FAIL"}
    assert events.keys() == {*ends.items(), *((job, "START") for job in ends)}, run.stderr
    assert [each["name"] for each in events["d.copy", "COMPLETE"]["outputs"]] == ["totals"]
    assert events["d.id", "START"]["run"]["runId"] == run.values["id"]
    assert events["d.id", "START"]["run"]["facets"]["parent"]["run"]["runId"] == events["d", "START"]["run"]["runId"]
    assert events["d", "FAIL"]["run"]["facets"]["airflowState"]["tasksState"] == run.states
    assert events["d.fails", "START"]["job"]["facets"]["sourceCode"]["sourceCode"] == "false ***"
    assert events["d", "START"]["run"]["facets"]["airflowDagRun"]["dagRun"]["dag_bundle_name"] == "dags-folder"
    assert events["d.id", "START"]["run"]["facets"]["airflow"]["taskInstance"]["dag_bundle_name"] == "dags-folder"
    assert "opensesame" not in json.dumps(list(events.values()))


@pytest.mark.slow
def test_openlineage_links_a_run_to_what_started_it_and_gives_a_cleared_run_a_new_id(home, lineage):
    source = """
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
        from airflow.sdk import DAG, Asset

        with DAG("first", is_paused_upon_creation=False):
            TriggerDagRunOperator(task_id="start", trigger_dag_id="triggered", outlets=[Asset("orders")])
        for name, schedule in {"triggered": None, "consumer": [Asset("orders")]}.items():
            with DAG(name, schedule=schedule, is_paused_upon_creation=False):
                BashOperator(task_id="a", bash_command="true")
    """

    def runs(job, kind="COMPLETE"):
        return [each["run"] for each in lineage() if (each["job"]["name"], each["eventType"]) == (job, kind)]

    home.write(source)
    home.start("scheduler")
    wait_until(lambda: not home.command("dags", "trigger", "first").returncode)
    wait_until(lambda: runs("triggered") and runs("consumer"))
    starter = runs("first.start")[0]["runId"]
    assert runs("triggered")[0]["facets"]["parent"]["run"]["runId"] == starter
    assert runs("consumer", "START")[0]["facets"]["jobDependencies"]["upstream"][0]["run"]["runId"] == starter
    assert not home.command("tasks", "clear", "triggered", "--yes").returncode
    wait_until(lambda: len(runs("triggered")) == 2)
    assert len({each["runId"] for each in runs("triggered")}) == 2
