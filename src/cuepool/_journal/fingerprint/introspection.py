"""Looks into objects without running their code, and tells the user's own from a library's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Final

from ..._values.attributes import caches_of, slots_of

MISSING: Final = object()

_STANDARD_LIBRARY = os.path.dirname(getattr(os, "__file__", "")) + os.sep
_INSTALLED = re.compile(r"[\\/](?:site|dist)-packages[\\/]")
_SLOTS = (GetSetDescriptorType, MemberDescriptorType)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_MOST_WRAPPERS = 20


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance` would read `__class__`, which makes a lazy proxy load its object."""
    return issubclass(type(value), kinds)


def class_attribute(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def attribute(value: object, name: str) -> Any:
    """What `value` or its class holds under `name`. A property is returned, and not called."""
    found = class_attribute(type(value), name)
    if type(found) in _SLOTS:
        try:
            return found.__get__(value)
        except (AttributeError, TypeError):
            return MISSING
    held = None if name == "__dict__" else attribute(value, "__dict__")
    return dict.get(held, name, found) if isinstance(held, dict) else found


def instance_attributes(value: Any) -> dict[str, Any]:
    """Those of its `__dict__` and its slots, or a named tuple's fields."""
    kind: type = type(value)
    held = attribute(value, "__dict__")
    found = dict(dict.items(held)) if is_a(held, dict) else {}
    found |= {name: attribute(value, name) for name in slots_of(kind)}
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        if type(more := attribute(value, name)) is dict:
            found |= more
    if is_named_tuple(kind):
        found |= zip(class_attribute(kind, "_fields"), tuple.__iter__(value), strict=False)
    return {
        name: part
        for name, part in found.items()
        if type(name) is str and not name.startswith("__") and name not in caches_of(kind)
    }


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and type(class_attribute(kind, "_fields")) is tuple


def is_record(kind: type) -> bool:
    """Whether it is made of its fields: a dataclass, a pydantic model, or the like."""
    marks = ("__dataclass_fields__", "__pydantic_validator__", "__attrs_attrs__")
    return is_named_tuple(kind) or any(class_attribute(kind, it) is not MISSING for it in marks)


def package_of(module: object) -> str:
    """Without a leading underscore, since `_json.x` in one Python is `json.x` in another."""
    return module.partition(".")[0].lstrip("_") if type(module) is str else ""


def class_name(kind: type) -> str:
    return f"{package_of(kind.__module__)}.{kind.__name__}"


class Ownership:
    """Code is the user's own unless it is installed, or part of Python or of cuepool.

    An installed package is the user's too if the job's function is in it and it imports cuepool.
    """

    def __init__(self, fn: object) -> None:
        self._classes: dict[type, bool] = {}
        self._files: dict[str, bool] = {}
        self._package: str | None = None
        # The globals of the job's function, or nothing if it is a library's.
        self.namespace: Mapping[str, Any] = {}
        inner = _innermost(fn)
        if type(inner) is FunctionType:
            package = package_of(inner.__globals__.get("__name__"))
            if not self.has_function(inner) and _imports_cuepool(package):
                self._package = package
                self._files.clear()
            if self.has_function(inner):
                self.namespace = inner.__globals__

    def has_function(self, fn: object) -> bool:
        if type(fn) is not FunctionType:
            return False
        is_made_by_dataclass = fn.__code__.co_qualname.startswith("__create_fn__")
        return not is_made_by_dataclass and self.has_module(fn.__globals__)

    def has_class(self, kind: type) -> bool:
        if kind not in self._classes:
            module = sys.modules.get(kind.__module__) if type(kind.__module__) is str else None
            if module is None or kind.__module__ == "builtins":  # as for one that `exec` made
                is_own = kind.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE
            else:
                is_own = self.has_module(namespace_of(module))
            self._classes[kind] = is_own
        return self._classes[kind]

    def has_module(self, namespace: Mapping[str, Any]) -> bool:
        name = str(namespace.get("__name__"))
        for it in (namespace, namespace_of(sys.modules.get(name.partition(".")[0]))):
            file = it.get("__file__") or next(iter(it.get("__path__") or ()), None)
            if type(file) is str:
                return self.has_file(name, file)
        return name == "__main__" or name.partition(".")[0] not in sys.stdlib_module_names

    def has_file(self, module: str, file: str) -> bool:
        if file not in self._files:
            self._files[file] = self._has_file(module, file)
        return self._files[file]

    def _has_file(self, module: str, file: str) -> bool:
        package = package_of(module)
        if module == "__main__" or package == self._package:
            return True
        is_library = file.startswith(_STANDARD_LIBRARY) or _INSTALLED.search(file)
        return not (is_library or package == "cuepool" or _is_put_there_by_pip(module, file))

    def has_callable(self, value: object) -> bool:
        inner = _innermost(value)
        return self.has_class(inner) if is_a(inner, type) else self.has_function(inner)

    def unwrap(self, value: Any) -> Any:
        """The function inside a property, a library's decorator, and the like."""
        for _ in range(_MOST_WRAPPERS):
            inner = MISSING
            if is_a(value, property):
                inner = attribute(value, "fget")
            elif is_a(value, cached_property):
                inner = attribute(value, "func")
            elif is_a(value, classmethod | staticmethod):
                inner = attribute(value, "__func__")
            elif callable(value) and not is_a(value, type | partial | MethodType):
                is_own = self.has_function(value) or self.has_class(type(value))
                inner = MISSING if is_own else attribute(value, "__wrapped__")
            if inner is MISSING or is_a(inner, property):
                break
            value = inner
        return value


def namespace_of(module: object) -> dict[str, Any]:
    held = attribute(module, "__dict__")
    return held if type(held) is dict else {}


def closure_of(fn: FunctionType) -> dict[str, Any]:
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def cell_value(cell: Any) -> Any:
    with suppress(ValueError):  # it is not yet set
        return cell.cell_contents
    return MISSING


def _innermost(fn: Any) -> Any:
    for _ in range(_MOST_WRAPPERS):
        if is_a(fn, partial):
            fn = fn.func
        elif type(fn) is MethodType:
            fn = fn.__func__
        elif is_a(fn, type) or not callable(fn):
            break
        elif attribute(fn, "__wrapped__") is not MISSING:
            fn = attribute(fn, "__wrapped__")
        elif type(class_attribute(type(fn), "__call__")) is FunctionType:
            fn = class_attribute(type(fn), "__call__")
        else:
            break
    return fn


def _is_put_there_by_pip(module: str, file: str) -> bool:
    """As `pip install --target` does, in a folder of any name."""
    top = module.partition(".")[0]
    for path in (Path(file), *Path(file).parents):
        if path.name.partition(".")[0] == top and top in _installed_in(path.parent):
            return True
    return False


@lru_cache(64)
def _installed_in(folder: Path) -> set[str]:
    names = set()
    for record in folder.glob("*.dist-info/RECORD"):
        with suppress(OSError):
            names.update(re.findall(r"^\w+", record.read_text(errors="replace"), re.MULTILINE))
    return names


def _imports_cuepool(package: str) -> bool:
    if package == "cuepool" or package in sys.stdlib_module_names:
        return False
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == package:
            for it in list(namespace_of(module).values()):
                if type(it) is ModuleType and package_of(it.__name__) == "cuepool":
                    return True
                is_defined = is_a(it, type) or type(it) is FunctionType
                if is_defined and package_of(it.__module__) == "cuepool":
                    return True
    return False
