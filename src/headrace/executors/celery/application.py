"""The Celery application that schedulers, workers and Flower share."""

from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from msgspec import DecodeError, json

from headrace.model.errors import HeadraceError
from headrace.model.spec import DEFAULT_QUEUE
from headrace.settings import Settings

TASK = "headrace.attempt"
#: The remote-control command that has a worker describe itself.
ROLL_CALL = "headrace_worker"
#: Without time-outs, a client waits for ever on a Redis whose machine has gone. Keeping a copy of each message until it
#: is acknowledged would cost two round trips, and the leader publishes a lost ticket again sooner than Redis would.
_REDIS_OPTIONS = {"ack_emulation": False, "socket_timeout": 30, "socket_connect_timeout": 5, "socket_keepalive": True}


def make_app(settings: Settings) -> Celery:
    """The application. It does not connect yet."""
    if not settings.broker_url:
        raise HeadraceError("Celery needs the setting broker_url, such as redis://:password@host:6379/0")
    try:
        options = json.decode(settings.broker_transport_options, type=dict[str, Any])
    except DecodeError as error:
        raise HeadraceError(f"the setting broker_transport_options is not a JSON object: {error}") from None
    is_redis = settings.broker_url.startswith(("redis", "sentinel"))
    if settings.broker_url.startswith("sentinel") and "master_name" not in options:
        raise HeadraceError(
            'Redis Sentinel needs its master\'s name: broker_transport_options = \'{"master_name": "..."}\''
        )
    app = Celery("headrace", broker=settings.broker_url, set_as_current=False, fixups=[])
    app.conf.update(
        broker_transport_options=(_REDIS_OPTIONS if is_redis else {}) | options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        # RabbitMQ closes the channel of a message that is unacknowledged for half an hour, which would end the worker.
        broker_channel_error_retry=True,
        task_default_queue=DEFAULT_QUEUE,
        task_ignore_result=True,
        # Together these have a worker take a message only when it has a free slot, which keeps the engine's order.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        # A task outlives the broker: whatever is delivered again is refused by the leader.
        worker_cancel_long_running_tasks_on_connection_loss=False,
        # Celery would restore the count from a task's thread, which then fights the main one for the broker's replies.
        # Without it, a worker that reconnects may take tickets too early; the leader offers those to others again.
        worker_enable_prefetch_count_reduction=False,
        worker_disable_rate_limits=True,
    )
    # Nothing reads the pool's connections, so after RabbitMQ has restarted they can drop every message unnoticed.
    app.control.mailbox.producer_pool = None
    try:
        with app.connection_for_write() as connection:
            connection.get_transport_cls()
    except (KeyError, ValueError, ImportError, KombuError) as error:
        raise HeadraceError(f"Celery cannot use the setting broker_url: {type(error).__name__}: {error}") from None
    return app
