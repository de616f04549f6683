"""Where a manifest comes from, and the cache that spares each attempt the reading of it."""

import fcntl
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from headrace.kits.dbt.project import Project, Settings, cache_folder, digest_of, prepare_folder, write_whole
from headrace.model.errors import HeadraceError
from headrace.sdk import ObjectStoragePath, loading, runtime
from headrace.sdk.assets import normal_uri

if TYPE_CHECKING:
    from headrace.kits.dbt.manifest import Manifest

T = TypeVar("T")
#: For how many seconds an attempt trusts this machine's copy of a manifest without asking whether there is a newer.
_TRUSTED_FOR = 60
#: Raise it when what is cached changes its shape or meaning.
_FORMAT = 1
_PROJECT_ENDINGS = (".sql", ".yml", ".yaml", ".csv", ".py", ".md", ".jinja")


class Origin:
    """A manifest that is a file on this machine."""

    def __init__(self, name: str) -> None:
        self.name = self.file = name
        self.cache = cache_folder(name)

    def update(self, at_once: bool = False) -> None:
        """Have `file` be the current manifest."""
        runtime.reload_on_change(self.file)

    def answer(self, question: object, kind: type[T], work_out: "Callable[[Manifest], T]") -> T:
        """What `work_out` gives for the manifest. It is called once for each manifest and question, on each machine."""
        try:
            found = os.stat(self.file)
        except OSError as error:
            raise self._unreadable(error) from None
        stamp = digest_of(found.st_ino, found.st_size, found.st_ctime_ns).encode()
        path = f"{self.cache}/{digest_of(_FORMAT, question)}.answer"
        with suppress(FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
            if file.read(len(stamp)) == stamp:
                return msgspec.msgpack.decode(file.read(), type=kind)
        try:
            answer = work_out(_read(self.file, self.name, stamp))
        except OSError as error:
            raise self._unreadable(error) from None
        prepare_folder(self.cache)
        write_whole(path, stamp + msgspec.msgpack.encode(answer))
        return answer

    def _unreadable(self, error: OSError) -> HeadraceError:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read ({error})"
        return HeadraceError(f"the dbt manifest {self.name} {cause}; put there the file that `dbt parse` writes")


@lru_cache(1)
def _read(file: str, name: str, _stamp: bytes) -> "Manifest":
    from headrace.kits.dbt.manifest import Manifest

    return Manifest(Path(file).read_bytes(), name)


class _Copied(Origin):
    """A manifest of which this machine keeps a copy, with a note of the version that it is."""

    def __init__(self, name: str, *identity: object) -> None:
        self.name, self.cache = name, cache_folder("copy", name, *identity)
        self.file, self._note = f"{self.cache}/manifest.json", f"{self.cache}/version"
        self._is_checked = False

    def update(self, at_once: bool = False) -> None:
        if not at_once and (self._is_checked or not loading.checking):
            with suppress(FileNotFoundError):
                if os.stat(self._note).st_mtime > time.time() - _TRUSTED_FOR:
                    return
        prepare_folder(self.cache)
        with open(f"{self.cache}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            version, note = self._version().encode(), Path(self._note)
            if not note.exists() or note.read_bytes() != version:
                write_whole(self.file, self._fetch())
            write_whole(self._note, version)
        self._is_checked = True

    def _version(self) -> str:
        raise NotImplementedError

    def _fetch(self) -> bytes:
        raise NotImplementedError


class Remote(_Copied):
    """A manifest at a URL."""

    def __init__(self, url: object, conn_id: str | None) -> None:
        super().__init__(normal_uri(str(url)).partition("?")[0], str(url), conn_id)
        self._url, self._conn_id = url, conn_id

    @cached_property
    def _path(self) -> ObjectStoragePath:
        return ObjectStoragePath(self._url, conn_id=self._conn_id)

    def update(self, at_once: bool = False) -> None:
        runtime.reload_on_change(self.name)
        try:
            super().update(at_once)
        except OSError as error:
            raise self._unreadable(error) from None

    def _version(self) -> str:
        facts = {name.lower(): value for name, value in self._path.fs.info(self._path.path).items()}
        marks = [facts.get(name) for name in ("etag", "generation", "lastmodified", "last_modified", "mtime")]
        # A store that does not say when a file has changed is read every time.
        return digest_of(marks, facts["size"]) if any(marks) else str(time.time_ns())

    def _fetch(self) -> bytes:
        data: bytes = self._path.read_bytes()
        return data


class Parsed(_Copied):
    """The manifest that `dbt parse` makes of the project."""

    def __init__(self, project: Project, settings: Settings) -> None:
        super().__init__(f"of {project.folder}", project, settings)
        self._project, self._settings = project, settings

    def _version(self) -> str:
        files: list[str] = []
        folders: list[str] = []
        for folder, inner, names in os.walk(self._project.folder or ""):
            inner[:] = [name for name in inner if _may_hold_code(folder, name, is_top=not folders)]
            files += [f"{folder}/{name}" for name in names if name.endswith(_PROJECT_ENDINGS)]
            folders.append(folder)
        # The top folder changes whenever a DuckDB file in it is opened.
        runtime.reload_on_change(f"{self._project.folder}/dbt_project.yml", *files, *folders[1:])
        stats = [(path, os.stat(path)) for path in (self._project.program(), *sorted(files)) if os.path.exists(path)]
        return digest_of([(path, found.st_size, found.st_ctime_ns) for path, found in stats])

    def _fetch(self) -> bytes:
        runtime.mask_secret(self._settings.env, "env")
        options, env = self._project.call(self._settings)
        command = [self._project.program(), "parse", *options, "--write-json"]
        with open(f"{self._project.cache}/lock", "w") as lock:
            # Groups with other vars write to the same place.
            fcntl.flock(lock, fcntl.LOCK_EX)
            done = subprocess.run(command, cwd=self._project.folder, env=env, capture_output=True)
            if done.returncode == 0:
                return Path(self._project.cache, "target", "manifest.json").read_bytes()
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        raise HeadraceError(f"`dbt parse` failed in {self._project.folder}:\n{runtime.redact(output)[-1500:]}")


def _may_hold_code(folder: str, name: str, is_top: bool) -> bool:
    is_output = name == "__pycache__" or (is_top and name in ("target", "logs"))
    return not (is_output or name.startswith(".") or os.path.exists(f"{folder}/{name}/pyvenv.cfg"))
