"""Values as XComs: JSON, with tags for the types that JSON lacks, and never pickle.

A large value goes to a file. A large list also gets an index, so that each mapped copy reads only its own item.
"""

import base64
import dataclasses
import datetime as dt
import enum
import io
import os
import struct
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from importlib import import_module
from itertools import accumulate
from math import isfinite
from pathlib import Path, PurePath
from typing import Any, overload

import pendulum
from msgspec import Raw, json

from headrace.durable import sync_folder
from headrace.model.records import TAG, XComValue
from headrace.sdk import runtime, timezone

#: The most bytes that are kept in the database.
INLINE_LIMIT = 16 * 1024
_PLAIN = frozenset({str, int, bool, type(None)})
_TAG_BYTES = json.encode(TAG)
_OFFSETS = struct.Struct("<QQ")
_RAW_ITEMS = json.Decoder(list[Raw])


def encode(value: Any) -> bytes:
    """The value as JSON. Raises TypeError for what could not come back."""
    return json.encode(_tagged(value))


def decode(data: bytes | Raw) -> Any:
    """The inverse of `encode`."""
    value = json.decode(data)
    return _untagged(value) if _TAG_BYTES in bytes(data) else value


def save(value: Any, folder: Callable[[], str], indexed: bool = False) -> XComValue:
    """Encode a value. If it is large, write it durably to a new file in `folder()`, under the home's `xcoms/`."""
    tagged = _tagged(value)
    data = json.encode(tagged)
    if len(data) <= INLINE_LIMIT:
        return XComValue(data)
    name = f"{folder()}/{uuid.uuid4().hex}.json"
    path = _path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(path, data)
    if indexed and type(tagged) is list:
        # Each item is followed by one byte: a comma, or the closing bracket.
        starts = list(accumulate((len(item) + 1 for item in _RAW_ITEMS.decode(data)), initial=1))
        _write(path.with_suffix(".index"), struct.pack(f"<{len(starts)}Q", *starts))
    for each in path.parents[:4]:
        sync_folder(each)
    return XComValue(file=name)


def load(stored: XComValue) -> Any:
    """The inverse of `save`."""
    return decode(stored.data if stored.file is None else _path(stored.file).read_bytes())


def load_lazily(stored: XComValue) -> Any:
    """As `load`, but a list comes as a sequence that decodes only the items that are read."""
    if stored.file is None:
        if not stored.data.startswith(b"["):
            return load(stored)
        items = _RAW_ITEMS.decode(stored.data)
        return LazySequence(lambda: len(items), lambda position: decode(items[position]))
    path = f"{runtime.current.settings.home}/xcoms/{stored.file}"
    index = path.removesuffix(".json") + ".index"
    if not os.path.exists(index):
        return load(stored)

    def item(position: int) -> Any:
        start, end = _OFFSETS.unpack(_read(index, position * 8, _OFFSETS.size))
        return decode(_read(path, start, end - start - 1))

    size = os.path.getsize(index) // 8 - 1
    return LazySequence(lambda: size, item)


class LazySequence(Sequence[Any]):
    """A sequence whose length and items are fetched when they are asked for."""

    def __init__(self, length: Callable[[], int], item: Callable[[int], Any]) -> None:
        self._length = length
        self._item = item

    def __len__(self) -> int:
        return self._length()

    @overload
    def __getitem__(self, position: int) -> Any: ...
    @overload
    def __getitem__(self, position: slice) -> list[Any]: ...
    def __getitem__(self, position: int | slice) -> Any:
        wanted = range(len(self))[position]
        return self._item(wanted) if isinstance(wanted, int) else [self._item(each) for each in wanted]


def _path(name: str) -> Path:
    return runtime.current.settings.path("xcoms", name)


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)


def _tag(kind: str, data: Any, **more: Any) -> dict[str, Any]:
    return {TAG: kind, "value": data, **more}


def _class_name(value: Any) -> str:
    kind = type(value)
    if "<locals>" in kind.__qualname__:
        raise TypeError(f"{kind.__name__} is defined inside a function, so no other task could rebuild it")
    return f"{kind.__module__}:{kind.__qualname__}"


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return value if _PLAIN.issuperset(map(type, value)) else [_tagged(item) for item in value]
    if isinstance(value, Mapping):
        # As in Airflow, keys become text.
        fields = {key if type(key) is str else str(key): _tagged(item) for key, item in value.items()}
        if len(fields) != len(value):
            raise TypeError("two keys of a dict are the same once they are text")
        return _tag("dict", list(fields.items())) if TAG in fields else fields
    if isinstance(value, enum.Enum):
        return _tagged(value.value)
    if isinstance(value, float):
        return float(value) if isfinite(value) else _tag("float", str(value))
    for types, write in _WRITERS:
        if isinstance(value, types):
            return write(value)
    return _tagged_object(value)


def _tagged_object(value: Any) -> Any:
    if "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic):
        return _tagged(value.item())
    if "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame):
        return _write_frame(value)
    if callable(getattr(value, "serialize", None)) and hasattr(value, "deserialize"):
        version = getattr(value, "__version__", 0)
        return _tag("serialized", _tagged(value.serialize()), type=_class_name(value), version=version)
    if hasattr(type(value), "model_fields"):
        return _tag("model", _tagged(value.model_dump(mode="json", by_alias=True)), type=_class_name(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = {field.name: field.name for field in dataclasses.fields(value) if field.init}
    elif hasattr(type(value), "__attrs_attrs__"):
        names = {field.alias: field.name for field in value.__attrs_attrs__ if field.init}
    else:
        raise TypeError(
            f"a {type(value).__module__}.{type(value).__qualname__} cannot be an XCom; "
            "return plain data, or write it to a file and return the path"
        )
    fields = {argument: _tagged(getattr(value, name)) for argument, name in names.items()}
    return _tag("object", fields, type=_class_name(value))


def _write_frame(frame: Any) -> dict[str, Any]:
    try:
        text = base64.b64encode(frame.to_parquet(engine="pyarrow")).decode()
    except ImportError:
        raise TypeError("a data frame can be an XCom only with pyarrow; run: pip install pyarrow") from None
    if not (back := _read_frame(text)).equals(frame) or not back.columns.equals(frame.columns):
        raise TypeError(
            "this data frame would not come back equal from Parquet; write it to a file and return the path"
        )
    return _tag("frame", text)


def _read_frame(text: str) -> Any:
    return import_module("pandas").read_parquet(io.BytesIO(base64.b64decode(text)), engine="pyarrow")


def _write_datetime(value: dt.datetime) -> dict[str, Any]:
    zone = None if value.tzinfo is None else timezone.zone_of(value.tzinfo)
    return _tag("datetime", dt.datetime.isoformat(value), zone=zone)


def _read_datetime(tagged: dict[str, Any]) -> dt.datetime:
    value = dt.datetime.fromisoformat(tagged["value"])
    if tagged["zone"] is None:
        return value
    # A timestamp would round far dates, such as the 9999-12-31 that warehouses use for "still current".
    zone = timezone.parse_timezone(tagged["zone"])
    fold = int(value.replace(tzinfo=zone).utcoffset() != value.utcoffset())
    return pendulum.DateTime(*value.timetuple()[:6], value.microsecond, zone, fold=fold)


_WRITERS: list[tuple[type | tuple[type, ...], Callable[[Any], Any]]] = [
    (str, str.__str__),
    (int, int),
    (tuple, lambda value: _tag("tuple", _tagged(list(value)))),
    (frozenset, lambda value: _tag("frozenset", _tagged(list(value)))),
    (set, lambda value: _tag("set", _tagged(list(value)))),
    ((bytes, bytearray, memoryview), lambda value: _tag("bytes", base64.b64encode(value).decode())),
    (Sequence, lambda value: _tagged(list(value))),
    (dt.datetime, _write_datetime),
    (dt.date, lambda value: _tag("date", value.isoformat())),
    (dt.time, lambda value: _tag("time", value.isoformat())),
    (dt.timedelta, lambda value: _tag("timedelta", value.total_seconds())),
    (Decimal, lambda value: _tag("decimal", str(value))),
    (uuid.UUID, lambda value: _tag("uuid", str(value))),
    (PurePath, lambda value: _tag("path", str(value))),
]
_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "float": float,
    "tuple": tuple,
    "frozenset": frozenset,
    "set": set,
    "bytes": base64.b64decode,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda seconds: dt.timedelta(seconds=seconds),
    "decimal": Decimal,
    "uuid": uuid.UUID,
    "path": Path,
    "frame": _read_frame,
}


def _untagged(value: Any) -> Any:
    if type(value) is list:
        return [_untagged(item) for item in value]
    if type(value) is not dict:
        return value
    if TAG not in value:
        return {key: _untagged(item) for key, item in value.items()}
    kind, data = value[TAG], _untagged(value["value"])
    if kind == "datetime":
        return _read_datetime(value)
    return _READERS[kind](data) if kind in _READERS else _rebuild(kind, value, data)


def _rebuild(kind: str, tagged: dict[str, Any], data: Any) -> Any:
    module, _, path = tagged["type"].partition(":")
    cls: Any = import_module(module)
    for name in path.split("."):
        cls = getattr(cls, name)
    if kind == "serialized":
        return cls.deserialize(data, tagged["version"])
    if kind == "model":
        return cls.model_validate(data)
    if not (dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")):
        raise TypeError(f"{tagged['type']} is no longer a dataclass")
    return cls(**data)
