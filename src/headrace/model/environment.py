"""Environment variables through which a task's processes tell the worker how to treat them."""

#: A process that is started with this serves many tasks, so the failure of the task that started it does not end it.
#: It must exit by itself, and is killed when the worker stops.
SHARED_PROCESS = "HEADRACE_SHARED_PROCESS"
