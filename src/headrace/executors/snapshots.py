"""The code that a worker on another machine needs, as one ZIP file that is named for its content."""

import hashlib
import os
import shutil
import stat
import tempfile
import weakref
import zipfile
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path
from typing import NamedTuple

from headrace.model.cluster_messages import PIECE
from headrace.model.errors import HeadraceError
from headrace.settings import Settings

MOST_BYTES = 256 << 20
MOST_FILES = 50_000
_LEFT_OUT = frozenset({"__pycache__", "node_modules", "CVS", "_darcs"})
#: A folder that holds one of these is an environment.
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


class Member(NamedTuple):
    """A file, and what shows that it has changed."""

    name: str
    path: str
    size: int
    mode: int
    stamp: tuple[int, int]


class Snapshot:
    """An archive of the files as they were while it was made. Its file lasts as long as it does."""

    def __init__(self, settings: Settings, members: list[Member], shared: bytes) -> None:
        self.members = members
        self._file = tempfile.TemporaryFile(dir=settings.home)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with zipfile.ZipFile(self._file, "w") as archive:
            # A worker's fork server holds the settings too, so other settings must give another name.
            archive.comment = hashlib.sha256(shared).digest()
            for member in members:
                entry = zipfile.ZipInfo(member.name)
                entry.external_attr, entry.compress_type = member.mode << 16, zipfile.ZIP_DEFLATED
                # A file that cannot be read here could not be read by a task here either.
                with (
                    suppress(FileNotFoundError, PermissionError),
                    open(member.path, "rb") as source,
                    archive.open(entry, "w") as target,
                ):
                    shutil.copyfileobj(source, target)
        self.size = self._file.tell()
        self.digest = _digest(self._file)

    def read(self, offset: int) -> bytes:
        """The piece that begins here."""
        return os.pread(self._file.fileno(), PIECE, min(max(offset, 0), self.size))


def take(settings: Settings, root: Path, shared: bytes, last: Snapshot | None) -> Snapshot:
    """Snapshot a source's folder, `plugins/` and `config/`. Returns `last` if none of them has changed."""
    folders = {"dags": root, "plugins": settings.plugins_path, "config": Path(settings.airflow_folder, "config")}
    members = list_files(folders, settings.home)
    return last if last and last.members == members else Snapshot(settings, members, shared)


def list_files(folders: Mapping[str, Path], home: str, hidden: Container[str] = ()) -> list[Member]:
    """The files in these folders, named under each one's key. Of the hidden ones it lists only those in `hidden`."""
    home = home and os.path.realpath(home)
    members: list[Member] = []
    size = 0
    for name, folder in folders.items():
        if os.path.realpath(folder) == home:
            raise HeadraceError(
                "the DAG folder is the home, whose keys must not go to workers; make it a folder of its own"
            )
        for member in _walk(str(folder), name, frozenset({home}), hidden):
            members.append(member)
            size += member.size
            if size > MOST_BYTES or len(members) > MOST_FILES:
                largest = max(members, key=lambda each: each.size)
                raise HeadraceError(
                    f"the DAG folder is too large to send to workers: the limit is {MOST_BYTES >> 20} MB and "
                    f"{MOST_FILES:,} files, and {largest.path} alone has {largest.size >> 20} MB; "
                    "move data out of the folder, or into a folder whose name starts with a dot"
                )
    return members


def unpack(file: BufferedRandom, digest: str, home: Path) -> None:
    """Check a snapshot, and make a home of it."""
    if _digest(file) != digest:
        raise HeadraceError("the snapshot of the DAG folder was damaged on its way")
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, home), entry.external_attr >> 16 & 0o777)


def _digest(file: BufferedRandom) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _walk(folder: str, name: str, barred: frozenset[str], hidden: Container[str]) -> Iterator[Member]:
    """List the files. Follows links, which git-sync and mounted ConfigMaps use, but not link cycles."""
    real = os.path.realpath(folder)
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    if real in barred or ("/" in name and not _ENVIRONMENT_MARKS.isdisjoint(names)):
        return
    for each in names:
        # A ZIP file cannot hold a name that is not text.
        if (
            (each.startswith(".") and each not in hidden)
            or each in _LEFT_OUT
            or each != each.encode(errors="replace").decode()
        ):
            continue
        path = f"{folder}/{each}"
        try:
            found = os.stat(path)
        except OSError:
            continue
        if stat.S_ISDIR(found.st_mode):
            yield from _walk(path, f"{name}/{each}", barred | {real}, hidden)
        elif stat.S_ISREG(found.st_mode):
            mode = 0o755 if found.st_mode & 0o100 else 0o644
            yield Member(f"{name}/{each}", path, found.st_size, mode, (found.st_ctime_ns, found.st_ino))
