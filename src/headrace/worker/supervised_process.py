"""One process under supervision: its time limits, its calls, and its end."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from headrace.model import jobs
from headrace.model.calls import Answer, AnyCall, FetchFile, SetRendered, UploadFile
from headrace.model.errors import HeadraceError
from headrace.model.outcomes import Failed, Report, Succeeded
from headrace.settings import Settings
from headrace.system import host
from headrace.system.unix_users import UnixUser
from headrace.worker import process_tree, signals
from headrace.worker.cpu_wait import Extensions
from headrace.worker.forkserver.pool import PARENT_DIED, Child
from headrace.worker.forkserver.selection import ForkServers
from headrace.worker.messages import (
    Asking,
    Began,
    Compiled,
    Concluded,
    Done,
    FromChild,
    Mask,
    Refused,
    Rendered,
    Serving,
    Stale,
    ToChild,
    Trace,
)
from headrace.worker.user_files import UserFiles

#: How long after a process closes its socket the report of its exit may take.
_EXIT_REPORT_WAIT = 2.0
#: A task that ends within this many seconds has its rendered fields stored with its result, which saves a commit.
_HOLD_RENDERED = 0.02
#: The serial number of the call that stores them otherwise. A process numbers its own calls from 1.
_RENDERED_SERIAL = 0
FORK_SERVER_DIED = "its worker died: the fork server that it was forked from was killed"
#: How a process ended: with a result, by becoming a fork server, or for this reason without either.
Ending = jobs.Result | Serving | Trace | Refused | Stale | str | None
Then = Callable[[Child, Ending], object]


class Supervision(Protocol):
    """The part of `Supervisor` that its processes use."""

    settings: Settings
    fork_servers: ForkServers
    supervised: dict[int, "Supervised"]
    deadlines: dict["Supervised", float]
    rendered_due: dict["Supervised", float]

    user_files: UserFiles

    @property
    def team_user(self) -> UnixUser | None:
        """The Unix user that all its jobs run as, if its team has one."""

    def send_to_owner(self, message: jobs.FromWorker) -> None:
        """Send a message to the owner, if there is one."""

    def own_id(self) -> int:
        """An id for work that no owner asked for."""

    def spare(self, pid: int) -> None:
        """Leave this process's descendants running after it."""

    def sweep(self, pid: int | None) -> None:
        """Kill a job's process and its descendants."""

    def report(self, job: jobs.Job, result: jobs.Result) -> None:
        """Report that a job has ended."""


class Supervised:
    """Supervises one order, and calls `then` once no process is left that could still act for it."""

    def __init__(
        self,
        supervisor: Supervision,
        job_id: int,
        child: Child,
        file: str | None,
        then: Then,
    ) -> None:
        self._supervisor, self._id, self._child, self._file, self._then = supervisor, job_id, child, file, then
        self._settings = supervisor.settings
        self._timeout: float | None = None
        self._concluded: Report | None = None
        #: Why it is being ended, once it is.
        self._stop_reason: str | None = None
        self._on_deadline: Callable[[], object] = self._kill
        #: The call that it waits to have answered.
        self.asked: jobs.Asked | None = None
        child.on_message, child.on_gone = self._on_received, self._gone
        supervisor.supervised[job_id] = self
        #: Its Unix user, unless that is the supervisor's own.
        self._user: UnixUser | None = None
        if supervisor.team_user:
            self.run_as(supervisor.team_user)

    def run_as(self, user: UnixUser) -> None:
        """Note that its process runs as a Unix user, which keeps its files in a folder of its own."""
        if os.geteuid() == 0 and user.uid != 0:
            self._user = user
            self._child.give_output_to(user.uid)

    def begin(self, order: ToChild, limit: float | None, timeout: float | None = None) -> None:
        """Send the order. `limit` counts from now, and `timeout` from when the task's own code begins."""
        self._timeout = timeout
        self.send(order)
        if limit is not None:
            self._after(limit, partial(self._extend_or_stop, Extensions(limit), f"it did not end within {limit:g} s"))

    def begin_after(self, prepare: Callable[[], object], order: ToChild, timeout: float | None) -> None:
        """Like `begin`, after a step that needs the process to have been forked."""
        if self._child.pid is None:
            self._after(0.001, partial(self.begin_after, prepare, order, timeout))
        else:
            prepare()
            self.begin(order, None, timeout)

    def answer(self, reply: jobs.Reply) -> None:
        """Pass on the owner's answer."""
        if reply.serial == _RENDERED_SERIAL:
            self._child.rendered = None
        elif self.asked and self.asked.serial == reply.serial:
            call, self.asked = self.asked.call, None
            if self._user and isinstance(call, FetchFile) and not reply.answer.refusal:
                then = partial(self._after_copy, reply.serial, partial(self.send, reply))
                self._supervisor.user_files.deliver(self._user, self._settings.home, call.name, then)
            else:
                self.send(reply)

    def send_rendered(self) -> None:
        """Have the owner store the rendered fields now, if it has not. A remote job can have only one call open."""
        self._supervisor.rendered_due.pop(self, None)
        if self._child.rendered is None:
            return
        if self.asked:
            self._supervisor.rendered_due[self] = time.monotonic() + _HOLD_RENDERED
        else:
            self._supervisor.send_to_owner(jobs.Asked(self._id, _RENDERED_SERIAL, SetRendered(self._child.rendered)))

    def _ask(self, serial: int, call: AnyCall) -> None:
        if self in self._supervisor.rendered_due:
            # The call may read them.
            self.send_rendered()
        self.asked = jobs.Asked(self._id, serial, call)
        self._supervisor.send_to_owner(self.asked)

    def _after_copy(self, serial: int, go_on: Callable[[], object], error: HeadraceError | None) -> None:
        if self._supervisor.supervised.get(self._id) is self:
            self.send(jobs.Reply(self._id, serial, Answer.of(error))) if error else go_on()

    def _sweep(self, pid: int | None) -> None:
        if self._child.pid:
            host.adopt_session(self._child.pid)
        self._supervisor.sweep(pid)
        if self._user:
            self._supervisor.user_files.sweep(self._user, self._settings.home)

    def stop(self, reason: str, number: int = signals.STOP) -> None:
        """Ask it to unwind, and kill it with all its descendants after the grace period."""
        if self._stop_reason is None:
            self._stop_reason = reason
            if number == signals.STOP:
                self._child.log.note(f"Stopping it: {reason}.")
            self._signal(number)

    def dump_stack(self) -> None:
        """Have it write the stacks of its threads to its log."""
        if self._child.pid is not None:
            process_tree.send_signal(self._child.pid, signals.DUMP_STACK)

    def deadline_passed(self) -> None:
        """Do what was set to happen at its deadline."""
        self._on_deadline()

    def _signal(self, number: int) -> None:
        if self._child.pid is None:
            self._after(0.005, lambda: self._signal(number))
        else:
            process_tree.send_signal(self._child.pid, number)
            self._after(self._settings.kill_grace, self._kill)

    def send(self, message: ToChild) -> None:
        """Send its process a message."""
        self._child.link.send(message)
        self._child.link.flush()

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        self._supervisor.deadlines[self], self._on_deadline = time.monotonic() + seconds, action

    def _extend_or_stop(self, extensions: Extensions, reason: str) -> None:
        if self._child.pid is not None and (seconds := extensions.take(self._child.pid)):
            self._after(seconds, self._on_deadline)
        else:
            self.stop(reason, signals.TIME_OUT)

    def _on_received(self, message: FromChild) -> None:
        match message:
            case Done():
                if message.used:
                    self._child.used, self._child.shared_memory = message.used
                self._learn_from(message)
                self._done(message)
            case Asking(serial, UploadFile() as upload) if self._user:
                then = partial(self._after_copy, serial, partial(self._ask, serial, upload))
                self._supervisor.user_files.collect(self._user, self._settings.home, upload.name, then)
            case Asking(serial, call):
                self._ask(serial, call)
            case Mask(serial, secrets):
                self._child.log.hide({secret.encode(errors="backslashreplace") for secret in secrets})
                self.send(jobs.Reply(self._id, serial, Answer()))
            case Rendered(fields):
                self._child.rendered = fields
                self._supervisor.rendered_due[self] = time.monotonic() + _HOLD_RENDERED
            case Compiled():
                self._supervisor.fork_servers.profile(self._file or "").compiled = message
            case Began() if self._timeout is not None and self._stop_reason is None:
                reason = f"it passed its execution_timeout of {self._timeout:g} s"
                self._after(self._timeout, partial(self.stop, reason, signals.TIME_OUT))
            case Concluded(report):
                self._conclude(report)
            case Serving(measured):
                if self._file:
                    self._supervisor.fork_servers.note(self._file, measured)
                self._child.drain()
                self._leave()
                self._then(self._child, message)

    def _conclude(self, report: Report) -> None:
        """The task has unwound, so its callbacks get their own time, even after a time-out."""
        self._concluded = report
        if not report.called_back:
            self._after(self._settings.callback_timeout, self._give_up_on_callbacks)
        elif self._stop_reason is None and self._timeout is None:
            self._supervisor.deadlines.pop(self, None)
        else:
            self._after(self._settings.kill_grace if self._stop_reason else self._timeout or 0, self._kill)

    def _give_up_on_callbacks(self) -> None:
        self._child.log.note(f"The callbacks did not end within {self._settings.callback_timeout:g} s.")
        self._kill()

    def _learn_from(self, done: Done) -> None:
        servers = self._supervisor.fork_servers
        if done.pages and done.pages.are_whole:
            self._child.parent.pages = done.pages
        if isinstance(done.result, Stale):
            servers.note_stale(self._file, self._child.parent, done.result)
        elif self._file:
            if isinstance(done.result, jobs.Described):
                servers.note_described(self._file, self._child.parent, done.result, done.measured)
            else:
                servers.note(self._file, done.measured)

    def _done(self, done: Done) -> None:
        if isinstance(done.result, Stale | Trace) and self._stop_reason:
            self._kill()
            return
        # Whatever cuts a task's callbacks short changes nothing of its outcome, and leaves them to be run again.
        result = self._concluded if self._concluded and not self._concluded.called_back else done.result
        succeeded = isinstance(result, Report) and isinstance(result.outcome, Succeeded)
        if succeeded and self._stop_reason and not self._concluded:
            result, succeeded = Report(Failed(self._stop_reason)), False
        if done.has_descendants and self._child.pid is None:
            self._after(0.001, lambda: self._done(done))
        elif done.has_descendants and succeeded:
            self._supervisor.spare(self._child.pid or 0)
            self._child.drain()
            self._child.log.note("The task left processes running. They are ended when the worker stops.")
            self._end(result, linger=True)
        else:
            if done.has_descendants:
                self._sweep(self._child.pid)
            self._end(result)

    def _gone(self, status: int | None) -> None:
        if status is None:
            self._after(_EXIT_REPORT_WAIT, self._kill)
            return
        link = self._child.link
        while link.is_open and link.receive():
            pass
        if self._id in self._supervisor.supervised:
            self._sweep(None)
            reason = FORK_SERVER_DIED if status == PARENT_DIED else process_tree.describe_exit(status)
            self._end(self._concluded or self._stop_reason or reason)

    def _kill(self) -> None:
        self._sweep(self._child.pid)
        self._end(
            self._concluded
            or self._stop_reason
            or "its process closed its connection to the worker before it gave a result"
        )

    def _leave(self) -> None:
        self._supervisor.rendered_due.pop(self, None)
        self._supervisor.deadlines.pop(self, None)
        del self._supervisor.supervised[self._id]
        self._child.on_gone = lambda _: None

    def _end(self, ending: Ending, linger: bool = False) -> None:
        self._leave()
        self._child.drain()
        self._then(self._child, ending)
        self._child.release(linger)
