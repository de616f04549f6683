"""A forked process, from the fork to its exit. It does one job, or becomes a fork server."""

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import gc
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from headrace import compat
from headrace.compat import import_hook
from headrace.model import jobs
from headrace.model.outcomes import Failed, Report
from headrace.sdk.core import runtime
from headrace.sdk.definitions.airflow_defaults import apply_defaults
from headrace.sdk.exceptions import AirflowTaskTerminated, AirflowTaskTimeout
from headrace.sdk.extensions import plugins
from headrace.sdk.task_runtime import failures
from headrace.settings import Settings
from headrace.system import host, process_usage
from headrace.worker import process_tree
from headrace.worker.forkserver import huge_pages, libraries, page_map, prefault, process, reuse, warmup
from headrace.worker.messages import (
    Done,
    HostTriggers,
    KeepLoad,
    Pages,
    Preload,
    Refused,
    ServerOrder,
    Serving,
    ShareLoad,
    Stale,
    Trace,
    TraceLoad,
    Work,
)
from headrace.worker.runner import attempt, dispatch, kept_load, loader, logging_setup
from headrace.worker.runner.client import TaskClient
from headrace.worker.runner.state import ProcessState
from headrace.worker.signals import DUMP_STACK, STOP, TIME_OUT


def prepare(settings: Settings, held: list[int]) -> ProcessState:
    """In the root fork server, do the set-up that all jobs share."""
    compat.install()
    import_hook.preload()
    sys.argv[:] = ["headrace"]
    # These are named for descriptors 1 and 2, which become the log in each job.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    logging_setup.configure(settings)
    apply_defaults(settings)
    plugins.listening_files(settings)
    # Imports leave little garbage, and looking through them for it would delay the first task.
    gc.freeze()
    warmup.warm_up(settings)
    state = ProcessState(settings, held)
    sys.meta_path[:0] = [state.imports, state.yaml]
    sys.path += [loader.dags_folder(settings), f"{settings.airflow_folder}/config", str(settings.plugins_path)]
    # Handlers are inherited, which spares each job the cost of setting them.
    for number in _ERRORS:
        signal.signal(number, partial(_on_signal, state))
    faulthandler.register(DUMP_STACK, 2)
    os.register_at_fork(after_in_child=partial(_after_fork, state))
    warmup.cache_type_checks()
    gc.collect()
    # Building a DAG makes many objects and no garbage.
    gc.set_threshold(10_000)
    return state


def main(state: ProcessState, descriptor: int, output: int) -> NoReturn:
    """In a new fork: wait for the order, carry it out, and exit."""
    try:
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        os.setsid()
        host.adopt_orphans()
        host.die_with_parent()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        reuse.reseed(state.generators)
        if state.read_only_files:
            reuse.reopen(state.read_only_files)
        client = runtime.current = TaskClient(state.settings, descriptor)
        order = client.receive()
        if type(order) is Pages:
            _prefault(state, order, descriptor)
            order = client.receive()
        state.client = client
        gc.enable()
        try:
            _handle_order(state, client, order)
        except kept_load.OutOfDate as error:
            _finish(state, client, error.stale)
    except BaseException as error:
        failures.print_traceback(error)
    finally:
        os._exit(1)


def _prefault(state: ProcessState, pages: Pages, descriptor: int) -> None:
    if pages.written:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        prefault.touch(pages, partial(poller.poll, 0))
    else:
        state.mappings = page_map.mappings()


def _handle_order(state: ProcessState, client: TaskClient, order: Work | ServerOrder | HostTriggers) -> None:
    match order:
        case Work():
            _work(state, client, order)
        case ShareLoad(file, dag_id, hints, is_wide):
            runtime.parsing = runtime.ParsingContext(dag_id)
            may_serve = kept_load.share(state, client, file, hints)
            if may_serve and is_wide:
                huge_pages.collapse(own_share=0.03)
            _serve_if(may_serve, state, client)
        case KeepLoad():
            runtime.parsing = runtime.ParsingContext()
            _serve_if(kept_load.keep(state, client, order), state, client)
        case TraceLoad(file, hints):
            kept_load.check(state, client)
            from headrace.worker.tracing.tracer import Tracer

            state.yaml.known = hints.documents
            Tracer(state, client, file, partial(_exit_with, client)).run()
        case Preload(imports):
            kept_load.check(state, client)
            if refused := libraries.preload(state, client, imports):
                _finish(state, client, refused)
            state.imports.entries.clear()
            _serve_if(True, state, client)
        case HostTriggers(file):
            kept_load.check(state, client)
            from headrace.worker.runner import triggerer

            _close_held(state)
            triggerer.serve(client, file)


def _close_held(state: ProcessState) -> None:
    for descriptor in state.held:
        os.close(descriptor)


def _serve_if(may_serve: bool, state: ProcessState, client: TaskClient) -> NoReturn:
    """Become a fork server, or else exit."""
    if not may_serve:
        _finish(state, client, None)
    sys.stdout.flush()
    warmup.cache_type_checks()
    gc.disable()
    client.send(Serving(kept_load.measurements(state), state.extensions))
    state.client, state.mappings = None, b""
    state.shared_memory = process_usage.own_anonymous_memory()
    process.serve(socket.socket(fileno=client.descriptor), partial(main, state), state.settings.home)


def _work(state: ProcessState, client: TaskClient, work: Work) -> NoReturn:
    state.job, pid = work.job, os.getpid()
    _close_held(state)
    result = dispatch.result_of(state, client, work)
    if os.getpid() != pid:
        # The task forked, and this copy has run off the end. Only the original reports the result.
        sys.stdout.flush()
        os._exit(int(isinstance(result, Report) and isinstance(result.outcome, Failed)))
    _finish(state, client, result)


def _finish(state: ProcessState, client: TaskClient, result: jobs.Result | Refused | Stale | None) -> NoReturn:
    """Do what Python does at exit, short of tearing itself down, and only then give the result."""
    unwinding = isinstance(result, Report) and state.stopped is not None
    if isinstance(result, Report) and threading.active_count() > 1 and not unwinding:
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if isinstance(result, Report):
        attempt.flush_open_files()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    process_tree.flush_c_streams()
    if dispatch.send_result(state, client, result):
        # The reply to an interrupted call may come first.
        with suppress(OSError):
            while os.read(client.descriptor, 1):
                pass
    os._exit(process.DONE)


def _exit_with(client: TaskClient, trace: Trace) -> NoReturn:
    client.send(Done(trace))
    os._exit(process.DONE)


def _load_timed_out(state: ProcessState) -> BaseException:
    return loader.LoadTimeout(
        f"the file was still loading after {state.settings.dag_load_timeout:g} s (the setting dag_load_timeout); "
        "move slow work into a task"
    )


def _timed_out(state: ProcessState) -> BaseException:
    if isinstance(state.job, jobs.Describe):
        return _load_timed_out(state)
    limit = state.job.timeout if isinstance(state.job, jobs.Attempt) else None
    return AirflowTaskTimeout(
        "it ran out of time" if limit is None else f"it passed its execution_timeout of {limit:g} s"
    )


_ERRORS: dict[signal.Signals, Callable[[ProcessState], BaseException]] = {
    TIME_OUT: _timed_out,
    STOP: lambda _: AirflowTaskTerminated(attempt.STOPPED),
    signal.SIGTERM: lambda _: AirflowTaskTerminated("its process was sent SIGTERM"),
    signal.SIGALRM: _load_timed_out,
}


def _on_signal(state: ProcessState, number: int, _: object) -> None:
    if state.client is None:
        os._exit(128 + number)
    if number == signal.SIGALRM and loader.extend_time_limit():
        return
    state.client.when_free(partial(attempt.stop, state, _ERRORS[signal.Signals(number)](state)))


def _after_fork(state: ProcessState) -> None:
    if state.client is not None:
        # A process that the task forked, such as one of a multiprocessing pool, must die of SIGTERM as usual.
        state.client.after_fork()
        for number in _ERRORS:
            signal.signal(number, signal.SIG_DFL)
