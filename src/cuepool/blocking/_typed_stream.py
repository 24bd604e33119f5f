"""A generic base for blocking streams. `_typed_stream.pyi` gives its operators' types."""

from .._streams.typed import StreamOperators

__all__ = ["StreamOperators"]
