"""An attempt is a fork, and must behave as a new process that has executed the file itself."""

import gzip

import pytest

from headrace.system import host
from tests.support.scheduler import Service

FAN_OUT = """
import os, random, sys, threading, time, uuid
from airflow.sdk import DAG, task
{top}
with DAG("d"):
    task(lambda n: {value}, task_id="t").expand(n=list(range(12)))
"""


def values(home, top, value):
    run = home.run(FAN_OUT.format(top=top, value=value))
    assert run.state == "success", run.stderr
    return list(run.values.values())


def test_a_fan_out_shares_a_load_but_not_a_process_or_its_random_numbers(home):
    top = "import numpy\nLOADED_IN = os.getpid()"
    found = values(home, top, "[LOADED_IN, os.getpid(), random.random(), numpy.random.random()]")
    loads, *own = (set(column) for column in zip(*found, strict=True))
    assert len(loads) < 12
    assert [len(column) for column in own] == [12, 12, 12]


@pytest.mark.parametrize(
    ("top", "value", "distinct"),
    [
        ("TOKEN = uuid.uuid4().hex", "TOKEN", 12),
        ("RNG = random.Random()", "RNG.random()", 12),
        ("import numpy; RNG = numpy.random.default_rng()", "RNG.random()", 12),
        ("random.seed(4)", "random.random()", 1),
        ("import numpy; numpy.random.seed(4)", "numpy.random.random()", 1),
        ("FILE = open(__file__)", "FILE.read()", 1),
        pytest.param(
            *("import mmap; M = mmap.mmap(-1, 1)", "M.write(bytes([M[0] + 1])) and M[0]", 1),
            marks=pytest.mark.skipif(not host.IS_LINUX, reason="only Linux lists a process's shared memory"),
        ),
        ("T = threading.Thread(target=time.sleep, args=[99], daemon=True); T.start()", "T.is_alive() or 1 / 0", 1),
    ],
)
def test_a_load_that_forks_could_not_share_is_made_by_each(home, top, value, distinct):
    assert len(set(values(home, top, value))) == distinct


def test_each_task_sees_what_earlier_tasks_did_to_the_file_and_to_what_it_reads(home):
    home.write("VALUE = 'old'", "helper.py")
    run = home.run("""
        from pathlib import Path
        from airflow.sdk import DAG, Variable, task
        import helper

        HERE = Path(__file__).parent
        SEEN = [(HERE / "data.txt").exists(), Variable.get("v", None), helper.VALUE, "first" + " edition"]

        @task
        def change():
            (HERE / "data.txt").touch()
            Variable.set("v", "set")
            (HERE / "helper.py").write_text("VALUE = 'newer'")
            text = Path(__file__).read_text()
            Path(__file__).write_text(text.replace('"first" +', '"other" +').replace("= " + "True", "= None"))

        with DAG("d"):
            first = change()
            first >> task(lambda n: SEEN, task_id="read").expand(n=[0, 1, 2, 3, 4])
            if KEPT := True:
                first >> task(lambda: 1, task_id="dropped")()
    """)
    assert {tuple(run.values[f"read[{n}]"]) for n in range(5)} == {(True, "set", "newer", "other edition")}
    assert run.states["dropped"] == "removed"


def test_threads_exit_handlers_and_buffers_finish_before_the_result_counts(home):
    run = home.run("""
        import atexit, ctypes, gzip, os, threading, time
        from pathlib import Path
        from airflow.sdk import DAG, task

        SCRATCH, KEPT = Path(os.environ["SCRATCH"]), []

        @task
        def leave_work():
            threading.Thread(target=lambda: time.sleep(0.3) or (SCRATCH / "thread").write_text("done")).start()
            atexit.register((SCRATCH / "atexit").write_text, "done")
            KEPT.extend([open(SCRATCH / "unclosed", "w"), gzip.open(SCRATCH / "left.gz", "wt")])
            for file in KEPT:
                file.write("done")
            threading.Thread(target=open(os.pipe()[0]).read, daemon=True).start()
            print("no newline", end="")
            ctypes.CDLL(None).printf(b" from C")

        with DAG("d"):
            read = task(lambda: [(SCRATCH / name).read_text() for name in ("thread", "atexit", "unclosed")], task_id="read")
            leave_work() >> read()
    """)
    assert run.values["read"] == ["done"] * 3
    assert gzip.decompress((home.scratch / "left.gz").read_bytes()) == b"done"
    assert "no newline from C" in home.log("leave_work")


def test_a_task_can_use_threads_and_process_pools_that_call_home(home):
    run = home.run("""
        import multiprocessing, sys
        from concurrent.futures import ThreadPoolExecutor
        from airflow.sdk import DAG, Variable, task

        def read(n):
            return Variable.get(f"v{n % 5}")

        @task
        def t():
            for n in range(5):
                Variable.set(f"v{n}", n)
            with multiprocessing.get_context("fork").Pool(3) as pool, ThreadPoolExecutor(3) as threads:
                return [pool.map(read, range(40), 1), list(threads.map(read, range(40)))]

        with DAG("d"):
            t() >> task(lambda: sorted({"sqlalchemy", "sqlite3", "typer"} & sys.modules.keys()), task_id="imports")()
    """)
    assert run.values == {"t": [[str(n % 5) for n in range(40)]] * 2, "imports": []}


@pytest.mark.slow
def test_a_library_is_preloaded_with_the_variables_that_the_file_sets_for_it(home):
    dag = """
        import os, sys
        from airflow.sdk import DAG, task
        WAS_THERE = "numpy" in sys.modules
        {}
        import numpy
        with DAG("d"):
            task(lambda: [WAS_THERE, numpy._core.multiarray._get_madvise_hugepage()], task_id="t")()
    """
    for wanted in (0, 1):
        run = home.run(dag.format(f"os.environ['NUMPY_MADVISE_HUGEPAGE'] = '{wanted}'"))
        assert run.values["t"] == [True, bool(wanted)]


@pytest.mark.slow
def test_deferred_tasks_wait_together_without_a_slot_and_a_broken_trigger_fails_only_its_own(home):
    run = home.run(
        """
        import asyncio
        from airflow.providers.standard.sensors.python import PythonSensor
        from airflow.sdk import DAG, BaseOperator, Variable
        from airflow.triggers.base import BaseTrigger, TriggerEvent

        ARRIVED = set()

        class Meet(BaseTrigger):
            def __init__(self, name):
                self.name = name

            def serialize(self):
                return f"{__name__}.Meet", {"name": self.name}

            async def on_kill(self):
                Variable.set("cancelled", self.name)

            async def run(self):
                if self.name == "raises":
                    raise ValueError("on purpose")
                ARRIVED.add(self.name)
                while self.name == "hangs" or not {"a", "b"} <= ARRIVED:
                    await asyncio.sleep(0.01)
                yield TriggerEvent((self.name, Variable.get("v", "unset")))

        class Waits(BaseOperator):
            def execute(self, context):
                limit = 5 if self.task_id == "hangs" else None
                self.defer(trigger=Meet(self.task_id), method_name="done", kwargs={"n": 1}, timeout=limit)

            def done(self, context, event, n):
                return [*event, n]

        with DAG("d"):
            for name in ("a", "b", "raises", "hangs"):
                last = Waits(task_id=name)
            last >> PythonSensor(
                task_id="cancelled",
                python_callable=lambda: Variable.get("cancelled", None) == "hangs",
                trigger_rule="all_done",
                poke_interval=0.05,
                timeout=60,
            )
        """,
        "--parallelism=1",
    )
    assert (run.values["a"], run.values["b"]) == (["a", "unset", 1], ["b", "unset", 1])
    assert [run.states[name] for name in ("raises", "hangs", "cancelled")] == ["failed", "failed", "success"]
    assert "ValueError: on purpose" in home.log("raises")
    assert "did not fire in time" in home.log("hangs")


def test_files_with_different_libraries_each_have_theirs_preloaded(home):
    libraries = ["asyncio", "yaml", "numpy", "sqlalchemy", "pydantic", "urllib3"]
    for name in libraries:
        body = f"""
            import sys
            from airflow.sdk import DAG, task
            WAS_THERE = "{name}" in sys.modules
            import {name}
            with DAG("{name}", is_paused_upon_creation=False):
                task(lambda: WAS_THERE, task_id="t")()
        """
        home.write(body, f"uses_{name}.py")
    service = Service(home).start()
    for name in libraries * 2:
        run_id = service.trigger(name)
        service.wait_for_run(name, run_id)
        assert service.values(name, run_id) == {"t": True}
