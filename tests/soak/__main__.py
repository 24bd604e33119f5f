"""The long soak: `python -m tests.soak [requests]`."""

import sys
import tempfile
from pathlib import Path

from .run import soak


def main(total=1_000_000):
    with tempfile.TemporaryDirectory() as folder:
        counts, stats, blocks, descriptors = soak(Path(folder, "server.log"), total)
    print(f"client: {stats.succeeded:,} succeeded, {stats.retried:,} retries")
    print("server:", ", ".join(f"{count:,} {event}" for event, count in sorted(counts.items())))
    print("live memory blocks at each tenth:", *blocks)
    print("open descriptors at each tenth:", *descriptors)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
