"""Connects a Celery worker or a pod to the leader, and passes the attempts that it claims to a local supervisor."""

import secrets
import shutil
import tempfile
import time
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import assert_never

from msgspec import msgpack
from msgspec.structs import replace

from headrace.executors.connection import ApiConnection
from headrace.executors.environment import WorkerEnvironment
from headrace.executors.locks import Lock
from headrace.executors.storage import log_upload
from headrace.executors.storage.log_upload import LogUpload
from headrace.executors.thread_bridge import ThreadBridge
from headrace.model import calls, cluster_messages, jobs
from headrace.model.errors import HeadraceError
from headrace.model.outcomes import Failed, Interrupted, Report
from headrace.settings import Settings
from headrace.system import host
from headrace.worker.transport import Reactor

_DECODER = msgpack.Decoder(list[cluster_messages.ToWorker])
#: How long an outdated snapshot's worker stays, in seconds. Its end also ends what its tasks left running.
_IDLE_LIFE = 60.0


def _now() -> float:
    """A clock that goes on while the machine is suspended."""
    return time.clock_gettime(host.LEASE_CLOCK)


class _ActiveAttempt:
    """An attempt's state on this worker, from its queue message until its result is acknowledged."""

    def __init__(self, attempt_message: cluster_messages.AttemptMessage, done: "Future[Report | None]") -> None:
        self.attempt, self.token, self.done = attempt_message.attempt, attempt_message.token, done
        self.environment: WorkerEnvironment | None = None
        self.job: jobs.Attempt | None = None
        self.log: LogUpload | None = None
        self.report: Report | None = None
        #: Whether this connection has been granted it, and has been told of its end.
        self.is_granted = self.is_reported = False
        #: Whether the leader has refused it since it began.
        self.is_disowned = False
        #: Whether another message has come for it. One that follows a refusal for lack of memory can overtake that.
        self.is_offered_again = False
        #: Why this worker is stopping it, if it is.
        self.stop_reason: str | None = None
        self.claimed_at = self.renewed_at = _now()

    @property
    def is_leased(self) -> bool:
        """Whether it is running, and would run again elsewhere if the leader gave it up."""
        return bool(self.job and self.job.may_be_retried and not self.report)


class Agent:
    """`take` and `stop` may be called from any thread, while one thread is in `run`."""

    def __init__(self, settings: Settings, first: cluster_messages.AttemptMessage, name: str) -> None:
        # A worker that has its own `api_url` lets the broker choose neither the server nor its certificate.
        given = replace(settings, api_url=first.api_url, api_certificate=settings.api_certificate or first.certificate)
        self._settings = settings if settings.api_url else given
        # A worker that is started again is another worker: it must not be granted what the last one began.
        self._name = f"{name}/{secrets.token_hex(3)}"
        self._reactor = Reactor()
        self._bridge = ThreadBridge(self._reactor)
        self._connection: ApiConnection | None = None
        self._token = ""
        self._attempts: dict[int, _ActiveAttempt] = {}
        self._environments: dict[str, WorkerEnvironment] = {}
        #: The calls that await an answer, by the id that the leader knows them by.
        self._calls: dict[int, tuple[WorkerEnvironment, jobs.Asked]] = {}
        #: Those that may now be empty. They stay for a moment, since a run's next task would only make them again.
        self._log_folders: set[Path] = set()
        self._is_stopping = False
        self._beat_at = self._heard_at = 0.0
        self._lock = Lock(settings.home)
        self._folder = _own_folder(settings, self._lock)

    def take(self, attempt_message: cluster_messages.AttemptMessage) -> "Future[Report | None]":
        """Run an attempt. The result is None if it turns out not to be this worker's to run."""
        done: Future[Report | None] = Future()
        self._bridge.post(self._take, attempt_message, done)
        return done

    def stop(self, reason: str) -> None:
        """Fail the running attempts for this reason, and have `run` return once the leader knows or cannot be told."""
        self._bridge.post(self._stop_all, reason)

    def run(self) -> None:
        """Serve until stopped. No task's process outlives this."""
        due = 0.0
        try:
            while self._attempts or not self._is_stopping:
                self._reactor.wait(due - _now() if self._attempts or self._log_folders else _IDLE_LIFE)
                for environment in list(self._environments.values()):
                    while environment.executor and (message := environment.executor.next_message()):
                        self._on_worker_message(environment, message)
                if _now() >= due:
                    due = _now() + log_upload.INTERVAL
                    self._maintain()
                for each in (self._connection, *(environment.executor for environment in self._environments.values())):
                    if each:
                        each.flush()
        finally:
            if self._connection:
                self._connection.close()
            for environment in self._environments.values():
                environment.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def token(self) -> str:
        """See `Party`. Any attempt's token opens the connection, which by itself allows nothing."""
        return self._token

    def connection_opened(self) -> None:
        """See `Party`."""
        self._beat_at, self._heard_at = 0.0, _now()
        for active in self._attempts.values():
            active.is_granted = active.is_reported = False
            if not active.is_disowned:
                self._claim(active)
        self._heartbeat()

    def hear(self, message: cluster_messages.ToWorker) -> None:
        """See `Party`."""
        self._heard_at = _now()
        match message:
            case cluster_messages.Renewed(at):
                for each in self._attempts.values():
                    is_building = each.environment and each.environment.is_received and not each.environment.is_ready
                    each.renewed_at = max(each.renewed_at, at) if each.job or is_building else each.renewed_at
                for environment in self._environments.values():
                    self._extend(environment)
            case cluster_messages.CodeChunk():
                self._feed(message)
            case jobs.Reply(call_id, serial, answer):
                if call_id in self._calls and self._calls[call_id][1].serial == serial:
                    _reply(*self._calls.pop(call_id), answer)
            case jobs.Acknowledge(attempts):
                for attempt in self._attempts.keys() & attempts:
                    self._release(self._attempts[attempt])
            case jobs.Stop() | jobs.DumpStack():
                if active := self._attempts.get(message.id):
                    self._order(active, message)
            case cluster_messages.Granted() if message.attempt not in self._attempts:
                self._send(jobs.Ended(message.attempt, Report(Interrupted())))
            case _:
                if active := self._attempts.get(message.attempt):
                    self._on_attempt_message(active, message)

    def _on_attempt_message(
        self,
        active: _ActiveAttempt,
        message: cluster_messages.Prepare
        | cluster_messages.Granted
        | cluster_messages.Refused
        | cluster_messages.LogStored,
    ) -> None:
        match message:
            case cluster_messages.Prepare():
                self._prepare(active, message)
            case cluster_messages.Granted():
                self._granted(active, message)
            case cluster_messages.Refused():
                self._refused(active)
            case cluster_messages.LogStored(_, size):
                assert active.log is not None
                active.log.stored(size)
                self._upload_and_report(active)
            case _:
                assert_never(message)

    def _take(self, attempt_message: cluster_messages.AttemptMessage, done: "Future[Report | None]") -> None:
        if known := self._attempts.get(attempt_message.attempt):
            known.is_offered_again = True
        if known or self._is_stopping:
            done.set_result(None)
            return
        if not self._attempts:
            self._heard_at = _now()
        self._token = attempt_message.token
        self._connection = self._connection or ApiConnection(self._settings, self._bridge, _DECODER, self)
        self._attempts[attempt_message.attempt] = active = _ActiveAttempt(attempt_message, done)
        self._claim(active)

    def _claim(self, active: _ActiveAttempt) -> None:
        active.claimed_at = _now()
        ready = tuple(digest for digest, environment in self._environments.items() if environment.is_ready)
        self._send(cluster_messages.Claim(active.attempt, active.token, self._name, ready, active.job is not None))

    def _prepare(self, active: _ActiveAttempt, order: cluster_messages.Prepare) -> None:
        if order.digest not in self._environments:
            self._environments[order.digest] = WorkerEnvironment(
                self._settings, self._folder, order, self._reactor, self._bridge
            )
        active.environment = environment = self._environments[order.digest]
        active.renewed_at = environment.used_at = _now()
        if environment.is_ready:
            self._claim(active)
        self._fetch(environment)

    def _fetch(self, environment: WorkerEnvironment) -> None:
        for active in self._attempts_in(environment)[: not environment.is_received]:
            self._send(cluster_messages.RequestCode(active.attempt, active.token, environment.received))

    def _feed(self, piece: cluster_messages.CodeChunk) -> None:
        environment = self._environments.get(piece.digest)
        if environment is None or environment.is_received or piece.offset != environment.received:
            return
        try:
            environment.feed(piece, partial(self._fail, environment))
        except (HeadraceError, OSError) as error:
            self._fail(environment, str(error))
        for active in self._attempts_in(environment):
            active.renewed_at = _now()
        self._fetch(environment)

    def _fail(self, environment: WorkerEnvironment, cause: str) -> None:
        """Fail the attempts in an environment that cannot be built, or whose worker keeps dying."""
        if self._environments.get(environment.digest) is environment:
            self._environments.pop(environment.digest).close()
        environment.executor = None
        for active in self._attempts_in(environment):
            if active.job is None:
                self._send(cluster_messages.CannotPrepare(active.attempt, active.token, f"{self._name}: {cause}"))
                self._give_up(active, f"the worker cannot get ready for the DAG folder: {cause}")
            elif active.report is None:
                self._ended(active, Report(Failed(cause)))

    def _granted(self, active: _ActiveAttempt, grant: cluster_messages.Granted) -> None:
        active.is_granted, active.renewed_at = True, max(active.renewed_at, active.claimed_at)
        if active.job and active.log and active.environment:
            self._extend(active.environment)
            active.log.rewind()
            for call_id, (environment, asked) in self._calls.items():
                if call_id == active.attempt or (call_id < 0 and environment is active.environment):
                    self._send(replace(asked, id=call_id))
            self._upload_and_report(active)
            return
        assert grant.job is not None
        active.environment, active.job = self._environments.get(grant.digest), grant.job
        if (
            active.environment is None
            or active.environment.executor is None
            or not active.environment.is_ready
            or self._has_expired(active)
        ):
            self._send(jobs.Ended(active.attempt, Report(Interrupted())))
            self._release(active)
            return
        active.log = LogUpload(active.attempt, active.environment.settings.path("logs"), grant.log)
        self._extend(active.environment)
        active.environment.executor.send(grant.job)
        # The leader drops the calls of a load that is being kept while this worker has no attempt.
        for call_id, (environment, asked) in self._calls.items():
            is_read = isinstance(asked.call, calls.GetVariable | calls.GetConnection)
            if call_id < 0 and is_read and environment is active.environment:
                self._send(replace(asked, id=call_id))

    def _refused(self, active: _ActiveAttempt) -> None:
        if active.is_offered_again and not active.job:
            active.is_offered_again = False
            self._claim(active)
            return
        active.is_granted, active.is_disowned = False, True
        if active.job and not active.report:
            self._order(active, jobs.Stop(active.attempt, "the scheduler has given it up"))
            return
        if active.report:
            self._send(jobs.Ended(active.attempt, active.report))
        self._release(active)
        if active.environment:
            self._fetch(active.environment)

    def _on_worker_message(self, environment: WorkerEnvironment, message: jobs.FromWorker) -> None:
        assert environment.executor is not None
        match message:
            case jobs.Hello():
                environment.is_ready = True
                self._calls = {call_id: call for call_id, call in self._calls.items() if call[0] is not environment}
                for active in self._attempts_in(environment):
                    if active.job is None:
                        self._claim(active)
                    elif active.report is None:
                        begun = environment.executor.had_begun(active.attempt, active.job.run, active.job.instance)
                        self._ended(active, Report(Failed("its worker died") if begun else Interrupted()))
            case jobs.Asked(job_id, _, calls.UploadFile() | calls.FetchFile() as call):
                # The worker's own work, a load that several attempts share, acts for any of them.
                for active in (
                    [self._attempts[job_id]] if job_id in self._attempts else self._attempts_in(environment)[:1]
                ):
                    environment.file_transfer.serve(
                        call, environment.storage_backend(active.token), partial(_reply, environment, message)
                    )
            case jobs.Asked(job_id):
                # Each snapshot's worker numbers its own work from -1.
                call_id = job_id if job_id > 0 else job_id - (int(environment.digest[:7], 16) << 32)
                self._calls[call_id] = (environment, message)
                self._send(replace(message, id=call_id))
            case jobs.Ended(attempt, Report() as report):
                environment.executor.send(jobs.Acknowledge((attempt,)))
                if attempt in self._attempts:
                    self._ended(self._attempts[attempt], report)

    def _ended(self, active: _ActiveAttempt, report: Report) -> None:
        assert active.log is not None and active.environment is not None
        self._calls.pop(active.attempt, None)
        if isinstance(report.outcome, Failed) and not report.called_back:
            if active.stop_reason:
                report = replace(report, outcome=Failed(active.stop_reason))
            elif _now() > self._stop_at(active):
                report = replace(report, outcome=Failed(f"its worker was cut off for too long: {self._fault}"))
        active.report = report
        active.log.finish()
        self._extend(active.environment)
        if active.is_disowned:
            # The result is refused, but the task's next try may be waiting to hear that this one is over.
            self._send(jobs.Ended(active.attempt, report))
            self._release(active)
        else:
            self._upload_and_report(active)

    def _upload_and_report(self, active: _ActiveAttempt) -> None:
        """Upload the log, then send the result, so that the whole log is readable once the result is visible."""
        if active.is_granted and active.log:
            active.log.ship(self._send)
            if active.report and active.log.is_sent and not active.is_reported:
                active.is_reported = True
                self._send(jobs.Ended(active.attempt, active.report))

    def _release(self, active: _ActiveAttempt) -> None:
        del self._attempts[active.attempt]
        environment, upload = active.environment, active.log

        def leave() -> None:
            # The try's next attempt may have begun here already.
            if upload and upload.path not in self._logs_in_use():
                upload.path.unlink(missing_ok=True)
                self._log_folders.add(upload.path.parent)
            active.done.set_result(active.report)

        if environment and upload:
            environment.used_at = _now()
            environment.file_transfer.keep_log(upload, environment.storage_backend(active.token), leave)
        else:
            leave()

    def _logs_in_use(self) -> set[Path]:
        return {each.log.path for each in self._attempts.values() if each.log}

    def _remove_log_folders(self) -> None:
        for folder in self._log_folders.difference(path.parent for path in self._logs_in_use()):
            with suppress(OSError):
                folder.rmdir()
        self._log_folders.clear()

    def _give_up(self, active: _ActiveAttempt, reason: str) -> None:
        del self._attempts[active.attempt]
        active.done.set_exception(HeadraceError(reason))

    def _stop_all(self, reason: str) -> None:
        self._is_stopping = True
        for active in list(self._attempts.values()):
            if active.job:
                active.stop_reason = reason
                self._order(active, jobs.Stop(active.attempt, reason))
            else:
                self._give_up(active, reason)

    def _order(self, active: _ActiveAttempt, order: jobs.Stop | jobs.DumpStack) -> None:
        if active.environment and active.environment.executor and active.job and not active.report:
            active.environment.executor.send(order)

    def _extend(self, environment: WorkerEnvironment) -> None:
        """Pass the lease deadlines to the supervisor, which enforces them even if this process is frozen."""
        if environment.executor:
            running = [active for active in self._attempts_in(environment) if active.job and not active.report]
            leased = min((self._stop_at(active) for active in running if active.is_leased), default=inf)
            environment.executor.send(
                jobs.Extend(leased, all_until=min(map(self._last_deadline, running), default=inf))
            )

    def _stop_at(self, active: _ActiveAttempt) -> float:
        return self._deadline(active) if active.is_leased else self._last_deadline(active)

    def _last_deadline(self, active: _ActiveAttempt) -> float:
        """When an attempt without retries must stop, so that it is gone before the leader lets a clear restart it."""
        settings = active.environment.settings if active.environment else self._settings
        return self._deadline(active) + cluster_messages.LEASES_WITHOUT_RETRIES * settings.lease

    def _deadline(self, active: _ActiveAttempt) -> float:
        """When an attempt must begin to stop, so that it is gone before its lease expires on the leader."""
        settings = active.environment.settings if active.environment else self._settings
        return active.renewed_at + 0.9 * settings.lease - settings.kill_grace

    def _has_expired(self, active: _ActiveAttempt) -> bool:
        return _now() > self._deadline(active)

    @property
    def _fault(self) -> str:
        return (self._connection and self._connection.fault) or "no scheduler answers"

    def _maintain(self) -> None:
        for active in list(self._attempts.values()):
            self._upload_and_report(active)
            if (active.job is None or (active.report and self._is_stopping)) and self._has_expired(active):
                self._give_up(active, self._fault)
        self._heartbeat()
        self._remove_log_folders()
        newest = {each.source: each for each in sorted(self._environments.values(), key=lambda each: each.used_at)}
        for environment in list(self._environments.values()):
            environment.file_transfer.tidy(active.log for active in self._attempts_in(environment) if active.log)
            is_idle = not self._attempts_in(environment) and not environment.file_transfer.is_busy
            if environment is not newest[environment.source] and is_idle and _now() > environment.used_at + _IDLE_LIFE:
                self._environments.pop(environment.digest).close()

    def _heartbeat(self) -> None:
        lease = min(
            (environment.settings.lease for environment in self._environments.values()), default=self._settings.lease
        )
        if not self._connection or not self._connection.is_open or not self._attempts:
            return
        if _now() > self._heard_at + lease / 4:
            # The leader may have moved to another API server.
            self._connection.reconnect()
        elif _now() > self._beat_at + lease / 30:
            self._beat_at = _now()
            self._send(cluster_messages.Beat(self._beat_at))

    def _attempts_in(self, environment: WorkerEnvironment) -> list[_ActiveAttempt]:
        return [active for active in self._attempts.values() if active.environment is environment]

    def _send(self, message: cluster_messages.FromWorker) -> None:
        assert self._connection is not None
        self._connection.send(message)


def _reply(environment: WorkerEnvironment, asked: jobs.Asked, answer: calls.Answer) -> None:
    assert environment.executor is not None
    environment.executor.send(jobs.Reply(asked.id, asked.serial, answer))


def _own_folder(settings: Settings, lock: Lock) -> Path:
    """A new folder in the home, in place of those that dead workers left."""
    parent = settings.path("snapshots")
    parent.mkdir(exist_ok=True)
    with closing(Lock(settings.home)) as turn:
        turn.take("snapshots", wait=True)
        for each in parent.iterdir():
            if not lock.is_held(str(each)):
                shutil.rmtree(each, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(dir=parent))
        lock.take(str(folder))
    return folder
