"""Processes blocks in parallel and in order, with only a few in memory."""

import os
import pickle
import signal
import socket
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import NoReturn, TypeVar

from headrace.kits.extra import needs_extra
from headrace.kits.files import lines
from headrace.kits.files.blocks import Block, Piece
from headrace.kits.files.formats import format_of
from headrace.kits.files.options import Options, RecordOptions, TransformError, unchanged
from headrace.kits.paths import Location
from headrace.system import host
from headrace.system.cpu_count import usable_cores

T = TypeVar("T")
Work = Callable[[list[Block]], list[T]]
Map = Callable[[Iterable[Block]], Iterator[T]]

#: The minimum size that a block counts for in a batch, so that no batch has thousands of blocks.
_MIN_BLOCK_BYTES = 1 << 12


@contextmanager
def transformer(options: Options, target: Location) -> Iterator[Map[Piece]]:
    """Yield a function from blocks to pieces. Enter it before opening files, which the workers would inherit."""
    transform: Callable[[Block], Piece]
    if isinstance(options, RecordOptions):
        with needs_extra("files"):
            from headrace.kits.files.records import RecordTransform

        transform = RecordTransform(options, target)
    elif format_of(target) == "parquet":
        raise TransformError(f"lines cannot be written to {target}, since Parquet holds columns; use transform_records")
    else:
        transform = partial(lines.transform, options, format_of(target) != "text")

    def work(blocks: list[Block]) -> list[Piece]:
        return [transform(block) for block in blocks]

    count = options.workers or usable_cores()
    with ExitStack() as stack:
        if options.batch or isinstance(options, RecordOptions):
            with needs_extra("files"):
                from headrace.kits.files import arrow_memory

            stack.enter_context(arrow_memory.as_default())
        if count == 1:
            yield partial(map, transform)
        elif options.batch or options.function is unchanged:
            # Arrow and Polars release the GIL, and a fork of a process that has used Polars would hang.
            yield stack.enter_context(threads(work, count, options.block_bytes))
        else:
            # The processes end first, since a thread may be waiting for one that is stuck.
            with _processes(work, count) as delegate:
                yield stack.enter_context(threads(delegate, count, options.block_bytes))


@contextmanager
def threads(work: Work[T], count: int, batch_bytes: int) -> Iterator[Map[T]]:
    """Yield a `map` that runs `work` on `count` threads, each with about `batch_bytes` of blocks at a time."""

    def in_order(blocks: Iterable[Block]) -> Iterator[T]:
        pending: deque[Future[list[T]]] = deque()
        for batch in _batches(blocks, batch_bytes):
            pending.append(executor.submit(work, batch))
            if len(pending) > 2 * count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()

    executor = ThreadPoolExecutor(count)
    try:
        yield in_order
    finally:
        executor.shutdown(cancel_futures=True)


def _batches(blocks: Iterable[Block], batch_bytes: int) -> Iterator[list[Block]]:
    """Group small members into one batch, since passing one to a worker costs more than transforming it."""
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        if (size := size + max(len(block.data), _MIN_BLOCK_BYTES)) > batch_bytes // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def _processes(work: Work[Piece], count: int) -> Iterator[Work[Piece]]:
    """Yield a function that runs `work` in an idle forked process. The forks inherit it, so it is not pickled.

    The standard library's pools will not do: they refuse to start in a daemon process, such as Celery's, and can
    neither say which block killed a worker nor stop one that is busy.
    """

    def delegate(blocks: list[Block]) -> list[Piece]:
        worker = idle.get()
        try:
            return worker.transform(blocks)
        finally:
            idle.put(worker)

    idle: SimpleQueue[_Worker] = SimpleQueue()
    workers: list[_Worker] = []
    try:
        for _ in range(count):
            workers.append(_Worker(work, workers))
            idle.put(workers[-1])
        yield delegate
    finally:
        for worker in workers:
            worker.stop()


class _Worker:
    def __init__(self, work: Work[Piece], earlier: list["_Worker"]) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            _flush()
            self._pid = os.fork()
            if not self._pid:
                _serve(work, theirs, [worker._link for worker in (*earlier, self)])

    def transform(self, blocks: list[Block]) -> list[Piece]:
        try:
            _send(self._link, blocks)
            reply = _receive(self._link)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise TransformError(
                f"a worker process {self._exit_reason()} at or after this line; "
                "workers=1 runs the function in the task",
                blocks[0].member.name,
                blocks[0].line,
            ) from None
        if isinstance(reply, TransformError):
            raise reply
        assert isinstance(reply, list)
        return reply

    def stop(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        # A process that the function forked may still hold the other end.
        self._link.shutdown(socket.SHUT_RDWR)
        self._link.close()

    def _exit_reason(self) -> str:
        # It is left for `stop` to reap, so that its id cannot have gone to another process by then.
        if (code := host.peek_exit_code(self._pid)) is None:
            return "ended"
        if code >= 0:
            return f"exited with status {code}"
        hint = ", perhaps for lack of memory," * (-code == signal.SIGKILL)
        return f"died of signal {-code} ({signal.strsignal(-code)}){hint}"


def _serve(work: Work[Piece], link: socket.socket, inherited: list[socket.socket]) -> NoReturn:
    try:
        # With these closed, the parent's death ends every worker.
        for each in inherited:
            each.close()
        # Python reseeds its own generator in a fork, and NumPy does not.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
        while True:
            blocks = _receive(link)
            assert isinstance(blocks, list)
            reply = _reply(work, blocks)
            _flush()
            _send(link, reply)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    except BaseException:
        traceback.print_exc()
        _flush()
    finally:
        os._exit(1)


def _reply(work: Work[Piece], blocks: list[Block]) -> list[Piece] | TransformError:
    try:
        return work(blocks)
    except TransformError as error:
        # A pickle keeps notes, but no cause.
        if error.__cause__:
            error.add_note("".join(traceback.format_exception(error.__cause__)).rstrip())
        return error


def _send(link: socket.socket, message: object) -> None:
    with link.makefile("wb") as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)


def _receive(link: socket.socket) -> object:
    with link.makefile("rb") as file:
        return pickle.load(file)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
