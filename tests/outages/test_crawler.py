"""The crawler example, which meets a refusal and two dead hosts."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "crawler.py"


def test_it_fetches_every_live_page_once_and_politely_and_gives_up_on_dead_hosts():
    command = [sys.executable, "-W", "error", EXAMPLE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0
    assert done.stdout.splitlines() == [
        "45 pages from 3 hosts in 46 requests",
        "30 links to 2 hosts failed",
        "0 overlapped, 0 ignored Retry-After",
    ]
    assert [line for line in done.stderr.splitlines() if "breaker" not in line] == []
