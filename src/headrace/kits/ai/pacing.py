"""When the next request may start."""

import math
from collections import deque

#: The share of a limit that is used. The rest is room for requests that overtake each other on the way.
_MARGIN = 0.97
#: How late a request may start without putting off those after it.
_SLACK = 0.01
#: A pace that the service has confirmed is held nearly level at first, and has doubled after this many seconds.
_SECONDS_TO_DOUBLE = 60


class Pace:
    """Spaces requests evenly within the stated limits, and within the one that the service shows by refusing.

    A refusal holds every request for as long as it asks. They then go on at the rate that was accepted in the second
    before it. The first such rate says more about the service's burst than its limit, so it doubles every second
    until another refusal. Later ones rise slowly, in case the limit has.

    It reads no clock and takes no lock.
    """

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_rate = (requests_per_minute or math.inf) / 60 * _MARGIN
        self._token_rate = (tokens_per_minute or math.inf) / 60 * _MARGIN
        self._next_request = self._next_tokens = self._held_until = -math.inf
        #: When the requests started that have not been refused, for the last second or since a refusal.
        self._starts: deque[float] = deque()
        self._first_refused: float | None = None
        self._accepted_rate, self._resumed, self._estimates = math.inf, 0.0, 0

    def delay(self, now: float) -> float:
        """Seconds until a request may start."""
        return max(self._next_request, self._next_tokens, self._held_until) - now

    def start(self, now: float, tokens: float) -> None:
        """A request starts."""
        if self._first_refused is not None:
            if accepted := sum(start > self._first_refused - 1 for start in self._starts):
                self._accepted_rate = accepted * _MARGIN
                self._estimates += 1
            self._first_refused, self._resumed = None, now
            self._starts.clear()
        self._starts.append(now)
        while self._starts[0] < now - 2:
            self._starts.popleft()
        rate = min(self._request_rate, self._shown_rate(now - self._resumed))
        self._next_request = max(self._next_request, now - _SLACK) + 1 / rate
        self._next_tokens = max(self._next_tokens, now - _SLACK) + tokens / self._token_rate

    def correct(self, tokens: float) -> None:
        """A request cost this many tokens more than was thought."""
        self._next_tokens += tokens / self._token_rate

    def refused(self, started: float, until: float) -> None:
        """The request that began at `started` was refused, with no more wanted before `until`."""
        self._held_until = max(self._held_until, until)
        if started in self._starts:
            self._starts.remove(started)
            self._first_refused = started if self._first_refused is None else min(started, self._first_refused)

    def _shown_rate(self, age: float) -> float:
        growth = 2 ** min(age, 60) if self._estimates == 1 else 1 + (age / _SECONDS_TO_DOUBLE) ** 3
        return self._accepted_rate * growth
