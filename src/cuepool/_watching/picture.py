"""A timeline as a picture: for each pool, its attempts above its counts."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from .outcome import OUTCOMES, UNFINISHED
from .snapshot import PastAttempt, Snapshot, Track
from .summary import headline, summarise, verdict
from .text import plain, shortened

# These stay apart for colour-blind readers too.
_COLOURS = {
    "succeeded": "#8ec3e6",
    "retried": "#e69f00",
    "failed": "#b2182b",
    "cancelled": "#666666",
    UNFINISHED: "#009e73",
}
_LINES = {"running": "#0b6aa8", "retrying": "#e69f00", "queued": "#8a4fa3"}
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in a key is a $
    "svg.fonttype": "none",
}

_INCHES = 11
_MOST_BARS = 5000  # beyond these, bars are too thin to see
_MOST_SLOTS = 200
_MOST_LABELLED_SLOTS = 20
_CHARACTERS_ACROSS = 150
_STEPS_OF_THROUGHPUT = 100


def write_picture(snapshot: Snapshot, path: Path) -> None:
    # A user's own style could send keys through LaTeX.
    with style.context(["default", _STYLE]):
        count = max(len(snapshot.tracks), 1)
        figure = Figure(figsize=(_INCHES, 5.6 * count), layout="constrained")
        if snapshot.tracks:
            axes = figure.subplots(2 * count, sharex=True, height_ratios=[5, 2] * count)
            for track, top, bottom in zip(snapshot.tracks, axes[::2], axes[1::2], strict=True):
                _Panels(snapshot, track).draw(top, bottom)
        else:
            figure.suptitle(summarise(snapshot))
        figure.savefig(path, dpi=110)


class _Panels:
    def __init__(self, snapshot: Snapshot, track: Track) -> None:
        self._snapshot, self._track = snapshot, track
        self._end = max(it.end for it in snapshot.tracks) or 0.001
        units = [("hours", 3600), ("minutes", 60), ("seconds", 1), ("milliseconds", 0.001)]
        self._unit, self._scale = next((it for it in units if self._end >= 2 * it[1]), units[-1])

    def draw(self, top: Axes, bottom: Axes) -> None:
        snapshot, track = self._snapshot, self._track
        attempts = [it for it in snapshot.attempts if it.pool == track.number]
        has_all = sum(it.outcome != UNFINISHED for it in attempts) == track.attempts
        if has_all and len(attempts) <= _MOST_BARS and track.slots <= _MOST_SLOTS:
            self._draw_bars(top, attempts)
        else:
            self._draw_throughput(top)
        self._draw_counts(bottom)
        name = f"{track.heading} " if len(snapshot.tracks) > 1 else ""
        top.set_title(f"{name}{headline(snapshot, track)}\n{verdict(track)}", loc="left")
        bottom.set(xlim=(0, self._end / self._scale), xlabel=self._unit)
        bottom.tick_params(labelbottom=True)

    def _draw_bars(self, axes: Axes, attempts: list[PastAttempt]) -> None:
        roomy = self._track.slots <= _MOST_LABELLED_SLOTS
        outcomes = [it for it in _COLOURS if any(one.outcome == it for one in attempts)]
        for outcome in outcomes:
            bars = [self._corners(it) for it in attempts if it.outcome == outcome]
            axes.add_collection(PolyCollection(bars, facecolors=_COLOURS[outcome], linewidths=0))
        if roomy:
            self._label_bars(axes, attempts)
        axes.set(ylim=(max(self._track.slots, 1) + 0.6, 0.4), ylabel="slot")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _add_legend(axes, outcomes)

    def _corners(self, attempt: PastAttempt) -> list[tuple[float, float]]:
        # A gap sets neighbours apart, and even an instant attempt gets a sliver.
        sliver = self._end / 800
        left = min(attempt.began, self._end - sliver)
        right = max(attempt.ended - sliver, left + sliver)
        left, right = left / self._scale, right / self._scale
        top, bottom = attempt.slot - 0.42, attempt.slot + 0.42
        return [(left, top), (right, top), (right, bottom), (left, bottom)]

    def _label_bars(self, axes: Axes, attempts: list[PastAttempt]) -> None:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))

        def can_show(text: str) -> bool:
            return text.isprintable() and all(font.get_char_index(ord(char)) for char in text)

        for attempt in attempts:
            room = int((attempt.ended - attempt.began) / self._end * _CHARACTERS_ACROSS)
            label = plain(attempt.id if attempt.key is None else attempt.key, can_show)
            if room >= min(len(label), 9):
                axes.text(
                    (attempt.began + attempt.ended) / 2 / self._scale,
                    attempt.slot,
                    shortened(label, room),
                    color="black" if attempt.outcome in ("succeeded", "retried") else "white",
                    fontsize=7,
                    ha="center",
                    va="center",
                    clip_on=True,
                    in_layout=False,
                )

    def _draw_throughput(self, axes: Axes) -> None:
        track = self._track
        group = math.ceil(self._end / track.series.width / _STEPS_OF_THROUGHPUT)
        outcomes = [it for it in OUTCOMES if any(track.series.columns[it])]
        below = None
        # The rare outcomes go at the bottom, where a thin band shows best.
        for outcome in reversed(outcomes):
            edges, rates = self._steps(outcome, group)
            below = below or [0.0] * len(rates)
            above = [base + rate for base, rate in zip(below, rates, strict=True)]
            axes.stairs(above, edges, baseline=below, fill=True, color=_COLOURS[outcome])
            below = above
        axes.set(ylim=(0, None), ylabel="attempts ended per second")
        _add_legend(axes, outcomes)

    def _draw_counts(self, axes: Axes) -> None:
        steps = {level: self._steps(level) for level in ("concurrency", *_LINES)}
        slots = max(steps["concurrency"][1])
        edges, limit = steps["concurrency"]
        axes.stairs(limit, edges, baseline=None, color="#444444", ls=":", label="concurrency")
        for level, colour in _LINES.items():
            edges, counts = steps[level]
            axes.stairs(counts, edges, baseline=None, color=colour, lw=1.2, label=level)
        if max(steps["queued"][1] + steps["retrying"][1]) > 8 * max(slots, 1):
            # A long queue would flatten the other lines.
            axes.set_yscale("symlog", linthresh=10 ** math.ceil(math.log10(max(slots, 1))))
            axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.set(ylim=(0, None), ylabel="tasks")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    def _steps(self, name: str, group: int = 1) -> tuple[list[float], list[float]]:
        end = self._track.end or self._end
        starts, values = zip(*self._track.series.averages(name, end, group), strict=True)
        return [it / self._scale for it in (*starts, end)], list(values)


def _add_legend(axes: Axes, outcomes: Iterable[str]) -> None:
    handles = [Patch(color=_COLOURS[outcome], label=outcome) for outcome in outcomes]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
