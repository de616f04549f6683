"""The worker's main process: it takes jobs from the owner, and runs each until it has a result."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

from msgspec import json, msgpack
from msgspec.structs import replace

from headrace.model import jobs, paths
from headrace.model.environment import SHARED_PROCESS
from headrace.model.errors import HeadraceError
from headrace.model.load_report import StartCost
from headrace.model.outcomes import Failed, Interrupted, Postponed, Removed, Report, Skipped, Succeeded, Waiting
from headrace.model.records import instance_name
from headrace.settings import Settings
from headrace.system import host, temp_files
from headrace.system.unix_users import UnixUser
from headrace.worker import equal_parts, log_layout, process_tree
from headrace.worker.forkserver.pool import Child, ForkServer
from headrace.worker.forkserver.restart import Roots
from headrace.worker.forkserver.selection import CannotFork, ForkServers
from headrace.worker.logs import Log, attempt_marker, stamp
from headrace.worker.messages import Hints, Preload, ServerOrder, ShareLoad, Stale, Work, failure_of
from headrace.worker.metering import Meters
from headrace.worker.supervised_process import FORK_SERVER_DIED, Ending, Supervised, Then
from headrace.worker.transport import Link, Reactor
from headrace.worker.trigger_supervisor import FileTriggers
from headrace.worker.user_files import UserFiles

_DECODER = msgpack.Decoder(jobs.ToWorker)


class Supervisor:
    """Serves the owner on a connected socket, and ends with it; or on a listening one, and outlives it."""

    def __init__(self, settings: Settings, to_owner: socket.socket, roots: Roots) -> None:
        # Each running job takes three descriptors here. The fork server, and so each task, keeps the usual limit.
        host.raise_file_limit()
        self.settings = settings
        self.reactor = Reactor()
        self.supervised: dict[int, Supervised] = {}
        self.deadlines: dict[Supervised, float] = {}
        #: When each task's rendered fields go to the owner, unless it has ended by then.
        self.rendered_due: dict[Supervised, float] = {}
        self.fork_servers = ForkServers(self.reactor, roots, self._make_fork_server, _preload_memory(settings))
        self.user_files = UserFiles(self.reactor)
        self._roots, self._dags_folder = roots, str(settings.dags_path)
        #: Jobs that have been taken and have not ended. Those not in `supervised` wait for a fork server.
        self._jobs: dict[int, jobs.Job] = {}
        self._unacknowledged: dict[int, jobs.Ended] = {}
        #: Those that were given another process, and so have begun their logs already, with the reason for each.
        self._restarted: dict[int, list[Stale]] = {}
        self._triggers: dict[str, FileTriggers] = {}
        self._last_trigger: jobs.AwaitTrigger | None = None
        self._meters = Meters()
        self._own_ids = count(-1, -1)
        #: The sessions of the processes that successful tasks left running.
        self._spared: set[int] = set()
        #: Deleting can be slow, so it has a thread.
        self._cleaner = ThreadPoolExecutor(1)
        self._owner: Link | None = None
        self._is_quitting = False
        self._allowed = jobs.Extend(float("inf"))
        # Only a listening socket has a name.
        self._outlives_owner = bool(to_owner.getsockname())
        if self._outlives_owner:
            self.reactor.watch(to_owner.fileno(), lambda: self._connect_owner(to_owner.accept()[0]))
            self._connect_owner(to_owner.accept()[0])
        else:
            self._connect_owner(to_owner)

    def run(self) -> None:
        """Serve until there is no more to do. No process outlives this."""
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self._cleaner.submit(temp_files.sweep, self.settings.home)
        try:
            with suppress(CannotFork, KeyboardInterrupt):
                while self._has_work():
                    self._turn()
        finally:
            process_tree.kill_own_descendants()
            self._meters.remove_groups()
            self._cleaner.shutdown()
            temp_files.sweep(self.settings.home)

    def send_to_owner(self, message: jobs.FromWorker) -> None:
        """Send a message to the owner, if there is one."""
        if self._owner:
            self._owner.send(message)

    @property
    def team_user(self) -> UnixUser | None:
        """The Unix user that all its jobs run as, if its team has one."""
        return self._roots.user

    def own_id(self) -> int:
        """An id for work that no owner asked for."""
        return next(self._own_ids)

    def spare(self, pid: int) -> None:
        """Leave this process's descendants running after it."""
        # Those that were spared earlier and have ended are reaped and forgotten, since their ids will be used again.
        process_tree.has_children()
        below = process_tree.children_by_parent()
        kept = [each for each in process_tree.descendants(os.getpid(), below) if self._is_spared(each)]
        self._spared = set()
        for each in (*kept, *process_tree.descendants(pid, below)):
            with suppress(ProcessLookupError):
                self._spared.add(os.getsid(each))
        for session in self._spared:
            host.adopt_session(session)

    def sweep(self, pid: int | None) -> None:
        """Kill a job's process, its descendants, and those that the death of a job's process has left here.

        Their temporary files go too.
        """

        def find() -> list[int]:
            below, servers = process_tree.children_by_parent(), self.fork_servers.pids | self.user_files.pids
            tops = [each for each in below.get(os.getpid(), ()) if each not in servers and not self._is_spared(each)]
            # The job's process may be long gone, and its id another's by now.
            tops += [pid] if pid and pid in process_tree.descendants(os.getpid(), below) else []
            found = [each for top in tops for each in (top, *process_tree.descendants(top, below))]
            return [each for each in found if not process_tree.has_variable(each, SHARED_PROCESS)]

        process_tree.kill_all(find)
        process_tree.has_children()
        self._cleaner.submit(temp_files.sweep, self.settings.home)

    def _is_spared(self, pid: int) -> bool:
        try:
            return os.getsid(pid) in self._spared
        except ProcessLookupError:
            return False

    def _has_work(self) -> bool:
        if self._is_quitting:
            return bool(self._jobs)
        return bool(self._owner or self._jobs or self._unacknowledged)

    def _turn(self) -> None:
        if self._owner:
            self._owner.flush()
        soonest = min([*self.deadlines.values(), *self.rendered_due.values(), self.fork_servers.tidy() or float("inf")])
        self.reactor.wait(min(soonest - time.monotonic(), self._enforce_lease()))
        now = time.monotonic()
        for each in [each for each, deadline in self.deadlines.items() if deadline <= now]:
            if self.deadlines.get(each, now + 1) <= now:
                del self.deadlines[each]
                each.deadline_passed()
        for each in [each for each, due in self.rendered_due.items() if due <= now]:
            each.send_rendered()

    def _enforce_lease(self) -> float:
        """Once their time is up, stop the attempts that could run again elsewhere. Gives the seconds until then."""
        if (left := self._time_left()) > 0:
            return left
        now = time.clock_gettime(host.LEASE_CLOCK)
        is_for_all = self._allowed.is_for_all or now >= self._allowed.all_until
        for job in list(self._jobs.values()):
            if isinstance(job, jobs.Attempt) and (job.may_be_retried or is_for_all):
                self._stop(jobs.Stop(job.id, "its owner was out of touch for longer than worker_lease", for_good=False))
        return 0.1

    def _time_left(self) -> float:
        return min(self._allowed.until, self._allowed.all_until) - time.clock_gettime(host.LEASE_CLOCK)

    def _connect_owner(self, stream: socket.socket) -> None:
        if self._owner:
            self._owner.close()
            self._lose_owner()
        self._owner = Link(self.reactor, stream, _DECODER, self._on_received, self._lose_owner)
        running = [job_id for job_id, job in self._jobs.items() if isinstance(job, jobs.Attempt)]
        self.send_to_owner(jobs.Hello((*running, *self._unacknowledged), takes_configure=True))
        for job_id, each in self.supervised.items():
            if each.asked and (job_id in running or job_id < 0):
                self.send_to_owner(each.asked)
            each.send_rendered()
        for ended in self._unacknowledged.values():
            self.send_to_owner(ended)

    def _lose_owner(self) -> None:
        self._owner = None
        self._is_quitting |= not self._outlives_owner
        # The next owner asks anew for everything but attempts.
        for job_id, job in list(self._jobs.items()):
            if self._is_quitting or not isinstance(job, jobs.Attempt):
                self._stop(jobs.Stop(job_id, "its owner has gone", for_good=False))

    def _on_received(self, message: jobs.ToWorker) -> None:
        match message:
            case jobs.Acknowledge(ids):
                for job_id in ids:
                    self._unacknowledged.pop(job_id, None)
            case jobs.Reply():
                if each := self.supervised.get(message.id):
                    each.answer(message)
            case jobs.Stop():
                self._stop(message)
            case jobs.DumpStack():
                if each := self.supervised.get(message.id):
                    each.dump_stack()
            case jobs.Extend():
                self._allowed = message
            case jobs.Configure():
                self.settings = json.decode(message.settings, type=Settings)
                self._dags_folder = str(self.settings.dags_path)
                self._roots.configure(message)
                self.fork_servers.restart(_preload_memory(self.settings))
            case jobs.Attempt() if self._time_left() <= 0:
                self._jobs[message.id] = message
                self.report(message, Report(Interrupted()))
            case jobs.Quit():
                self._is_quitting = True
                for job_id in list(self._jobs):
                    self._stop(jobs.Stop(job_id, "the worker is stopping", for_good=False))
            case _:
                self._take(message)

    def _take(self, job: jobs.Job) -> None:
        if not isinstance(job, jobs.Describe) and job.dag and not job.dag.file.startswith("/"):
            job = replace(job, dag=replace(job.dag, file=f"{self._dags_folder}/{job.dag.file}"))
        if isinstance(job, jobs.AwaitTrigger):
            job = self._last_trigger = equal_parts.sharing(job, self._last_trigger)
        self._jobs[job.id] = job
        if isinstance(job, jobs.Attempt):
            self._meters.add(job.id, job.memory_limit)
            self.fork_servers.for_attempt(job, partial(self._start, job))
        elif isinstance(job, jobs.AwaitTrigger):
            self._triggers.setdefault(job.dag.file, FileTriggers(self, job.dag.file)).add(job)
        elif isinstance(job, jobs.Describe):
            self.fork_servers.for_description(job, self._restarted.get(job.id, ()), partial(self._start, job))
        elif isinstance(job, jobs.MeasureStart):
            self.fork_servers.when_ready(job.dag.file, partial(self._start, job))
        else:
            self.fork_servers.for_file(job.dag.file if job.dag else None, partial(self._start, job))

    def _stop(self, order: jobs.Stop) -> None:
        job_id, reason = order.id, order.reason
        if job_id in self.supervised:
            self.supervised[job_id].stop(reason)
        elif isinstance(job := self._jobs.get(job_id), jobs.AwaitTrigger):
            self._triggers[job.dag.file].stop(order)
        elif job:
            self.report(job, Report(Interrupted()) if isinstance(job, jobs.Attempt) else jobs.JobFailed(reason))

    def _start(self, job: jobs.Job, parent: ForkServer, hints: Hints | None = None) -> None:
        if job.id not in self._jobs:
            return
        file = job.file if isinstance(job, jobs.Describe) else job.dag.file if job.dag else None
        # A spare has made ready to run a task, which would be wasted on a load.
        child = parent.fork() if isinstance(job, jobs.Describe) else parent.take()
        try:
            self._open_log(job, child.log)
        except OSError as error:
            # A callback or an alert goes out without its log, since it may be the only news of a full disk.
            if not isinstance(job, jobs.Notify):
                child.release()
                self.report(job, Report(Postponed(f"its log cannot be written: {error}")))
                return
        supervised = Supervised(self, job.id, child, file, partial(self._finish, job))
        if isinstance(job, jobs.Attempt) and job.run_as_user:
            # The task's own process reports a user that cannot be used.
            with suppress(HeadraceError):
                supervised.run_as(UnixUser.named(job.run_as_user))
        work = Work(job, hints or self.fork_servers.hints(file, parent))
        if isinstance(job, jobs.Attempt):
            meter = self._meters.by_attempt[job.id]
            meter.child = child
            if job.memory_limit and self.settings.task_cgroup:
                confine = partial(meter.confine, self.settings.task_cgroup, job.id, child)
                supervised.begin_after(confine, work, job.timeout)
            else:
                supervised.begin(work, None, job.timeout)
        else:
            allowed = self.settings.callback_timeout if isinstance(job, jobs.Notify) else 1.0
            supervised.begin(
                work, self.settings.dag_load_timeout * (1 + (not isinstance(job, jobs.Describe))) + allowed
            )

    def _make_fork_server(self, parent: ForkServer, order: ServerOrder, file: str | None, then: Then) -> None:
        # Only what jobs wait for takes a spare.
        child = parent.take() if isinstance(order, ShareLoad | Preload) else parent.fork()
        supervised = Supervised(self, self.own_id(), child, file, then)
        supervised.begin(order, self.settings.dag_load_timeout + 1)

    def _open_log(self, job: jobs.Job, log: Log) -> None:
        if isinstance(job, jobs.Attempt):
            run, record = job.run, job.instance
            name = paths.log_of(run, record)
            if self.settings.has_log_layout:
                try:
                    log_layout.place_log(self.settings, run, record.task_id, record.index, record.try_number)
                except (OSError, ValueError, HeadraceError) as error:
                    log.note(f"{stamp()} This log is in Headrace's home, not in {self.settings.logs_path}: {error}")
            what = f"Try {record.try_number} of {instance_name(record.task_id, record.index)} {attempt_marker(job.id)}"
        elif isinstance(job, jobs.Notify):
            name, what = paths.notice_log(job.notice.run), f"The {job.notice.channel} for {job.notice.occasion}"
        else:
            return
        log.open(f"{self.settings.home}/logs/{name}", "" if job.id in self._restarted else f"{stamp()} {what}\n")

    def _finish(self, job: jobs.Job, child: Child, ending: Ending) -> None:
        if isinstance(ending, Stale) or (ending == FORK_SERVER_DIED and child.pid is None):
            # None of the job's own code has run.
            if isinstance(ending, Stale):
                self._restarted.setdefault(job.id, []).append(ending)
            self._take(job)
            return
        if isinstance(ending, StartCost) and isinstance(job, jobs.MeasureStart):
            ending = self.fork_servers.start_cost(job.dag.file, child.parent)
        result = ending if isinstance(ending, jobs.Result) else failure_of(job, str(ending))
        if isinstance(result, Report) and isinstance(job, jobs.Attempt):
            result = self._meters.by_attempt[job.id].finish(result, child)
            if child.rendered is not None:
                result = replace(result, rendered=child.rendered)
            child.log.note(f"{stamp()} {_summary(result)}")
            if result.started_at and (cost := self.fork_servers.new_start_cost(job.dag, child.parent)):
                result = replace(result, start_cost=cost)
        self.report(job, result)
        if isinstance(job, jobs.Describe) and job.is_about_to_run and getattr(result, "dags", None):
            # Its fork servers are made while the owner stores its DAGs.
            self.fork_servers.for_file(job.file, lambda _: None)

    def report(self, job: jobs.Job, result: jobs.Result) -> None:
        """A job has ended."""
        del self._jobs[job.id]
        self._restarted.pop(job.id, None)
        ended = jobs.Ended(job.id, result)
        if isinstance(job, jobs.Attempt):
            self._meters.remove(job.id)
            self._unacknowledged[job.id] = ended
        self.send_to_owner(ended)
        if self._owner:
            self._owner.flush()


def _preload_memory(settings: Settings) -> int:
    megabytes = settings.preload_memory
    return process_tree.available_memory() // 8 if megabytes is None else megabytes * 1_000_000


def _summary(report: Report) -> str:
    match report.outcome:
        case Succeeded():
            return "Succeeded"
        case Failed(reason) | Skipped(reason) | Removed(reason) | Postponed(reason):
            return f"{type(report.outcome).__name__}: {reason}"
        case Waiting():
            return "Waiting, without a process"
        case Interrupted():
            return "Interrupted"
