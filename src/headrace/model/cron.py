"""When a cron expression fires in a zone whose clocks may change.

An expression that fires in every hour follows elapsed time: it fires in both passes of a repeated hour, and not in a
missing one. Any other fires once for each time that it names: in the later pass of a repeated hour, and as far after
the change as the missing time would have been.
"""

import re
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import TYPE_CHECKING

from headrace.model.dates import Zone, zone_info
from headrace.model.errors import HeadraceError

if TYPE_CHECKING:
    from croniter import croniter

PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAY = 86400
#: The usual expressions, which surely fire. Asking croniter would take a tenth of a file's load.
_SIMPLE = re.compile(r"(\*|[0-5]?[0-9]) (\*|[01]?[0-9]|2[0-3]) (\* \* [*0-6]|[1-9] \* \*)")


def check(expression: str) -> None:
    """Raise if the expression is malformed or never fires."""
    if _SIMPLE.fullmatch(PRESETS.get(expression, expression)):
        return
    try:
        after(expression, "UTC", 0)
    except ValueError as error:
        raise HeadraceError(
            f'"{expression}" is not a usable cron expression ({error}); '
            'give minute, hour, day, month and weekday, as in "19 2 * * *", or a preset such as "@daily"'
        ) from None


def after(expression: str, zone: Zone, moment: float) -> float:
    """The first firing later than `moment`."""
    return _nearest(expression, zone, moment // 1, 1)


def before(expression: str, zone: Zone, moment: float) -> float:
    """The last firing earlier than `moment`."""
    return _nearest(expression, zone, -(-moment // 1), -1)


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> tuple["croniter", bool]:
    # Its import starts a process, which most commands can do without.
    from croniter import croniter

    parsed = croniter(PRESETS.get(expression, expression))
    hours = parsed.expanded[1]
    return parsed, "*" in hours or len(hours) == 24


# Firings fall on whole seconds, so moments are rounded, and DAGs that fall due together share the answer.
@lru_cache(maxsize=4096)
def _nearest(expression: str, name: Zone, moment: float, sign: int) -> float:
    (parsed, hourly), zone = _parsed(expression), zone_info(name)
    step = parsed.get_next if sign > 0 else parsed.get_prev
    earliest, latest = (min, max) if sign > 0 else (max, min)
    # Wall-clock readings are handled as if they were UTC.
    reading = moment + earliest(_offsets_near(zone, moment))
    found: list[float] = []
    while True:
        reading = step(float, datetime.fromtimestamp(reading, UTC))
        found += [each for each in _moments(reading, zone, hourly) if (each - moment) * sign > 0]
        if found and (reading - latest(_offsets_near(zone, reading)) - earliest(found)) * sign >= 0:
            return earliest(found)


def _offsets_near(zone: tzinfo, moment: float) -> list[float]:
    return [_reading(zone, each) - each for each in (moment - _DAY, moment + _DAY)]


def _reading(zone: tzinfo, moment: float) -> float:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=UTC).timestamp()


def _moments(reading: float, zone: tzinfo, hourly: bool) -> list[float]:
    wall = datetime.fromtimestamp(reading, UTC)
    both = [wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)]
    return [each for each in both if _reading(zone, each) == reading] if hourly else [max(both)]
