"""Checks on a task's output, as they are kept."""

from typing import Literal

from msgspec import Struct

from headrace.model.records import Index


class Check(Struct, frozen=True, omit_defaults=True):
    """What one check found."""

    name: str
    #: A check that does not hold has "failed" if it blocks what follows, and otherwise "warned".
    status: Literal["passed", "warned", "failed"]
    message: str = ""
    #: What was measured, and the bounds that it was held to.
    value: float | None = None
    low: float | None = None
    high: float | None = None


class CheckRecord(Struct, frozen=True):
    """A check that one try made."""

    run: int
    run_id: str
    task_id: str
    index: Index
    try_number: int
    #: Which results of this check are compared from run to run: a partition's name, or else the copy's position.
    series: str
    at: float
    check: Check
