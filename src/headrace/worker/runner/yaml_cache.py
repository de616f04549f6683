"""Caches what PyYAML parses and writes while a DAG file loads, by content."""

import io
import pickle
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta, timezone
from functools import partial, wraps
from hashlib import blake2b
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_LOADERS = ("BaseLoader", "SafeLoader", "FullLoader", "CBaseLoader", "CSafeLoader", "CFullLoader")
_DUMPERS = ("SafeDumper", "Dumper", "CSafeDumper", "CDumper")
#: The class attributes of a loader and of a dumper that are compared on their own, by type or tag and by prefix.
_LOADER_TABLES = ("yaml_constructors", "yaml_multi_constructors")
_DUMPER_TABLES = ("yaml_representers", "yaml_multi_representers")
#: Adding to one of these gives the class its own copy.
_TABLES = dict.fromkeys((*_LOADER_TABLES, *_DUMPER_TABLES, "yaml_implicit_resolvers", "yaml_path_resolvers"))
#: A larger result is not cached, since each of the file's jobs is sent them all.
_LARGEST = 1 << 20


class YamlCache:
    """An import finder that wraps `yaml.load` and `yaml.dump_all` as PyYAML is imported.

    The supervisor keeps the results for each DAG file, and sends them only to that file's jobs.
    """

    def __init__(self) -> None:
        #: Pickled results by digest. None while no file is loading.
        self.known: dict[bytes, bytes] | None = None
        self.added: dict[bytes, bytes] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Find PyYAML, and leave every other module to the other finders."""
        spec = PathFinder.find_spec(name, path) if name == "yaml" else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _Patching(spec.loader.path, self._patch)
        return spec

    def _patch(self, yaml: ModuleType) -> None:
        if loaders := {getattr(yaml, name): name for name in _LOADERS if hasattr(yaml, name)}:
            vars(yaml)["load"] = self._caching_load(yaml.load, loaders)
        if dumpers := {getattr(yaml, name): name for name in _DUMPERS if hasattr(yaml, name)}:
            vars(yaml)["dump_all"] = self._caching_dump(yaml.dump_all, dumpers, yaml.Dumper)

    def _caching_load(self, parse: Callable[..., Any], loaders: dict[type, str]) -> Callable[..., Any]:
        original = {loader: _configuration(loader, _LOADER_TABLES) for loader in loaders}

        @wraps(parse)
        def load(stream: Any, *args: Any, **options: Any) -> Any:
            loader = args[0] if args else options.get("Loader")
            if self.known is None or loader not in loaders or not isinstance(stream, str | bytes | io.IOBase):
                return parse(stream, *args, **options)
            text, stream = _read(stream)
            data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
            if not _is_plain(data, original[loader], _configuration(loader, _LOADER_TABLES)):
                return parse(stream, *args, **options)
            kind = f"{loaders[loader]} {type(text).__name__}"
            return self._result(self.known, kind, data, partial(parse, stream, *args, **options))

        return load

    def _caching_dump(self, write: Callable[..., Any], dumpers: dict[type, str], default: type) -> Callable[..., Any]:
        original = {dumper: _configuration(dumper, _DUMPER_TABLES) for dumper in dumpers}

        @wraps(write)
        def dump_all(documents: Any, stream: Any = None, Dumper: Any = default, *args: Any, **options: Any) -> Any:
            work = partial(write, documents, stream, Dumper, *args, **options)
            if self.known is None or stream is not None or Dumper not in dumpers:
                return work()
            data = _PlainPickler.dumps((documents, args, options))
            if data is None or _configuration(Dumper, _DUMPER_TABLES) != original[Dumper]:
                return work()
            return self._result(self.known, dumpers[Dumper], data, work)

        return dump_all

    def _result(self, known: dict[bytes, bytes], kind: str, data: bytes, work: Callable[[], Any]) -> Any:
        key = blake2b(data, digest_size=16, key=kind.encode()).digest()
        if key in known:
            return pickle.loads(known[key])
        result = work()
        if len(pickled := pickle.dumps(result)) <= _LARGEST:
            self.added[key] = pickled
        return result


class _PlainPickler(pickle.Pickler):
    """Takes only built-in values, dates and durations, which PyYAML writes without calling other code."""

    _TIMES = (date, datetime, timedelta, timezone)

    @classmethod
    def dumps(cls, value: object) -> bytes | None:
        """Bytes that show a value's types, order and shared parts, or None if it is not plain."""
        try:
            cls(buffer := io.BytesIO()).dump(value)
        except (pickle.PicklingError, RecursionError):
            return None
        return buffer.getvalue()

    def reducer_override(self, value: object) -> Any:
        if any(value is each or type(value) is each for each in self._TIMES):
            return NotImplemented
        raise pickle.PicklingError


class _Patching(SourceFileLoader):
    def __init__(self, path: str, patch: Callable[[ModuleType], None]) -> None:
        super().__init__("yaml", path)
        self._patch = patch

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._patch(module)


def _read(stream: Any) -> tuple[str | bytes, Any]:
    """A stream's content, and a stream that gives it again under the same name, for error messages."""
    if isinstance(stream, str | bytes):
        return stream, stream
    text = stream.read()
    again = io.StringIO(text) if isinstance(text, str) else io.BytesIO(text)
    again.name = getattr(stream, "name", "<file>")
    return text, again


def _configuration(cls: Any, tables: tuple[str, str]) -> tuple[dict[Any, Any], dict[Any, Any], object]:
    """These tables of a loader or a dumper, and all else that users change to alter what it gives."""
    methods = [vars(each) | _TABLES for each in cls.__mro__[:-1]]
    resolvers = {first: list(each) for first, each in cls.yaml_implicit_resolvers.items()}
    rest = (methods, resolvers, dict(cls.yaml_path_resolvers))
    return dict(getattr(cls, tables[0])), dict(getattr(cls, tables[1])), rest


def _is_plain(data: bytes, original: tuple[Any, ...], now: tuple[Any, ...]) -> bool:
    """Whether parsing runs only PyYAML's own code. Constructors that were added for local tags may go unused."""
    if b"python/" in data or b"%TAG" in data or now[2] != original[2]:
        return False
    added = [tag for was, table in zip(original[:2], now[:2], strict=True) for tag, _ in table.items() ^ was.items()]
    return not added or (b"!" not in data and all(isinstance(tag, str) and tag.startswith("!") for tag in added))
