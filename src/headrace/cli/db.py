"""`headrace db`."""

from collections import Counter
from typing import Annotated

import typer

from headrace.cli import inputs, lookup
from headrace.cli.inputs import DryRun, Yes
from headrace.cli.output import Format, Output, print_rows
from headrace.model.commands import Clean
from headrace.model.moments import iso, parse_moment
from headrace.store import tables, upkeep

app = typer.Typer(help="Look after the database.", no_args_is_help=True)


@app.command()
def migrate() -> None:
    """Make the database, or bring it up to date. Every other command does this too."""
    with lookup.connect():
        print(f"The database is at revision {tables.REVISION}")


@app.command()
def clean(
    before: Annotated[str, typer.Option("--clean-before-timestamp", metavar="DATE", help="Runs that ended before it.")],
    dag_ids: Annotated[str | None, typer.Option(metavar="A,B", help="Only the runs of these DAGs.")] = None,
    skip_archive: Annotated[bool, typer.Option("--skip-archive", help="Always so: nothing is archived.")] = True,
    dry_run: DryRun = False,
    yes: Yes = False,
    output: Output = Format.TABLE,
) -> None:
    """Delete old runs with their logs and XComs, apart from those that scheduling needs. Nothing is archived."""
    with lookup.connect() as client:
        moment = parse_moment(before, client.settings.default_timezone)
        only = None if dag_ids is None else tuple(client.dag(name.strip()).spec.dag_id for name in dag_ids.split(","))
        counts = Counter(run.dag_id for run in upkeep.expired_runs(client.connection, moment, only))
        print_rows(({"dag_id": name, "runs": counts[name]} for name in sorted(counts)), output, "No run is that old")
        if not dry_run:
            inputs.confirm(f"Delete these {counts.total()} runs, and other history from before {iso(moment)}?", yes)
            while client.submit(Clean(moment, only)):
                pass
