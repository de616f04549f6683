"""Each `.json` here records what a real Airflow scheduler did with the `.py` beside it.

One record is edited: for `all_success.fail.skip` Airflow's answer depends on timing, and Headrace's never does.
"""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def records(folder):
    return pytest.mark.parametrize("record", sorted(HERE.glob(f"{folder}/*.json")), ids=lambda path: path.stem)


@records("cases")
def test_a_run_ends_as_it_does_on_airflow(home, record):
    expected = json.loads(record.read_text(encoding="utf-8"))
    run = home.run(
        record.with_suffix(".py"), "--logical-date", expected["logical_date"], CASE_SCRATCH=str(home.scratch)
    )
    assert run.tasks.keys() == expected["tasks"].keys()
    for name, fields in expected["tasks"].items():
        got = run.tasks[name] | {"try_number": max(run.tasks[name]["try_number"], 1)}
        assert (name, {field: got[field] for field in ("try_number", *fields)}) == (name, {"try_number": 1} | fields)
    assert (run.state, run.status) == (expected["state"], int(expected["state"] == "failed"))


@records("schedules")
def test_a_schedule_gives_the_runs_that_airflow_gives(home, record):
    found = home.inspect(record.with_suffix(".py"), "--runs", "5")
    expected = json.loads(record.read_text(encoding="utf-8"))["first_runs"]
    assert {dag["dag_id"]: dag["first_runs"] for dag in found["dags"]} == expected
