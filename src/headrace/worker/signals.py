"""How the supervisor asks a job to unwind. Real-time signals, so that a task's own handlers do not get in the way."""

import signal

STOP = signal.SIGRTMAX
TIME_OUT = signal.SIGRTMIN
