import subprocess
import sys
import textwrap

import pytest

from .work import Journal


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


@pytest.fixture
def launch(tmp_path):
    """Starts a script, with no `__main__` guard, in a process group of its own."""
    programs = []

    def launch(code):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        programs.append(
            subprocess.Popen(
                [sys.executable, "-u", script],
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return programs[-1]

    yield launch
    for program in programs:
        with program:
            program.kill()
