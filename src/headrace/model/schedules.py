"""Schedules as values, and the runs that each gives."""

from datetime import UTC, datetime
from typing import assert_never

from dateutil.relativedelta import relativedelta
from msgspec import Struct

from headrace.model import cron
from headrace.model.moments import Zone

#: The least time between the starts of continuous runs. With none, a DAG that takes no time would never yield.
_CONTINUOUS_GAP = 1.0


class Tick(Struct, frozen=True, array_like=True):
    """One scheduled run: when it may start, and the interval that it covers. Its logical date is `start`."""

    run_after: float
    start: float
    end: float


class Window(Struct, frozen=True):
    """The bounds that a DAG puts on its schedule."""

    earliest: float | None = None
    latest: float | None = None
    catchup: bool = False


class Span(Struct, frozen=True, omit_defaults=True):
    """A length of time that may count calendar months."""

    seconds: float = 0
    months: int = 0

    def shift(self, moment: float, times: int = 1) -> float:
        """`moment` moved by this span, `times` over."""
        if self.months:
            moment = (datetime.fromtimestamp(moment, UTC) + relativedelta(months=self.months * times)).timestamp()
        return round(moment + self.seconds * times, 6)

    @property
    def length(self) -> float:
        """Seconds, with a month as 30 days."""
        return self.seconds + self.months * 30 * 86400


class Cron(Struct, frozen=True, tag=True):
    """Fires when any of the expressions does."""

    expressions: tuple[str, ...]
    zone: Zone = "UTC"

    def after(self, moment: float) -> float:
        """The first firing later than `moment`."""
        return min(cron.after(each, self.zone, moment) for each in self.expressions)

    def before(self, moment: float) -> float:
        """The last firing earlier than `moment`."""
        return max(cron.before(each, self.zone, moment) for each in self.expressions)

    def up(self, moment: float) -> float:
        """`moment` if it is a firing, else the next."""
        return self.after(moment - 1e-3)

    def down(self, moment: float) -> float:
        """`moment` if it is a firing, else the last."""
        return self.before(moment + 1e-3)


class Every(Struct, frozen=True, tag=True):
    """Fires a span after wherever it last did, so any moment can be a firing."""

    span: Span

    def after(self, moment: float) -> float:
        """One span later."""
        return self.span.shift(moment)

    def before(self, moment: float) -> float:
        """One span earlier."""
        return self.span.shift(moment, -1)

    def up(self, moment: float) -> float:
        """`moment` itself."""
        return moment

    down = up


class Intervals(Struct, frozen=True, tag=True):
    """A run at each firing, covering the time since the firing before: Airflow 2's reading of a schedule."""

    beat: Cron | Every


class Firings(Struct, frozen=True, tag=True):
    """A run at each firing, covering `look_back` before it: Airflow 3's reading."""

    beat: Cron | Every
    look_back: Span = Span()
    #: How late a first run may start for the firing just gone. None is no limit.
    first_run_grace: float | None = None


class Once(Struct, frozen=True, tag=True):
    """One run, at the start date."""


class Continuous(Struct, frozen=True, tag=True):
    """A run as soon as the last has ended."""


class Dates(Struct, frozen=True, tag=True):
    """A run at each of these moments, which are in order."""

    moments: tuple[float, ...]
    #: Whether a manual run takes the latest of them as its interval.
    restrict: bool = False


class Custom(Struct, frozen=True, tag=True):
    """A user's timetable. Only a worker can say when it runs."""

    summary: str


BuiltIn = Intervals | Firings | Once | Continuous | Dates
Schedule = BuiltIn | Custom


def next_tick(schedule: BuiltIn, last: Tick | None, window: Window, now: float) -> Tick | None:
    """The run that follows `last`, or None if there will be no more."""
    match schedule:
        case Intervals():
            tick = _next_interval(schedule.beat, last, window, now)
        case Firings():
            tick = _next_firing(schedule, last, window, now)
        case Once():
            tick = None if last else _instant(now if window.earliest is None else window.earliest)
        case Continuous():
            tick = _next_continuous(last, window, now)
        case Dates():
            tick = _next_date(schedule, last, window)
        case _:
            assert_never(schedule)
    if tick is None or window.latest is None:
        return tick
    return tick if (tick.run_after if isinstance(schedule, Firings) else tick.start) <= window.latest else None


def ticks(schedule: BuiltIn, last: Tick | None, window: Window, now: float, count: int) -> list[Tick]:
    """Up to `count` runs that follow `last`."""
    found: list[Tick] = []
    while len(found) < count and (last := next_tick(schedule, last, window, now)):
        found.append(last)
        if isinstance(schedule, Continuous):
            break
    return found


def manual_interval(schedule: BuiltIn | None, moment: float) -> tuple[float, float]:
    """The interval of a run that is triggered by hand for `moment`."""
    match schedule:
        case Intervals(beat):
            end = beat.down(moment)
            return beat.before(end), end
        case Firings(look_back=look_back):
            return look_back.shift(moment, -1), moment
        case Dates(moments, restrict=True) if moments:
            latest = max((each for each in moments if each <= moment), default=moments[0])
            return latest, latest
        case _:
            return moment, moment


def summary(schedule: Schedule | None) -> str | None:
    """The schedule in a few words, as its author would know it."""
    match schedule:
        case Intervals(Cron(expressions)) | Firings(Cron(expressions)):
            return ", ".join(expressions)
        case Intervals(Every(span)) | Firings(Every(span)):
            from datetime import timedelta

            parts = [f"{span.months} months"] * bool(span.months) + [timedelta(seconds=span.seconds)] * bool(
                span.seconds
            )
            return f"every {', '.join(map(str, parts))}"
        case Once() | Continuous():
            return f"@{type(schedule).__name__.lower()}"
        case Dates(moments):
            return f"{len(moments)} dates"
        case Custom(text):
            return text
        case _:
            return None


def _instant(moment: float) -> Tick:
    return Tick(moment, moment, moment)


def _next_interval(beat: Cron | Every, last: Tick | None, window: Window, now: float) -> Tick | None:
    starts = [] if window.earliest is None else [beat.up(window.earliest)]
    if last:
        # After a change of schedule the last end may not be a firing, and no logical date is used twice.
        resumed = beat.down(last.end)
        starts.append(resumed if resumed > last.start else beat.after(resumed))
    if not window.catchup:
        latest_end = now - now % beat.span.length if isinstance(beat, Every) else beat.down(now)
        starts.append(beat.before(latest_end))
    if not starts:
        return None
    start = max(starts)
    end = beat.after(start)
    return Tick(end, start, end)


def _next_firing(schedule: Firings, last: Tick | None, window: Window, now: float) -> Tick:
    beat = schedule.beat
    firings = [] if window.earliest is None else [beat.up(window.earliest)]
    if last:
        firings.append(beat.after(last.run_after))
    if not window.catchup or not firings:
        latest = beat.down(now)
        if isinstance(beat, Every) and firings and not beat.span.months:
            # Stay on the beat: being asked a little late must not shift every later run.
            latest -= (now - max(firings)) % beat.span.seconds
        missed = not last and schedule.first_run_grace is not None and now - latest > schedule.first_run_grace
        firings.append(beat.after(latest) if missed else round(latest, 6))
    firing = max(firings)
    return Tick(firing, schedule.look_back.shift(firing, -1), firing)


def _next_continuous(last: Tick | None, window: Window, now: float) -> Tick | None:
    starts = [each for each in (last and last.end, window.earliest) if each is not None]
    start = max(starts, default=now)
    end = round(max(start, now, last.run_after + _CONTINUOUS_GAP if last else start), 6)
    return None if window.latest is not None and end > window.latest else Tick(end, start, end)


def _next_date(schedule: Dates, last: Tick | None, window: Window) -> Tick | None:
    for moment in schedule.moments:
        if (last is None or moment > last.end) and (window.earliest is None or moment >= window.earliest):
            return _instant(moment)
    return None
