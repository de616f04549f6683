"""A small shop's dbt project as a DAG, on DuckDB: `headrace run examples/dbt_shop/dag.py`."""

import os
from datetime import datetime

from headrace import DAG
from headrace.kits.dbt import DbtTaskGroup

with DAG(
    "dbt_shop",
    schedule="@daily",
    start_date=datetime(2025, 1, 1),
    # One process at a time can open a DuckDB file.
    max_active_runs=1,
    params={"full_refresh": False},
):
    DbtTaskGroup(
        "shop",
        project_dir="shop",
        dbt_executable=os.environ.get("DBT_EXECUTABLE", "dbt"),
        vars={"day": "{{ ds }}"},
        full_refresh="{{ params.full_refresh }}",
    )
