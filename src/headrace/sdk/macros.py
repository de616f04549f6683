"""What templates see as `macros`."""

import datetime as _datetime
import json
import time
import uuid
from datetime import datetime, timedelta
from random import random
from typing import Any

import dateutil

__all__ = [
    "datetime", "datetime_diff_for_humans", "dateutil", "ds_add", "ds_format", "json", "random", "time", "timedelta",
    "uuid",
]  # fmt: skip


def ds_add(ds: str, days: int) -> str:
    """`ds_add("2024-03-15", -7)` is `"2024-03-08"`."""
    return (_datetime.date.fromisoformat(str(ds)) + timedelta(days)).isoformat() if days else str(ds)


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    """`ds_format("2024-03-15", "%Y-%m-%d", "%d.%m.%Y")` is `"15.03.2024"`."""
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def datetime_diff_for_humans(dt: Any, since: datetime | None = None) -> str:
    """Such as "3 days ago"."""
    import pendulum

    return str(pendulum.instance(dt).diff_for_humans(since and pendulum.instance(since)))
