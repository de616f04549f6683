"""The Pythons after the oldest that Headrace supports, on which the root fork server's objects are immortal."""

import sys
from pathlib import Path

import pytest

from tests.support.home import SECRET_KEY
from tests.worker.test_processes import source


@pytest.fixture(params=["3.12", "3.13", "3.14"])
def newer_home(request, home, missing):
    if not (python := Path(sys.prefix, f"python-{request.param}/bin/python")).exists():
        missing(f"there is no environment with Python {request.param}; run .ci/newer-python")
    home.python = str(python)
    # This is withheld from tasks, in a way that not every build of Python offers.
    home.configure(secret_key=SECRET_KEY)
    return home


def test_headraces_objects_are_immortal_and_a_tasks_own_are_not(newer_home):
    run = newer_home.run(
        source("""
        import gc, sys, weakref
        from headrace import chain

        @task
        def t():
            def counts():
                return [sys.getrefcount(each) for each in (DAG, chain, chain.__code__, counts)]

            before, held = counts(), [DAG, chain, chain.__code__, counts]
            dag = weakref.ref(DAG("other"))
            gc.unfreeze()
            gc.collect()
            return [now - was for was, now in zip(before, counts())], dag() is None

        with DAG("d"):
            t()
        """)
    )
    assert run.values["t"] == [[0, 0, 0, 1], True]


def test_a_wide_run_with_a_preloaded_library_and_a_kept_load(newer_home):
    text = source("""
        import click
        from airflow.providers.standard.operators.bash import BashOperator

        SEEN = [sum(range(300_000))]

        @task
        def double(number):
            SEEN.append(number)
            return 2 * number * (len(SEEN) - 1)

        with DAG("d", schedule="@daily"):
            total = task(lambda numbers: sum(numbers), task_id="total")(double.expand(number=list(range(80))))
            total >> BashOperator(task_id="shell", bash_command="echo {{ ti.xcom_pull('total') }}")
        """)
    file = newer_home.write(text)
    assert newer_home.run(file).values["shell"] == str(80 * 79)
    report = newer_home.command("doctor", "--speed", file).stdout
    assert "Preloaded libraries: click" in report
    assert "executes the file again" not in report


def test_a_cached_task_may_use_annotated_classes(newer_home):
    file = newer_home.write(
        source("""
        import dataclasses, os, typing

        class Size(typing.NamedTuple):
            rows: int = 1

        @dataclasses.dataclass
        class Table:
            size: Size = Size()

        @task(cache=True)
        def t():
            return Table().size.rows, os.getpid()

        with DAG("d"):
            t()
        """)
    )
    first, second = (newer_home.run(file).values["t"] for _ in range(2))
    assert first == second
    assert first[0] == 1
