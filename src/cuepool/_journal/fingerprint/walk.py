"""Goes from a job's function to all that it uses, and hashes each part under a path of its own.

Small objects and dicts are split into parts, so that an error can name the one that changed, and so
that a counter in one does not hide the rest. Only parts that two walks share are compared. So a
part's digest must change if its children's paths do, and must not depend on what the code names.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from enum import Enum
from functools import partial, partialmethod
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

from .bytecode import Usage, analyse
from .digests import (
    ATOMS,
    MODEL_ATTRIBUTES,
    Digest,
    columns_of,
    digest_of,
    digest_value,
    holds_data,
    is_frame,
    is_settings,
    length_of,
)
from .introspection import (
    MISSING,
    Ownership,
    attribute,
    cell_value,
    class_attribute,
    closure_of,
    instance_attributes,
    is_a,
    is_named_tuple,
    is_record,
    namespace_of,
    package_of,
)
from .secrets import is_secret

T = TypeVar("T")

# The most members that are split into parts, in a container and in those nested in it.
_WIDTHS = (48, 16, 8)
_MOST_PARTS = 10_000
_DEEPEST = 30
_MOST_VISITS = 3  # to one object under one name
_LARGE_COST = 1000
_SET_UP_METHODS = {"__init__", "__new__", "__post_init__", "__init_subclass__", "__del__"}
_GROWING = (list, dict, set, deque, defaultdict, Counter, OrderedDict)
_WHERE_IT_IS = {"__name__", "__package__", "__file__"}
_PLAIN_BASES = {"builtins", "abc", "typing", "enum"}
_FIELD_OPTIONS = (
    *("annotation", "type", "default", "default_factory", "alias", "title", "description"),
    *("examples", "json_schema_extra", "metadata"),
)


class Place(NamedTuple):
    path: str  # the same in every run. The file has its hash, since a dict's key may be in it.
    label: str  # for people, as in `settings.model`
    name: str | None = None  # what the code calls it
    depth: int = 0
    nesting: int = 0  # in containers, since the last variable or attribute
    holder: str | None = ""  # what the code calls the object that holds it; "" for a variable

    @property
    def key(self) -> str:
        return digest_of(self.path)

    def attribute(self, name: str) -> Place:
        path, label = f"{self.path}.{name}", f"{self.label}.{name}"
        return Place(path, label, name, self.depth + 1, 0, self.name)

    def variable(self, step: object, name: str) -> Place:
        return Place(f"{self.path}<{step}>", name, name, self.depth + 1)

    def member(self, step: object, shown: str, name: str | None = None) -> Place:
        path, label = f"{self.path}[{step}]", f"{self.label}[{shown}]"
        return Place(path, label, name, self.depth + 1, self.nesting + 1, self.name)

    def aspect(self, step: str) -> Place:
        return Place(f"{self.path}({step})", self.label, None, self.depth + 1, self.nesting)


class Part(NamedTuple):
    label: str
    digest: str  # for a path, two with a space between: matching either will do
    name: str | None  # the variable or attribute that holds it, or "[]"; None if it is mutable


@dataclass
class Survey:
    """What all walks of one job share."""

    ownership: Ownership
    ignored: Collection[str]
    volatile: set[str]  # the keys of the parts that do not count
    known: Collection[str]  # the keys of the parts that are stored
    usage: Usage = field(default_factory=Usage)
    # What was computed for each large value, with the value and its length then, by id.
    large: dict[int, tuple[object, object, Any]] = field(default_factory=dict)


class Walk:
    def __init__(self, survey: Survey, fn: object, label: str) -> None:
        self._survey = survey
        self._ownership = survey.ownership
        self._usage = survey.usage
        self._attributes_of: dict[str, set[str]] = {}
        for owner, name in survey.usage.pairs:
            self._attributes_of.setdefault(owner, set()).add(name)
        self.values: dict[str, Part] = {}
        self.code: dict[str, Part] = {}
        self.usage = Usage()  # that of the code which this walk came to
        self.too_large: list[str] = []
        self.unused_counters: set[str] = set()  # keys
        # Quick ways to see a change: a getter with the object it gave, a container with its length.
        self.references: list[tuple[Callable[[], object], object]] = []
        self.lengths: list[tuple[Sized, int]] = []
        self._scopes: dict[int, str] = {}  # the path by which each module was first reached
        self._visited_paths: set[str] = set()
        self._visits: Counter[tuple[int, str | None]] = Counter()
        self._queue: deque[tuple[object, Place]] = deque([(fn, Place("", label))])
        self._visit_queued()
        self._methods_of_items()
        self._visit_queued()

    def _visit_queued(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _visit(self, value: Any, place: Place, read: Callable[[], object] | None = None) -> None:
        """`read` gets the value again from where it is held."""
        if place.path in self._visited_paths or self._is_left_out(value, place):
            return
        self._visited_paths.add(place.path)
        if self._is_unused_counter(value, place):
            self.unused_counters.add(place.key)
            return
        if read is not None and self._name_to_assign(place) in self._usage.assigned:
            self.references.append((read, value))
        if type(value) is FunctionType and value.__dict__.keys() >= {"dispatch", "registry"}:
            # It is from `functools.singledispatch`.
            self._visit(list(value.__dict__["registry"].values()), place.aspect("registry"))
        value = self._ownership.unwrap(value)
        kind = type(value)
        if kind in ATOMS or value is MISSING:
            self._atom(value, place)
        elif self._ownership.has_function(value):
            self._function(value, place)
        elif place.depth > _DEEPEST or len(self.values) > _MOST_PARTS:
            self._whole(value, place.aspect("whole"), follow=False)
        elif kind is MethodType:
            self._method(value, place)
        elif is_a(value, partial | partialmethod):
            self._partial(value, place)
        elif is_a(value, type) and self._ownership.has_class(value):
            self._class(value, place)
        elif is_a(value, ModuleType) and self._ownership.has_module(namespace_of(value)):
            self._module(value, place)
        elif self._ownership.has_class(kind) or is_settings(kind):
            self._instance(value, place, set())
        elif is_a(value, dict):
            self._dict(value, place)
        elif kind in (list, tuple):
            self._sequence(value, place)
        elif is_a(value, PurePath):
            self._atom(value, place)
        elif is_frame(value) and len(value.columns) <= _WIDTHS[0]:
            self._table(value, place)
        else:
            self._whole(value, place)

    def _is_left_out(self, value: object, place: Place) -> bool:
        survey = self._survey
        is_ignored = place.name in survey.ignored or place.label in survey.ignored
        return is_ignored or is_secret(place.name, value) or place.key in survey.volatile

    def _is_unused_counter(self, value: Any, place: Place) -> bool:
        """Whether it is zero or empty, and the code adds to it.

        A count of rare errors may first change where no walk sees it, as just before a kill.
        """
        is_grown = (place.holder, place.name) in self._usage.grown
        return is_grown and type(value) in (int, float, *_GROWING) and not value

    def _is_new(self, value: object, place: Place) -> bool:
        """Bounds the walk where objects refer to each other."""
        self._visits[id(value), place.name] += 1
        return self._visits[id(value), place.name] <= _MOST_VISITS

    @staticmethod
    def _name_to_assign(place: Place) -> str | None:
        return "[]" if place.nesting else place.name

    def _shape(self, place: Place, *facts: object) -> None:
        """Add the part for something whose contents are parts of their own."""
        part = Part(place.label, digest_of(ascii(facts)), self._name_to_assign(place))
        self.values[place.key] = part

    # Values

    def _atom(self, value: Any, place: Place) -> None:
        if type(value) is str and "{" in value:
            self.usage.add_text(value)
        digest = "missing" if value is MISSING else self._digest(value).text
        if _is_absolute_path(value):  # such as the script's folder, which may move with the script
            script = self._ownership.namespace.get("__file__")
            folder = os.path.dirname(script) if type(script) is str else ""
            if os.path.splitdrive(value)[0] == os.path.splitdrive(os.path.abspath(folder))[0]:
                digest += " " + digest_of(os.path.relpath(value, folder or os.curdir))
        self.values[place.key] = Part(place.label, digest, self._name_to_assign(place))

    def _whole(self, value: object, place: Place, *, follow: bool = True) -> None:
        self._watch_length(value)
        self._add(self._digest(value), place, follow=follow)

    def _watch_length(self, value: Any) -> None:
        if type(value) in _GROWING:
            self.lengths.append((value, len(value)))

    def _add(self, digest: Digest, place: Place, *, follow: bool = True) -> None:
        self.values[place.key] = Part(place.label, digest.text, None)
        if digest.is_partial:
            self.too_large.append(place.label)
        for name, part in digest.callables.items():
            if follow or type(part) is FunctionType:
                self._visit(part, place.aspect(name))

    def _digest(self, value: object) -> Digest:
        def compute() -> tuple[Digest, float]:
            digest = digest_value(value, self._ownership)
            return digest, digest.cost

        return self._once_if_large(value, compute)

    def _once_if_large(self, value: object, compute: Callable[[], tuple[T, float]]) -> T:
        known = self._survey.large.get(id(value))
        if known is not None and known[1] == length_of(value):
            return known[2]  # type: ignore[no-any-return]
        result, cost = compute()
        if cost >= _LARGE_COST:
            self._survey.large[id(value)] = value, length_of(value), result
        return result

    def _width(self, place: Place) -> int:
        return _WIDTHS[place.nesting] if place.nesting < len(_WIDTHS) else -1

    def _sequence(self, value: Any, place: Place) -> None:
        is_short = len(value) <= self._width(place)
        if not is_short or all(type(it) in ATOMS and not _is_absolute_path(it) for it in value):
            self._whole(value, place)
            return
        members = list(value)
        self.values[place.key] = Part(place.label, digest_of(f"sequence {len(members)}"), None)
        self._watch_length(value)
        for position, member in enumerate(members):
            self._visit(member, place.member(position, str(position)))

    def _dict(self, value: Any, place: Place) -> None:
        """If its keys change as the job runs, the entries that it had at first still count."""
        self._shape(place, "dict")
        keys_place, width = place.aspect("keys"), max(self._width(place), 0)
        first = list(islice(dict.keys(value), width))
        if keys_place.key in self._survey.volatile:
            first = [key for key in first if self._entry(place, key).key in self._survey.known]
        elif len(first) < dict.__len__(value):
            first = []
            self._whole(value, keys_place)
        else:
            self._watch_length(value)
            plain = {key: None for key in first if not is_secret(key, dict.get(value, key))}
            self._add(digest_value(plain, self._ownership), keys_place)
        named = sorted(key for key in self._usage.strings if dict.__contains__(value, key))
        for key in first + (named if self._is_new(value, place) else []):
            read = partial(dict.get, value, key, MISSING)
            self._visit(read(), self._entry(place, key), read)

    def _entry(self, place: Place, key: object) -> Place:
        step = digest_value(key, self._ownership).text
        if type(key) is not str:
            return place.member(step, "...")
        # A key that the code does not spell out may be data, or a secret.
        is_shown = key in self._usage.strings or (key.isidentifier() and len(key) <= 20)
        return place.member(step, repr(key) if is_shown else "...", key)

    def _table(self, value: object, place: Place) -> None:
        """A DataFrame counts by column, since the function may write its results to one."""

        def compute() -> tuple[dict[Any, Digest], float]:
            columns = columns_of(value)
            digests = {name: digest_value(it, self._ownership) for name, it in columns.items()}
            return digests, sum(digest.cost for digest in digests.values())

        digests = self._once_if_large(value, compute)
        self._shape(place, "table")
        self._visit_whole(set(digests), place.aspect("keys"))
        for name, digest in digests.items():
            column = place.attribute("index") if name is None else self._entry(place, name)
            if not self._is_left_out(None, column):
                self._add(digest, column)

    # Code

    def _function(self, fn: FunctionType, place: Place) -> None:
        code = fn.__code__
        digest, usage = analyse(code)
        self.usage.add(usage)
        if not self._usage.attributes.isdisjoint({"__doc__", "getdoc"}):
            self._visit(inspect.cleandoc(fn.__doc__ or ""), place.attribute("__doc__"))
        name = code.co_qualname.rpartition("<locals>.")[2]
        self.code[place.key] = Part(name, digest, self._name_to_assign(place))
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        last = reversed(parameters[: code.co_argcount])
        defaults = dict(zip(last, reversed(fn.__defaults__ or ()), strict=False))
        defaults |= fn.__kwdefaults__ or {}
        self._shape(place, "function", [it in defaults for it in parameters])
        self._globals(fn.__globals__, usage, place)
        if place.depth > _DEEPEST or not self._is_new(fn, place):
            return
        for position, parameter in enumerate(parameters):
            if parameter in defaults:
                self._visit(defaults[parameter], place.variable(position, parameter))
        for variable, cell in closure_of(fn).items():
            if variable not in ("__class__", "__classdict__"):  # the compiler adds these
                read = partial(cell_value, cell)
                self._visit(read(), place.variable(variable, variable), read)
        self._held(fn.__dict__, self._attributes_of.get(place.name or "", ()), place)

    def _globals(self, namespace: dict[str, Any], usage: Usage, place: Place) -> None:
        """They are queued, so that a long chain of calls makes no deep recursion."""
        scope = self._scopes.setdefault(id(namespace), place.key)
        for name in sorted(usage.globals - _WHERE_IT_IS):
            variable = Place(f"{scope}:{name}", name, name)
            value = namespace.get(name, MISSING)
            if name in self._usage.assigned and not self._is_left_out(value, variable):
                self.references.append((partial(namespace.get, name, MISSING), value))
            self._queue.append((value, variable))
        for level, name in sorted(usage.imports):
            package = str(namespace.get("__package__")).rsplit(".", max(level - 1, 0))[0]
            module = f"{package}.{name}".rstrip(".") if level else name
            self._import(module, Place(f"{scope} import {level} {name}", module))

    def _import(self, name: str, place: Place) -> None:
        """A module that a function imports. If it is not yet loaded, all of its code counts."""
        if name in sys.modules:
            if self._ownership.has_module(namespace_of(sys.modules[name])):
                self._queue.append((sys.modules[name], place))
            return
        folders, spec = sys.path, None
        for step in name.split("."):
            if (spec := PathFinder.find_spec(step, folders)) is None:
                return
            folders = list(spec.submodule_search_locations or ())
        if spec and spec.origin and self._ownership.has_file(name, spec.origin):
            code = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
            if code is not None and not self._is_left_out(None, place):
                self.code[place.key] = Part(name, analyse(code)[0], None)

    def _method(self, method: MethodType, place: Place) -> None:
        self._shape(place, "method")
        self._visit(method.__func__, place.aspect("function"))
        receiver, at = method.__self__, place.variable("self", "self")
        if not self._ownership.has_callable(method.__func__):
            self._visit(receiver, at._replace(label=place.label, name=None))
        elif self._ownership.has_class(type(receiver)) and not self._is_left_out(receiver, at):
            self._instance(receiver, at, self._receiver_names(method.__func__))
        else:
            self._visit(receiver, at._replace(label="cls", name="cls"))

    def _partial(self, value: Any, place: Place) -> None:
        names = sorted(name for name, part in value.keywords.items() if not is_secret(name, part))
        self._shape(place, "partial", len(value.args), names)
        if not self._is_new(value, place):
            return
        self._visit(value.func, place.aspect("function"))
        fn = self._ownership.unwrap(value.func)
        parameters = _parameters(fn)[type(fn) is MethodType :]
        for position, part in enumerate(value.args):
            name = parameters[position] if position < len(parameters) else f"args[{position}]"
            self._visit(part, place.variable(position, name))
        for name in names:
            self._visit(value.keywords[name], place.variable(name, name))

    def _module(self, module: ModuleType, place: Place) -> None:
        self._shape(place, "module")
        if self._is_new(module, place):
            names, _ = self._names({place.name})
            self._held(namespace_of(module), names - _WHERE_IT_IS, place)

    def _held(self, namespace: dict[str, Any], names: Iterable[str], place: Place) -> None:
        for name in sorted(namespace.keys() & names):
            read = partial(namespace.get, name, MISSING)
            self._visit(read(), place.attribute(name), read)

    # Classes and their instances

    def _names(self, variables: set[str | None]) -> tuple[set[str], bool]:
        """The attributes that code may read from an object in these, and whether it escapes."""
        usage = self._usage
        direct = {name for it in variables for name in self._attributes_of.get(it or "", ())}
        # Code that never has the variable's name gets the object by other means, such as **kwargs.
        is_named = direct or variables & {"self", "cls"}
        if is_named and None not in variables and usage.escaping.isdisjoint(variables):
            return direct, False
        is_dynamic = not usage.globals.isdisjoint({"getattr", "hasattr", "attrgetter"})
        return usage.attributes | (usage.strings if is_dynamic else set()), True

    def _class(self, kind: type, place: Place) -> None:
        self._shape(place, "class", kind.__name__, [base.__name__ for base in kind.__bases__])
        if not self._is_new(kind, place):
            return
        at = place._replace(label=kind.__name__)
        if schema := _schema(kind):
            self._visit_whole(schema, at.aspect("fields"))
        members = self._members(kind)
        names, escapes = self._used(kind, members, {place.name}, members)
        for name in sorted(names.union(_SET_UP_METHODS if escapes else ()) & members.keys()):
            self._definitions(kind, members[name], at.attribute(name))

    def _visit_whole(self, value: object, place: Place) -> None:
        if not self._is_left_out(value, place):
            self._add(self._digest(value), place)

    def _instance(self, value: Any, place: Place, receivers: set[str | None]) -> None:
        kind, held = type(value), instance_attributes(value)
        self._shape(place, "instance", kind.__name__)
        if not self._is_new(value, place):
            return
        if is_a(value, dict):
            self._dict(value, place.aspect("data"))
        elif holds_data(value):
            self._visit_whole(value, place.aspect("data"))
        members = self._members(kind)
        variables = receivers or {place.name}
        names, escapes = self._used(kind, members, variables, held)
        reads_all = "__dict__" in names or (escapes and "vars" in self._usage.globals)
        if reads_all or (escapes and is_record(kind)):
            names |= held.keys()
            self._visit_whole(
                {name for name, part in held.items() if not is_secret(name, part)},
                place.aspect("keys"),
            )
        # One that is not yet set is a part too, so that setting it is seen as a change.
        expected = {name for it in variables for name in self._attributes_of.get(it or "", ())}
        if escapes and not self._usage.globals.isdisjoint({"getattr", "hasattr"}):
            expected |= {name for name in self._usage.strings if name.isidentifier()}
        for name in sorted((names | expected) - _SET_UP_METHODS):
            read, at = partial(attribute, value, name), place.attribute(name)
            if members and ("self", name) in self._usage.grown:
                at = at._replace(holder="self")
            if name in held:
                self._visit(held[name], at, read if read() is held[name] else None)
            elif name in members:
                self._definitions(kind, members[name], at)
            elif name in expected and read() is MISSING:
                self._visit(MISSING, at, read)

    def _members(self, kind: type) -> dict[str, list[Any]]:
        """What the user's classes among its bases define under each name, the nearest first."""
        members: dict[str, list[Any]] = {}
        for base in filter(self._ownership.has_class, kind.__mro__):
            for name, member in list(base.__dict__.items()):
                if name.startswith("__annotate"):  # Python 3.14 compiles annotations to this
                    continue
                is_code = self._ownership.has_callable(self._ownership.unwrap(member))
                is_slot = type(member) is MemberDescriptorType or (
                    is_named_tuple(kind) and name in class_attribute(kind, "_fields")
                )
                if is_code or not (is_slot or name.startswith("__") or _is_librarys(name)):
                    members.setdefault(name, []).append(member)
        return members

    def _used(
        self,
        kind: type,
        members: dict[str, list[Any]],
        variables: set[str | None],
        held: Collection[str],
    ) -> tuple[set[str], bool]:
        """The names that are used on an object, also through `self` in its methods."""
        variables, count = set(variables), 0
        while count < len(variables):
            count = len(variables)
            names, escapes = self._names(variables)
            # A library's method, such as `model_dump`, may use all of it.
            inherited = [it for it in names - members.keys() if it not in held]
            if not escapes and any(class_attribute(kind, it) is not MISSING for it in inherited):
                variables.add(None)
            names = names | {"__getattr__"}
            if escapes:
                names |= {*MODEL_ATTRIBUTES, *self._hooks(kind, members)}
            if escapes and "getattr" in self._usage.globals:  # as in getattr(self, f"ask_{kind}")
                prefixes = tuple(
                    it for it in self._usage.strings if it.strip("_") and it[-1] == "_"
                )
                names |= {name for name in (*members, *held) if name.startswith(prefixes)}
            for name in names & members.keys():
                variables |= self._receiver_names(members[name][0])
        return names, escapes

    def _hooks(self, kind: type, members: dict[str, list[Any]]) -> Iterator[str]:
        """The methods that Python or a library's base class calls, such as `forward`."""
        bases = [base for base in kind.__mro__ if not self._ownership.has_class(base)]
        extends_library = any(package_of(base.__module__) not in _PLAIN_BASES for base in bases)
        for name, (member, *_) in members.items():
            is_hook = name.startswith("__") or (extends_library and self._receiver_names(member))
            if is_hook and name not in _SET_UP_METHODS:
                yield name

    def _receiver_names(self, member: object) -> set[str | None]:
        fn = self._ownership.unwrap(member)
        if is_a(member, staticmethod) or not self._ownership.has_function(fn):
            return set()
        return {"self", *_parameters(fn)[:1]}

    def _definitions(self, kind: type, definitions: list[Any], place: Place) -> None:
        first, *inherited = definitions
        self._visit(first, place, partial(class_attribute, kind, str(place.name)))
        for level, member in enumerate(inherited if "super" in self._usage.globals else ()):
            self._visit(member, place.aspect(f"super {level}"))

    def _methods_of_items(self) -> None:
        """`item.prompt()` leads to no class, so such a method of any class of the script counts."""
        classes = {
            name: value
            for name, value in list(self._ownership.namespace.items())
            if is_a(value, type) and value.__name__ == name and self._ownership.has_class(value)
        }
        for name, kind in sorted(classes.items()):
            members = self._members(kind)
            used = self._usage.local_attributes & members.keys()
            if any(self._receiver_names(members[it][0]) for it in used):
                used |= self._attributes_of.get("self", set()) & members.keys()
                for it in sorted(used):
                    place = Place(f"item {name}", name).attribute(it)
                    if name not in self._survey.ignored:
                        self._definitions(kind, members[it], place)


def _parameters(fn: Any) -> tuple[str, ...]:
    fn = fn.__func__ if type(fn) is MethodType else fn
    return fn.__code__.co_varnames[: fn.__code__.co_argcount] if type(fn) is FunctionType else ()


def _is_absolute_path(value: Any) -> bool:
    is_text = type(value) is str and len(value) < 4096 and value.isprintable()
    return (is_text or is_a(value, PurePath)) and os.path.isabs(value)


def _is_librarys(name: str) -> bool:
    """What `abc`, `enum`, `namedtuple` and pydantic add to a class, which varies by version."""
    is_sunder = name.startswith("_") and name.endswith("_")
    return is_sunder or name.startswith(("_abc_", "_field", "model_fields", "model_computed_"))


def _schema(kind: type) -> Mapping[str, object]:
    """What a class declares. Given to a model as the form of its answer, it is part of a prompt."""
    if issubclass(kind, Enum):
        return {"members": list(kind.__members__.values())}
    for name in ("__pydantic_fields__", "model_fields", "__dataclass_fields__"):
        if type(fields := class_attribute(kind, name)) is dict:
            schema: dict[str, object] = {"order": list(fields)}
            if "model_config" in kind.__dict__:
                schema["config"] = kind.__dict__["model_config"]
                schema["description"] = inspect.cleandoc(kind.__doc__ or "")
            return schema | {"fields": {key: _options(key, it) for key, it in fields.items()}}
    if is_named_tuple(kind) or "__total__" in kind.__dict__:  # the latter is a TypedDict
        defaults = kind.__dict__.get("_field_defaults")
        return {"fields": list(inspect.get_annotations(kind).items()), "defaults": defaults}
    return {}


def _options(name: str, declared: object) -> list[object]:
    """Those of one field that are set. Libraries mark the others with objects of their own."""
    options = {option: attribute(declared, option) for option in _FIELD_OPTIONS}
    unset = ("NoneType", "object", "_MISSING_TYPE", "PydanticUndefinedType")
    return [
        (option, value)
        for option, value in options.items()
        if type(value).__name__ not in unset
        and not (option == "default" and is_secret(name, value))
    ]
