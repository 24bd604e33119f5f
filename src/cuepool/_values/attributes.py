"""Reads what an object holds, without calling its properties."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any


def base_names(cls: type) -> list[str]:
    """Such as `numpy.generic`: by package, so that a class is recognised without an import."""
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__]


@lru_cache(256)
def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    """Those that `cls` and its bases declare, except the slots that Python and pydantic use."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and not name.startswith("__")
    }


@lru_cache(256)
def caches_of(cls: type) -> frozenset[str]:
    """The names in an instance's `__dict__` that come and go, and are no part of its value."""
    members = [pair for base in cls.__mro__ for pair in vars(base).items()]
    names = [name for name, member in members if issubclass(type(member), cached_property)]
    return frozenset([*names, "__orig_class__"])


def attributes_of(value: Any) -> dict[str, Any]:
    """What is in its `__dict__` and its slots. The caller must not change the result."""
    cls: type = type(value)
    attributes: dict[str, Any] = vars(value) if cls.__dictoffset__ else {}
    slots, caches = slots_of(cls), caches_of(cls)
    if slots or not caches.isdisjoint(attributes):
        attributes = {name: part for name, part in attributes.items() if name not in caches}
        for name, slot in slots.items():
            with suppress(AttributeError):  # the slot is empty
                attributes[name] = slot.__get__(value)
    return attributes
