"""The `headrace` command."""

import gc
import sys
from importlib import import_module

#: Each command, and the module that has it as `command`, or as the Typer group `app`.
COMMANDS = {
    "run": "run",
    "demo": "demo",
    "inspect": "inspect",
    "python": "python",
    "standalone": "standalone",
    "scheduler": "scheduler",
    "api-server": "api_server",
    "webserver": "api_server",
    "celery": "celery",
    "attempt": "attempt",
    "users": "users",
    "health": "health",
    "why": "why",
    "checks": "checks",
    "dags": "dags",
    "tasks": "tasks",
    "backfill": "backfill",
    "assets": "assets",
    "approvals": "approvals",
    "datasets": "datasets",
    "pools": "pools",
    "variables": "variables",
    "connections": "connections",
    "config": "config",
    "db": "db",
    "providers": "providers",
    "doctor": "doctor",
    "import-airflow": "import_airflow",
}
_SERVICES = frozenset({"standalone", "scheduler", "api-server", "webserver", "celery"})


def main() -> None:
    """Run the command. A fault that the user can mend is one line, and exit status 2."""
    if sys.platform != "linux":
        sys.exit("error: Headrace runs on Linux; elsewhere, use a container, a virtual machine or WSL")
    # Imports make many objects and no garbage, so collecting after every few hundred only slows the start.
    # A service must get round to its old garbage too.
    gc.set_threshold(*((10_000, 5, 5) if _SERVICES.intersection(sys.argv[1:2]) else (50_000, 20, 20)))
    import typer

    from headrace import __version__
    from headrace.model.errors import HeadraceError

    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback(invoke_without_command=True)
    def headrace(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
        """Run Apache Airflow DAG files, at milliseconds a task."""
        if version:
            print(f"headrace {__version__}")
            raise typer.Exit

    for name in [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS:
        module = import_module(f"headrace.cli.commands.{COMMANDS[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name, **getattr(module, "OPTIONS", {}))(module.command)
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
