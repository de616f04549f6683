"""`headrace run`."""

import shlex
import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli import inputs
from headrace.executors.local import LocalExecutor
from headrace.model.errors import HeadraceError
from headrace.model.moments import parse_moment
from headrace.model.states import RunState
from headrace.settings import Settings, load_settings

_INTERRUPTED = 130


def command(
    file: Annotated[Path, typer.Argument(help="The DAG file.")],
    dag: Annotated[str | None, typer.Option(metavar="ID", help="Which DAG, if the file has several.")] = None,
    logical_date: Annotated[str | None, typer.Option(metavar="DATE", help="The run's date. [default: now]")] = None,
    conf: Annotated[str | None, typer.Option(metavar="JSON", help="The run's conf and params.")] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="A run that exists is continued.")] = None,
    parallelism: Annotated[int | None, typer.Option(min=1, metavar="N", help="Tasks at once. [default: 32]")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")] = False,
) -> None:
    """Run one DAG to its end. Exit status: 0 success, 1 failed, 2 could not run or cannot go on."""
    settings = load_settings(parallelism=parallelism)
    date = None if logical_date is None else parse_moment(logical_date, settings.default_timezone)
    if inputs.existing(file).is_dir():
        raise HeadraceError(f"{file} is a folder; name one DAG file, or list them with: headrace inspect {file}")
    raise typer.Exit(run_file(settings, file.absolute(), dag, date, inputs.conf_json(conf), run_id, as_json))


def run_file(
    settings: Settings,
    file: Path,
    dag_id: str | None = None,
    date: float | None = None,
    conf: str = "{}",
    run_id: str | None = None,
    as_json: bool = False,
) -> int:
    """Run a DAG, show how it goes, and give the exit status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # The worker starts first, and warms up while this process imports the rest.
    with closing(LocalExecutor(settings)) as executor:
        from headrace.cli import progress, report
        from headrace.scheduler.single import FileError, SingleRun

        with SingleRun(settings, executor, file) as single:
            try:
                spec = single.load(dag_id)
            except FileError as failure:
                print(failure.error.traceback, end="", file=sys.stderr)
                raise
            for pool in single.unknown_pools(spec):
                print(f'note: pool "{pool}" does not exist, so it is unlimited in this run', file=sys.stderr)
            with progress.display(sys.stderr if as_json else sys.stdout) as display:
                run = single.begin(spec, run_id, date, conf)
                display.follow(single.owner, run)
                try:
                    obstacles = single.finish(display.refresh)
                except KeyboardInterrupt:
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                    again = shlex.join(["headrace", "run", str(file), "--dag", run.dag_id, "--run-id", run.run_id])
                    print(f"\nStopping. To continue this run: {again}", file=sys.stderr)
                    return _INTERRUPTED
            state = report.conclude(settings, single.desk.connection, run, as_json)
    for subject, reason in obstacles:
        print(f"error: nothing can progress: {subject}: {reason}", file=sys.stderr)
    return 2 if obstacles else int(state is not RunState.SUCCESS)
