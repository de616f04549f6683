"""Partition mappers, which turn the key of an asset's partition into those of a DAG's runs, and their windows."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from typing import Any, ClassVar

from dateutil.relativedelta import MO, relativedelta

from headrace.model.assets import Partition, Route, checked_key
from headrace.model.moments import zone_info
from headrace.sdk.timezone import coerce_datetime, zone_of

#: How a moment is written as a key, unless a format is given.
KEY_FORMAT = "%Y-%m-%dT%H:%M:%S"
_MOST_KEYS = 1000


class PartitionMapper:
    """Subclass it and write `to_downstream`. If that raises, the DAG passes over the event."""

    is_rollup: ClassVar[bool] = False
    #: What `decode_downstream` gives, which a window must take.
    expected_decoded_type: ClassVar[type] = str
    max_downstream_keys: int | None = None

    def __init__(self, *, max_downstream_keys: int | None = None) -> None:
        if max_downstream_keys is not None and (type(max_downstream_keys) is not int or max_downstream_keys < 1):
            raise ValueError(f"max_downstream_keys must be a whole number of at least 1, not {max_downstream_keys!r}")
        self.max_downstream_keys = max_downstream_keys

    def to_downstream(self, key: str) -> str | Iterable[str]:
        """The key or keys of the DAG's partitions that an asset's partition goes to."""
        raise NotImplementedError(f"{type(self).__name__} has no to_downstream()")

    def decode_downstream(self, downstream_key: str) -> Any:
        """One of the DAG's keys as a window takes it."""
        return downstream_key

    def encode_upstream(self, decoded: Any) -> str:
        """A member of a window as one of the asset's keys."""
        return str(decoded)

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """The start of the period that one of the DAG's keys stands for, if it does."""
        return None

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        """What of the producer's date holds for a key that shows none."""
        return None

    def serialize(self) -> dict[str, Any]:
        """Unused here: a mapper is made anew by its DAG's file."""
        return {}

    def routes(self, source: Partition) -> tuple[Route, ...]:
        """Where an update of this partition goes."""
        keys, most = _keys(self, source.key), self.max_downstream_keys or _MOST_KEYS
        if len(keys) > most:
            raise ValueError(f"it would start {len(keys):,} runs, and max_downstream_keys is {most:,}")
        carried = self.carry_partition_date(None if source.date is None else datetime.fromtimestamp(source.date, UTC))
        dated = ((key, self.to_partition_date(key) or carried) for key in map(checked_key, keys))
        return tuple(Route(Partition(key, coerce_datetime(date).timestamp() if date else None)) for key, date in dated)


def _keys(mapper: PartitionMapper, key: str) -> list[str]:
    found = mapper.to_downstream(key)
    return [found] if isinstance(found, str) else list(dict.fromkeys(found))


def _one_key(mapper: PartitionMapper, key: str) -> str:
    keys = _keys(mapper, key)
    if len(keys) != 1:
        raise ValueError(f"{type(mapper).__name__} gave {len(keys)} keys where one is needed")
    return keys[0]


class IdentityMapper(PartitionMapper):
    """Keeps the key, and its date."""

    def to_downstream(self, key: str) -> str:
        """See `PartitionMapper`."""
        return key

    def carry_partition_date(self, source_partition_date: datetime | None) -> datetime | None:
        """See `PartitionMapper`."""
        return source_partition_date


class AllowedKeyMapper(PartitionMapper):
    """Keeps these keys, and passes over others."""

    def __init__(self, allowed_keys: Iterable[str], **options: Any) -> None:
        super().__init__(**options)
        self.allowed_keys = list(allowed_keys)

    def to_downstream(self, key: str) -> str:
        """See `PartitionMapper`."""
        if key not in self.allowed_keys:
            raise ValueError("it is not among the allowed keys")
        return key


class FixedKeyMapper(PartitionMapper):
    """Sends every key to one."""

    def __init__(self, downstream_key: str, **options: Any) -> None:
        super().__init__(**options)
        self.downstream_key = checked_key(downstream_key)

    def to_downstream(self, key: str) -> str:
        """See `PartitionMapper`."""
        return self.downstream_key


class ChainMapper(PartitionMapper):
    """Applies mappers one after another."""

    def __init__(self, first: PartitionMapper, /, *more: PartitionMapper, **options: Any) -> None:
        super().__init__(**options)
        self.mappers = [first, *more]

    def to_downstream(self, key: str) -> str | list[str]:
        """See `PartitionMapper`."""
        keys = [key]
        for mapper in self.mappers:
            keys = list(dict.fromkeys(found for each in keys for found in _keys(mapper, each)))
        return keys[0] if len(keys) == 1 else keys

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """See `PartitionMapper`."""
        return self.mappers[-1].to_partition_date(downstream_key)


class ProductMapper(PartitionMapper):
    """Applies a mapper to each part of a key such as `us|2024-03-13T10:00:00`."""

    def __init__(self, first: PartitionMapper, /, *more: PartitionMapper, delimiter: str = "|", **options: Any) -> None:
        super().__init__(**options)
        self.mappers, self.delimiter = [first, *more], delimiter

    def to_downstream(self, key: str) -> str:
        """See `PartitionMapper`."""
        return self.delimiter.join(_one_key(mapper, part) for mapper, part in self._pairs(key))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """The date of the one part that has one."""
        dates = {mapper.to_partition_date(part) for mapper, part in self._pairs(downstream_key)} - {None}
        return dates.pop() if len(dates) == 1 else None

    def _pairs(self, key: str) -> Iterable[tuple[PartitionMapper, str]]:
        parts = key.split(self.delimiter)
        if len(parts) != len(self.mappers):
            raise ValueError(f'it does not have {len(self.mappers)} parts with "{self.delimiter}" between them')
        return zip(self.mappers, parts, strict=True)


_HOUR_START = relativedelta(minute=0, second=0, microsecond=0)
_DAY_START = _HOUR_START + relativedelta(hour=0)


class _StartOfMapper(PartitionMapper):
    """Reads a key as a moment in a time zone, and gives the key of the period that holds it."""

    expected_decoded_type = datetime
    default_output_format: ClassVar[str]
    _to_start: ClassVar[relativedelta]

    def __init__(
        self,
        *,
        timezone: str | tzinfo = "UTC",
        input_format: str = KEY_FORMAT,
        output_format: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._zone = zone_info(zone_of(timezone))
        self.input_format, self.output_format = input_format, output_format or self.default_output_format

    def normalize(self, moment: datetime) -> datetime:
        """The start of the period that holds a moment."""
        return moment + self._to_start

    def format(self, moment: datetime) -> str:
        """A moment in the output format."""
        return self._localized(moment).strftime(self.output_format.replace("{quarter}", str((moment.month + 2) // 3)))

    def to_downstream(self, key: str) -> str:
        """See `PartitionMapper`."""
        return self.format(self.normalize(self._localized(datetime.strptime(key, self.input_format))))

    def decode_downstream(self, downstream_key: str) -> datetime:
        """The start of the key's period, on the zone's wall clock."""
        form = self.output_format
        if "{quarter}" in form:
            # The quarter's number is read as a month's, unless the format has that too.
            if not re.search("%[mbBj]", form):
                read = datetime.strptime(downstream_key, form.replace("{quarter}", "%m"))
                return read.replace(month=read.month * 3 - 2, tzinfo=None)
            form = form.replace("{quarter}", "%f")
        if "%V" in form and re.search("%[dj]", form):
            form = form.replace("%V", "%W").replace("%G", "%Y")
        elif re.search("%[VW]", form) and not re.search("%[djuwaA]", form):
            downstream_key, form = f"{downstream_key} 1", f"{form.replace('%Y', '%G') if '%V' in form else form} %u"
        return self.normalize(datetime.strptime(downstream_key, form)).replace(tzinfo=None)

    def encode_upstream(self, decoded: datetime) -> str:
        """See `PartitionMapper`. An hour that the clocks skip is written as the one after."""
        return self._localized(decoded).strftime(self.input_format)

    def to_partition_date(self, downstream_key: str) -> datetime:
        """See `PartitionMapper`."""
        return self._localized(self.decode_downstream(downstream_key))

    def _localized(self, moment: datetime) -> datetime:
        return moment.replace(tzinfo=moment.tzinfo or self._zone).astimezone(UTC).astimezone(self._zone)


class StartOfHourMapper(_StartOfMapper):
    """`2024-03-13T10:42:15` goes to `2024-03-13T10`."""

    default_output_format, _to_start = "%Y-%m-%dT%H", _HOUR_START


class StartOfDayMapper(_StartOfMapper):
    """`2024-03-13T10:42:15` goes to `2024-03-13`."""

    default_output_format, _to_start = "%Y-%m-%d", _DAY_START


class StartOfWeekMapper(_StartOfMapper):
    """`2024-03-13T10:42:15` goes to its Monday, `2024-03-11 (W11)`."""

    default_output_format, _to_start = "%Y-%m-%d (W%V)", _DAY_START + relativedelta(weekday=MO(-1))


class StartOfMonthMapper(_StartOfMapper):
    """`2024-03-13T10:42:15` goes to `2024-03`."""

    default_output_format, _to_start = "%Y-%m", _DAY_START + relativedelta(day=1)


class StartOfQuarterMapper(StartOfMonthMapper):
    """`2024-03-13T10:42:15` goes to `2024-Q1`."""

    default_output_format = "%Y-Q{quarter}"

    def normalize(self, moment: datetime) -> datetime:
        """The start of the quarter that holds a moment."""
        return super().normalize(moment).replace(month=moment.month - (moment.month - 1) % 3)


class StartOfYearMapper(_StartOfMapper):
    """`2024-03-13T10:42:15` goes to `2024`."""

    default_output_format, _to_start = "%Y", _DAY_START + relativedelta(month=1, day=1)


class Window:
    """The members of one partition, such as the hours of a day. Subclass it and write `to_upstream`."""

    class Direction(StrEnum):
        """Whether the period starts at the key, or its last member is the key."""

        FORWARD = "forward"
        BACKWARD = "backward"

    expected_decoded_type: ClassVar[type] = str
    direction = Direction.FORWARD

    def __init__(self, *, direction: Direction = Direction.FORWARD) -> None:
        self.direction = self.Direction(direction)

    def to_upstream(self, decoded: Any, /) -> Iterable[Any]:
        """The members of the partition that a mapper has decoded as this."""
        raise NotImplementedError(f"{type(self).__name__} has no to_upstream()")

    def serialize(self) -> dict[str, Any]:
        """Unused here: a window is made anew by its DAG's file."""
        return {}

    def check_suits(self, mapper: PartitionMapper) -> None:
        """Raise unless the mapper decodes keys as what this takes."""
        if mapper.expected_decoded_type is not self.expected_decoded_type:
            wanted = "a mapper such as StartOfDayMapper" if self.expected_decoded_type is datetime else "keys as text"
            raise TypeError(f"{type(self).__name__} cannot follow {type(mapper).__name__}; it needs {wanted}")


class SegmentWindow(Window):
    """A fixed set of keys."""

    def __init__(self, segments: Iterable[str]) -> None:
        self.segments = [] if isinstance(segments, str) else list(dict.fromkeys(map(checked_key, segments)))
        if not self.segments:
            raise ValueError("a SegmentWindow needs a list of one key or more")

    def to_upstream(self, decoded: Any, /) -> list[str]:
        """See `Window`."""
        return self.segments


class _PeriodWindow(Window):
    expected_decoded_type = datetime
    _period: ClassVar[relativedelta]
    _step: ClassVar[relativedelta]
    #: What writes its members as keys in a fan-out that names no mapper for that.
    member_mapper: ClassVar[type[PartitionMapper] | None] = None

    def to_upstream(self, decoded: datetime, /) -> Iterable[datetime]:
        """See `Window`."""
        if (self._period.months or self._period.years) and decoded.day != 1:
            raise ValueError(f"{type(self).__name__} needs a mapper whose periods start on the first of a month")
        member, end = decoded, decoded + self._period
        if self.direction is self.Direction.BACKWARD:
            member, end = decoded - self._period + self._step, decoded + self._step
        while member < end:
            yield member
            member += self._step


class HourWindow(_PeriodWindow):
    """The minutes of an hour."""

    _period, _step = relativedelta(hours=1), relativedelta(minutes=1)


class DayWindow(_PeriodWindow):
    """The hours of a day."""

    _period, _step, member_mapper = relativedelta(days=1), relativedelta(hours=1), StartOfHourMapper


class WeekWindow(_PeriodWindow):
    """The days of a week."""

    _period, _step, member_mapper = relativedelta(days=7), relativedelta(days=1), StartOfDayMapper


class MonthWindow(_PeriodWindow):
    """The days of a month."""

    _period, _step, member_mapper = relativedelta(months=1), relativedelta(days=1), StartOfDayMapper


class QuarterWindow(_PeriodWindow):
    """The months of a quarter."""

    _period, _step, member_mapper = relativedelta(months=3), relativedelta(months=1), StartOfMonthMapper


class YearWindow(_PeriodWindow):
    """The months of a year."""

    _period, _step, member_mapper = relativedelta(years=1), relativedelta(months=1), StartOfMonthMapper


class WaitForAll:
    """A rollup waits for every member of its window."""

    def needed(self, members: int) -> int:
        """How many of this many members it waits for."""
        return members


class MinimumCount:
    """A rollup waits for `n` members of its window or, if that is negative, for all but so many."""

    def __init__(self, n: int) -> None:
        if type(n) is not int or n == 0:
            raise ValueError(f"MinimumCount needs a whole number other than 0, not {n!r}")
        self.n = n

    def needed(self, members: int) -> int:
        """How many of this many members it waits for."""
        return self.n if self.n > 0 else max(members + self.n, 0)


class RollupMapper(PartitionMapper):
    """Holds a partition's run until the members of its window have arrived."""

    is_rollup = True

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: Window,
        wait_policy: WaitForAll | MinimumCount | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        window.check_suits(upstream_mapper)
        self.upstream_mapper, self.window, self.wait_policy = upstream_mapper, window, wait_policy or WaitForAll()

    def to_downstream(self, key: str) -> str | Iterable[str]:
        """See `PartitionMapper`."""
        return self.upstream_mapper.to_downstream(key)

    def to_upstream(self, downstream_key: str) -> frozenset[str]:
        """The asset's keys that make up one of the DAG's."""
        mapper = self.upstream_mapper
        return frozenset(map(mapper.encode_upstream, self.window.to_upstream(mapper.decode_downstream(downstream_key))))

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """See `PartitionMapper`."""
        return self.upstream_mapper.to_partition_date(downstream_key)

    def routes(self, source: Partition) -> tuple[Route, ...]:
        """See `PartitionMapper`."""
        windows = ((route.partition, self.to_upstream(route.partition.key)) for route in super().routes(source))
        return tuple(Route(target, self.wait_policy.needed(len(keys)), source.key in keys) for target, keys in windows)


class FanOutMapper(PartitionMapper):
    """Starts a run for each member of the window of an asset's partition."""

    def __init__(
        self,
        *,
        upstream_mapper: PartitionMapper,
        window: Window,
        downstream_mapper: PartitionMapper | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        window.check_suits(upstream_mapper)
        if downstream_mapper is None:
            if (default := getattr(window, "member_mapper", None)) is None:
                raise ValueError(f"a FanOutMapper over {type(window).__name__} needs a downstream_mapper")
            downstream_mapper = default()
        self.upstream_mapper, self.window, self.downstream_mapper = upstream_mapper, window, downstream_mapper

    def to_downstream(self, key: str) -> list[str]:
        """See `PartitionMapper`."""
        members = self.window.to_upstream(self.upstream_mapper.decode_downstream(_one_key(self.upstream_mapper, key)))
        return [self._key_of(member) for member in members]

    def to_partition_date(self, downstream_key: str) -> datetime | None:
        """See `PartitionMapper`."""
        return self.downstream_mapper.to_partition_date(downstream_key)

    def _key_of(self, member: Any) -> str:
        if not isinstance(member, datetime):
            return str(member)
        mapper = self.downstream_mapper
        return mapper.format(member) if isinstance(mapper, _StartOfMapper) else member.isoformat()
