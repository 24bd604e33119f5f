"""The base of the blocking pool. `_typed_pool.pyi` gives its calls' types."""

from ._submitting import Submitting

__all__ = ["Submitting"]
