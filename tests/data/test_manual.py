"""The example in the manual."""

import json
import re
from pathlib import Path

import pandas as pd


def test_the_example_runs(home):
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    run = home.run(source, "--conf", json.dumps({"folder": str(home.scratch)}))
    assert f"`{run.values['extract']}`" in page
    assert list(pd.read_parquet(home.scratch / "orders.parquet").id) == [1, 3]
