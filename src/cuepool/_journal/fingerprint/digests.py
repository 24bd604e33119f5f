"""The digest of one value with all that it holds, at a bounded cost."""

from __future__ import annotations

import json
import typing
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from hashlib import sha256
from itertools import chain
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..._values.hashing import NoStableHash, item_hash
from .introspection import (
    MISSING,
    Ownership,
    attribute,
    cell_value,
    class_name,
    closure_of,
    instance_attributes,
    is_a,
    is_named_tuple,
    is_record,
    namespace_of,
    package_of,
)
from .secrets import is_secret, is_secret_name

ATOMS = frozenset({type(None), bool, int, float, str})
MODEL_ATTRIBUTES = ("model", "model_name", "template")

# A unit of cost is a microsecond or two: one container, ten members of one, or some bytes.
_MOST_COST = 2_000_000
_ATOMS_IN_A_UNIT = 10
_BYTES_IN_A_UNIT = 500
_JSON_IN_A_UNIT = 250
_CHUNK = 1000
_COST_WORTH_REMEMBERING = 32
_DEEPEST = 60
_MOST_CALLABLES = 256
_SETTINGS_CLASSES = {"argparse.Namespace", "types.SimpleNamespace"}

_JSON_TYPES = ATOMS | {dict, list, tuple}
_dumps = json.JSONEncoder(check_circular=False, sort_keys=True).encode


def digest_of(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:12]


class Digest(NamedTuple):
    text: str
    cost: float
    # The user's functions and classes in the value, each under a name that is unique in it.
    callables: dict[str, Any]

    @property
    def is_partial(self) -> bool:
        """The value was too large, and counts by its class and length."""
        return self.cost > _MOST_COST


def digest_value(value: object, ownership: Ownership) -> Digest:
    hasher = _Hasher(ownership)
    try:
        text = hasher.text(value)
    except _TooLarge:
        text = f"{class_name(type(value))} {length_of(value)}"
    return Digest(digest_of(text), hasher.cost, hasher.callables)


def length_of(value: Any) -> object:
    """That of a container or an array, and None for anything else."""
    for kind in (dict, list, tuple, set, frozenset, deque, bytearray):
        if is_a(value, kind):
            return kind.__len__(value)
    has_shape = is_frame(value) or _converter_of(value) in (_array, _series)
    return value.shape if has_shape else None


def is_settings(kind: type) -> bool:
    return any(class_name(base) in _SETTINGS_CLASSES for base in kind.__mro__)


def holds_data(value: object) -> bool:
    """Whether it has contents besides its attributes, as a list or an enum's member has."""
    is_container = is_a(value, (list, tuple, set, frozenset, deque)) and not is_named_tuple(
        type(value)
    )
    return is_container or is_a(value, (Enum, PurePath)) or _converter_of(value) is not None


def is_frame(value: object) -> bool:
    return _converter_of(value) is columns_of


def columns_of(frame: Any) -> dict[Any, Any]:
    """A DataFrame's columns by name, and its index under None."""
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        names = [f"{place} {name}" for place, name in enumerate(names)]
    columns = [column.to_numpy() for _, column in frame.items()]
    return {None: frame.index, **dict(zip(names, columns, strict=True))}


def _series(series: Any) -> object:
    return series.index, series.to_numpy()


def _array(array: Any) -> object:
    plain = array.__array__()
    if plain.dtype.hasobject:
        return plain.shape, plain.ravel().tolist()
    return plain.shape, str(plain.dtype), _Bytes(plain.nbytes, lambda: plain.ravel().view("u1"))


class _Bytes(NamedTuple):
    """They are read only if the size is within bounds."""

    size: int
    read: Callable[[], Any]


def _buffer(value: Any) -> _Bytes:
    return _Bytes(memoryview(value).nbytes, lambda: bytes(value))


def _reduced(value: Any) -> object:
    return value.__reduce__()


# What stands for a value of each class or its subclasses. By name, so that nothing is imported.
_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "array.array": _buffer,
    "builtins.bytearray": _buffer,
    "builtins.bytes": _buffer,
    "builtins.float": float.__float__,
    "builtins.int": int.__int__,
    "builtins.range": repr,
    "builtins.slice": _reduced,
    "builtins.str": str.__str__,
    "collections.ChainMap": lambda chain: chain.maps,
    "collections.UserDict": lambda mapping: mapping.data,
    "collections.UserList": lambda sequence: sequence.data,
    "configparser.RawConfigParser": lambda it: {
        name: dict(it.items(name, raw=True)) for name in it
    },
    "fractions.Fraction": lambda value: value.as_integer_ratio(),
    "jinja2.Template": lambda value: value.root_render_func,
    "numpy.ndarray": _array,
    "operator.attrgetter": _reduced,
    "operator.itemgetter": _reduced,
    "operator.methodcaller": _reduced,
    "pandas.DataFrame": columns_of,
    "pandas.Index": lambda index: index.to_numpy(),
    "pandas.RangeIndex": lambda index: (index.start, index.stop, index.step),
    "pandas.Series": _series,
    "polars.DataFrame": lambda frame: {column.name: column for column in frame.get_columns()},
    "polars.Series": lambda series: series.to_list(),
    "pyarrow.Array": lambda array: array.to_pylist(),
    "pyarrow.ChunkedArray": lambda array: array.to_pylist(),
    "pyarrow.Table": lambda table: [table.column_names, table.columns],
    "pydantic.TypeAdapter": lambda adapter: attribute(adapter, "_type"),
    "re.Pattern": lambda pattern: (pattern.pattern, pattern.flags),
    "regex.Pattern": lambda pattern: (pattern.pattern, pattern.flags),
    "zoneinfo.ZoneInfo": lambda zone: zone.key,
}
# Converting these makes an object for each member, so their length is charged first.
_LONG_PACKAGES = ("pandas", "polars", "pyarrow")


def _converter_of(value: object) -> Callable[[Any], object] | None:
    kind: type = type(value)
    return _converter(kind)


@lru_cache(256)
def _converter(kind: type) -> Callable[[Any], object] | None:
    return next(filter(None, map(_CONVERTERS.get, map(class_name, kind.__mro__))), None)


def _is_plain_json(members: Any) -> bool:
    """Whether `json` can write these, which is five times faster than a walk in Python."""
    for _ in range(4 if len(members) >= 16 else 1):
        kinds = set(map(type, members))
        if kinds <= ATOMS or not kinds <= _JSON_TYPES:
            return kinds <= ATOMS
        dicts = [it for it in members if type(it) is dict]
        lists = [it for it in members if type(it) in (list, tuple)]
        if sum(map(len, dicts + lists)) > 100 * _CHUNK:
            break
        if any(type(key) is not str or is_secret_name(key) for key in set().union(*dicts)):
            break
        members = list(chain(*map(dict.values, dicts), *lists))
    return False


class _TooLarge(Exception):
    pass


class _Hasher:
    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self.cost = 0.0
        self.callables: dict[str, Any] = {}
        self._ancestors: dict[int, int] = {}  # the depth of each, by id
        self._known: dict[int, tuple[object, str, bool]] = {}  # by id
        self._opaque_count = 0  # how many parts could not count by value

    def text(self, value: Any) -> str:
        """No value's text is the start of another's."""
        kind = type(value)
        if kind in ATOMS:
            self._charge(len(value) / _BYTES_IN_A_UNIT if kind is str else 0)
            return item_hash(value)
        if id(value) in self._known:
            _, text, is_opaque = self._known[id(value)]
            self._opaque_count += is_opaque
            return text
        if id(value) in self._ancestors or len(self._ancestors) >= _DEEPEST:
            return f"cycle {self._ancestors.get(id(value))};"
        cost, opaque_count = self.cost, self._opaque_count
        self._charge(1)
        self._ancestors[id(value)] = len(self._ancestors)
        text = digest_of(self._contents(value, kind))
        del self._ancestors[id(value)]
        if self.cost - cost >= _COST_WORTH_REMEMBERING:
            self._known[id(value)] = value, text, self._opaque_count > opaque_count
        return f"#{text}"

    def _charge(self, cost: float) -> None:
        self.cost += cost
        if self.cost > _MOST_COST:
            raise _TooLarge

    def _contents(self, value: Any, kind: type) -> str:
        if kind is dict:
            return self._entries(value)
        if kind is list or kind is tuple:
            return kind.__name__ + self._members(value)
        if kind is _Bytes:
            self._charge(value.size / _BYTES_IN_A_UNIT)
            return sha256(value.read()).hexdigest()
        if is_a(value, Enum):
            return "enum" + self._members([attribute(value, it) for it in ("_name_", "_value_")])
        if self._ownership.has_class(kind) or is_settings(kind):
            self._keep(kind.__name__, kind, once=True)
            fields = self._entries(instance_attributes(value))
            return f"{kind.__name__} {fields} {self._data(value, kind)}"
        if is_record(kind):
            return self._library_record(value, kind)
        return self._data(value, kind) or self._opaque(value, kind)

    def _data(self, value: Any, kind: type) -> str | None:
        """The text of a container, an array, a date or the like, and None for any other value."""
        if issubclass(kind, dict) or kind is MappingProxyType:
            return self._entries(value)
        if issubclass(kind, set | frozenset):
            self._charge(len(value))
            return "set" + "".join(sorted(map(self.text, list(value))))
        for base in (list, tuple, deque):
            if issubclass(kind, base) and not is_named_tuple(kind):
                return base.__name__ + self._members(list(base.__iter__(value)))
        if (convert := _converter_of(value)) is not None:
            if package_of(kind.__module__) in _LONG_PACKAGES:
                self._charge(len(value) / _BYTES_IN_A_UNIT * 25)
            return "converted" + self.text(convert(value))
        if package_of(kind.__module__) in ("typing", "types") and typing.get_origin(value):
            origin = typing.get_origin(value).__name__.removesuffix("Type")  # Union, UnionType
            return f"{origin}{self._members(typing.get_args(value))}"
        try:
            return None if is_record(kind) else item_hash(value)
        except NoStableHash:
            return None

    def _members(self, members: Any) -> str:
        self._charge(len(members) / _ATOMS_IN_A_UNIT)
        if len(members) <= _CHUNK:
            return self._chunk(members)
        starts = range(0, len(members), _CHUNK)
        return "".join([digest_of(self._chunk(members[at : at + _CHUNK])) for at in starts])

    def _chunk(self, members: Any) -> str:
        if _is_plain_json(members):
            with suppress(ValueError):  # an integer of thousands of digits
                text = _dumps(members)
                self._charge(len(text) / _JSON_IN_A_UNIT)
                return text
        return "".join([self.text(member) for member in list(members)])

    def _entries(self, mapping: Any) -> str:
        self._charge(len(mapping) / _ATOMS_IN_A_UNIT)
        entries = dict(mapping if type(mapping) is MappingProxyType else dict.items(mapping))
        keys: list[Any] = list(entries)
        if {str}.issuperset(map(type, keys)):
            keys.sort()
            if any(map(is_secret_name, keys[:1000])):
                keys = [key for key in keys if not is_secret(key, entries[key])]
        else:
            keys.sort(key=None if {int}.issuperset(map(type, keys)) else self.text)
        return f"dict{self._members(keys)}:{self._members([entries[key] for key in keys])}"

    def _library_record(self, value: object, kind: type) -> str:
        """Options count by value. One that holds a client, say, is a library's object like any."""
        # Without the Nones, so that a new version of the library may add an option.
        fields = {
            name: part
            for name, part in instance_attributes(value).items()
            if part is not None and not name.startswith("_")
        }
        opaque_count = self._opaque_count
        text = class_name(kind) + self._entries(fields)
        return text if self._opaque_count == opaque_count else self._opaque(value, kind)

    def _opaque(self, value: Any, kind: type) -> str:
        self._opaque_count += 1
        self._charge(3)
        if issubclass(kind, ModuleType):
            name = str(namespace_of(value).get("__name__"))
            if self._ownership.has_module(namespace_of(value)):
                self._keep(name, value, once=True)
            return f"module {name}"
        if issubclass(kind, type):
            if not self._ownership.has_class(value):
                return f"class {class_name(value)}"
            self._keep(value.__name__, value, once=True)
            return f"class {value.__name__}"
        if issubclass(kind, partial | MethodType) or self._ownership.has_function(value):
            name = value.__name__ if kind is FunctionType else kind.__name__
            self._keep(name, value)
            return f"function {name}"
        texts = [attribute(value, name) for name in MODEL_ATTRIBUTES]
        text = class_name(kind) + _dumps([it if type(it) is str else None for it in texts])
        if callable(value) or attribute(value, "__get__") is not MISSING:
            text += self._library_callable(value, kind)
        return text

    def _library_callable(self, value: Any, kind: type) -> str:
        """It counts by its name. One like `per_worker(load)` also by the user's code in it."""
        held: Iterable[tuple[str, Any]] = instance_attributes(value).items()
        if kind is FunctionType:
            held = [(name, cell_value(cell)) for name, cell in closure_of(value).items()]
        held = [*held, ("__wrapped__", attribute(value, "__wrapped__"))]
        is_cuepools = package_of(kind.__module__) == "cuepool"
        for name, part in held:
            if self._ownership.has_callable(part) or (is_cuepools and callable(part)):
                self._keep(name, part)
        name, receiver = attribute(value, "__name__"), attribute(value, "__self__")
        text = f"{package_of(attribute(value, '__module__'))}.{name if type(name) is str else ''}"
        is_bound = receiver is not MISSING and not is_a(receiver, ModuleType | property)
        return text + (self.text(receiver) if is_bound else "")

    def _keep(self, name: str, value: object, *, once: bool = False) -> None:
        if len(self.callables) >= _MOST_CALLABLES or (once and self.callables.get(name) is value):
            return
        while name in self.callables:
            name += "'"
        self.callables[name] = value
