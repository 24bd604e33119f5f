"""Turns keys, ids and amounts into text that is safe to show."""

from __future__ import annotations

from collections.abc import Callable

_LONGEST_LABEL = 120


def label_of(value: object) -> str:
    """A short name for a key or an id, which keeps nothing else of it alive."""
    try:
        text = value if type(value) is str else str(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= _LONGEST_LABEL else shortened(text, _LONGEST_LABEL)


def shortened(text: str, length: int) -> str:
    """Cut out the middle, as names tend to differ at one end or the other."""
    if len(text) <= length:
        return text
    half = (length - 3) // 2
    return f"{text[:half]}...{text[-half:]}"


def plain(text: str, can_show: Callable[[str], bool] = str.isprintable) -> str:
    """Write control characters, lone surrogates and the like as Python's escapes."""
    if can_show(text):
        return text
    return "".join(char if can_show(char) else ascii(char)[1:-1] for char in text)


def duration(seconds: float) -> str:
    for unit, size, below in (("ms", 0.001, 999.5), ("s", 1, 120), ("min", 60, 120)):
        if seconds < below * size:
            return f"{seconds / size:.3g} {unit}" if seconds >= 1e-6 else "0 ms"
    return f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
