import json
import os
import subprocess
import sys
import time

import pytest

from tests.executors.test_embeddings import SCRIPT
from tests.executors.work import PATIENCE


@pytest.mark.slow
@pytest.mark.posix
def test_after_a_kill_and_an_inserted_line_only_what_was_in_flight_and_that_line_run(tmp_path):
    texts, vectors = tmp_path / "texts.txt", tmp_path / "vectors.jsonl"
    journal, command = tmp_path / "vectors.jsonl.journal.jsonl", [sys.executable, SCRIPT]
    lines = [f"text number {n}\n" for n in range(5 * 64 + 10)]

    def count_stored():
        return journal.read_text().count('"fulfilled"') if journal.exists() else 0

    os.mkfifo(texts)  # so that the last batch never fills, and the job cannot end
    with subprocess.Popen([*command, texts, vectors], stdout=subprocess.DEVNULL) as job:
        try:
            with texts.open("w") as pipe:
                print(*lines, sep="", end="", file=pipe, flush=True)
                deadline = time.monotonic() + PATIENCE
                while count_stored() < 5 * 64 and time.monotonic() < deadline:
                    time.sleep(0.02)
                job.kill()
        finally:
            job.kill()
    assert count_stored() == 5 * 64

    texts.unlink()
    texts.write_text("".join([lines[0], "a new text\n", *lines[1:]]))
    subprocess.run([*command, texts, vectors], check=True, capture_output=True, timeout=PATIENCE)
    assert count_stored() == 5 * 64 + 10 + 1
    rows = [json.loads(line) for line in vectors.read_text().splitlines()]
    assert [row["line"] for row in rows] == list(range(1, len(lines) + 2))
    assert len({tuple(row["vector"]) for row in rows}) > 300
