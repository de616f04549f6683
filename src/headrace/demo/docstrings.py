"""The pipeline behind `headrace demo`: an ordinary DAG file, to read and to copy.

It extracts the docstrings of Python's standard library into SQLite, cleans them, checks their quality, computes
features in parallel, and merges those into one table.
"""

import ast
import csv
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from headrace import DAG, Param, get_current_context, task
from headrace.sdk.exceptions import AirflowFailException

PARTS = 16
FEATURES = ("name", "words", "sentences", "distinct_words", "mean_word_length")
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def folder() -> Path:
    """Where this run works. Each run has its own place, so two at once do not collide."""
    context = get_current_context()
    path = Path(context["params"]["folder"], re.sub(r"\W+", "-", context["run_id"]))
    path.mkdir(parents=True, exist_ok=True)
    return path


def database() -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(folder() / "docstrings.db"))


def extract() -> int:
    rows = [
        (f"{file.stem}.{getattr(node, 'name', '')}".rstrip("."), text)
        for file in sorted(Path(os.__file__).parent.glob("[a-h]*.py"))
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, DOCUMENTED) and (text := ast.get_docstring(node))
    ]
    with database() as connection, connection:
        connection.executescript("DROP TABLE IF EXISTS raw; CREATE TABLE raw (name TEXT, text TEXT)")
        connection.executemany("INSERT INTO raw VALUES (?, ?)", rows)
    print(f"Extracted {len(rows)} docstrings")
    return len(rows)


def clean() -> int:
    with database() as connection, connection:
        prose = {
            " ".join(re.sub(r"^\s*(>>>|\.\.\.).*$", "", text, flags=re.MULTILINE).split()): name
            for name, text in connection.execute("SELECT name, text FROM raw")
        }
        rows = [(name, text) for text, name in prose.items() if len(re.findall(r"\w+", text)) >= 3]
        connection.executescript("DROP TABLE IF EXISTS clean; CREATE TABLE clean (name TEXT, text TEXT)")
        connection.executemany("INSERT INTO clean VALUES (?, ?)", rows)
    return len(rows)


def quality_gate(extracted: int, kept: int, params: dict[str, float]) -> list[int]:
    share = kept / max(extracted, 1)
    if share < params["least_share"]:
        raise AirflowFailException(f"only {kept} of {extracted} docstrings are usable")
    return list(range(PARTS))


def features(part: int) -> str:
    path = folder() / f"part-{part}.csv"
    with database() as connection, path.open("w", newline="", encoding="utf-8") as file:
        for name, text in connection.execute("SELECT name, text FROM clean WHERE rowid % ? = ?", (PARTS, part)):
            words = re.findall(r"\w+", text.lower())
            mean = round(sum(map(len, words)) / len(words), 2)
            csv.writer(file).writerow([name, len(words), len(re.split(r"[.!?]\s", text)), len(set(words)), mean])
    return str(path)


def merge(parts: list[str]) -> str:
    rows = sorted(row for part in parts for row in csv.reader(Path(part).read_text(encoding="utf-8").splitlines()))
    result = folder() / "features.csv"
    with result.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([FEATURES, *rows])
    result = result.replace(folder().parent / result.name)
    print(f"Wrote {len(rows)} rows to {result}")
    return str(result.absolute())


with DAG(
    "demo_docstrings",
    params={
        "folder": Param("headrace-demo", type="string"),
        "least_share": Param(0.7, type="number", minimum=0, maximum=1),
    },
):
    extracted, kept = task(extract)(), task(clean)()
    extracted >> kept
    task(merge)(task(features).expand(part=task(quality_gate)(extracted, kept)))
