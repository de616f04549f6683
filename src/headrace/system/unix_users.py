"""Runs users' code as another Unix user, which can read its code and cannot read the home's data."""

import os
import pwd
import re
import stat
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from headrace.model.environment import WITHHELD
from headrace.model.errors import HeadraceError
from headrace.settings import SQLITE_FILE, Settings, home_path

#: What other users may reach in the home. Everything else there is closed to them.
_OPEN = frozenset({"dags", "plugins", "config", "sources", "environments", "snapshots", "users"})
#: These are created later with the usual permissions, so they are created closed first.
_CLOSED_FOLDERS = ("keys", "logs", "xcoms", "archives", "sockets", "cache", "datasets", "embeddings")
#: The options of Airflow, and their variables, that hold keys of the whole installation.
_KEYS = re.compile(r"fernet_key|secret_key|jwt_secret|sql_alchemy_conn|broker_url|result_backend", re.IGNORECASE)
#: Prints each argument that the user can read.
_READABLE = 'for path; do [ -r "$path" ] && printf "%s\\0" "$path"; done; true'


class UnixUser(NamedTuple):
    """An account on this machine, or a numeric id that has none."""

    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @classmethod
    def named(cls, name: str) -> "UnixUser":
        """Look a user up by name or by numeric id."""
        is_number = name.isascii() and name.isdecimal() and int(name) < 2**32 - 1
        try:
            entry = pwd.getpwuid(int(name)) if is_number else pwd.getpwnam(name)
        except (KeyError, ValueError):
            if is_number:
                return cls(name, int(name), int(name), [], "")
            raise HeadraceError(f'this machine has no Unix user "{name}"; run: useradd --system {name}') from None
        groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)

    def folder(self, home: str) -> Path:
        """The folder that its tasks use in place of Headrace's home."""
        return Path(home, "users", str(self.uid))

    def settings(self, own: Settings) -> Settings:
        """The settings for its tasks: with its folder as the home, and without the installation's keys."""
        return replace(
            own,
            home=str(self.folder(own.home)),
            dags_folder=str(own.dags_path),
            plugins_folder=str(own.plugins_path),
            airflow_home=own.airflow_folder,
            airflow_options={name: value for name, value in own.airflow_options.items() if not _KEYS.search(name)},
            alert_urls=(),
            storage_url="",
            storage_options="{}",
        )

    def environment(self, home: str, own: Mapping[str, str]) -> dict[str, str]:
        """The environment variables for its tasks."""
        kept = {name: it for name, it in own.items() if not (name.startswith("AIRFLOW__") and _KEYS.search(name))}
        kept.pop(WITHHELD, None)
        owns_home = os.path.isdir(self.home) and os.stat(self.home).st_uid == self.uid
        return kept | {
            "USER": self.name,
            "LOGNAME": self.name,
            "HOME": self.home if owns_home else str(self.folder(home)),
        }

    @property
    def popen_options(self) -> dict[str, Any]:
        """The arguments that make `subprocess` start a program as this user."""
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}


def admit(user: UnixUser, settings: Settings) -> None:
    """Close the home's data to other users, give this one its folder, and verify both by trying as that user."""
    if os.geteuid() != 0:
        raise HeadraceError(f'only root can run tasks as the Unix user "{user.name}"; start Headrace as root')
    # A remote worker runs each snapshot in a temporary home, which lies within its own.
    homes = {Path(settings.home), *[home_path()] * Path(settings.home).is_relative_to(home_path())}
    code = [settings.dags_path, settings.plugins_path, *(settings.folder_of(it) for it in settings.sources if it.path)]
    for home in homes:
        _close(home, keep=code)
    folder = user.folder(settings.home)
    folder.parent.mkdir(mode=0o711, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    os.chown(folder, user.uid, user.gid)
    for parent in {*folder.parents, *settings.dags_path.parents}:
        if any(parent.is_relative_to(home) for home in homes):
            parent.chmod(parent.stat().st_mode | stat.S_IXOTH)
    needed = [os.__file__, __file__, str(folder), str(settings.dags_path)]
    secret = [str(home / name) for home in homes for name in (SQLITE_FILE, "headrace.toml", "keys", "logs", "xcoms")]
    readable = _readable_by(user, [*needed, *secret])
    for path in (it for it in needed if it not in readable and os.path.exists(it)):
        raise HeadraceError(f'the Unix user "{user.name}" cannot read {path}; let it enter every folder above that')
    for path in (it for it in secret if it in readable):
        raise HeadraceError(f'the Unix user "{user.name}" can read {path}; take it out of that file\'s group')


def reserve(folder: Path, user: UnixUser) -> None:
    """Let only this user's group, and the folder's owner, into a folder."""
    os.chown(folder, -1, user.gid)
    folder.chmod(folder.stat().st_mode & ~stat.S_IRWXO | stat.S_IRGRP | stat.S_IXGRP)


def become(user: UnixUser, settings: Settings) -> Settings:
    """Give up root for good, and return the settings that this process must use from now on."""
    variables = user.environment(settings.home, os.environ)
    os.environ.clear()
    os.environ.update(variables)
    os.setgroups(user.groups)
    os.setgid(user.gid)
    os.setuid(user.uid)
    if not os.access(".", os.X_OK):
        os.chdir(user.folder(settings.home))
    return user.settings(settings)


def _close(home: Path, keep: Iterable[Path]) -> None:
    for name in _CLOSED_FOLDERS:
        (home / name).mkdir(mode=0o700, exist_ok=True)
    for path in home.iterdir():
        if path.name not in _OPEN and not any(kept.is_relative_to(path) for kept in keep):
            # It may be a link that leads nowhere, or a read-only mount. `admit` then finds out whether that matters.
            with suppress(OSError):
                if (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IRWXO:
                    path.chmod(mode & ~stat.S_IRWXO)


def _readable_by(user: UnixUser, paths: list[str]) -> set[str]:
    command = ["/bin/sh", "-c", _READABLE, "sh", *paths]
    done = subprocess.run(command, capture_output=True, check=True, env={}, cwd="/", **user.popen_options)
    return set(os.fsdecode(done.stdout).split("\0"))
