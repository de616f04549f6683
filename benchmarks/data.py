"""Passing a table from one task to the next, beside writing and reading its Parquet by hand.

Each time runs from the moment that the first task has the table to the moment that the second has it, in a real run,
less the second's imports. By hand, the first task writes Parquet with its library's defaults and returns the path.
Only Headrace syncs its file.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.report import hardware

MOST = 1.3
LIBRARIES = ("pandas", "Polars", "Arrow")
DAG_FILE = """
import os, time
BEGAN = time.time()
import numpy, pandas, polars, pyarrow, pyarrow.parquet
from headrace import DAG, task

IMPORTING = time.time() - BEGAN
PATH = os.path.join(os.path.dirname(__file__), "table.parquet")
#: How to make each library's table from Arrow's, write it and read it.
WAYS = {
    "pandas": (pyarrow.Table.to_pandas, pandas.DataFrame.to_parquet, pandas.read_parquet),
    "Polars": (polars.from_arrow, polars.DataFrame.write_parquet, polars.read_parquet),
    "Arrow": (lambda table: table, pyarrow.parquet.write_table, pyarrow.parquet.read_table),
}

def orders(rows):
    random = numpy.random.default_rng(0)
    return pyarrow.table({
        "id": numpy.arange(rows),
        "at": (1_700_000_000_000_000 + random.integers(10**6, size=rows).cumsum()).view("M8[us]"),
        "customer": random.integers(10**6, size=rows),
        "price": random.integers(10**5, size=rows) / 100,
        "score": random.random(rows),
        "code": pyarrow.array(random.integers(10**15, 10**16, size=rows)).cast(pyarrow.large_string()),
    })

with DAG("passing"):
    @task
    def give(params=None):
        convert, write, _ = WAYS[params["library"]]
        table = convert(orders(params["bytes"] // 64))
        began = time.time()
        if params["by_hand"]:
            write(table, PATH)
        return began, PATH if params["by_hand"] else table

    @task
    def take(given, params=None):
        began, table = given
        if params["by_hand"]:
            table = WAYS[params["library"]][2](table)
        seconds = time.time() - began - IMPORTING
        assert len(table) == params["bytes"] // 64
        return seconds

    take(give())
"""


def _seconds(library: str, size: int, by_hand: bool) -> float:
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "passing.py")
        file.write_text(DAG_FILE, encoding="utf-8")
        conf = json.dumps({"library": library, "bytes": size, "by_hand": by_hand})
        argv = [sys.executable, "-m", "headrace", "run", str(file), "--conf", conf, "--json"]
        done = subprocess.run(argv, env=os.environ | {"HEADRACE_HOME": home}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return next(float(task["return_value"]) for task in json.loads(done.stdout)["tasks"] if task["task_id"] == "take")


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the table's size in memory")
    parser.add_argument("--repeats", type=int, default=3, help="each figure is the median of this many runs")
    parser.add_argument("--library", choices=LIBRARIES, help="only this one")
    options = parser.parse_args()
    size = options.megabytes * 10**6
    print("| Table | Returned, s | Parquet by hand, s | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for library in [options.library] if options.library else LIBRARIES:
        pairs = [(_seconds(library, size, False), _seconds(library, size, True)) for _ in range(options.repeats)]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        met = "yes" if ours <= MOST * theirs else "**no**"
        print(f"| {library} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}x | at most {MOST}x | {met} |", flush=True)
    print(f"\n{options.megabytes:,} MB in six columns. {hardware(Path(tempfile.gettempdir()))}.")


if __name__ == "__main__":
    main()
