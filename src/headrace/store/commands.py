"""Commands on their way to an owner, and their answers on the way back."""

from msgspec import json, msgpack
from sqlalchemy import Connection, delete, select, update

from headrace.model.calls import Answer
from headrace.model.commands import Command
from headrace.store.database import add_row
from headrace.store.rows import as_json
from headrace.store.tables import command

_COMMAND = json.Decoder(Command)
_PENDING = select(*command.c["id", "body"]).where(command.c.answer.is_(None)).order_by(command.c.id)


def post(connection: Connection, owner: str, body: Command, now: float) -> int:
    """Store a command for an owner, and give its id."""
    return add_row(connection, command, owner=owner, body=as_json(body), at=now)


def pending(connection: Connection, owner: str) -> list[tuple[int, Command]]:
    """An owner's unanswered commands, oldest first."""
    return [(row[0], _COMMAND.decode(row[1])) for row in connection.execute(_PENDING.where(command.c.owner == owner))]


def set_answer(connection: Connection, command_id: int, answer: Answer) -> None:
    """Answer a command."""
    connection.execute(update(command).where(command.c.id == command_id).values(answer=msgpack.encode(answer)))


def get_answer(connection: Connection, command_id: int) -> Answer | None:
    """A command's answer, once it has one."""
    encoded = connection.scalar(select(command.c.answer).where(command.c.id == command_id))
    return None if encoded is None else msgpack.decode(encoded, type=Answer)


def withdraw(connection: Connection, command_id: int) -> None:
    """Delete a command unless it has been answered."""
    connection.execute(delete(command).where(command.c.id == command_id, command.c.answer.is_(None)))


def forget_answered(connection: Connection, before: float) -> None:
    """Delete the answered commands that were given before a moment."""
    connection.execute(delete(command).where(command.c.at < before, command.c.answer.is_not(None)))
