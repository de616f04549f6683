"""Reading what people type."""

import json
from pathlib import Path

from headrace.model.errors import HeadraceError, NotFoundError


def existing(path: Path) -> Path:
    """The absolute form of a path that must exist."""
    if not path.exists():
        raise NotFoundError(f"there is no {path}")
    return path.absolute()


def conf_json(text: str | None) -> str:
    """A run's conf, which must be a JSON object, in its stored form."""
    try:
        conf = json.loads((text or "").lstrip("\ufeff").strip() or "{}")
        stored = json.dumps(conf, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise HeadraceError(
            f"""--conf is not JSON ({error}); write it as '{{"key": "value"}}', with straight quotes"""
        ) from None
    if not isinstance(conf, dict):
        raise HeadraceError(
            f"""--conf must be a JSON object, such as '{{"key": "value"}}', not a {type(conf).__name__}"""
        )
    return stored
