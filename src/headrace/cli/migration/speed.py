"""`headrace doctor --speed`: what the start of each file's tasks costs."""

from pathlib import Path

from msgspec import Struct, json

from headrace.model.load_report import StartCost
from headrace.scheduler.dag_processing.inspection import inspect
from headrace.settings import Settings


class SpeedReport(Struct, frozen=True):
    """One file. It has a cost, or an error."""

    file: str
    cost: StartCost | None = None
    error: str | None = None


def _measure(settings: Settings, path: Path) -> list[SpeedReport]:
    """Load each file as its tasks would in steady use. The slowest come first, after those that do not load."""
    found = inspect(settings, path, 0, measure_start=True)
    errors = {each.file: each.message for each in found.errors}
    reports = [SpeedReport(file, cost) for file, cost in found.start_costs.items()]
    reports.sort(key=lambda each: -each.cost.seconds if each.cost else 0)
    return [*(SpeedReport(file, error=message) for file, message in errors.items()), *reports]


def report_speed(settings: Settings, path: Path, as_json: bool) -> int:
    """Print the reports, and return the exit status."""
    reports = _measure(settings, path)
    if as_json:
        print(json.encode({"files": reports}).decode())
    elif not reports:
        print(f"No DAG is defined in {path}")
    for report in () if as_json else reports:
        _show(report)
    return int(any(report.error for report in reports))


def _show(report: SpeedReport) -> None:
    """Print one file's report."""
    if report.cost is None:
        print(f"{report.file}: does not load: {report.error}\n")
        return
    print(f"{report.file}: each task spends {report.cost.seconds * 1000:,.1f} ms on loading it")
    print("".join(f"  {line}\n" for line in report.cost.explanation()))
