"""`headrace health`."""

import typer

from headrace.cli.output import Format, Output, print_rows
from headrace.scheduler import health
from headrace.settings import load_settings


def command(output: Output = Format.TABLE) -> None:
    """Say whether the scheduler is running and can work. Exit status: 0 if so, 1 if not."""
    settings = load_settings()
    fault = health.fault(settings)
    status = "failing" if fault else "healthy" if health.is_running(settings) else "stopped"
    print_rows([{"scheduler": status, "fault": fault}], output)
    raise typer.Exit(int(status != "healthy"))
