"""Choosing the warm process that a job is forked from."""

import socket
import time
from collections.abc import Callable
from typing import Any

from headrace.model.jobs import Attempt
from headrace.worker.link import Reactor
from headrace.worker.messages import Compiled, Preload, Serving, ShareLoad
from headrace.worker.nursery import Child, Warm

Then = Callable[[Warm], object]
#: A load is shared only if this many other attempts of the run are ready. For fewer it does not repay its fork.
_FEWEST_PEERS = 3
#: How long a load may be shared, unless loading took longer.
_FRESH_FOR = 1.0
#: Warm processes with heavy libraries. Each can take a hundred megabytes.
_MOST_HEAVY = 4
_SPARES = 2


class _Pending:
    """A warm process that is being made, or that has been, or that could not be."""

    def __init__(self, sent_at: float = 0.0) -> None:
        self.sent_at = sent_at
        self.began = time.monotonic()
        self.expires: float | None = None
        self.warm: Warm | None = None
        self.waiting: list[Then] = []

    @property
    def failed(self) -> bool:
        return self.expires is not None and self.warm is None


class Sources:
    """The lean warm process, those with heavy libraries, and shared loads."""

    def __init__(self, reactor: Reactor, root: socket.socket, supervise: Callable[..., None]) -> None:
        self._reactor = reactor
        self._supervise = supervise
        self._root = Warm(reactor, root, _SPARES)
        self._heavy: dict[frozenset[str], _Pending] = {}
        self._shared: dict[int, _Pending] = {}
        self._imports: dict[str, frozenset[str]] = {}
        self.compiled: dict[str, Compiled] = {}

    def note_imports(self, file: str, modules: tuple[str, ...]) -> None:
        """A file, or one of its tasks, imported these heavy libraries."""
        self._imports[file] = self._imports.get(file, frozenset()).union(modules)

    def forget_imports(self, file: str) -> None:
        """What a file imports must be learnt anew."""
        self._imports.pop(file, None)

    def for_file(self, file: str | None, then: Then) -> None:
        """Call `then` with the warm process that holds what this file imports."""
        modules = self._imports.get(file or "")
        if not modules:
            then(self._root)
            return
        # Any that holds them all will do, and the leanest forks quickest. One that failed is not tried again.
        enough = [held for held, each in self._heavy.items() if held == modules or (held > modules and not each.failed)]
        pending = self._heavy[min(enough, key=len)] if enough else self._preload(modules)
        if pending.expires is None:
            pending.waiting.append(then)
        else:
            then(pending.warm or self._root)

    def for_attempt(self, job: Attempt, then: Then) -> None:
        """As `for_file`, or with a load of the file that began after this attempt was ready."""
        pending = self._shared.get(job.run.id)
        if pending and pending.expires is not None and time.monotonic() >= pending.expires:
            self._drop_shared(job.run.id)
            pending = None
        is_stale = pending is not None and pending.warm is not None and job.ready_at > pending.sent_at
        if job.peers >= _FEWEST_PEERS and (pending is None or is_stale):
            self._drop_shared(job.run.id)
            pending = self._share(job)
        if pending is None or job.ready_at > pending.sent_at:
            self.for_file(job.dag.file, then)
        elif pending.expires is None:
            pending.waiting.append(then)
        elif pending.warm:
            then(pending.warm)
        else:
            self.for_file(job.dag.file, then)

    def tidy(self) -> float | None:
        """Retire the shared loads that are too old, replace spares, and say when to do this next."""
        self._root.top_up()
        for pending in self._heavy.values():
            if pending.warm:
                pending.warm.top_up()
        now = time.monotonic()
        expiries = {run: pending.expires for run, pending in self._shared.items() if pending.expires is not None}
        for run in [run for run, expires in expiries.items() if expires <= now]:
            self._drop_shared(run)
        return min((expires for expires in expiries.values() if expires > now), default=None)

    def _drop_shared(self, run: int) -> None:
        if (pending := self._shared.pop(run, None)) and pending.warm:
            pending.warm.retire()

    def _share(self, job: Attempt) -> _Pending:
        file = job.dag.file
        pending = self._shared[job.run.id] = _Pending(job.sent_at)
        order = ShareLoad(file, job.dag.dag_id, self.compiled.get(file))
        self.for_file(file, lambda parent: self._make(pending, parent, order, file, 0))
        return pending

    def _preload(self, modules: frozenset[str]) -> _Pending:
        ready = {held: each.warm for held, each in self._heavy.items() if each.warm}
        nearest = max(ready, key=lambda held: (len(held & modules), -len(held)), default=frozenset())
        is_full = len(ready) >= _MOST_HEAVY
        # Forked from the nearest, it imports only the difference. With no room for another, it takes that one's place.
        parent = ready[nearest] if is_full or (nearest and nearest < modules) else self._root
        modules |= nearest if is_full else frozenset()
        pending = self._heavy[modules] = _Pending()
        self._make(pending, parent, Preload(tuple(sorted(modules))), None, _SPARES)
        if is_full:
            del self._heavy[nearest]
            parent.retire()
        return pending

    def _make(self, pending: _Pending, parent: Warm, order: ShareLoad | Preload, file: str | None, spares: int) -> None:
        def made(child: Child, serving: Any) -> None:
            now = time.monotonic()
            pending.expires = now + max(_FRESH_FOR, now - pending.began)
            if isinstance(serving, Serving):
                pending.warm = Warm(self._reactor, child.link.detach(), spares, child)
            while pending.waiting:
                then = pending.waiting.pop(0)
                then(pending.warm) if pending.warm else self.for_file(file, then)

        pending.began = time.monotonic()
        self._supervise(parent, order, file, made)
