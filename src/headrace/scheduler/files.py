"""Finding DAG files, and having them described."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from headrace.model.jobs import Describe, Described
from headrace.model.spec import LoadError
from headrace.scheduler.errands import Errands

_PASSED_OVER = frozenset({"__pycache__", "node_modules", "site-packages"})


def dag_files(folder: Path) -> Iterator[Path]:
    """The Python files in a folder that may define DAGs, in order. Hidden files and environments are passed over."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _PASSED_OVER)
        for path in (Path(parent, name) for name in sorted(names) if name.endswith(".py") and not name.startswith(".")):
            if may_define_dags(path):
                yield path


def may_define_dags(path: Path) -> bool:
    """Whether a file looks like a DAG file. Other scripts in the folder must not be executed just to find out."""
    try:
        text = path.read_bytes().replace(b"\0", b"").lower()
    except OSError:
        return path.exists()  # Loading it names the cause.
    return (b"airflow" in text or b"headrace" in text) and (b"dag" in text or b"asset" in text)


def describe_files(
    errands: Errands, files: Iterable[Path], then: Callable[[dict[str, Described]], object], examine: bool = False
) -> None:
    """Load each file in a process of its own. Of two DAGs with one id, the later file's is an error."""
    names = [str(file) for file in files]
    found: dict[str, Described] = {}

    def collect(name: str, described: Described) -> None:
        found[name] = described
        if len(found) == len(names):
            then(_without_doubles({name: found[name] for name in names}))

    for name in names:
        errands.add(partial(Describe, file=name, examine=examine), partial(collect, name))
    if not names:
        then({})


def _without_doubles(found: dict[str, Described]) -> dict[str, Described]:
    homes: dict[str, str] = {}
    for file, described in found.items():
        if taken := [spec.dag_id for spec in described.dags if spec.dag_id in homes]:
            message = f'{homes[taken[0]]} already has a DAG "{taken[0]}"; give each DAG its own id'
            found[file] = Described(error=LoadError(file, described.lines.get(taken[0]), message))
        else:
            homes |= {spec.dag_id: file for spec in described.dags}
    return found
