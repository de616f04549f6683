"""Cron over clock changes, against a scan of every minute."""

import itertools
from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from headrace.model import cron
from headrace.model.errors import HeadraceError

DAY = 86400
CHANGES = [
    ("America/Chicago", "2024-03-10"),
    ("America/Chicago", "2024-11-03"),
    # By half an hour.
    ("Australia/Lord_Howe", "2024-04-07"),
    ("Australia/Lord_Howe", "2024-10-06"),
    # At midnight.
    ("America/Havana", "2024-03-10"),
    ("America/Santiago", "2024-04-07"),
    # By two hours.
    ("Antarctica/Troll", "2024-03-31"),
    ("Antarctica/Troll", "2024-10-27"),
    # At a quarter to the hour.
    ("Pacific/Chatham", "2024-09-29"),
    # A whole day is left out.
    ("Pacific/Apia", "2011-12-30"),
]


def minutes_near(zone, middle):
    """For each minute: its moment, what the clock shows, and the last moment at which each reading takes effect."""
    moments = range(middle - 5 * DAY, middle + 5 * DAY, 60)
    shown = {moment: datetime.fromtimestamp(moment, zone).replace(tzinfo=None) for moment in moments}
    effective = {reading: moment for moment, reading in shown.items()}
    for moment in moments[1:]:
        for late in range(0, int((shown[moment] - shown[moment - 60]).total_seconds()) - 60, 60):
            effective[shown[moment - 60] + timedelta(seconds=60 + late)] = moment + late
    return shown, effective


@pytest.mark.parametrize(("name", "day"), CHANGES)
def test_firings_are_those_that_a_scan_of_every_minute_finds(name, day):
    rng, middle = Random(name + day), int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    shown, effective = minutes_near(ZoneInfo(name), middle)
    for _ in range(12):
        minutes = rng.sample([0, 10, 15, 30, 45, 59], rng.randint(1, 3))
        hours = range(24) if rng.random() < 0.3 else rng.sample([23, 0, 1, 2, 3, 4], rng.randint(1, 3))
        expression = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        pairs = shown.items() if len(hours) == 24 else ((moment, reading) for reading, moment in effective.items())
        firings = {moment for moment, reading in pairs if reading.minute in minutes and reading.hour in hours}
        near = sorted(each for each in firings if abs(each - middle) < 1.5 * DAY)
        for moment in [*rng.sample(near, min(len(near), 30)), *(middle + rng.uniform(-DAY, DAY) for _ in range(10))]:
            assert cron.after(expression, name, moment) == min(each for each in firings if each > moment), expression
            assert cron.before(expression, name, moment) == max(each for each in firings if each < moment), expression


def test_the_next_firing_can_be_asked_for_at_every_minute_of_a_day_when_clocks_change():
    midnight = datetime(2024, 11, 3, tzinfo=ZoneInfo("America/Chicago")).timestamp()
    found = {cron.after("30 1 * * *", "America/Chicago", midnight + minute * 60) for minute in range(25 * 60)}
    assert sorted((each - midnight) / 3600 for each in found) == [2.5, 26.5]


@pytest.mark.parametrize("expression", ["", "daily", "@dayly", "* * *", "61 * * * *", "0 25 * * *", "0 0 * * funday"])
def test_a_malformed_expression_is_refused_with_an_example(expression):
    with pytest.raises(HeadraceError, match=r"is not a usable cron expression .* as in"):
        cron.check(expression)


def test_checking_refuses_just_the_expressions_that_never_fire():
    def passes(function, *arguments):
        try:
            function(*arguments)
        except (HeadraceError, ValueError):
            return False
        return True

    days = ("* * *", "* * 0", "* * 6", "* * 8", "0 * *", "1 * *", "9 * *", "30 2 *")
    for fields in itertools.product(("*", "0", "05", "59", "60"), ("*", "0", "09", "23", "24"), days):
        expression = " ".join(fields)
        assert passes(cron.check, expression) == passes(cron.after, expression, "UTC", 0), expression
