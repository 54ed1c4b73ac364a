import subprocess
import sys

import pytest

from xla_linalg.cli._main import main

from ..support.processes import ENVIRONMENT


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ENVIRONMENT["PYTHONPATH"])


@pytest.fixture
def refused(capsys):
    """Run a command that must be refused before it does any work, and return the message."""

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main(command.split())
        captured = capsys.readouterr()
        assert (stopped.value.code, captured.out) == (2, "")
        return captured.err

    return run


@pytest.fixture
def fresh_process():
    """Run a command as a user does, and return what it prints."""
    return lambda command: subprocess.check_output(
        [sys.executable, "-m", "xla_linalg", *command.split()], text=True
    )
