"""Which code is known to reach outside the process only in ways that the tracer sees."""

import sys
from itertools import accumulate
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

#: Packages and modules whose Python code is followed call by call. Any other might use native code that a profiler
#: cannot see.
_FOLLOWED = sys.stdlib_module_names | set(
    """airflow headrace absql cosmos dagfactory gusty

    cron_descriptor croniter dateutil pendulum pytz tzdata tzlocal

    decouple dotenv jinja2 markupsafe omegaconf ruamel.yaml simplejson toml tomli tomlkit yaml

    annotated_types attr attrs cattrs cerberus dacite jsonschema jsonschema_specifications marshmallow msgspec pydantic
    pydantic_core pydantic_settings referencing

    aenum deepmerge deprecated inflection mergedeep packaging six slugify sqlparse structlog tenacity
    text_unidecode typing_extensions typing_inspection upath wrapt

    fsspec.config fsspec.core fsspec.dircache fsspec.implementations.local fsspec.registry fsspec.spec fsspec.utils

    botocore.config docker.types google.api_core.retry google.cloud.bigquery.schema kubernetes""".split()  # noqa: SIM905
)
#: Native modules, classes and functions that only compute, or whose file access the tracer records.
_PURE = frozenset(
    """_abc _ast _bisect _blake2 _codecs _collections _contextvars _csv _datetime _decimal _functools _hashlib _heapq
    _io _json _locale _md5 _operator _sha1 _sha2 _sha256 _sha3 _sha512 _sre _stat _string _struct _symtable _tokenize
    _typing _warnings _weakref abc array ast binascii builtins cmath collections contextvars datetime decimal functools
    io itertools math operator re types typing unicodedata weakref zlib zoneinfo _zoneinfo pwd _elementtree xml.etree

    markupsafe._speedups msgspec orjson _pendulum pendulum._pendulum _pydantic_core pydantic_core rpds
    simplejson._speedups yaml._yaml

    _socket.gethostname _thread.RLock _thread._local _thread.allocate_lock _thread.get_ident _thread.lock
    os.stat_result posix.DirEntry posix.ScandirIterator posix._path_normpath posix._path_splitroot_ex posix.cpu_count
    posix.fspath posix.getcwd posix.geteuid posix.getuid posix.listdir posix.putenv posix.scandir posix.uname
    posix.unsetenv time.struct_time
    sys._getframe sys._getframemodulename sys.audit sys.exc_info sys.exception sys.getdefaultencoding
    sys.getfilesystemencodeerrors sys.getfilesystemencoding sys.getrecursionlimit sys.intern""".split()  # noqa: SIM905
)
#: All their methods only compute.
PLAIN_TYPES = frozenset({dict, frozenset, list, set, str, tuple})
_CLOCK, _RANDOM = "reads the clock", "draws random numbers"
#: The exceptions to `_PURE`, and the plain words for what is often met.
_IMPURE = {
    **dict.fromkeys(("datetime.datetime.now", "datetime.datetime.utcnow", "datetime.date.today", "time"), _CLOCK),
    **dict.fromkeys(("_random", "posix.urandom", "posix.getrandom"), _RANDOM),
    "time.sleep": "sleeps",
    "_socket": "uses the network",
    "_thread.start_new_thread": "starts a thread",
    "builtins.input": "reads standard input",
    "builtins.breakpoint": "starts a debugger",
    "operator.methodcaller": "calls operator.methodcaller",
    "posix.DirEntry.inode": "calls DirEntry.inode",
    "posix.DirEntry.stat": "calls DirEntry.stat",
}
_DESCRIPTORS = (MethodDescriptorType, ClassMethodDescriptorType, WrapperDescriptorType, MethodWrapperType)


def is_followed(module: str) -> bool:
    """Whether the tracer sees all that the Python code of this installed module does."""
    return not _FOLLOWED.isdisjoint(accumulate(module.split("."), "{}.{}".format))


def effect_of(name: str) -> str | None:
    """What calling the native function or class of this dotted name does, or None if it is safe."""
    parts = name.split(".")
    for length in range(len(parts), 0, -1):
        if (prefix := ".".join(parts[:length])) in _IMPURE:
            return _IMPURE[prefix]
        if prefix in _PURE and parts[-1] != "__call__":
            return None
    return f"calls {name}"


def native_names(value: Any) -> list[str]:
    """The native code that calling a value enters directly. Python code is left to the profiler."""
    if type(value) is FunctionType:
        return []
    if type(value) is MethodType:
        return native_names(value.__func__)
    if issubclass(type(value), BuiltinFunctionType):
        return [builtin_name(value)]
    if type(value) in _DESCRIPTORS:
        return [f"{_dotted(value.__objclass__)}.{value.__name__}"]
    if issubclass(type(value), type):
        return [_dotted(cls) for cls in value.__mro__ if _has_native(cls, "__new__") or _has_native(cls, "__init__")]
    caller = next(cls for cls in type(value).__mro__ if "__call__" in vars(cls))
    if not _has_native(caller, "__call__"):
        return []
    is_function = "cython_function" in caller.__name__
    return [f"{value.__module__}.{value.__qualname__}" if is_function else _dotted(caller)]


def builtin_name(function: Any) -> str:
    """The dotted name of a built-in function, or of a built-in method after the class that defines it."""
    owner, name = function.__self__, function.__name__
    if issubclass(type(owner), ModuleType):
        return f"{owner.__name__}.{name}"
    classes = (*(owner.__mro__ if issubclass(type(owner), type) else ()), *type(owner).__mro__)
    if cls := next((cls for cls in classes if _has_native(cls, name)), None):
        return f"{_dotted(cls)}.{name}"
    # A static method does not say whose it is.
    return f"{'builtins' if name == 'maketrans' else function.__module__}.{function.__qualname__}"


def _has_native(cls: type, name: str) -> bool:
    found: Any = vars(cls).get(name)
    found = found.__func__ if type(found) in (staticmethod, classmethod) else found
    return found is not None and type(found) is not FunctionType


def _dotted(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
