"""Relays messages between the leader and the workers, and stores the logs that they upload."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Any

from msgspec import DecodeError, msgpack
from sqlalchemy.exc import DatabaseError
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from headrace.executors.storage import log_upload
from headrace.model import cluster_messages, jobs
from headrace.scheduler.views import health
from headrace.store.queries import leadership
from headrace.web.app.state import AppState
from headrace.web.auth.worker_tokens import token_of

_FROM_WORKER = msgpack.Decoder(list[cluster_messages.FromWorker])
_FROM_LEADER = msgpack.Decoder(list[cluster_messages.FromLeader])
#: What stands for the leader's epoch while the database cannot say.
_UNKNOWN = -1


class _Connection:
    """One connection. Sending never waits, so a slow peer holds up no other."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._unsent: list[object] = []
        self._has_news = asyncio.Event()
        self.is_open = True
        #: The attempts that the leader has granted to it, and their logs.
        self.logs: dict[int, str] = {}

    def send(self, message: object) -> None:
        self._unsent.append(message)
        self._has_news.set()

    def close(self) -> None:
        self.is_open = False
        self._has_news.set()

    async def batches(self, decoder: "msgpack.Decoder[Any]") -> AsyncIterator[list[Any]]:
        await self._socket.accept()
        writer = asyncio.create_task(self._write())
        try:
            with suppress(DecodeError):
                while (data := (await self._socket.receive()).get("bytes")) and self.is_open:
                    yield decoder.decode(data)
        finally:
            self.close()
            await writer

    async def _write(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while await self._has_news.wait() and self.is_open:
                self._has_news.clear()
                batch, self._unsent = self._unsent, []
                await self._socket.send_bytes(msgpack.encode(batch))
            await self._socket.close()


class Relay:
    """Whenever the leader's connection changes, every worker is made to reconnect, and so to claim its attempts anew.

    Of several API servers the leader connects to one. The others disconnect workers, until these reach that one.
    """

    def __init__(self, app_state: AppState) -> None:
        self._app_state = app_state
        self._leader: _Connection | None = None
        self._workers: dict[int, _Connection] = {}
        # Above an earlier API server's, so that what the leader still has to say to its workers reaches no others.
        self._numbers = count(time.time_ns())

    async def serve(self, socket: WebSocket) -> None:
        """Serve one connection to its end."""
        grant = token_of(self._app_state, socket)
        if isinstance(grant, cluster_messages.AttemptToken):
            await self._serve_worker(_Connection(socket))
        elif grant and grant.epoch == await run_in_threadpool(self._leader_epoch):
            await self._serve_leader(_Connection(socket))
        else:
            await socket.close()

    async def _serve_leader(self, connection: _Connection) -> None:
        self._set_leader(connection)
        try:
            async for batch in connection.batches(_FROM_LEADER):
                for message in batch:
                    if isinstance(message, cluster_messages.LogChunk):
                        connection.send(self._store(message.name, message))
                    elif worker := self._workers.get(message.line):
                        _pass_on(worker, message.message)
        finally:
            if self._leader is connection:
                self._set_leader(None)

    async def _serve_worker(self, connection: _Connection) -> None:
        number = next(self._numbers)
        self._workers[number] = connection
        try:
            async for batch in connection.batches(_FROM_WORKER):
                others, ended = [], {message.id for message in batch if isinstance(message, jobs.Ended)}
                for message in batch:
                    if not isinstance(message, cluster_messages.LogChunk):
                        others.append(message)
                    elif name := connection.logs.get(message.attempt):
                        stored = self._store(name, message)
                        # The piece that comes with a result is the last, so no other waits for its receipt.
                        if message.attempt not in ended:
                            connection.send(stored)
                if not self._leader:
                    await self._renew_without_leader(connection, others)
                elif others:
                    self._leader.send(cluster_messages.WorkerMessages(number, others))
        finally:
            del self._workers[number]
            if self._leader:
                self._leader.send(cluster_messages.WorkerMessages(number, None))

    async def _renew_without_leader(self, connection: _Connection, messages: list[cluster_messages.FromWorker]) -> None:
        """While nobody leads, nobody counts leases, so running tasks need not stop however long that lasts."""
        for beat in [message for message in messages if isinstance(message, cluster_messages.Beat)][-1:]:
            connection.send(cluster_messages.Renewed(beat.at)) if await run_in_threadpool(
                self._leader_epoch
            ) is None else connection.close()

    def _set_leader(self, connection: _Connection | None) -> None:
        for each in (self._leader, *self._workers.values()):
            if each:
                each.close()
        self._leader = connection

    def _leader_epoch(self) -> int | None:
        if not self._app_state.database.is_shared and not health.is_running(self._app_state.settings):
            return None
        try:
            with self._app_state.database.reading() as db:
                return leadership.leader_epoch(db)
        except DatabaseError:
            return _UNKNOWN

    def _store(self, name: str, piece: cluster_messages.LogChunk) -> cluster_messages.LogStored:
        return log_upload.store(self._app_state.settings.path("logs", name), piece)


def _pass_on(worker: _Connection, message: cluster_messages.ToWorker) -> None:
    match message:
        case cluster_messages.Granted(attempt, name):
            worker.logs[attempt] = name
        case cluster_messages.Refused(attempt):
            worker.logs.pop(attempt, None)
        case jobs.Acknowledge(attempts):
            for attempt in attempts:
                worker.logs.pop(attempt, None)
    worker.send(message)
