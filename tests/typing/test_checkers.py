"""Runs both type checkers over `samples/`.

A call that must be rejected carries `# type: ignore[...]`. Both checkers are told to report an
ignore that silences nothing, so they fail once such a call is accepted.
"""

import json
import subprocess
import sys
from pathlib import Path
from shutil import copytree

import pytest

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def project(tmp_path):
    """The samples, away from the checkout's settings, as in a user's own project."""
    copytree(SAMPLES, tmp_path / "samples")
    return tmp_path


def check(project, *command):
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def count_samples():
    return len(list(SAMPLES.glob("*.py")))


def test_mypy_infers_every_type_and_rejects_every_wrong_call(project):
    (project / "samples" / "pyright_only.py").unlink()
    report = check(project, "mypy", "--strict", "--cache-dir", "cache", "samples")
    assert f"no issues found in {count_samples() - 1} source files" in report


def test_pyright_infers_every_type_and_rejects_every_wrong_call(project):
    settings = {"include": ["samples"], "reportUnnecessaryTypeIgnoreComment": "error"}
    (project / "pyrightconfig.json").write_text(json.dumps(settings))
    report = check(project, "pyright", "--outputjson", "--warnings", "--pythonpath", sys.executable)
    assert json.loads(report)["summary"]["filesAnalyzed"] == count_samples()
