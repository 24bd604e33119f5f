import importlib
import logging
import os
import platform
import sys

from . import harness

SUITES = ["jobs", "pool", "streams", "service", "journal", "executors", "pacing", "adaptive"]
SUITES += ["shared", "scale", "wide", "http", "watching"]

if __name__ == "__main__":
    chosen = sys.argv[1:] or SUITES
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"unknown suites {sorted(unknown)}: choose from {', '.join(SUITES)}")
    print(f"CPython {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    logging.getLogger("cuepool").setLevel(logging.ERROR)  # warnings would break up the tables
    for name in chosen:
        importlib.import_module(f".{name}", __package__).main()
    print(f"\nMissed: {'; '.join(harness.missed)}" if harness.missed else "\nEvery target was met.")
