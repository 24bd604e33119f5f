"""The stored forms of dataclasses, named tuples, enums, pydantic models and numpy's values.

A line lists a description of each class in it: the kind, the name, and the fields that it had. An
object is rebuilt by filling in an empty instance. No `__init__`, validator or setter runs, so a
file can choose classes and data, but no code.
"""

from __future__ import annotations

import dataclasses
import sys
from base64 import b64decode
from collections.abc import Callable, Iterable
from copy import deepcopy
from enum import Enum, EnumType, Flag
from functools import partial, reduce
from importlib import import_module
from inspect import getattr_static
from operator import or_
from types import FunctionType, NoneType, UnionType
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar, Union, get_args, get_origin

from .._values.attributes import attributes_of, base_names, slots_of
from . import classes
from .codec import ANY, AS_KEY, FORMS, INERT, Form, Unfit, Unlisted, is_json, to_base64

# A class's name, or for a generic one its name and those of its arguments.
Name: TypeAlias = "str | tuple[Name, ...]"
Description: TypeAlias = tuple[Any, ...]  # a kind, a `Name`, and fields or members

_SCALARS = {kind.__name__: kind for kind in (str, int, float, bool)}
_TYPE_ARGUMENTS: dict[str, Any] = {
    "None": NoneType,
    "bool": bool,
    "object": object,
    "Any": Any,
    "Union": Union,
    **{str(form.tag): kind for kind, form in FORMS.items()},
}


def _unfit(name: Any, problem: str) -> Unfit:
    while not isinstance(name, str):
        name = name[0]
    return Unfit(f"{name.replace(':', '.')[:200]!r}, {problem}")


class Layout:
    """How the objects of one class are stored."""

    kind: ClassVar[str]
    allows = INERT  # in its parts
    needs = AS_KEY

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.name = _name_of(cls)
        self.description: Description = (self.kind, self.name)

    def describe(self, value: Any) -> Description:
        return self.description

    def split(self, value: Any) -> Iterable[Any]:
        raise NotImplementedError

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        """What builds an object from its parts, given the rest of its stored description."""
        raise NotImplementedError


def layout_of(cls: Any) -> Layout | None:
    """None if its objects must be pickled."""
    if getattr_static(cls, "__del__", None) is not None:  # it would run on the file's data
        return None
    names, bases = base_names(cls), cls.__mro__
    package = names[0].partition(".")[0]
    if names[0] == "numpy.ndarray" or (package == "numpy" and "numpy.generic" in names):
        return _Numpy(cls)
    if package in ("pydantic", "pydantic_core"):
        if cls.__name__ == "TzInfo":
            return _Offset(cls)
        if cls.__name__.endswith(("Url", "Dsn")):
            return _Url(cls)
    if Enum in bases:
        return _Member(cls)
    if tuple in bases:
        return _NamedTuple(cls) if type(getattr_static(cls, "_fields", None)) is tuple else None
    try:
        object.__new__(cls)
    except TypeError:  # it is abstract, or has a base such as `dict` that holds data of its own
        return None
    if getattr(sys.modules.get("pydantic.main"), "BaseModel", None) in bases:
        return None if slots_of(cls) else _Model(cls)
    return (
        _Dataclass(cls) if getattr_static(cls, "__dataclass_fields__", None) is not None else None
    )


def form_for(number: int, description: Any, trust: bool) -> Form:
    """The form of a class as it is now, for objects that were stored under this description.

    Raises `Unfit`, or anything for a description that makes no sense.
    """
    kind, name, *stored = description
    layout = _layout_named(name)
    if layout.kind != kind:
        raise _unfit(name, "which is now another kind of class")
    allows = (layout.allows, layout.allows)
    return Form(number, layout.split, layout.builder(stored, trust), allows, layout.needs)


# Names


def _name_of(cls: Any) -> Name:
    for name, known in _TYPE_ARGUMENTS.items():
        if cls is known:
            return name
    if cls is UnionType:
        return "Union"
    generic = vars(cls).get("__pydantic_generic_metadata__", {}) if isinstance(cls, type) else {}
    origin = generic.get("origin") or get_origin(cls)
    if origin is not None:
        return tuple(map(_name_of, (origin, *(generic.get("args") or get_args(cls)))))
    return classes.name_of(cls) if isinstance(cls, type | TypeVar) else "?"


def _layout_named(name: Any) -> Layout:
    found = _type_named(name)
    layout = layout_of(found) if classes.is_class(found) else None
    if layout is None:
        raise _unfit(name, "which is now another kind of class")
    return layout


def _type_named(name: Any) -> Any:
    if not isinstance(name, str):
        origin, *arguments = map(_type_named, name)
        if not (name[0] in list(_TYPE_ARGUMENTS) or type(layout_of(origin)) is _Model):
            raise _unfit(name, "which is no longer a generic model")
        try:
            return origin[tuple(arguments)]
        except TypeError:
            raise _unfit(name, "whose type parameters have changed") from None
    found = _TYPE_ARGUMENTS.get(name) if ":" not in name else classes.find(name)
    if found is None:
        raise _unfit(name, "which this program has not defined or imported")
    is_plain = ":" not in name or type(found) is TypeVar
    if not (is_plain or (classes.is_class(found) and layout_of(found))):
        raise _unfit(name, "which is now another kind of class")
    return found


# Classes with fields


class _Field(NamedTuple):
    annotation: Any
    default: Any = dataclasses.MISSING
    factory: Any = dataclasses.MISSING


class _WithFields(Layout):
    allows = ANY

    def __init__(self, cls: Any, fields: dict[str, _Field]) -> None:
        super().__init__(cls)
        self.fields = fields
        self.description += tuple(
            f"{name}:{scalar}" if (scalar := _scalar_name(field.annotation)) else name
            for name, field in fields.items()
        )
        self.needs = _place_for(cls)

    def defaults_for(
        self, stored: list[str], trust: bool, *, takes_extras: bool = False
    ) -> dict[str, Callable[[], Any]]:
        """What gives a value to each field that is new. Raises `Unfit` for any other change."""
        before = dict(map(_name_and_scalar, stored))
        for name, scalar in before.items():
            if name not in self.fields:
                if not takes_extras:
                    raise _unfit(self.name, f"which has lost its field {name[:100]!r}")
            elif scalar and _rules_out(self.fields[name].annotation, scalar):
                raise _unfit(self.name, f"whose field {name!r} no longer takes a {scalar}")
        return {name: self._default(name, trust) for name in self.fields if name not in before}

    def _default(self, name: str, trust: bool) -> Callable[[], Any]:
        _, default, factory = self.fields[name]
        if default is not dataclasses.MISSING:
            return partial(deepcopy, default)
        if factory is dataclasses.MISSING:
            raise _unfit(self.name, f"whose new field {name!r} has no default")
        if not (trust or _makes_a_constant(factory)):
            raise _unfit(self.name, f"whose new field {name!r} has a factory that needs trust=True")
        return factory  # type: ignore[no-any-return]


def _scalar_name(annotation: Any) -> str | None:
    for name, kind in _SCALARS.items():
        if annotation is kind or (type(annotation) is str and annotation == name):
            return name
    return None


def _name_and_scalar(field: str) -> tuple[str, str | None]:
    name, _, scalar = field.rpartition(":")
    return (name, scalar) if name and scalar in _SCALARS else (field, None)


def _rules_out(annotation: Any, scalar: str) -> bool:
    """Whether a field that was declared as this scalar now plainly takes something else."""
    if now := _scalar_name(annotation):
        return now != scalar and (scalar, now) != ("int", "float")
    cls = get_origin(annotation) or annotation
    return classes.is_class(cls) and (
        cls in FORMS
        or issubclass(cls, Enum)
        or dataclasses.is_dataclass(cls)
        or hasattr(cls, "model_fields")
    )


def _makes_a_constant(factory: Any) -> bool:
    """True of `list`, and of `lambda: ["a"]`, which has no name to call anything by."""
    if type(factory) is FunctionType:
        code = factory.__code__
        return not (code.co_names or code.co_freevars or code.co_varnames)
    return classes.is_class(factory) and factory in FORMS


def _place_for(cls: type) -> int:
    methods = [getattr_static(cls, name) for name in ("__hash__", "__eq__")]
    return AS_KEY if all(map(_is_generated, methods)) else ANY


def _is_generated(method: Any) -> bool:
    if type(method) is not FunctionType:
        return method is None or type(method) is type(object.__eq__)
    package = (method.__module__ or "").partition(".")[0]
    return method.__code__.co_filename == "<string>" or package in ("enum", "pydantic")


def _exactly(kind: type, part: Any) -> Any:
    if type(part) is not kind:
        raise TypeError(f"a part of an object is no {kind.__name__}")
    return part


class _Dataclass(_WithFields):
    """Its one part is a dict of all its attributes, which may be more than its fields."""

    kind = "dataclass"

    def __init__(self, cls: Any) -> None:
        fields = dataclasses.fields(cls)
        super().__init__(
            cls, {f.name: _Field(f.type, f.default, f.default_factory) for f in fields}
        )

    def split(self, value: Any) -> Iterable[Any]:
        return (attributes_of(value),)

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        cls, defaults, slots = self.cls, self.defaults_for(stored, trust), slots_of(self.cls)

        def build(attributes: dict[str, Any]) -> Any:
            value = object.__new__(cls)
            _exactly(dict, attributes)
            for name in defaults:
                if name not in attributes:
                    attributes[name] = defaults[name]()
            for name in slots:
                if name in attributes:
                    slots[name].__set__(value, attributes.pop(name))
            if attributes:
                object.__getattribute__(value, "__dict__").update(attributes)
            return value

        return build


class _NamedTuple(_WithFields):
    """Its one part is a dict of its fields."""

    kind = "namedtuple"

    def __init__(self, cls: Any) -> None:
        defaults = getattr_static(cls, "_field_defaults", {})
        names = getattr_static(cls, "_fields")
        super().__init__(
            cls, {n: _Field(None, defaults.get(n, dataclasses.MISSING)) for n in names}
        )

    def split(self, value: Any) -> Iterable[Any]:
        if attributes_of(value):  # a subclass has added to it
            raise Unlisted(value)
        return (dict(zip(self.fields, value, strict=True)),)

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        defaults = self.defaults_for(stored, trust)

        def build(fields: dict[str, Any]) -> Any:
            _exactly(dict, fields)
            parts = [defaults[name]() if name in defaults else fields[name] for name in self.fields]
            return tuple.__new__(self.cls, parts)

        return build


class _Model(_WithFields):
    """Its parts are its attributes, and unless there are none of these three: its extra fields,
    its private attributes, and the names that are either attributes or in `model_fields_set`.
    """

    kind = "pydantic"

    def __init__(self, cls: Any) -> None:
        undefined = sys.modules["pydantic_core"].PydanticUndefined
        fields = {
            name: _Field(
                getattr(field, "annotation", None),
                dataclasses.MISSING if field.default is undefined else field.default,
                field.default_factory or dataclasses.MISSING,
            )
            for name, field in (cls.model_fields | cls.__private_attributes__).items()
        }
        super().__init__(cls, fields)

    def split(self, value: Any) -> Iterable[Any]:
        attributes = attributes_of(value)
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        differing = value.__pydantic_fields_set__.symmetric_difference(attributes)
        if extra is None and private is None and not differing:
            return (attributes,)
        return attributes, extra, private, tuple(sorted(differing))

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        cls, takes_extras = self.cls, self.cls.model_config.get("extra") == "allow"
        defaults = self.defaults_for(stored, trust, takes_extras=takes_extras)
        dropped = [name for name, _ in map(_name_and_scalar, stored) if name not in self.fields]
        slots = vars(sys.modules["pydantic.main"].BaseModel)
        set_dict, set_given, set_extra, set_private = (
            slots[name].__set__
            for name in (
                "__dict__",
                *(f"__pydantic_{n}__" for n in ("fields_set", "extra", "private")),
            )
        )

        def build(
            attributes: Any, extra: Any = None, private: Any = None, differing: Any = ()
        ) -> Any:
            given = set(_exactly(dict, attributes))
            if _exactly(tuple, differing):
                given ^= {_exactly(str, name) for name in differing}
            value = object.__new__(cls)
            set_dict(value, attributes)
            set_given(value, given)
            set_extra(value, ({} if takes_extras else None) if extra is None else extra)
            set_private(value, private)
            if defaults or dropped:
                self._bring_up_to_date(value, defaults, dropped)
            return value

        return build

    def _bring_up_to_date(
        self, value: Any, defaults: dict[str, Callable[[], Any]], dropped: list[str]
    ) -> None:
        """A newer client declares what was an extra field before, or the other way round."""
        attributes = vars(value)
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        extra = {} if extra is None else _exactly(dict, extra)
        private = {} if private is None else _exactly(dict, private)
        extra.update({name: attributes.pop(name) for name in dropped if name in attributes})
        for name, default in defaults.items():
            holder = private if name in self.cls.__private_attributes__ else attributes
            holder[name] = extra.pop(name) if name in extra else default()
        in_order = {name: attributes[name] for name in self.fields if name in attributes}
        object.__setattr__(value, "__dict__", in_order | attributes)
        object.__setattr__(value, "__pydantic_private__", private or None)


# Other classes


class _Member(Layout):
    """The description names the member, or those of a flag. The one part is only for readers."""

    kind = "enum"

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.needs = _place_for(cls)

    def describe(self, value: Any) -> Description:
        if value._name_ in self.cls._member_map_:
            return *self.description, value._name_
        if not isinstance(value, Flag) or sum(bit._value_ for bit in value) != value._value_:
            raise Unlisted(value)
        return *self.description, *(bit._name_ for bit in value)

    def split(self, value: Any) -> Iterable[Any]:
        return (value._value_ if is_json(value._value_) else value._name_,)

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        cls = self.cls
        for name in stored:
            if name not in cls._member_map_:
                raise _unfit(self.name, f"which has lost its member {name[:100]!r}")
        members = [cls._member_map_[name] for name in stored]
        if len(members) == 1:
            return lambda _: members[0]
        if (
            type(cls) is not EnumType
            or getattr_static(cls, "_missing_") is not vars(Flag)["_missing_"]
        ):
            raise _unfit(self.name, "which is no longer a plain flag")
        combined: Flag = cls(reduce(or_, [member._value_ for member in members], 0))
        return lambda _: combined


class _Numpy(Layout):
    """Its parts are the dtype as a `.npy` file gives it, the shape, and the bytes in base64."""

    kind = "numpy"

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self._numpy = sys.modules["numpy"]

    def split(self, value: Any) -> Iterable[Any]:
        array = self._numpy.asarray(value)
        dtype = array.dtype
        is_plain = dtype.isbuiltin != 2 and not (dtype.hasobject or dtype.metadata)
        if not (is_plain and dtype.itemsize):
            raise Unlisted(value)
        return self._numpy.lib.format.dtype_to_descr(dtype), array.shape, to_base64(array.tobytes())

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        if self.cls is self._numpy.ndarray:
            return to_array
        return lambda *parts: to_array(*parts)[()]


def to_array(dtype: Any, shape: tuple[int, ...], text: str) -> Any:
    """numpy refuses a dtype with pointers in it here, and takes no more memory than the text."""
    numpy = import_module("numpy")
    data = bytearray(b64decode(text))
    return numpy.frombuffer(data, numpy.lib.format.descr_to_dtype(dtype)).reshape(shape)


class _Url(Layout):
    """One of pydantic's. Its one part is its text."""

    kind = "url"

    def split(self, value: Any) -> Iterable[Any]:
        return (str(value),)

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        return lambda text: self.cls(_exactly(str, text))


class _Offset(Layout):
    """The time zone of a `datetime` that pydantic has parsed. Its one part is in seconds."""

    kind = "offset"
    needs = INERT

    def split(self, value: Any) -> Iterable[Any]:
        return (int(value.utcoffset(None).total_seconds()),)

    def builder(self, stored: list[str], trust: bool) -> Callable[..., Any]:
        return lambda seconds: self.cls(_exactly(int, seconds))
