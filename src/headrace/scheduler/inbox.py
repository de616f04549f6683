"""An owner's side of commands: they are rows in the database, and a datagram says that there is a new one."""

import socket
from contextlib import suppress
from functools import partial

from headrace.executors.locks import listening
from headrace.model.assets import AssetEvent
from headrace.model.calls import Answer
from headrace.model.changes import Change, CommandAnswered
from headrace.model.errors import HeadraceError
from headrace.model.records import SCHEDULER
from headrace.scheduler import operations
from headrace.scheduler.keeper import Keeper
from headrace.scheduler.owner import Owner
from headrace.scheduler.waking import ASSETS, COMMANDS, socket_path, wake
from headrace.settings import Settings
from headrace.store import LeaseLostError, commands


def answer_pending(keeper: Keeper, settings: Settings) -> None:
    """Apply every command that waits for the keeper. They are durable after its next commit."""
    keeper.flush()
    for command_id, command in commands.pending(keeper.desk.connection, keeper.lease.owner):
        try:
            result = operations.apply(keeper, settings, command)
        except LeaseLostError:
            raise
        except HeadraceError as error:
            result = error
        except Exception as error:
            # Left unanswered, it would bring down each owner that came after.
            with keeper.database.writing() as connection:
                commands.set_answer(connection, command_id, Answer.of(HeadraceError(f"it failed: {error!r}")))
            raise
        keeper.change(CommandAnswered(command_id, Answer.of(result)))


class Inbox:
    """Makes an owner take commands in its turns. It must hold the owner's lock."""

    def __init__(self, owner: Owner, settings: Settings) -> None:
        self._owner, self._settings = owner, settings
        self._path = socket_path(settings, owner.lease.owner)
        self._socket = listening(self._path, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        owner.executor.reactor.watch(self._socket.fileno(), self._hear)
        owner.later(0, partial(answer_pending, owner, settings))
        if owner.lease.owner != SCHEDULER:
            owner.observers.append(self._pass_on_asset_events)

    def close(self) -> None:
        """Stop listening. The owner takes no more turns."""
        self._path.unlink(missing_ok=True)
        self._socket.close()

    def _hear(self) -> None:
        heard = set()
        with suppress(BlockingIOError):
            while True:
                heard.add(self._socket.recvfrom(1))
        self._owner.later(0, partial(self._serve, heard))

    def _serve(self, heard: set[tuple[bytes, bytes]]) -> None:
        answer_pending(self._owner, self._settings)
        if any(word == ASSETS for word, _ in heard):
            self._owner.read_asset_queues()
        self._owner.flush()
        for word, sender in heard:
            if word == COMMANDS:
                with suppress(OSError):
                    self._socket.sendto(word, sender)

    def _pass_on_asset_events(self, batch: list[Change]) -> None:
        if any(isinstance(change, AssetEvent) for change in batch):
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as bell:
                bell.settimeout(5)
                wake(self._settings, SCHEDULER, bell, ASSETS)
