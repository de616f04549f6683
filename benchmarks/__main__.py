"""`python -m benchmarks`. Progress goes to standard error, and the table to standard output."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks import report
from benchmarks.dags import Sizes
from benchmarks.on_airflow import Airflow
from benchmarks.on_headrace import Headrace
from benchmarks.on_prefect import Prefect
from benchmarks.production import SHAPES
from benchmarks.rows import ROWS, SYSTEMS
from benchmarks.system import System
from benchmarks.workbench import Workbench
from headrace.system.host import adopt_orphans

#: The slowest comes last, so that an interrupted run loses least.
_CLASSES: dict[str, Callable[[Workbench], System]] = {"headrace": Headrace, "prefect": Prefect, "airflow": Airflow}
_ENVIRONMENTS = {
    "airflow": "Airflow 3 with the providers and libraries in benchmarks/workbench.py",
    "prefect": "Prefect 3",
    "providers": "Headrace with the providers and libraries in benchmarks/workbench.py",
}


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Compare Headrace with Airflow and Prefect.")
    add = parser.add_argument
    add("--systems", nargs="+", choices=SYSTEMS, default=_CLASSES, help="in the order given")
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=f"of: {' '.join(ROWS)}")
    usual = [name for name, shape in SHAPES.items() if not shape.package]
    add("--shapes", nargs="+", choices=SHAPES, default=usual, metavar="SHAPE", help=f"of: {' '.join(SHAPES)}")
    add("--scale", type=float, default=1, help="multiplies every size; 0.05 is a quick trial")
    add("--repeats", type=_positive, default=5, help="samples on Headrace, of which the median counts (5)")
    add("--peer-repeats", type=_positive, default=2, help="samples on a peer, of which the best counts (2)")
    add("--long-repeats", type=_positive, default=1, help="samples of a long row, on any system (1)")
    add("--patience", type=_positive, default=240, help="seconds after which a wait fails its row (240)")
    add("--json", type=Path, default=Path("benchmark.json"), help="written after every sample (benchmark.json)")
    add("--cache", type=Path, default=Path.home() / ".cache/headrace-benchmarks", help="where peers are installed")
    for name, what in _ENVIRONMENTS.items():
        add(f"--{name}-env", type=Path, metavar="FOLDER", help=f"an existing virtual environment of {what}")
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin")) or [Path(shutil.which("initdb") or "initdb").parent]
    add("--postgres", type=Path, default=found[-1], metavar="FOLDER", help="where initdb, postgres and psql are")
    return parser.parse_args()


def _repeats(options: argparse.Namespace, name: str, row: str) -> int:
    if name in ROWS[row].long:
        return int(options.long_repeats)
    return int(options.repeats if name == "headrace" or ROWS[row].brief else options.peer_repeats)


def _measure(name: str, bench: Workbench, options: argparse.Namespace, results: report.Results) -> None:
    rows = [row for row in ROWS if row in options.rows and name in ROWS[row].systems]
    if not rows:
        return
    system = _CLASSES[name](bench)
    try:
        results.versions[name] = system.version()
        for row in rows:
            began = time.monotonic()
            try:
                for _ in range(_repeats(options, name, row)):
                    for figure, value in getattr(system, row)().items():
                        results.samples.setdefault(name, {}).setdefault(figure, []).append(value)
                    results.save(options.json)
            except Exception as error:
                results.errors[f"{name} {row}"] = f"{type(error).__name__}: {error}"
                system.stop()
            outcome = results.errors.get(f"{name} {row}", "done")
            print(f"{name} {row}, after {time.monotonic() - began:.0f} s: {outcome}", file=sys.stderr)
    finally:
        system.stop()


def main() -> int:
    """Measure the systems one after another. Exit status 1 if a row failed; a missed target is no failure."""
    options = _options()
    # A worker that detaches itself is then still found, counted and ended.
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="headrace-benchmark-"))
    sizes = Sizes().scaled(options.scale)
    results = report.Results(sizes._asdict(), report.hardware(folder))
    named = {name: path.absolute() for name in _ENVIRONMENTS if (path := getattr(options, f"{name}_env"))}
    with ExitStack() as stack:
        bench = Workbench(
            sizes,
            options.scale,
            folder,
            options.cache.absolute(),
            named,
            options.postgres.absolute(),
            options.patience,
            stack,
            list(options.shapes),
        )
        for name in dict.fromkeys(options.systems):
            try:
                _measure(name, bench, options, results)
            except KeyboardInterrupt:
                results.errors[name] = "interrupted"
                break
            except Exception as error:
                results.errors[name] = f"{type(error).__name__}: {error}"
    print(report.markdown(results))
    results.save(options.json)
    if results.errors:
        print(f"Logs are kept in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
