"""Airflow's flags for running a service in the background."""

import atexit
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from headrace.model.errors import HeadraceError
from headrace.settings import Settings

Daemon = Annotated[bool, typer.Option("--daemon", "-D", help="Run in the background.")]
PidFile = Annotated[Path | None, typer.Option("--pid", metavar="FILE", help="Write the process id here.")]
Stdout = Annotated[Path | None, typer.Option("--stdout", metavar="FILE", help="Append standard output here.")]
Stderr = Annotated[
    Path | None, typer.Option("--stderr", "--log-file", "-l", metavar="FILE", help="Append the log and errors here.")
]


def detach(
    settings: Settings, name: str, daemon: bool, pid: Path | None, stdout: Path | None, stderr: Path | None
) -> None:
    """Redirect the output, and with `daemon` go on in a background process. Its files default to Airflow's names."""
    if daemon:
        Path(settings.airflow_folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        stem = Path(settings.airflow_folder, f"airflow-{name}")
        pid, stdout, stderr = (
            given or stem.with_suffix(end) for given, end in ((pid, ".pid"), (stdout, ".out"), (stderr, ".err"))
        )
    try:
        if pid and pid.exists() and (text := pid.read_text().strip()).isdecimal() and _is_other_process(int(text)):
            raise HeadraceError(f"{pid} names process {text}, which is running; stop it, or delete the file")
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        files = {number: os.open(path, flags, 0o600) for number, path in ((1, stdout), (2, stderr)) if path}
        if pid:
            pid.write_text(f"{os.getpid()}\n")
    except OSError as error:
        raise HeadraceError(f"cannot write {error.filename}: {error.strerror}") from None
    if daemon and pid:
        if child := os.fork():
            pid.write_text(f"{child}\n")
            print(f"Started process {child}; its log is {stderr}", flush=True)
            os._exit(0)
        os.setsid()
        files[0] = os.open(os.devnull, os.O_RDONLY)
    sys.stdout.flush()
    for number, file in files.items():
        os.dup2(file, number)
        os.close(file)
    if pid:
        atexit.register(pid.absolute().unlink, missing_ok=True)


def _is_other_process(pid: int) -> bool:
    import psutil

    # In a restarted container, the file names this very process.
    return pid != os.getpid() and psutil.pid_exists(pid)
