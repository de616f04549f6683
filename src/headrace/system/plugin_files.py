"""Finds the files and packages that may hold plugins or cluster policies, without importing them."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.settings import Settings

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

LOCAL_SETTINGS = "airflow_local_settings"


@cache
def package_points() -> "tuple[EntryPoint, ...]":
    """The entry points of the packages that declare plugins or policies, other than Airflow itself.

    `importlib.metadata` would take many times as long to find that there are none.
    """
    found = []
    for folder in dict.fromkeys(sys.path):
        with suppress(OSError):
            found += [Path(folder, name) for name in sorted(os.listdir(folder)) if _extends_airflow(folder, name)]
    if not found:
        return ()
    from importlib.metadata import PathDistribution

    return tuple(point for folder in found for point in PathDistribution(folder).entry_points)


def files_in(folder: Path) -> list[Path]:
    """The files under a folder that may define a plugin."""
    visible = (file for file in folder.rglob("*.py") if "/." not in f"/{file.relative_to(folder)}")
    return sorted(file for file in visible if b"AirflowPlugin" in file.read_bytes())


def plugin_sources(folder: Path) -> "list[Path | EntryPoint]":
    """The plugins folder's files, and then the packages' entry points."""
    return [*files_in(folder), *(point for point in package_points() if point.group == "airflow.plugins")]


def is_of_provider(source: "Path | EntryPoint") -> bool:
    """Whether a plugin comes with an official provider. Most of those are for Airflow's web UI."""
    return not isinstance(source, Path) and source.module.startswith("airflow.providers.")


def local_settings_folder(settings: Settings) -> str | None:
    """The folder that holds `airflow_local_settings.py`: one on `PYTHONPATH`, or `config/`."""
    config = f"{settings.airflow_folder}/config"
    folders = (*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), config)
    return next((folder for folder in folders if os.access(f"{folder}/{LOCAL_SETTINGS}.py", os.F_OK)), None)


def _extends_airflow(folder: str, name: str) -> bool:
    if name.endswith((".dist-info", ".egg-info")) and not name.startswith(("apache_airflow-", "apache_airflow_core-")):
        with suppress(OSError), open(f"{folder}/{name}/entry_points.txt", "rb", buffering=0) as file:
            return b"[airflow.p" in file.read()
    return False
