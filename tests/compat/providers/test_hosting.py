"""How providers are found, configured and kept warm, and what they keep between tries."""

import json
import re

from headrace.model import providers
from tests.support import PROJECT

ACME = {
    "airflow/providers/acme/__init__.py": "",
    "airflow/providers/acme/things.py": """
from airflow.sdk import BaseHook
from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory

class AcmeHook(BaseHook):
    conn_name_attr = "acme_conn_id"
    def __init__(self, acme_conn_id, loud=False):
        self.host, self.loud = self.get_connection(acme_conn_id).host, loud

class Twice(DecoratedOperator):
    def execute(self, context):
        return 2 * self.python_callable(*self.op_args)

def twice(python_callable=None, **kwargs):
    return task_decorator_factory(python_callable, decorated_operator_class=Twice, **kwargs)

def info():
    return {
        "connection-types": [{"connection-type": "acme", "hook-class-name": f"{__name__}.AcmeHook"}],
        "task-decorators": [{"name": "twice", "class-name": f"{__name__}.twice"}],
        "config": {"acme": {"options": {"region": {"default": "north"}}}},
    }
""",
    "apache_airflow_providers_acme-1.0.dist-info/METADATA": "Name: apache-airflow-providers-acme\nVersion: 1.0\n",
    "apache_airflow_providers_acme-1.0.dist-info/entry_points.txt": (
        "[apache_airflow_provider]\nprovider_info=airflow.providers.acme.things:info\n"
    ),
    "broken-1.0.dist-info/METADATA": "Name: broken\nVersion: 1.0\n",
    "broken-1.0.dist-info/entry_points.txt": "[apache_airflow_provider]\nprovider_info=nowhere:info\n",
    # Where Airflow's own files would be. None of them may be imported.
    **dict.fromkeys(
        [f"airflow/{package}__init__.py" for package in ("", "sdk/", "providers/", "providers/standard/")],
        "raise SystemExit('the installed Airflow was imported')",
    ),
    "airflow/providers/oracle/__pycache__/left_by_an_uninstall": "",
}


def install_acme(home):
    site = home.scratch / "site-packages"
    for name, text in ACME.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    home.env["PYTHONPATH"] = ":".join(filter(None, [home.env.get("PYTHONPATH"), str(site)]))


def test_a_provider_adds_hooks_decorators_and_options_beside_an_installed_airflow(home, connect):
    install_acme(home)
    connect("c", "acme", host="h")
    connect("other", "mssql")
    run = home.run(
        """
        from importlib.util import find_spec
        import airflow.decorators.task_group
        from airflow.configuration import conf
        from airflow.decorators import task_group
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.sdk import DAG, BaseHook, Connection, task

        @task
        async def hook():
            made = await BaseHook.aget_hook("c", {"loud": True})
            return [made.host, made.loud, (await Connection.async_get("c")).conn_type]

        @task
        def options():
            return [
                conf.get("acme", "region"), conf.getint("acme", "size"), conf.getint("smtp", "SMTP_PORT"),
                conf.getboolean("operators", "default_deferrable"), conf.get("no", "such", fallback=None),
                conf["acme"], find_spec("airflow.providers.absent"),
            ]

        with DAG("d"):
            hook(), options(), task.twice(task_id="twice")(lambda n: n)(21)
            BashOperator(task_id="bash", bash_command="echo ours")
            assert callable(task_group), "the decorator, not the module of that name"
            task(task_id="unknown_type")(lambda: Connection.get("other").get_hook())()
            task(task_id="unset")(lambda: conf.get("no", "such"))()
            task(task_id="not_a_truth")(lambda: conf.getboolean("acme", "size"))()
        """,
        AIRFLOW__ACME__SIZE="3",
        HEADRACE_SMTP_PORT="2525",
    )
    assert run.values["hook"] == ["h", True, "acme"], run.stderr
    assert run.values["options"] == ["north", 3, 2525, False, None, {"region": "north", "size": "3"}, None]
    assert (run.values["twice"], run.values["bash"]) == (42, "ours")
    assert "run: headrace providers add microsoft-mssql" in home.log("unknown_type")
    assert "set AIRFLOW__NO__SUCH" in home.log("unset")
    assert "AIRFLOW__ACME__SIZE must be True or False" in home.log("not_a_truth")
    listed = json.loads(home.command("providers", "list", "-o", "json").stdout)
    assert {"name": "acme", "version": "1.0", "tested_version": None} in listed


def test_a_decorators_operator_may_supply_an_argument_as_those_for_pyspark_and_snowpark_do(home):
    top = """
        import inspect
        from airflow.providers.standard.operators.python import PythonOperator
        from airflow.sdk import DAG
        from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory

        class Connecting(PythonOperator):
            def execute_callable(self):
                self.op_kwargs = {**self.op_kwargs, "session": "open"}
                return super().execute_callable()

        class ByDefault(DecoratedOperator, Connecting):
            def __init__(self, python_callable, op_args=None, op_kwargs=None, **kwargs):
                n, session = (signature := inspect.signature(python_callable)).parameters.values()
                python_callable.__signature__ = signature.replace(parameters=[n, session.replace(default=None)])
                call = dict(python_callable=python_callable, op_args=op_args, op_kwargs=op_kwargs)
                super().__init__(kwargs_to_upstream=call, **call, **kwargs)

        class ByValue(DecoratedOperator, Connecting):
            def __init__(self, python_callable, op_args=None, op_kwargs=None, **kwargs):
                call = dict(python_callable=python_callable, op_args=op_args, op_kwargs=op_kwargs)
                super().__init__(kwargs_to_upstream=call, **call | {"op_kwargs": op_kwargs | {"session": 0}}, **kwargs)

        def query(kind, name):
            return task_decorator_factory(lambda n, session: [n, session], decorated_operator_class=kind, task_id=name)

        with DAG("d"):
            """
    run = home.run(top + "[(query(it, it.__name__)(1), query(it, 'map').expand(n=[2])) for it in (ByDefault, ByValue)]")
    expected = {"ByDefault": [1, "open"], "ByValue": [1, "open"], "map[0]": [2, "open"], "map__1[0]": [2, "open"]}
    assert run.values == expected, run.stderr
    for call, message in {
        "query(ByValue, 't')()": "missing a required argument: 'n'",
        "query(ByDefault, 't').expand(m=[1])": "unexpected keyword argument 'm'",
    }.items():
        assert message in home.inspect(top + call)["errors"][0]["message"]


def test_what_is_missing_is_named_with_the_way_out(home):
    install_acme(home)
    cases = {
        "from airflow.providers.apache.hive.hooks.hive import HiveCliHook": "run: headrace providers add apache-hive",
        "from airflow.providers.oracle.operators.oracle import OracleOperator": "run: headrace providers add oracle",
        "from airflow.operators.mssql_operator import MsSqlOperator": "run: headrace providers add microsoft-mssql",
        "from airflow.providers.acme.gone import X": "the installed acme provider has no airflow.providers.acme.gone",
        "from airflow.providers.postgre.hooks import X": 'did you mean "postgres"?',
        "from airflow.kubernetes.volume import Volume": "use kubernetes.client.models.V1Volume",
        "from airflow.security.kerberos import renew_from_kt; renew_from_kt('me', 'keytab')": "run kinit",
    }
    for number, line in enumerate(cases):
        home.write(f"from airflow import DAG\n{line}\n", f"case{number}.py")
    errors = sorted(home.inspect(home.dags)["errors"], key=lambda error: error["file"])
    for error, advice in zip(errors, cases.values(), strict=True):
        assert advice in error["message"]
        assert error["line"] == 2


def test_add_refuses_what_is_not_a_provider_before_installing_anything(home):
    for name, reason in {
        "standard": "part of Headrace",
        "postgresql": 'did you mean "postgres"?',
        "http @ file:///x": "does not name",
        "": "does not name",
    }.items():
        done = home.command("providers", "add", name)
        assert (done.returncode, reason in done.stderr) == (2, True), done.stderr


def test_later_tasks_find_a_provider_already_imported(home, needs):
    needs("http")
    run = home.run("""
        import sys
        was_warm = "airflow.providers.http.hooks.http" in sys.modules

        from airflow.providers.http.hooks.http import HttpHook
        from airflow.sdk import DAG, task

        with DAG("d"):
            task(task_id="first")(lambda: None)() >> task(task_id="second")(lambda: was_warm)()
    """)
    assert run.values["second"] is True


def test_a_secrets_backend_is_asked_first_and_what_it_gives_is_masked(home, needs, connect, receiver):
    """The backend is the amazon provider's own. The Parameter Store is a mock."""
    needs("amazon")
    stored = {"/airflow/connections/db": "postgres://ann:from-the-store@h/x", "/airflow/variables/mode": "stored"}

    def answer(request):
        if (name := request.json["Name"]).endswith("denied"):
            return 400, {"__type": "InvalidKeyId"}
        return (
            (200, {"Parameter": {"Value": stored[name]}}) if name in stored else (400, {"__type": "ParameterNotFound"})
        )

    receiver.answer = answer
    connect("db", "postgres", password="from-the-environment")
    arguments = {"endpoint_url": receiver.url, "region_name": "us-east-1"}
    run = home.run(
        """
        from airflow.sdk import DAG, Connection, Variable, task

        @task
        def read():
            print("password:", password := Connection.get("db").password)
            return [password == "from-the-store", Variable.get("mode"), Variable.get("other")]

        with DAG("d"):
            read(), task(task_id="denied")(lambda: Variable.get("denied", "a default"))()
        """,
        HEADRACE_SECRETS_BACKEND="airflow.providers.amazon.aws.secrets.systems_manager.SystemsManagerParameterStoreBackend",
        HEADRACE_SECRETS_BACKEND_KWARGS=json.dumps(arguments),
        AWS_ACCESS_KEY_ID="tester",
        AWS_SECRET_ACCESS_KEY="tester",
        AIRFLOW_VAR_MODE="environment",
        AIRFLOW_VAR_OTHER="environment",
    )
    assert run.values["read"] == [True, "stored", "environment"], run.stderr
    assert "password: ***" in home.log("read")
    assert run.states["denied"] == "failed", "a store that fails is not taken for one that lacks the key"


def test_a_retry_rejoins_the_outside_job_of_a_try_that_was_killed(home):
    run = home.run("""
        import os
        from datetime import timedelta
        from airflow.sdk import DAG, BaseOperator, ResumableJobMixin, task

        class Job(ResumableJobMixin, BaseOperator):
            def execute(self, context):
                return self.execute_resumable(context)
            def submit_job(self, context):
                return f"job of try {context['ti'].try_number}"
            def get_job_status(self, external_id, context):
                return self.task_id
            def is_job_active(self, status):
                return status in ("running", "not_durable")
            def is_job_succeeded(self, status):
                return status == "done"
            def poll_until_complete(self, external_id, context):
                if context["ti"].try_number == 1 or self.task_id == "done":
                    os.kill(os.getpid(), 9)
                self.log.info("Polled at 100%", job=external_id)
            def get_job_result(self, external_id, context):
                return external_id

        @task
        def store(task_state_store=None):
            store = task_state_store
            store.set("kept", {"页": [1]}), store.set("gone", 1), store.set("old", 1, retention=timedelta(days=-1))
            store.delete("gone")
            before = [store.get(key, "absent") for key in ("kept", "gone", "old")]
            store.clear()
            return [*before, store.get("kept")]

        with DAG("d", default_args={"retries": 1, "retry_delay": 0}):
            Job(task_id="running"), Job(task_id="done"), Job(task_id="lost"), Job(task_id="not_durable", durable=False)
            store()
    """)
    assert run.values == {
        "running": "job of try 1",
        "done": "job of try 1",
        "lost": "job of try 2",
        "not_durable": "job of try 2",
        "store": [{"页": [1]}, "absent", "absent", None],
    }, run.stderr
    assert "Polled at 100% job='job of try 1'" in home.log("running", 2)


def test_the_manual_gives_every_tested_version():
    manual = (PROJECT / "docs" / "providers.md").read_text(encoding="utf-8")
    assert dict(re.findall(r"^\| `([a-z-]+)` \| ([\d.]+) \|", manual, re.MULTILINE)) == providers.TESTED


def test_what_trino_hive_and_beam_take_from_the_core_matches_what_a_task_has(home):
    run = home.run("""
        import os, subprocess, sys
        from airflow.providers.standard.utils.python_virtualenv import prepare_virtualenv
        from airflow.sdk import DAG, task
        from airflow.sdk.execution_time.context import AIRFLOW_VAR_NAME_FORMAT_MAPPING as NAMES

        with DAG("d"):
            @task
            def look():
                python = prepare_virtualenv(os.environ["SCRATCH"], sys.executable, system_site_packages=False)
                prefix = subprocess.check_output([python, "-c", "import sys; print(sys.prefix, end='')"], text=True)
                return [prefix, {row["default"]: os.environ[row["env_var_format"]] for row in NAMES.values()}]
            look()
    """)
    prefix, facts = run.values["look"]
    assert (prefix, facts["airflow.ctx.task_id"]) == (str(home.scratch), "look")
