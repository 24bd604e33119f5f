"""A generic base for blocking streams. `_typed.pyi` gives its operators' types."""

from .._streams.typed import StreamOperators

__all__ = ["StreamOperators"]
