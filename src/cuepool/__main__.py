"""`python -m cuepool JOURNAL`: how far a job has come, or its results."""

from __future__ import annotations

import argparse
import io
import os
import sys

from ._journal import report
from ._journal.contents import USE_ANOTHER_PATH
from ._values.errors import PoolError
from ._watching.text import plain


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cuepool",
        description="Say how many items of a job are done and which have failed, even as it runs.",
    )
    parser.add_argument("journal", help="the file that the job was given as journal=")
    parser.add_argument(
        "--results",
        action="store_true",
        help="write each item's latest outcome as plain JSON Lines instead",
    )
    given = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    path = os.path.abspath(given.journal)
    try:
        for line in report.results(path) if given.results else report.summary(path):
            print(plain(line))  # text from a file must send no control codes to a terminal
        sys.stdout.flush()
    except PoolError as error:
        sys.exit(plain(str(error).removesuffix(USE_ANOTHER_PATH)))
    except BrokenPipeError:
        # Its reader, such as `head`, has had enough. Python's own last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    main()
