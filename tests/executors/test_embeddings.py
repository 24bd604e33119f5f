import json
import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .work import PATIENCE

SCRIPT = Path(__file__).parents[2] / "examples" / "embeddings.py"


@pytest.mark.slow
def test_the_example_loads_a_model_for_each_worker_and_resumes(tmp_path):
    texts, vectors = tmp_path / "texts.txt", tmp_path / "vectors.jsonl"
    lines = [f"word{n} " * (1 + n % 90) + "end" for n in range(600)]
    lines[10], lines[20], lines[30] = "long " * 2001, "", lines[0]
    texts.write_text("\n".join(lines))

    def run():
        command = [sys.executable, SCRIPT, texts, vectors]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0
        assert re.fullmatch(r"(journal .*: replayed \d+ stored results?\n)?", done.stderr)
        assert "line 11 is skipped" in done.stdout
        assert done.stdout.endswith("598 texts embedded\n")
        loads = [line for line in done.stdout.splitlines() if "loads the model" in line]
        return loads, [json.loads(line) for line in vectors.read_text().splitlines()]

    loads, rows = run()
    assert 0 < len(loads) == len(set(loads))
    found = {row["line"]: row["vector"] for row in rows}
    assert list(found) == [n for n in range(1, 601) if n not in (11, 21)]
    assert found[1] == found[31] != found[2]
    assert math.hypot(*found[600]) == pytest.approx(1, abs=1e-3)
    assert run() == ([], rows)

    journal = Path(f"{vectors}.journal.jsonl")
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
    loads, resumed = run()
    assert (len(loads), resumed) == (1, rows)
