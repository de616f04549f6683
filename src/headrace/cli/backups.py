"""Copying a home that may be in use."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from headrace.durable import sync_folder, sync_tree
from headrace.model.errors import HeadraceError
from headrace.settings import SQLITE_FILE

#: What means something only to the processes that are running now.
_PASSING = {"address", "health", "locks", "scratch", "sockets", *(SQLITE_FILE + end for end in ("", "-wal", "-shm"))}


def back_up(home: Path, target: Path) -> None:
    """Make `target` a home like this one, whole or not at all. The original is only read, so it is not upgraded."""
    if not home.is_dir():
        raise HeadraceError(f"there is no home at {home}; set HEADRACE_HOME")
    if os.path.lexists(target):
        raise HeadraceError(f"{target} exists; name a new folder")
    if target.resolve().is_relative_to(home.resolve()):
        raise HeadraceError(f"{target} is inside the home; name a folder outside {home}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
        draft = Path(folder, "home")
        draft.mkdir()
        # The database comes first, so that every file which it names has been written.
        if (home / SQLITE_FILE).exists():
            _copy_database(home / SQLITE_FILE, draft / SQLITE_FILE)
        _copy_files(home, draft)
        draft.chmod(0o700)
        sync_tree(draft)
        draft.rename(target)
    sync_folder(target.parent)


def _copy_database(original: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(original)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise HeadraceError(f"{original} cannot be copied: {error}") from None


def _copy_files(home: Path, draft: Path) -> None:
    try:
        shutil.copytree(
            home, draft, symlinks=True, dirs_exist_ok=True, ignore=lambda at, _: _PASSING if Path(at) == home else ()
        )
    except shutil.Error as error:
        # It has copied all the rest. A file that was deleted meanwhile is no loss.
        for source, _, cause in error.args[0]:
            if os.path.lexists(source):
                raise HeadraceError(f"{source} cannot be copied: {cause}") from None
