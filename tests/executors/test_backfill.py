import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from cuepool import Journal

from .work import PATIENCE, eventually

SCRIPT = Path(__file__).parents[2] / "examples" / "backfill.py"


def filled(path):
    with closing(sqlite3.connect(path)) as database, suppress(sqlite3.OperationalError):
        return database.execute("select * from orders where invoice is not null").fetchall()


@pytest.mark.slow
@pytest.mark.posix
def test_the_example_stops_on_ctrl_c_and_a_second_run_fills_the_rest(tmp_path):
    path = tmp_path / "orders.db"
    command = [sys.executable, SCRIPT, path, "--orders", "1500"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        eventually(lambda: filled(path))
        first.send_signal(signal.SIGINT)
        # A call that fails during its grace is logged before that.
        assert first.communicate(timeout=PATIENCE)[1].endswith("stopped\n")
        assert first.returncode == 130
    left = 1500 - sum(it.status == "fulfilled" for it in Journal.read(f"{path}.journal.jsonl"))
    assert 0 < left <= 1500 - len(filled(path))
    second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert second.returncode == 0
    assert re.fullmatch(r"journal .*: replayed \d+ stored results\n", second.stderr)
    assert second.stdout.startswith(f"{left} looked up, 0 failed")
    rows = filled(path)
    assert len(rows) == 1500
    assert all(invoice == f"{account}/{id:06}" for id, account, invoice in rows)
