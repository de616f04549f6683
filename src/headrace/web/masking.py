"""Keeping secrets out of pages and replies, and putting them back into an edit of what was shown."""

import json
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from headrace.model.errors import HeadraceError
from headrace.model.records import ConnectionRecord
from headrace.sdk.runtime import is_secret_name

HIDDEN = "***"
#: The rows of a large value repeat their keys.
_is_secret = lru_cache(256)(is_secret_name)


def masked(value: Any, name: str | None = None) -> Any:
    """A JSON value without the parts whose name or key looks secret."""
    if _is_secret(name):
        return HIDDEN
    if isinstance(value, dict):
        return {key: masked(item, key) for key, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def shown_variable(key: str, value: str) -> str:
    """A Variable's value, masked by its key, or by the keys within it if it is JSON."""
    if _is_secret(key):
        return HIDDEN
    parsed = _parsed(value)
    return value if (safe := masked(parsed)) == parsed else json.dumps(safe, ensure_ascii=False)


def edited_variable(key: str, new: str, old: str | None) -> str:
    """The value to store: where `new` has the mask, the secret stays."""
    if old is None or new == shown_variable(key, old):
        return new if old is None else old
    parsed = _parsed(new)
    return new if (whole := restored(parsed, _parsed(old))) == parsed else json.dumps(whole, ensure_ascii=False)


def shown_connection(record: ConnectionRecord) -> ConnectionRecord:
    """A Connection without its password. Secrets lie in `extra` under any name, so its text is masked."""
    extra = record.extra and (json.dumps(_wordless(it)) if isinstance(it := _parsed(record.extra), dict) else HIDDEN)
    return replace(record, password=record.password and HIDDEN, extra=extra)


def edited_connection(old: ConnectionRecord, fields: dict[str, Any]) -> ConnectionRecord:
    """A Connection with these fields changed. Where they have the mask, the secret stays."""
    fields = {name: value for name, value in fields.items() if value != HIDDEN}
    if extra := fields.get("extra"):
        if not isinstance(parsed := _parsed(extra), dict):
            raise HeadraceError(f'the extra of connection "{old.conn_id}" must be a JSON object')
        fields["extra"] = json.dumps(restored(parsed, _parsed(old.extra or "")), ensure_ascii=False)
    return replace(old, **fields)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _wordless(value: Any, name: str | None = None) -> Any:
    if isinstance(value, str | list) or _is_secret(name):
        return HIDDEN
    return {key: _wordless(item, key) for key, item in value.items()} if isinstance(value, dict) else value


def restored(new: Any, old: Any) -> Any:
    """An edit of a masked JSON value, with the old secrets wherever it still has the mask."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: restored(item, old[key]) if key in old else item for key, item in new.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(restored, new, old))
    if new == HIDDEN:
        return old
    if isinstance(new, list) and f'"{HIDDEN}"' in json.dumps(new):
        raise HeadraceError(f"a list that has changed length cannot keep its hidden parts; replace each {HIDDEN} in it")
    return new
