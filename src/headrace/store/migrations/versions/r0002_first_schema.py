"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, LargeBinary, text

from headrace.store.kinds import Integer, Text

revision = "0002"
down_revision = None


def _create(name: str, key: dict[str, Any], needed: dict[str, Any], optional: dict[str, Any], **options: Any) -> None:
    counted = options.get("sqlite_autoincrement", False)
    op.create_table(
        name,
        *(Column(column, kind, primary_key=True, autoincrement=counted) for column, kind in key.items()),
        *(Column(column, kind, nullable=False) for column, kind in needed.items()),
        *(Column(column, kind) for column, kind in optional.items()),
        **options,
    )


def upgrade() -> None:
    """Make every table. Each is given as its key, its other needed columns, and its optional ones."""
    _create("lease", {"epoch": Integer}, {"owner": Text, "taken_at": Double}, {}, sqlite_autoincrement=True)
    op.create_index("lease_by_owner", "lease", ["owner"], unique=True)
    _create(
        "seat",
        {"owner": Text},
        dict.fromkeys(("holder", "process", "place", "workplace"), Text)
        | dict.fromkeys(("renewed_at", "busy_until", "strays_until"), Double)
        | {"workplace_since": Integer},
        {},
    )
    _create(
        "scheduler",
        {"holder": Text},
        {"process": Text, "place": Text, "host": Text, "pid": Integer, "fault": Text, "seen_at": Double},
        {},
    )
    _create("worker", {"name": Text}, {"body": Text}, {})
    _create("key_print", {"id": Integer}, {"digest": Text}, {})
    _create(
        "dag",
        {"dag_id": Text},
        {"version": Text, "file": Text, "in_folder": Boolean, "paused": Boolean, "loaded_at": Double},
        {"last_tick": Text, "next_tick": Text},
    )
    _create("dag_version", {"dag_id": Text, "version": Text}, {"created_at": Double, "spec": Text, "source": Text}, {})
    _create("load_error", {"file": Text}, {"message": Text, "traceback": Text, "at": Double}, {"line": Integer})
    _create(
        "run",
        {"id": BigInteger},
        {
            "dag_id": Text,
            "run_id": Text,
            "version": Text,
            "run_type": Text,
            "run_after": Double,
            "queued_at": Double,
            "conf": Text,
            "state": Text,
            "alerted": Text,
            "owner": Text,
            "date": Double,
        },
        {
            "logical_date": Double,
            "interval_start": Double,
            "interval_end": Double,
            "started_at": Double,
            "ended_at": Double,
            "reason": Text,
            "triggered_by": Text,
            "backfill": BigInteger,
            "partition": Text,
        },
    )
    op.create_index("run_by_date", "run", ["dag_id", "date"])
    op.create_index("run_by_name", "run", ["dag_id", "run_id"], unique=True)
    op.create_index("run_by_state", "run", ["state", "owner"])
    op.create_index("run_by_type", "run", ["dag_id", "run_type", "date"])
    _create(
        "instance",
        {"run": BigInteger, "task_id": Text, "map_path": Text},
        {"try_number": Integer, "tries_before": Integer},
        {
            "state": Text,
            "attempt": BigInteger,
            "scheduled_at": Double,
            "started_at": Double,
            "ended_at": Double,
            "not_before": Double,
            "reason": Text,
            "notes": Text,
        },
        sqlite_with_rowid=False,
    )
    _create(
        "earlier_try",
        {"run": BigInteger, "task_id": Text, "map_path": Text, "try_number": Integer},
        {"tries_before": Integer},
        {
            "state": Text,
            "attempt": BigInteger,
            "scheduled_at": Double,
            "started_at": Double,
            "ended_at": Double,
            "not_before": Double,
            "reason": Text,
            "notes": Text,
        },
    )
    _create(
        "xcom",
        {"run": BigInteger, "task_id": Text, "map_path": Text, "key": Text},
        {"data": LargeBinary, "at": Double},
        {"file": Text},
    )
    is_cache_key = text("key = 'headrace_cache_key'")
    op.create_index(
        "xcom_by_cache_key", "xcom", ["data", "at"], sqlite_where=is_cache_key, postgresql_where=is_cache_key
    )
    _create(
        "check_result",
        {"run": BigInteger, "task_id": Text, "map_path": Text, "try_number": Integer, "name": Text, "series": Text},
        {"at": Double, "status": Text, "message": Text},
        {"value": Double, "low": Double, "high": Double},
    )
    op.create_index("check_by_series", "check_result", ["run", "task_id", "name", "series"])
    _create("rendered", {"run": BigInteger, "task_id": Text, "map_path": Text}, {"fields": Text}, {})
    _create("task_state", {"run": BigInteger, "task_id": Text, "map_path": Text, "key": Text}, {"value": Text}, {})
    _create(
        "pool", {"name": Text}, {"slots": Integer, "description": Text, "include_deferred": Boolean}, {"rate": Text}
    )
    _create("pool_start", {"attempt": BigInteger}, {"pool": Text, "at": Double}, {})
    op.create_index("pool_start_by_pool", "pool_start", ["pool", "at"])
    _create("variable", {"key": Text}, {"sealed": Text}, {"description": Text})
    _create("connection", {"conn_id": Text}, {"sealed": Text}, {})
    _create("notice", {"id": BigInteger}, {"owner": Text, "body": Text}, {})
    _create(
        "command",
        {"id": Integer},
        {"owner": Text, "body": Text, "at": Double},
        {"answer": LargeBinary, "username": Text},
        sqlite_autoincrement=True,
    )
    is_pending = text("answer IS NULL")
    op.create_index("command_pending", "command", ["owner", "id"], sqlite_where=is_pending, postgresql_where=is_pending)
    _create(
        "backfill",
        {"id": BigInteger},
        {
            "dag_id": Text,
            "since": Double,
            "until": Double,
            "max_active_runs": Integer,
            "backwards": Boolean,
            "created_at": Double,
        },
        {},
    )
    _create("asset_event", {"id": BigInteger}, {"name": Text, "uri": Text, "at": Double, "body": Text}, {})
    op.create_index("asset_event_by_name", "asset_event", ["name", "at"])
    op.create_index("asset_event_by_uri", "asset_event", ["uri", "at"])
    _create("watch_state", {"asset": Text, "key": Text}, {"value": Text}, {})
    _create("subscription", {"dag_id": Text, "name": Text, "uri": Text, "alias": Boolean}, {}, {})
    op.create_index("subscription_by_name", "subscription", ["name"])
    _create("delivery", {"dag_id": Text, "event": BigInteger, "part": Text}, {}, {"route": Text, "run": BigInteger})
    op.create_index("delivery_by_run", "delivery", ["run"])
    _create("account", {"username": Text}, {"password": Text, "role": Text, "created_at": Double}, {})
    _create(
        "token",
        {"digest": Text},
        {"username": Text, "kind": Text, "name": Text, "created_at": Double},
        {"expires_at": Double},
    )
    _create(
        "audit",
        {"id": Integer},
        {"at": Double, "username": Text, "action": Text, "detail": Text},
        {"dag_id": Text, "run_id": Text},
        sqlite_autoincrement=True,
    )
    op.create_index("audit_by_dag", "audit", ["dag_id", "run_id"])
    _create("note", {"run": BigInteger, "task_id": Text, "map_path": Text}, {"text": Text}, {})
