"""The timeline, as users see it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from .._driver.driver import Driver
from .._driver.hooks import Watcher
from .._jobs.events import Listener
from .._values import checks
from .._values.errors import PoolValidationError
from .._values.extras import require
from .recorder import Recorder, Recording
from .snapshot import Snapshot
from .summary import summarise
from .trace import write_trace


class Timeline(Watcher):
    """Records a run, and says what held it back and which option to change.

    Pass it as `Pool(hooks=...)`. It shows no argument, item, result or error message. `summary` and
    `save` work in mid-run and from any thread, and block their caller. Pools can share a timeline;
    the eighth and later share one section of it.

    Args:
        path: Where `save()` writes. It is checked now, so that a wrong suffix or a missing
            matplotlib does not come to light after a long run. By default there is none.
        max_attempts: How many of the latest attempts are kept one by one. The default, 100,000,
            takes about 32 MB. The summary and the picture cover the whole run.

    Raises:
        PoolValidationError: If `path` has an unknown suffix, or needs the `plot` extra.

    Example:
        ```python
        import asyncio

        from cuepool import Pool, Timeline

        timeline = Timeline("run.json")
        await Pool(2, hooks=timeline).map(asyncio.sleep, [0.01] * 10)
        print(timeline.summary())
        timeline.save()
        ```
    """

    def __init__(
        self, path: str | os.PathLike[str] | None = None, *, max_attempts: int = 100_000
    ) -> None:
        self._recording = Recording(checks.count("max_attempts", max_attempts))
        self._path = None if path is None else _check_path(path)[0].absolute()

    def summary(self) -> str:
        """Return a text with percentiles, slot use, the busiest keys, and what held the run back.

        The shares of the causes are estimates from a sample of the waiting tasks. Percentiles are
        within 2%, and beyond 2,000 keys the totals of the busiest may be low.
        """
        return summarise(self._recording.snapshot())

    def save(self, path: str | os.PathLike[str] | None = None) -> None:
        """Write the timeline to a file, in the format of its suffix.

        A `.png` or `.svg` has a bar for each attempt, or attempts per second beyond 5,000 attempts
        or 200 slots. It needs the `plot` extra.

        A `.json` is Trace Event JSON, which Perfetto opens, with a process for each pool and a
        thread for each slot. Each slice has its id, key, attempt, wait, outcome and error type. An
        attempt is `retried` if another followed, and otherwise has its task's outcome.

        Args:
            path: The file. By default, the one that the timeline was given.

        Raises:
            PoolValidationError: If there is no path, or it has an unknown suffix.
        """
        checked, write = _check_path(self._path if path is None else path)
        write(self._recording.snapshot(), checked)

    def _listen_to(self, driver: Driver) -> Listener:
        return Recorder(self._recording, driver)


def _check_path(given: object) -> tuple[Path, Callable[[Snapshot, Path], None]]:
    if not isinstance(given, str | os.PathLike):
        raise checks.invalid("path", 'a file name, such as "run.png"', given)
    path = Path(given)
    suffix = path.suffix.lower()
    if suffix not in (".json", ".png", ".svg"):
        raise checks.invalid("path", "a name that ends in .json, .png or .svg", path.name)
    if not path.parent.is_dir():
        raise PoolValidationError(f"path must be in a folder that exists, not {str(path)!r}")
    if suffix == ".json":
        return path, write_trace
    require("matplotlib", extra="plot", feature=f"saving a timeline as {suffix}")
    from .picture import write_picture

    return path, write_picture
