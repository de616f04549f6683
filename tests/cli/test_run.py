"""`run`, `inspect` and `demo`, as people and scripts see them."""

import csv
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

GOOD = """
    from airflow.sdk import DAG, task
    with DAG("good"):
        task(lambda params: params, task_id="t")()
"""
HEAD = "from airflow import DAG\nfrom airflow.operators.empty import EmptyOperator as Op\n"
BROKEN = {
    "syntax.py": ("dag = DAG('x'\n", 3, "SyntaxError"),
    "cycle.py": ("with DAG('c'):\n  a, b = Op(task_id='a'), Op(task_id='b')\n  a >> b\n  b >> a\n", 6, "has a cycle"),
    "task_twice.py": ("with DAG('t'):\n  Op(task_id='a')\n  Op(task_id='a')\n", 5, 'already has a task or group "a"'),
    "dag_twice.py": ("a = DAG('same')\nb = DAG('same')\n", 4, 'have the id "same"'),
    "taken.py": ("\ndag = DAG('good')\n", 4, 'already has a DAG "good"'),
    "cron.py": ("\ndag = DAG('x', schedule='61 * * * *')\n", 4, "not a usable cron expression"),
    "endless.py": ("while True: pass\n", 3, "still loading after"),
    "in_helper.py": ("import lib\n", 3, "ZeroDivisionError"),
    "exits.py": ("import sys\nsys.exit(4)\n", 4, "sys.exit(4)"),
    "argument.py": ("with DAG('x'):\n  Op(task_id='a', retrys=1)\n", 4, 'did you mean "retries"'),
    "crashes.py": ("import os\nos.abort()\n", None, "SIGABRT"),
}


@pytest.mark.slow
def test_each_broken_file_gives_its_line_and_harms_no_other(home):
    home.write(GOOD, "good.py")
    home.write("1 / 0", "lib.py")
    for name, (body, _, _) in BROKEN.items():
        home.write(HEAD + body, name)
    found = home.inspect(home.dags, HEADRACE_DAG_LOAD_TIMEOUT="3")
    assert [(dag["dag_id"], dag["file"], dag["airflow_version"]) for dag in found["dags"]] == [("good", "good.py", 3)]
    assert {error["file"]: error["line"] for error in found["errors"]} == {name: row[1] for name, row in BROKEN.items()}
    for error in found["errors"]:
        assert BROKEN[error["file"]][2] in error["message"]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the system does not report waits for a CPU")
def test_the_time_that_loads_wait_for_a_cpu_does_not_count_against_their_limit(home):
    # Sharing one core, each takes longer than the limit.
    busy = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nwhile time.process_time() < 0.6: pass"
    for number in range(8):
        home.write(f"import os, time\nfrom airflow.sdk import DAG\n{busy}\ndag = DAG('d{number}')", f"d{number}.py")
    found = home.inspect(home.dags, HEADRACE_DAG_LOAD_TIMEOUT="3")
    assert (len(found["dags"]), found["errors"]) == (8, [])


def test_inspect_stores_nothing(home):
    file = home.write("from airflow.sdk import DAG, Variable\nVariable.set('a', 1)\ndag = DAG(Variable.get('b', 'd'))")
    elsewhere = home.scratch / "home"
    assert home.inspect(file, HEADRACE_HOME=str(elsewhere))["dags"][0]["dag_id"] == "d"
    assert not elsewhere.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dag", "god"], 'did you mean "good"'),
        (["--conf", "{'a': 1}"], "--conf is not JSON"),
        (["--conf", "[1]"], "must be a JSON object"),
        (["--logical-date", "01/02/2024"], "more than one date"),
        (["--run-id", "scheduled__1"], "kept for the scheduler"),
    ],
)
def test_what_cannot_run_exits_with_2_and_the_cause(home, arguments, message):
    done = home.command("run", home.write(GOOD), "--json", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_failure_shows_the_users_traceback_and_none_of_ours(home):
    file = home.write("""
        from airflow.sdk import DAG, task

        @task
        def divide():
            return 1 / 0

        with DAG("d"):
            divide()
    """)
    done = home.command("run", file)
    assert done.returncode == 1
    assert [line.strip() for line in done.stderr.splitlines() if 'File "' in line] == [
        f'File "{file}", line 5, in divide'
    ]
    assert "failed          divide" in done.stdout
    assert "\x1b" not in done.stdout


def test_a_terminal_gets_a_live_table(home):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "headrace", "run", home.write(GOOD.replace('"t")()', '"t").expand(params=[1, 2])'))]
    with subprocess.Popen(argv, env=home.env | {"TERM": "xterm"}, stdout=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"\x1b[32m2 success" in shown


@pytest.mark.slow
def test_a_finished_run_is_reported_again_and_a_date_can_be_run_twice(home):
    first = home.run(GOOD, "--logical-date", "2024/3/15", "--conf", '{"a": 1}')
    assert (first.run_id, first.values) == ("manual__2024-03-15T00:00:00+00:00", {"t": {"a": 1}})
    assert home.run(GOOD, "--run-id", first.run_id).json == first.json
    assert home.run(GOOD, "--logical-date", "2024-03-15").run_id != first.run_id


def test_an_unknown_pool_is_unlimited_and_a_task_that_can_never_start_is_named(home):
    run = home.run("""
        from airflow.sdk import DAG, task
        with DAG("d"):
            task(lambda: 1, task_id="free", pool="gpu", pool_slots=4)()
            task(lambda: 1, task_id="held", max_active_tis_per_dag=0)()
    """)
    assert (run.status, run.states) == (2, {"free": "success", "held": "scheduled"})
    assert 'pool "gpu" does not exist, so it is unlimited' in run.stderr
    assert "nothing can progress: held:" in run.stderr


def test_chinese_ids_paths_and_logs_work_and_a_run_id_cannot_leave_the_log_folder(home):
    file = home.dags / "每日 报表" / "报表.py"
    file.parent.mkdir()
    text = """from airflow.sdk import DAG, task
with DAG("报表"):
    task(lambda: print("你好") or "完成", task_id="提取")() >> task.bash(lambda: "echo 世界", task_id="命令")()
"""
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    run = home.run(file, "--run-id", "../../第一次", LC_ALL="C")
    assert run.values == {"提取": "完成", "命令": "世界"}
    assert "你好" in home.log("提取")


def test_secrets_are_stored_encrypted_and_masked_wherever_a_task_prints_them(home):
    run = home.run(
        """
        import json, os, sys, time
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.sdk import DAG, Connection, Variable, task
        from airflow.sdk.exceptions import AirflowSkipException

        @task
        def escaped(given):
            print(given, json.dumps(given))
            raise AirflowSkipException(given["word"])

        @task
        def leak():
            token, password = Variable.get("api_token"), Connection.get("db").password
            print(token, Variable.get("colour"))
            os.system(f"echo {password} >&2")
            os.write(1, token[:4].encode())
            time.sleep(0.1)
            os.write(1, token[4:].encode())
            raise ValueError(password)

        with DAG("d"):
            store = task(lambda: [Variable.set("api_token", "open-" + "sesame"), Variable.set("colour", "teal")], task_id="s")
            store() >> [leak(), BashOperator(task_id="shell", bash_command="echo {{ conn.db.password }}; false")]
            escaped({"word": "{{ conn.odd.password }}"})
        """,
        AIRFLOW_CONN_ODD="postgres://me:%5C%C3%A9-back-door@localhost/db",
        AIRFLOW_CONN_DB="postgres://me:hunter-two@localhost/db",
    )
    assert "*** teal" in home.log("leak")
    assert "ValueError: ***" in run.stderr
    stored = b"".join(path.read_bytes() for path in home.path.rglob("*") if path.is_file()) + run.stderr.encode()
    assert b"open-sesame" not in stored
    assert b"hunter-two" not in stored
    assert run.states["escaped"] == "skipped" and b"back-door" not in stored
    assert (home.path / "keys" / "secrets.key").stat().st_mode & 0o077 == 0


def test_the_demo_says_where_its_result_is(home):
    done = home.command("demo")
    result = home.path / "demo" / "features.csv"
    assert (done.returncode, str(result) in done.stdout) == (0, True)
    rows = list(csv.DictReader(result.read_text(encoding="utf-8").splitlines()))
    assert len(rows) > 500
    assert any(row["name"] == "csv.Sniffer" and int(row["words"]) > 3 for row in rows)
