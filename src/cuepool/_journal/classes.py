"""Names a class in a journal, and finds it again among those that the program has loaded.

The name comes from a file that anyone may have written. So nothing here asks a module or a class
for an attribute, which could run a `__getattr__`, and only declarations are ever imported.
"""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

_LOCAL = "<locals>."
# Clients load the classes of their responses when they first need them.
_DECLARATIONS = re.compile(r"\w+\.types(\.[a-z]\w*)*")


def name_of(cls: Any) -> str:
    """Such as `app.models:Answer`. One that its module does not hold is marked as local."""
    module, path = cls.__module__, getattr(cls, "__qualname__", cls.__name__)
    if _LOCAL not in path and _in_module(module, path) is None:
        path = _LOCAL + path
    return f"{module}:{path}"


def find(name: str) -> Any:
    """Whatever has that name now, or None."""
    module, _, path = name.partition(":")
    if _LOCAL in path:
        # If there is none, it may have moved to the top of its module.
        return _newest_local(module, path) or _in_module(module, path.rpartition(_LOCAL)[2])
    package = module.partition(".")[0]
    if module == "numpy" or (package in sys.modules and _DECLARATIONS.fullmatch(module)):
        with suppress(ImportError):
            import_module(module)
    return _in_module(module, path)


def is_class(found: object) -> bool:
    return issubclass(type(found), type)  # `isinstance` would ask a proxy for its `__class__`


def _in_module(module: str, path: str) -> Any:
    found = sys.modules.get(module)
    for name in path.split("."):
        if not issubclass(type(found), ModuleType | type):
            return None
        found = object.__getattribute__(found, "__dict__").get(name)
    return found


def _newest_local(module: str, path: str) -> type | None:
    """A class that was made inside a function. Each call of the function makes another."""
    name, paths = path.rpartition(".")[2], (path, path.removeprefix(_LOCAL))
    newest, seen, bases = None, set(), [object]
    for base in bases:
        for cls in type.__subclasses__(base):  # oldest first
            if id(cls) not in seen:
                seen.add(id(cls))
                bases.append(cls)
                if cls.__name__ == name and cls.__qualname__ in paths and cls.__module__ == module:
                    newest = cls
    return newest
