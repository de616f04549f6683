"""A digest of code and values, which differs whenever they do. Values of unknown content are refused."""

import dataclasses
import dis
import enum
import hashlib
import inspect
import io
import logging
import re
import sys
from abc import ABC
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property, partial
from importlib import import_module, util
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Generic

from headrace.sdk.core import loading
from headrace.sdk.data.encoding import Writer

_PLAIN = frozenset({str, int, float, complex, bool, type(None), type(Ellipsis), range})
#: Names through which code reads inputs that are not its arguments.
HIDDEN_INPUTS = frozenset({"get_current_context", "xcom_pull", "Variable"})
_READS_HIDDEN_INPUT = "reads an input that is not an argument"
#: Bases that give an instance no content of its own.
_EMPTY_BASES = frozenset({object, ABC, Generic})
#: What Python, dataclasses and enums put in a class, which adds nothing to the rest of it.
_BOOKKEEPING = re.compile(
    r"__(module|dict|weakref|doc|firstlineno|static_attributes|annotations|orig_bases|parameters|dataclass_\w+)__"
    r"|__(annotate|annotate_func|annotations_cache|classdictcell)__|_abc_impl|_value2member_map_|_unhashable_values_\w*"
)


class Unkeyable(Exception):
    """A value cannot be hashed. `name` is the nearest variable that refers to it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason


class _HiddenInput(Exception):
    """One of `HIDDEN_INPUTS` was met under another name."""


class Fingerprint(io.RawIOBase):
    """Hashes values and, as a file, the bytes of their tables. Arguments and globals in `ignored` are left out."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = ignored
        self._digest = hashlib.sha256(sys.implementation.cache_tag.encode())
        self._size = 0
        #: Each is held, so that no other object can take its id.
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, name: str, value: Any) -> None:
        """Add a named value to the hash."""
        if name not in self._ignored:
            self._text(name)
            try:
                self._value(value)
            except TypeError:
                raise Unkeyable(name, f"is or holds something of unknown content ({type(value).__name__})") from None
            except RecursionError:
                raise Unkeyable(name, "holds itself, or is nested hundreds of levels deep") from None
            except _HiddenInput:
                raise Unkeyable(name, _READS_HIDDEN_INPUT) from None

    def hexdigest(self) -> str:
        """Return the hash of everything added."""
        return self._digest.hexdigest()

    def write(self, data: Any) -> int:
        """Add bytes to the hash."""
        self._digest.update(data)
        self._size += (size := memoryview(data).nbytes)
        return size

    def writable(self) -> bool:
        """Always true."""
        return True

    def tell(self) -> int:
        """Return the number of bytes hashed."""
        return self._size

    def _text(self, *parts: object) -> None:
        self.write(ascii(parts).encode())

    def _is_new(self, value: object) -> bool:
        count = len(self._seen)
        number, _ = self._seen.setdefault(id(value), (count, value))
        self._text(number)
        return number == count

    def _value(self, value: Any) -> None:
        kind = type(value)
        if kind in _PLAIN or (kind in (list, tuple) and _PLAIN.issuperset(map(type, value))):
            self._text(value)
        elif kind in (list, tuple, dict):
            self._text(kind.__name__, len(value))
            for item in value.items() if kind is dict else value:
                self._value(item)
        elif kind in (set, frozenset):
            self._value((kind.__name__, sorted(value, key=repr)))
        elif isinstance(value, ModuleType):
            # Code that is handed a module may use any part of it.
            self._module(value.__name__, {name for name in vars(value) if not name.startswith("__")})
        elif isinstance(value, CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_argcount, value.co_kwonlyargcount)
            self._value((value.co_code, value.co_exceptiontable, value.co_consts, value.co_flags, names))
        elif isinstance(value, type | FunctionType):
            if value.__name__ in HIDDEN_INPUTS.difference(self._ignored) and value.__module__.startswith("headrace."):
                raise _HiddenInput
            if self._is_new(value):
                self._class(value) if isinstance(value, type) else self._function(value)
        else:
            self._value(kind)
            self._object(value)

    def _object(self, value: Any) -> None:
        match value:
            case logging.Logger():
                pass
            case re.Pattern():
                self._text(value.pattern, value.flags)
            case enum.Enum():
                self._value((value.name, value.value))
            case partial():
                self._value((value.func, value.args, value.keywords))
            case MethodType():
                self._value((value.__func__, value.__self__))
            case BuiltinFunctionType():
                self._value((value.__name__, value.__self__))
            case property():
                self._value((value.fget, value.fset))
            case cached_property():
                self._value(value.func)
            case _ if type(value).__name__ == "ufunc":
                self._text(value.__name__)
            case _ if _is_users(type(value).__module__):
                if self._is_new(value):
                    self._users_instance(value)
            case _ if (callable(value) or isinstance(value, classmethod)) and hasattr(value, "__wrapped__"):
                self._value(value.__wrapped__)
            case _:
                self._content(value)

    def _users_instance(self, value: Any) -> None:
        kinds = type(value).__mro__
        slots = [each for kind in kinds for each in vars(kind).values() if isinstance(each, MemberDescriptorType)]
        names = [slot.__name__ for slot in slots if _is_users(slot.__objclass__.__module__)]
        self._value({name: getattr(value, name) for name in names if hasattr(value, name)})
        self._value(getattr(value, "__dict__", None))
        if not all(kind in _EMPTY_BASES or _is_users(kind.__module__) for kind in kinds):
            self._content(value)

    def _content(self, value: Any) -> None:
        """Hash the content of a library's type. As an XCom, a container would lose the types of the keys within it."""
        if isinstance(value, Mapping):
            self._value((dict(value), getattr(value, "default_factory", None)))
        elif isinstance(value, list | tuple | deque):
            self._value(list(value))
        else:
            self.write(Writer(lambda: self).encode(value))  # type: ignore[arg-type, return-value]

    def _class(self, kind: type) -> None:
        self._text(kind.__qualname__)
        if not _is_users(kind.__module__):
            self._text(kind.__module__, _version(kind.__module__.partition(".")[0]))
            return
        self._value(kind.__bases__)
        is_dataclass = dataclasses.is_dataclass(kind)
        for field in dataclasses.fields(kind) if is_dataclass else ():
            self._text(field.name, field.init, field.compare, field.repr, vars(kind).get("__dataclass_params__"))
            self.add(
                field.name, [each for each in (field.default, field.default_factory) if each is not dataclasses.MISSING]
            )
        for name, member in vars(kind).items():
            is_generated = (
                isinstance(member, FunctionType) and inspect.unwrap(member).__code__.co_filename == "<string>"
            )
            if (is_dataclass and is_generated) or type(member).__name__ in ("member_descriptor", "_tuplegetter"):
                self._text(name)
            elif not _BOOKKEEPING.fullmatch(name):
                self.add(name, member)

    def _function(self, function: FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not _is_users(module):
            self._text(module, code.co_qualname, _version(module.partition(".")[0]))
            # A library's decorator is known by its version, and the function within it by its code.
            self._value(getattr(function, "__wrapped__", None) or [cell.cell_contents for cell in cells.values()])
            # What `singledispatch` may call in its place.
            self._value(getattr(function, "registry", None))
            return
        self._value((code, function.__defaults__, function.__kwdefaults__, vars(function)))
        steps = list(_instructions(code))
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        for name in sorted(names.intersection(HIDDEN_INPUTS).difference(self._ignored)):
            raise Unkeyable(name, _READS_HIDDEN_INPUT)
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        outer = {name: function.__globals__[name] for name in sorted(used & function.__globals__.keys())}
        outer |= {name: cell.cell_contents for name, cell in cells.items()}
        for name, value in outer.items():
            self._member(name, value, names)
        for position, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                # Its level and its list of names are loaded just before.
                level, wanted = steps[position - 2].argval, steps[position - 1].argval
                self._import(
                    util.resolve_name("." * level + step.argval, function.__globals__.get("__package__")),
                    wanted or (),
                    names,
                )

    def _import(self, module: str, wanted: Collection[str], names: set[str]) -> None:
        top = module.partition(".")[0]
        if top in self._ignored:
            return
        if top not in sys.modules and not util.find_spec(top):
            raise Unkeyable(top, "is a module that cannot be found until the task runs")
        if _is_users(top):
            __import__(module, fromlist=list(wanted))
        self._module(module if wanted else top, names)

    def _member(self, name: str, value: Any, names: set[str]) -> None:
        if isinstance(value, ModuleType) and name not in self._ignored:
            self._module(value.__name__, names)
        else:
            self.add(name, value)

    def _module(self, name: str, used: set[str]) -> None:
        """A library's version. Of a user's module, the source, and the members that the code may name."""
        top = name.partition(".")[0]
        if not _is_users(top):
            self._text(name, _version(top))
            return
        members = vars(import_module(name))
        if self._is_new(sys.intern(f"{name} {sorted(used)}")):
            self._value(Path(members["__file__"]).read_bytes() if members.get("__file__") else None)
            for each in sorted(used & members.keys()):
                self._member(each, members[each], used)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_users(module: str) -> bool:
    """Whether a module is not Python's, Headrace's or an installed package's. A library is not imported to tell."""
    top = module.partition(".")[0]
    if top in ("headrace", "airflow"):
        return False
    if top in sys.modules:
        found = sys.modules[top]
        places = [getattr(found, "__file__", None), *getattr(found, "__path__", ())]
    else:
        spec = util.find_spec(top)
        places = [spec.origin if spec.has_location else None, *(spec.submodule_search_locations or ())] if spec else []
    found_at = [place for place in places if place]
    # Code that lies among the packages and has no version can be known only by reading it.
    return top == "__main__" or any(map(loading.is_users_file, found_at)) or (bool(found_at) and _version(top) == [])


@cache
def _version(library: str) -> object:
    from importlib import metadata

    if library in sys.stdlib_module_names:
        return None
    try:
        return metadata.version("headrace" if library == "airflow" else library)
    except metadata.PackageNotFoundError:
        return sorted(map(metadata.version, metadata.packages_distributions().get(library, ())))
