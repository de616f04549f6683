"""The task group's steps, and the files that they pass on.

A deflate stream has no random access, so `plan` reads the source once and stores its blocks as chunks. `transform`
makes a file of pieces from one chunk, and `join` copies those into the target.
"""

import hashlib
import inspect
import shutil
import struct
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
from zlib_ng import zlib_ng

from headrace.kits.files import pool, sources, targets
from headrace.kits.files.blocks import Block, Piece
from headrace.kits.files.formats import format_of
from headrace.kits.files.options import Counts, Options, RowCounts, TransformError
from headrace.kits.paths import Location, to_location
from headrace.sdk import get_current_context, output_file
from headrace.sdk.core.runtime import task_log
from headrace.sdk.data.fingerprints import Fingerprint, Unkeyable
from headrace.system.cpu_count import usable_cores

Record = TypeVar("Record", Block, Piece)

#: Before each record, its size and its CRC. Zeros end the file.
_FRAME = struct.Struct("<QI")


@dataclass(frozen=True)
class Job:
    """One run of one group."""

    target: Location
    options: Options
    #: The folder that holds its chunks.
    folder: Location
    #: An empty folder next to a local target, which shows whether `join` sees the same disk as `plan` did.
    marker_folder: Location

    @classmethod
    def current(cls, group_id: str, target: Any, work: Any, options: Options) -> "Job":
        """Return the running task's job. No other run, group or target has the same folder."""
        ti, target = get_current_context()["ti"], to_location(target, "target")
        key = repr((ti.dag_id, ti.run_id, group_id, str(target)))
        name = f".chunks-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        folder = target.parent if work is None else to_location(work, "work folder")
        return cls(target, options, folder.joinpath(name), target.parent.joinpath(name))

    def plan(self, source: Any, chunk_bytes: int) -> list[str]:
        """Store the source as chunks, and return their names. Small members share a chunk."""
        self.clean()
        if isinstance(self.marker_folder, Path):
            self.marker_folder.mkdir(parents=True, exist_ok=True)
        # A unique prefix keeps this plan apart from late writes by an attempt of an earlier plan.
        prefix = uuid.uuid4().hex[:12]
        names: list[str] = []
        with (
            sources.read(to_location(source, "source"), format_of(self.target), self.options) as blocks,
            pool.threads(_packed, usable_cores(), self.options.block_bytes) as pack,
        ):
            packed = pack(blocks)
            for first in packed:
                names.append(f"{prefix}-{len(names)}")
                _save(self.folder.joinpath(f"{names[-1]}.in"), _up_to(chunk_bytes, chain([first], packed)))
        if not names:
            # With nothing to map over, what follows would be skipped and no target written.
            names.append(f"{prefix}-0")
            _save(self.folder.joinpath(f"{names[0]}.in"), ())
        task_log.info("Planned %d chunks in %s", len(names), self.folder)
        return names

    def transform(self, chunk: str) -> None:
        """Transform one chunk."""
        path, result = self.folder.joinpath(f"{chunk}.in"), self._result(chunk)
        with pool.transformer(self.options, self.target) as transform, _open(path) as file:
            blocks = sources.with_progress(map(_unpacked, _records(file, path, Block)), file, path)
            _save(result, transform(blocks))

    def join(self, chunks: Iterable[str]) -> Counts | RowCounts:
        """Write the target from the transformed chunks, first redoing any that an older function produced."""
        if isinstance(self.marker_folder, Path) and not self.marker_folder.exists():
            raise TransformError(_not_visible(self.marker_folder, "the target"))
        chunks = list(chunks)
        for chunk in chunks:
            if not self._result(chunk).exists():
                task_log.info("Chunk %s was not transformed by the function as it is now; transforming it again", chunk)
                self.transform(chunk)
        return targets.write(self.target, self._pieces(chunks), self.options)

    def clean(self) -> None:
        """Remove the chunks."""
        _remove(self.folder)
        if isinstance(self.marker_folder, Path):
            _remove(self.marker_folder)

    @cached_property
    def _version(self) -> str:
        """A digest of the code and options that decide a chunk's result. It is taken before the function runs."""
        options = self.options
        fingerprint = Fingerprint(())
        settings = repr([(name, value) for name, value in vars(options).items() if _affects_result(name, value)])
        fingerprint.add("options", settings)
        try:
            fingerprint.add("functions", (options.function, options.header))
        except Unkeyable:
            # The function uses an object such as a client or a lock, so hash its source files instead.
            files = [get_current_context()["dag"].fileloc, *map(_file_of, (options.function, options.header))]
            fingerprint = Fingerprint(())
            fingerprint.add("options", settings)
            fingerprint.add("files", [Path(file).read_bytes() for file in files if file and Path(file).is_file()])
        return fingerprint.hexdigest()[:16]

    def _result(self, chunk: str) -> Location:
        return self.folder.joinpath(f"{chunk}.{self._version}.out")

    def _pieces(self, chunks: Iterable[str]) -> Iterator[Piece]:
        for chunk in chunks:
            with _open(path := self._result(chunk)) as file:
                yield from _records(file, path, Piece)


def _affects_result(option: str, value: Any) -> bool:
    return not callable(value) and option not in ("workers", "level", "block_bytes", "max_rejects", "rejects")


def _file_of(function: Any) -> str | None:
    return getattr(inspect.getmodule(getattr(function, "func", function)), "__file__", None)


def _remove(folder: Location) -> None:
    with suppress(FileNotFoundError):
        if isinstance(folder, Path):
            shutil.rmtree(folder)
        else:
            folder.fs.rm(folder.path, recursive=True)


def _packed(blocks: list[Block]) -> list[tuple[Block, int]]:
    return [(msgspec.structs.replace(each, data=zlib_ng.compress(each.data, 1)), len(each.data)) for each in blocks]


def _unpacked(block: Block) -> Block:
    return msgspec.structs.replace(block, data=zlib_ng.decompress(block.data))


def _up_to(room: int, packed: Iterator[tuple[Block, int]]) -> Iterator[Block]:
    for block, size in packed:
        yield block
        if (room := room - size) <= 0:
            return


def _save(path: Location, records: Iterable[Block | Piece]) -> None:
    with output_file(path) as file:
        for data in chain(map(msgspec.msgpack.encode, records), [b""]):
            file.write(_FRAME.pack(len(data), zlib_ng.crc32(data)))
            file.write(data)


def _open(path: Location) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise TransformError(_not_visible(path, "work=")) from None


def _records(file: BinaryIO, path: Location, kind: type[Record]) -> Iterator[Record]:
    left = path.stat().st_size
    while left >= _FRAME.size:
        size, crc = _FRAME.unpack(file.read(_FRAME.size))
        left -= _FRAME.size + size
        if left == size == 0:
            return
        if left < 0 or not size or zlib_ng.crc32(data := file.read(size)) != crc:
            break
        yield msgspec.msgpack.decode(data, type=kind)
    raise TransformError(f'the chunk {path} is damaged; clear the group\'s "plan" task and those after it')


def _not_visible(path: Location, argument: str) -> str:
    reason = f'this worker cannot see {path}. If the chunks were removed, clear the group\'s "plan" and those after it'
    if isinstance(path, Path):
        reason += (
            f". If workers share no disk, a local path cannot work: give {argument} as a URL, such as s3://bucket/x"
        )
    return reason
