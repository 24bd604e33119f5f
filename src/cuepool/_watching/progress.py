"""The progress bar. It reads a call's counts on a timer, so an item costs nothing more."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tqdm.auto import tqdm  # type: ignore[import-untyped]

from .._feed.call import Call
from .._scheduler.reasons import status_of, waits_for
from .text import plain

_WAITS: dict[str | None, str] = {"hold": "waiting as the service has asked", "pause": "paused"}
_SHARED_WAITS: dict[str | None, str] = {
    "slots": "waiting for shared slots",
    "key": "waiting for a shared key",
    "hold": "waiting for a shared hold",
    "outage": "waiting for the shared store",
}


class _Tqdm(tqdm):  # type: ignore[misc]
    monitor_interval = 0  # its thread would outlive the call

    def display(self, *args: Any, **options: Any) -> None:
        # An error from here would leave the lock of every bar taken.
        with suppress(OSError, ValueError):
            super().display(*args, **options)

    @property
    def format_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = super().format_dict
        if fields["ncols"]:
            fields["ncols"] -= 1  # an echoed ^C must fit, or it leaves a stale line behind
        return fields


class _Screen:
    """A terminal or a notebook: one line, drawn over and over."""

    interval = 0.1

    def __init__(self, label: str) -> None:
        self._label = f"{label} " if label else ""
        self._bar: Any = None

    def show(self, done: int, total: int | None, text: str) -> None:
        layout = f"{{desc}}|{{bar}}| {text}" if total else f"{{desc}}{text}"
        if self._bar is None:
            # A notebook's widget would take its first label as HTML.
            look = {} if _is_in_notebook() else {"desc": self._label, "dynamic_ncols": True}
            self._bar = _Tqdm(total=total, bar_format=layout, **look)
            self._bar.desc = self._label
        self._bar.n, self._bar.total, self._bar.bar_format = done, total, layout
        self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _Log:
    """A file or a pipe: a whole line now and then."""

    interval = 30.0

    def __init__(self, label: str) -> None:
        self._label = f"{label}: " if label else ""

    def show(self, done: int, total: int | None, text: str) -> None:
        if sys.stderr is not None:
            print(f"{self._label}{text}", file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class ProgressBar:
    def __init__(
        self,
        call: Call,
        options: tuple[bool | str, int | None],
        items: Any,
        count_done: Callable[[], int],
    ) -> None:
        label, total = options
        self._call = call
        self._count_done = count_done
        self._size = _size_of(items) if total is None else total
        self._is_exact = total is None  # the caller's may be an estimate
        self._began = call.loop.time()
        name = plain(label) if isinstance(label, str) else ""
        self._display = _Screen(name) if _has_screen() else _Log(name)
        self._timer = call.loop.call_later(self._display.interval, self._tick)
        call.on_stop = self.close
        if isinstance(self._display, _Screen):
            self._show(final=False)

    def close(self) -> None:
        self._timer.cancel()
        self._show(final=True)

    def _tick(self) -> None:
        self._timer = self._call.loop.call_later(self._display.interval, self._tick)
        self._show(final=False)

    def _show(self, *, final: bool) -> None:
        call, done = self._call, self._count_done()
        feeds: list[Any] = call.groups
        total = None if self._size is None else max(self._size + call.added, done)
        elapsed = call.loop.time() - self._began
        parts = [f"{done} done" if total is None else f"{done}/{total}"]
        if final:
            parts[0] += f" in {tqdm.format_interval(round(elapsed))}"
        replayed, fresh = _without_replays(feeds, done)
        if fresh and elapsed:
            parts.append(_rate(fresh / elapsed))
            if total is not None and not final:
                parts.append(f"{tqdm.format_interval((total - done) * elapsed / fresh)} left")
        if not final and (wait := next(filter(None, map(_long_wait, feeds)), None)):
            parts.insert(1, wait)
        # A narrow terminal cuts the end off, so failures come first.
        parts.append(f"{call.failed + sum(feed.failed for feed in feeds)} failed")
        if replayed:
            parts.append(f"{replayed} done before")
        if not final:
            parts.append(f"{sum(feed.running for feed in feeds)} running")
            parts.append(f"{sum(feed.retrying for feed in feeds)} retrying")
        elif self._is_exact and total is not None and done < total:
            parts.append("stopped")
        # A closed pipe or a full disk is no reason to lose the run.
        with suppress(OSError, ValueError):
            self._display.show(done, total, ", ".join(parts))
            if final:
                self._display.close()


def _without_replays(feeds: list[Any], done: int) -> tuple[int, float]:
    """How many items the last journal has replayed, and how much of `done` is this run's work."""
    feed = next((feed for feed in reversed(feeds) if feed.journal is not None), None)
    if feed is None or not (replayed := feed.journal.replayed):
        return 0, done
    # By their share, since later stages may batch or drop records.
    ended = max(feed.items_done, replayed)
    return replayed, done * (ended - replayed) / ended


def _long_wait(feed: Any) -> str | None:
    """What keeps every job of a feed waiting, if that is worth a line on the bar."""
    if not feed.live:
        return None
    scheduler, now = feed.driver.scheduler, feed.driver.clock.now()
    # Probes run during an outage, so for the pool it does not matter whether anything does.
    key = None if feed.running else next(iter(feed.live)).key
    shared_wait, reason = status_of(scheduler, key, now).shared_wait, waits_for(scheduler, key, now)
    if reason in ("breaker", "outage"):
        return "waiting for an outage to end"
    return None if feed.running else _SHARED_WAITS.get(shared_wait) or _WAITS.get(reason)


def _rate(per_second: float) -> str:
    if per_second >= 100:
        return f"{per_second:.0f}/s"
    return f"{per_second:.3g}/s" if per_second >= 1 else f"{1 / per_second:.1f} s each"


def _size_of(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:  # some inputs define __len__ only to refuse
        return None


def _is_in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _has_screen() -> bool:
    try:
        return _is_in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # replaced, missing or closed
        return False
