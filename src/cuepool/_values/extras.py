"""Optional dependencies."""

from __future__ import annotations

import importlib

from .errors import PoolValidationError


class MissingExtraError(PoolValidationError, ImportError):
    """An option needs a package that is not installed."""


def require(module: str, *, extra: str, feature: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{feature} needs {module}, which comes with: pip install "cuepool[{extra}]"'
        ) from error
