"""Chooses the fork server that a job is forked from, and starts and retires fork servers."""

import socket
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from headrace.model.jobs import Attempt, DagRef, Describe, Described
from headrace.model.load_report import StartCost
from headrace.worker import process_tree
from headrace.worker.forkserver.common_imports import CommonImports
from headrace.worker.forkserver.entry import Entry
from headrace.worker.forkserver.pool import Child, ForkServer
from headrace.worker.forkserver.profiles import FEWEST_MODULES, FileProfile, allowed
from headrace.worker.forkserver.restart import Roots
from headrace.worker.inputs import QUARTER_HOUR
from headrace.worker.messages import (
    Hints,
    Import,
    KeepLoad,
    Measurements,
    Preload,
    Refused,
    ServerOrder,
    Serving,
    ShareLoad,
    Stale,
    Trace,
    TraceLoad,
)
from headrace.worker.transport import Reactor

Then = Callable[[ForkServer], object]
Supervise = Callable[[ForkServer, ServerOrder, str | None, Callable[[Child, Any], object]], None]
#: A load is shared only if this many other attempts of the run are ready. For fewer it does not repay its fork.
_FEWEST_PEERS = 3
#: The same for a kept load, where sharing saves each attempt only the check of the load's inputs.
_FEWEST_PEERS_IF_KEPT = 24
#: See `ShareLoad.is_wide`.
_WIDE = 64
#: A file that takes this many seconds to describe is traced beside its first task, not after a few.
_SLOW_LOAD = 0.1
_SPARES = 2
#: What a fork server's spares usually take, in bytes.
_SPARES_MEMORY = _SPARES * 6_000_000
#: Seconds after which an unused fork server exits, and one that could not be made is tried again.
_IDLE_LIFE = 600.0
#: The same for one that only descriptions have used.
_DESCRIBING_LIFE = 20.0
#: A fork server that is out of date within this many times its making is not made again at once.
_SHORT_LIFE = 3
#: Of parsed YAML for all files, in bytes.
_MOST_DOCUMENTS = 64 << 20
#: How many root fork servers in a row may die unable to fork before the worker gives up.
_MAX_FAILED_STARTS = 3


class CannotFork(Exception):
    """The root fork server keeps dying before it forks."""


class ForkServers:
    """The root fork server, those with libraries, those with a file's load kept, and those with a fan-out's load."""

    def __init__(self, reactor: Reactor, roots: Roots, supervise: Supervise, memory_limit: int) -> None:
        self._reactor, self._supervise, self._memory_limit = reactor, supervise, memory_limit
        self._roots, self._failed_starts = roots, 0
        #: Every fork server that has not ended, retired ones included.
        self._living: dict[ForkServer, Entry | None] = {}
        self._root = self._hold_root(*roots.first)
        self._libraries: dict[frozenset[Import], Entry] = {}
        self._loads: dict[str, Entry] = {}
        self._shared: dict[int, Entry] = {}
        self._profiles: dict[str, FileProfile] = {}
        self._refused: dict[str, Refused] = {}
        self._common = CommonImports()
        #: Those whose spares may have been taken.
        self._used: set[ForkServer] = set()
        self._next_idle_check = float("inf")
        self._documents = 0

    @property
    def pids(self) -> set[int | None]:
        """The ids of the fork servers."""
        return {each.pid for each in self._living}

    def restart(self, memory_limit: int) -> None:
        """Fork later jobs from a new root fork server. The present ones exit when their jobs have ended."""
        old, self._root = self._root, self._hold_root(*self._roots.start())
        old.retire()
        for entry in (*self._libraries.values(), *self._loads.values(), *self._shared.values()):
            entry.drop()
        self._libraries, self._loads, self._shared, self._profiles, self._refused = {}, {}, {}, {}, {}
        self._common, self._memory_limit = CommonImports(), memory_limit

    def profile(self, file: str) -> FileProfile:
        """What is known of a file."""
        return self._profiles.get(file) or self._profiles.setdefault(file, FileProfile())

    def hints(self, file: str | None, server: ForkServer) -> Hints:
        """What to send a job of this file that is forked from this server."""
        entry = self._living.get(server)
        is_loaded = bool(entry and (entry.sent_at or (entry.trace and entry.trace.keeps_all)))
        return self.profile(file).hints(is_loaded) if file else Hints()

    def note_described(self, file: str, server: ForkServer, result: Described, measured: Measurements) -> None:
        """A file has been described by a fork of this server. What was learnt from other code is forgotten."""
        held = entry.libraries if (entry := self._living.get(server)) else ()
        if imported := measured.imported:
            self._common.learn(file, imported.large)
            # A held library counts as one module, however large it is.
            measured = replace(
                measured, imported=replace(imported, modules=imported.modules + FEWEST_MODULES * len(held))
            )
        version = [(spec.checksum, spec.modules_digest) for spec in result.dags[:1]]
        if (known := self._profiles.get(file)) and version and known.version == version:
            known.start_again()
        else:
            self._profiles[file] = FileProfile(version)
            self._drop(self._loads, file)
        # Any file is slower here than in its tasks, since every check is on.
        self.note(file, measured if measured.load_seconds >= _SLOW_LOAD else replace(measured, load_seconds=0))

    def note(self, file: str, measured: Measurements) -> None:
        """Learn from one of a file's jobs."""
        profile = self.profile(file)
        profile.spent += measured.load_seconds
        profile.load_seconds = measured.load_seconds
        if measured.imported:
            profile.add_imports(measured.imported, self._refused)
        if measured.documents:
            self._documents += sum(map(len, measured.documents.values()))
            if self._documents > _MOST_DOCUMENTS:
                self._documents = 0
                for each in self._profiles.values():
                    each.documents = {}
            profile.add_documents(measured.documents)

    def note_stale(self, file: str | None, server: ForkServer, stale: Stale) -> None:
        """A fork has found that its server is out of date. Later jobs get another."""
        entry, now = self._living.get(server), time.monotonic()
        if stale.what == "variables" and file:
            if entry and entry.libraries == self.profile(file).libraries:
                self.profile(file).forget_imports()
            self._drop(self._loads, file)
        elif stale.what == "load" and file and entry and self._loads.get(file) is entry:
            profile, is_short = self.profile(file), now - entry.began < _SHORT_LIFE * entry.making
            profile.spent, profile.threshold = 0, max(2 * profile.threshold * is_short, entry.making)
            self._drop(self._loads, file)
        elif stale.what == "libraries":
            if entry and entry.trace and self._loads.get(file or "") is entry:
                self._drop(self._loads, file)
            holder = entry.parent if entry and entry.trace else entry
            if holder and holder.server:
                self._replace_libraries(holder, now)

    def start_cost(self, file: str, server: ForkServer) -> StartCost:
        """What the start of the file's last job cost, and why. It was forked from this server."""
        entry = self._lasting_entry(server)
        return self.profile(file).start_cost(entry.libraries if entry else (), entry.trace if entry else None)

    def new_start_cost(self, dag: DagRef, server: ForkServer) -> StartCost | None:
        """`start_cost`, unless its causes are those that were last given for this DAG."""
        profile, entry = self.profile(dag.file), self._lasting_entry(server)
        causes = (entry and entry.began, profile.slow_line, len(profile.not_preloaded))
        if profile.reported.get(dag.dag_id) == causes or (server.origin and server not in self._living):
            return None
        profile.reported[dag.dag_id] = causes
        return self.start_cost(dag.file, server)

    def _lasting_entry(self, server: ForkServer) -> Entry | None:
        """A server's entry, or for a fan-out's load that of its parent."""
        entry = self._living.get(server)
        return entry.parent if entry and entry.sent_at else entry

    def for_file(self, file: str | None, then: Then) -> None:
        """Call `then` with the fork server that has done the most of this file's load."""
        kept = self._loads.get(file or "")
        if file and kept and kept.server and kept.libraries != self.profile(file).libraries:
            self._drop(self._loads, file)
        if kept and kept.server:
            then(self._use(kept))
        else:
            self.with_libraries(file, partial(self._keep_load_and, file, then))

    def with_libraries(self, file: str | None, then: Then) -> None:
        """Call `then` with the fork server that holds the libraries that this file imports."""
        if not (libraries := self.profile(file).libraries if file and self._memory_limit else ()):
            then(self._use(None))
            return
        entry = self._entry_with(libraries)
        entry.when_made(lambda: then(self._use(entry)))

    def for_description(
        self, job: Describe, earlier: Sequence[Stale], then: Callable[[ForkServer, Hints], object]
    ) -> None:
        """Call `then` with the server and the hints for a description, whose `earlier` processes have given up.

        The first is a fork of the root, and only says which known modules the file imports, if any. The second holds
        the large libraries that these lead to. If those did not fit, the third is a fork of the root again. For a file
        that is about to run, the second holds the libraries that the file begins with, as its tasks will need them.
        """

        def use(entry: Entry | None) -> None:
            then(self._use(entry, for_tasks=False), Hints())

        if not earlier and self._memory_limit and not job.examine:
            then(self._root, Hints(common=self._common.modules, asks_for_libraries=job.is_about_to_run))
        elif len(earlier) != 1:
            if earlier:
                self._common.note_misfit(job.file, earlier[0].modules)
            use(None)
        elif not job.is_about_to_run:
            self._with_common(job.file, earlier[0].modules, use)
        elif libraries := tuple(allowed(map(Import, earlier[0].modules), self._refused, {})):
            entry = self._entry_with(libraries, for_tasks=False)
            entry.when_made(partial(use, entry))
        else:
            use(None)

    def _with_common(self, file: str, modules: Sequence[str], use: Callable[[Entry | None], object]) -> None:
        """Find the common fork server for a file that imports these, after waiting for a larger one if that pays."""
        wanted = list(allowed(self._common.expected(file, modules), self._refused | self._common.refused, {}))
        best, larger = self._common.choose(file, modules, wanted, self._libraries.values())
        if not larger:
            use(best)
            return
        coming = self._entry_with(larger, for_tasks=False)
        coming.is_common = True
        # A refusal shows only one library. The file imports the rest sooner than it could wait to learn of the others.
        coming.when_made(lambda: self._with_common(file, modules, use) if coming.server else use(best))

    def when_ready(self, file: str, then: Then) -> None:
        """As `for_file`, after making every fork server that many jobs of this file would lead to."""
        profile = self.profile(file)
        profile.choose_libraries(self._refused)
        libraries, profile.spent = profile.libraries, profile.threshold

        def check(server: ForkServer) -> None:
            if profile.libraries != libraries:
                self.when_ready(file, then)
            elif (kept := self._loads.get(file)) and kept.made_at is None:
                kept.waiting.append(lambda: then(self._use(kept) if kept.server else self._use(kept.parent)))
            else:
                then(server)

        self.for_file(file, check)

    def for_attempt(self, job: Attempt, then: Then) -> None:
        """As `for_file`, or with a load of the file that began after this attempt was ready."""
        file, kept = job.dag.file, self._loads.get(job.dag.file)
        is_kept = kept and kept.server and kept.trace and kept.trace.keeps_all
        shared = self._shared.get(job.run.id)
        if shared and time.monotonic() >= shared.expires:
            self._drop(self._shared, job.run.id)
            shared = None
        is_stale = shared is not None and shared.server is not None and job.ready_at > shared.sent_at
        if job.peers >= (_FEWEST_PEERS_IF_KEPT if is_kept else _FEWEST_PEERS) and (shared is None or is_stale):
            self._drop(self._shared, job.run.id)
            shared = self._share(job)

        def use_shared() -> None:
            then(self._use(shared)) if shared and shared.server else self.for_file(file, then)

        if shared is None or job.ready_at > shared.sent_at:
            self.for_file(file, then)
        else:
            shared.when_made(use_shared)

    def tidy(self) -> float | None:
        """Replace spares, retire the fork servers that are too old or idle, and say when to do this next."""
        while self._used:
            if (server := self._used.pop()) in self._living:
                server.top_up()
        now = time.monotonic()
        for run in [run for run, entry in self._shared.items() if entry.expires <= now]:
            self._drop(self._shared, run)
        if now >= self._next_idle_check:
            self._retire_idle(now)
        return min([self._next_idle_check, *(entry.expires for entry in self._shared.values())])

    def _use(self, entry: Entry | None, for_tasks: bool = True) -> ForkServer:
        """An entry's server, or the root if it has none. Its idle time starts again."""
        server, life = entry.server if entry and entry.server else self._root, _life(for_tasks)
        if for_tasks:
            # Descriptions take no spares.
            self._used.add(server)
        while entry and entry.server:
            entry.kept_until, entry = max(entry.kept_until, time.monotonic() + life), entry.parent
        return server

    def _drop(self, table: dict[Any, Entry], key: Hashable) -> None:
        if entry := table.pop(key, None):
            entry.drop()

    def _kept(self) -> list[tuple[Entry, dict[Any, Entry], Hashable]]:
        """The entries that count against the memory limit, those that are soonest dropped first."""
        tables: tuple[dict[Any, Entry], ...] = (self._loads, self._libraries)
        found = [(entry, table, key) for table in tables for key, entry in table.items() if entry.made_at is not None]
        return sorted(found, key=lambda each: each[0].kept_until)

    def _retire_idle(self, now: float) -> None:
        self._next_idle_check = float("inf")
        for entry, table, key in self._kept():
            if now >= entry.kept_until:
                self._drop(table, key)
            else:
                self._next_idle_check = min(self._next_idle_check, entry.kept_until)

    def _make_room(self, newest: Entry) -> None:
        kept = [each for each in self._kept() if each[0].server]
        total = sum(entry.memory for entry, _, _ in kept)
        needed, ancestor = [], newest
        while ancestor and ancestor.server:
            needed.append(ancestor)
            ancestor = ancestor.parent  # type: ignore[assignment]
        if sum(entry.memory for entry in needed) > self._memory_limit:
            # It stays in its table as one that could not be made, so that it is not made for every job.
            newest.drop()
            return
        for entry, table, key in kept:
            if total > self._memory_limit and entry not in needed:
                total -= entry.memory
                self._drop(table, key)
                if isinstance(key, str):
                    self.profile(key).spent, self.profile(key).threshold = 0, 2 * self.profile(key).threshold

    def _replace_libraries(self, entry: Entry, now: float) -> None:
        if entry.parent and entry.parent.server:
            # The change may be to what it inherited.
            self._drop(self._libraries, frozenset(entry.parent.libraries))
        entry.drop()
        # Libraries expire on the hour, which is no sign that the next fork server would be out of date as soon.
        if now - entry.began >= min(_SHORT_LIFE * entry.making, time.time() % QUARTER_HOUR):
            self._libraries.pop(frozenset(entry.libraries), None)
            self._refused.clear()
            self._common.refused.clear()
        else:
            entry.kept_until = now + 2 * _SHORT_LIFE * entry.making
            self._next_idle_check = now

    def _hold_root(self, pid: int, control: socket.socket) -> ForkServer:
        root = ForkServer(self._reactor, control, _SPARES, pid, self._ended)
        self._living[root] = None
        root.top_up()
        return root

    def _ended(self, server: ForkServer) -> None:
        """A fork server has exited or been killed. Only its own jobs end with it."""
        entry = self._living.pop(server)
        process_tree.has_children()
        if server is self._root:
            self._failed_starts = self._failed_starts + 1 if server.has_pending_forks else 0
            if self._failed_starts >= _MAX_FAILED_STARTS:
                raise CannotFork
            self._root = self._hold_root(*self._roots.start())
        if entry and entry.server:
            entry.server = None
            # One that died unable to fork stays in its table, so that it is not made again at once.
            for each, table, key in () if server.has_pending_forks else self._kept():
                if each is entry:
                    del table[key]

    def _share(self, job: Attempt) -> Entry:
        file = job.dag.file
        entry = self._shared[job.run.id] = Entry(self.profile(file).libraries, job.sent_at)

        def make(parent: ForkServer) -> None:
            entry.began = time.monotonic()
            order = ShareLoad(file, job.dag.dag_id, self.hints(file, parent), job.peers >= _WIDE)
            self._make(entry, parent, order, file)

        self.for_file(file, make)
        return entry

    def _entry_with(self, libraries: tuple[Import, ...], for_tasks: bool = True) -> Entry:
        """Find or begin a fork server with these libraries. Its parent is the largest that holds no other library."""
        if entry := self._libraries.get(wanted := frozenset(libraries)):
            return entry
        within = [each for held, each in self._libraries.items() if each.server and held < wanted]
        parent = self._use(max(within, key=lambda each: each.inherited_memory, default=None), for_tasks)
        entry = self._libraries[wanted] = Entry(libraries, for_tasks=for_tasks)
        self._make(entry, parent, Preload(libraries), None)
        return entry

    def _keep_load_and(self, file: str | None, then: Then, parent: ForkServer) -> None:
        """Start a job, and beside it begin to keep its file's load if that will pay. No job waits for that."""
        if file and file not in self._loads and (profile := self.profile(file)).repays_tracing and self._memory_limit:
            entry = self._loads[file] = Entry(profile.libraries)
            entry.parent = self._living.get(parent)
            if (entry.parent.libraries if entry.parent else ()) == profile.libraries or self._has_failed(profile):
                order = TraceLoad(file, profile.hints())
                self._supervise(parent, order, file, partial(self._traced, file, entry))
            else:
                del self._loads[file]
        then(parent)

    def _has_failed(self, profile: FileProfile) -> bool:
        entry = self._libraries.get(frozenset(profile.libraries))
        return entry is not None and entry.made_at is not None and entry.server is None

    def _traced(self, file: str, entry: Entry, child: Child, trace: Any) -> None:
        profile = self.profile(file)
        if isinstance(trace, Trace):
            profile.slow_line = trace.slow_line
            if not entry.is_dropped and (trace.statements or trace.keeps_all):
                entry.trace = replace(trace, inputs=())
                self._make(entry, self._use(entry.parent), KeepLoad(file, trace, profile.hints()), file)
                return
        self._made(entry, file, child, trace)

    def _make(self, entry: Entry, parent: ForkServer, order: ServerOrder, file: str | None) -> None:
        entry.parent = self._living.get(parent)
        self._supervise(parent, order, file, partial(self._made, entry, file))

    def _made(self, entry: Entry, file: str | None, child: Child, ending: Any) -> None:
        entry.made_at = time.monotonic()
        entry.kept_until = entry.made_at + _life(entry.for_tasks)
        is_shared, was_dropped = bool(entry.sent_at), entry.is_dropped
        if isinstance(ending, Serving):
            self._common.extensions.update(ending.extensions)
            entry.memory = 0 if is_shared else process_tree.own_memory(child.pid) + _SPARES_MEMORY
            entry.server = ForkServer(self._reactor, child.link.detach(), _SPARES * (not is_shared), child, self._ended)
            self._living[entry.server] = entry
            if entry.for_tasks:
                entry.server.top_up()
        elif isinstance(ending, Refused | Stale) and file is None:
            self._libraries.pop(frozenset(entry.libraries), None)
            if isinstance(ending, Refused) and entry.is_common:
                self._common.refused[ending.name] = ending
            elif isinstance(ending, Refused):
                self._refuse(ending)
        elif file and self._loads.get(file) is entry:
            del self._loads[file]
            profile = self.profile(file)
            profile.spent, profile.threshold = 0, 2 * profile.threshold
            # A crash or a time-out, which comes as its reason, may not happen again.
            profile.is_settled = not isinstance(ending, Stale | str) and entry.libraries == profile.libraries
        while entry.waiting:
            entry.waiting.pop(0)()
        if was_dropped or entry.is_dropped:
            entry.drop()
        elif entry.server and not is_shared:
            self._make_room(entry)
        if not is_shared:
            self._next_idle_check = min(self._next_idle_check, entry.kept_until)

    def _refuse(self, refused: Refused) -> None:
        self._refused[refused.name] = refused
        for profile in self._profiles.values():
            if profile.libraries:
                profile.choose_libraries(self._refused)


def _life(for_tasks: bool) -> float:
    return _IDLE_LIFE if for_tasks else _DESCRIBING_LIFE
