"""Sensors: tasks that wait until something is so."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from headrace.model.records import Watch
from headrace.sdk import exceptions, timezone
from headrace.sdk.operator import BaseOperator
from headrace.sdk.operators.python import CallsFunction

if TYPE_CHECKING:
    from headrace.sdk.context import Context


class PokeReturnValue:
    """A poke's answer, with a value for the sensor to return."""

    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return self.is_done


class BaseSensorOperator(BaseOperator):
    """Calls `poke` until it is true. In mode "reschedule" it holds no process and no slot between pokes."""

    ui_color = "#e6f1f2"

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float = 7 * 24 * 3600,
        soft_fail: bool = False,
        mode: str = "poke",
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        silent_fail: bool = False,
        never_fail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if mode not in ("poke", "reschedule"):
            raise ValueError(f'the mode of a sensor is "poke" or "reschedule", not {mode!r}')
        self.poke_interval, self.timeout = timezone.seconds(poke_interval), timezone.seconds(timeout)
        if min(self.poke_interval, self.timeout) < 0:
            raise ValueError("poke_interval and timeout cannot be negative")
        self.max_wait = None if max_wait is None else timedelta(seconds=timezone.seconds(max_wait))
        self.mode, self.exponential_backoff = mode, exponential_backoff
        self.soft_fail, self.silent_fail, self.never_fail = soft_fail, silent_fail, never_fail

    @property
    def reschedule(self) -> bool:
        """Whether it gives up its process between pokes."""
        return self.mode == "reschedule"

    def poke(self, context: "Context") -> Any:
        """Whether the wait is over, as a truth value or a `PokeReturnValue`."""
        raise NotImplementedError(f"{type(self).__name__} has no poke method")

    def next_poke(self, context: "Context", due: float) -> tuple[float, Watch | None]:
        """When to poke next, given the usual time, and what should wake it sooner. For sensors that know better."""
        return due, None

    def execute(self, context: "Context") -> Any:
        """Poke until it is done or out of time."""
        record = context["ti"].record
        began = (record.notes.first_started_at or record.started_at) if self.reschedule else time.time()
        pokes = record.notes.reschedules
        while not (answer := self._guarded(self.poke, context)):
            now, deadline = time.time(), began + self.timeout
            if now >= deadline:
                self._give_up(f"the sensor was not done within its timeout of {self.timeout:g} s")
            due, watch = self.next_poke(context, now + self._interval(pokes))
            if self.reschedule:
                raise exceptions.AirflowRescheduleException(timezone.from_timestamp(min(due, deadline)), watch)
            time.sleep(max(min(due, deadline) - now, 0))
            pokes += 1
        return answer.xcom_value if isinstance(answer, PokeReturnValue) else None

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: "Context") -> Any:
        """As for any operator, but a failure obeys `soft_fail`."""
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except exceptions.TaskDeferralTimeout as error:
            self._give_up(str(error))
        except (exceptions.AirflowSkipException, exceptions.AirflowRescheduleException):
            raise
        except exceptions.AirflowException as error:
            if self.soft_fail or self.never_fail:
                raise exceptions.AirflowSkipException(str(error)) from error
            raise

    def _guarded(self, poke: Callable[["Context"], Any], context: "Context") -> Any:
        final = (exceptions.AirflowSensorTimeout, exceptions.AirflowTaskTimeout, exceptions.AirflowFailException)
        try:
            return poke(context)
        except (exceptions.AirflowSkipException, exceptions.AirflowRescheduleException):
            raise
        except final as error:
            if self.soft_fail or self.never_fail:
                raise exceptions.AirflowSkipException(str(error)) from error
            raise
        except Exception as error:
            if self.silent_fail:
                self.log.exception("The poke failed, and silent_fail is set")
                return False
            if self.never_fail:
                raise exceptions.AirflowSkipException(str(error)) from error
            raise

    def _give_up(self, reason: str) -> NoReturn:
        soft = self.soft_fail or self.never_fail
        raise (exceptions.AirflowSkipException if soft else exceptions.AirflowSensorTimeout)(reason)

    def _interval(self, pokes: int) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        interval = self.poke_interval * 2.0 ** min(pokes, 64)
        return min(interval, self.max_wait.total_seconds()) if self.max_wait else interval


class PythonSensor(CallsFunction, BaseSensorOperator):
    """Waits until a function returns something true."""

    def poke(self, context: "Context") -> Any:
        """Call the function."""
        return self.call_function(context)
