"""A process that runs the triggers of one DAG file's deferred tasks, all on one event loop."""

import asyncio
import io
import json
import logging
import os
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, NoReturn

from headrace.model import jobs
from headrace.model.assets import AssetKey, AssetUpdate
from headrace.model.calls import RecordWatcherEvent
from headrace.sdk.assets import AssetRef
from headrace.sdk.core import runtime
from headrace.sdk.core.class_paths import current_module
from headrace.sdk.data import values
from headrace.sdk.task_runtime import failures
from headrace.sdk.task_runtime.asset_state import AssetStateStore
from headrace.sdk.task_runtime.task_instance import TaskInstance
from headrace.sdk.triggers import BaseEventTrigger, WatcherEvent
from headrace.system import host
from headrace.worker import equal_parts
from headrace.worker.logs import attempt_marker
from headrace.worker.messages import TO_CHILD, Began, Printed, Work
from headrace.worker.runner import loader
from headrace.worker.runner.client import TaskClient
from headrace.worker.transport import CHUNK, add_packet, unframe

#: The task whose trigger is running. Coroutines and `asyncio.to_thread` inherit it.
_job: ContextVar[jobs.AwaitTrigger] = ContextVar("job")


class _Output(io.RawIOBase):
    """Standard output and error: each trigger's lines go to its own task's log."""

    def __init__(self, host: "_Host") -> None:
        self._host = host
        #: For each trigger that has printed, the start of its next line.
        self._unended: dict[int, bytes] = {}

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        # A finalizer may print in the middle of an exchange, which cannot be entered twice.
        if (job := _job.get(None)) is None or self._host.is_in_exchange():
            return os.write(1, data)
        text = self._unended.get(job.id, f"Its trigger {attempt_marker(job.mark)}\n".encode()) + bytes(data)
        end = len(text) if len(text) > CHUNK else text.rfind(b"\n") + 1
        self._unended[job.id] = text[end:]
        if end:
            self._host.send(Printed(job.log, text[:end]))
        return len(data)

    def finish(self, job: jobs.AwaitTrigger) -> None:
        """Send what a trigger has printed since its last full line."""
        if rest := self._unended.pop(job.id, b""):
            self._host.send(Printed(job.log, rest + b"\n"))


class _Host(TaskClient):
    """Orders come at any time, so a thread reads the socket, and passes the replies to calls on to their caller."""

    def __init__(self, client: TaskClient, file: str) -> None:
        super().__init__(client.settings, client.descriptor)
        self._replies: SimpleQueue[jobs.Reply] = SimpleQueue()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._last_job: jobs.AwaitTrigger | None = None
        self._load_file = cache(partial(loader.load, self, file, None))
        self.loop = asyncio.new_event_loop()
        self.output = _Output(self)

    def receive(self) -> Any:
        return self._replies.get()

    def listen(self) -> None:
        received = bytearray()
        with suppress(OSError):
            while data := host.read_packet(self.descriptor, CHUNK):
                add_packet(received, data)
                for message in unframe(received, TO_CHILD):
                    if isinstance(message, jobs.Reply):
                        self._replies.put(message)
                    else:
                        self.loop.call_soon_threadsafe(self._handle_order, message)
        os._exit(1)

    def _handle_order(self, order: Work | jobs.Stop) -> None:
        if isinstance(order, Work) and isinstance(order.job, jobs.AwaitTrigger):
            job = self._last_job = equal_parts.sharing(order.job, self._last_job)
            self._tasks[job.id] = self.loop.create_task(self._host(job))
        elif isinstance(order, jobs.Stop) and (task := self._tasks.get(order.id)):
            # Once the loop has turned, the task has begun, and so reports its own end.
            self.loop.call_soon(task.cancel, order)

    async def _host(self, job: jobs.AwaitTrigger) -> None:
        result: jobs.Result
        _job.set(job)
        try:
            result = await self._first_event(job)
        except BaseException as error:
            if not isinstance(error, asyncio.CancelledError):
                failures.print_traceback(error)
            result = jobs.JobFailed(f"its trigger failed: {failures.reason_for(error)}")
        self.output.finish(job)
        del self._tasks[job.id]
        self.send(jobs.Ended(job.id, result))

    async def _first_event(self, job: jobs.AwaitTrigger) -> jobs.Result:
        module, _, name = job.trigger.classpath.rpartition(".")
        if module.startswith("dag_") and module not in sys.modules:
            try:
                self._load_file()
            except Exception as error:
                return jobs.JobFailed(
                    f"its file did not load: {loader.load_error(job.dag.file, error)}", is_file_fault=True
                )
        trigger = getattr(import_module(current_module(module, name)), name)(**values.decode(job.trigger.kwargs))
        trigger.trigger_id = job.id
        if job.run and job.instance:
            trigger.task_instance = TaskInstance(job.run, job.instance, None)
        try:
            if job.asset:
                return await self._watch(trigger, job.asset)
            async for event in trigger.run():
                return jobs.Fired(values.encode(event.payload))
            return jobs.JobFailed("its trigger ended without an event")
        except asyncio.CancelledError as cancelled:
            if job.run and any(getattr(order, "for_good", False) for order in cancelled.args):
                await trigger.on_kill()
            raise
        finally:
            with suppress(Exception):
                await trigger.cleanup()

    async def _watch(self, trigger: BaseEventTrigger, asset: AssetKey) -> jobs.Fired:
        """Each event is committed before the trigger goes on, so what it acknowledges after a yield is never lost."""
        vars(trigger)["asset_state_store"] = AssetStateStore([AssetRef(asset.name, asset.uri)])
        async for event in trigger.run():
            if isinstance(event, WatcherEvent):
                extra, remember = event.payload, event.remember
            else:
                extra, remember = {"from_trigger": True, "payload": event.payload}, None
            update = None if extra is None else AssetUpdate(asset, json.dumps(extra, default=str, allow_nan=False))
            self.call(RecordWatcherEvent(asset.name, update, remember))
            await asyncio.sleep(0)
        return jobs.Fired(b"null")


def serve(client: TaskClient, file: str) -> NoReturn:
    """Host what the supervisor sends, until it ends this process."""
    sys.path.append(os.path.dirname(file))
    host = runtime.current = _Host(client, file)
    stream = io.TextIOWrapper(host.output, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
    for handler in logging.root.handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(stream)
    sys.stdout = sys.stderr = stream
    threading.Thread(target=host.listen, daemon=True).start()
    host.send(Began())
    host.loop.run_forever()
    os._exit(1)
