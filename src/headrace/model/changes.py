"""Changes: what an owner asks the store to commit. A record stands for "this is now so"."""

from msgspec import Struct

from headrace.model.assets import AssetEvent
from headrace.model.records import Index, InstanceRecord, Notice, RunRecord, ScheduleRecord, XComValue


class InstanceDropped(Struct, frozen=True):
    """An instance has given way to its copies, or they to it."""

    run: int
    task_id: str
    index: Index


class TryArchived(Struct, frozen=True):
    """A try that another is about to replace."""

    instance: InstanceRecord


class XComSet(Struct, frozen=True):
    """One XCom has a new value, or none."""

    run: int
    task_id: str
    index: Index
    key: str
    value: XComValue | None
    at: float


class XComsCleared(Struct, frozen=True):
    """An instance's XComs are out of date."""

    run: int
    task_id: str
    index: Index


class RenderedSet(Struct, frozen=True):
    """An instance's template fields as they were rendered: a JSON object, with secrets masked."""

    run: int
    task_id: str
    index: Index
    fields: str


class StateSet(Struct, frozen=True):
    """One key of an instance's own state has a new value, or none."""

    run: int
    task_id: str
    index: Index
    key: str
    value: str | None


class StateCleared(Struct, frozen=True):
    """The instances at or within this index start afresh."""

    run: int
    task_id: str
    index: Index


class AssetEventsConsumed(Struct, frozen=True):
    """A run has taken these events from its DAG's queue."""

    dag_id: str
    run: int
    events: tuple[int, ...]


class PauseSet(Struct, frozen=True):
    """A DAG is paused, or is not."""

    dag_id: str
    paused: bool


class NoticeDelivered(Struct, frozen=True):
    """A notice is no longer owed."""

    id: int


class CommandAnswered(Struct, frozen=True):
    """A command has been applied or refused. The answer is an encoded `Answer`."""

    id: int
    answer: bytes


Change = (
    RunRecord
    | InstanceRecord
    | ScheduleRecord
    | Notice
    | AssetEvent
    | InstanceDropped
    | TryArchived
    | XComSet
    | XComsCleared
    | RenderedSet
    | StateSet
    | StateCleared
    | AssetEventsConsumed
    | PauseSet
    | NoticeDelivered
    | CommandAnswered
)
