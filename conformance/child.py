"""Runs another project's tests in a process of their own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from . import outcomes
from .outcomes import Outcome

_ROOT = Path(__file__).resolve().parent.parent


class SuiteError(Exception):
    """The suite did not run to its end."""


def run_pytest(
    arguments: Sequence[str], variables: Mapping[str, str], only: Sequence[str] = ()
) -> dict[str, Outcome]:
    # Whatever pytest and Hypothesis write goes to the working directory, not beside the tests.
    with tempfile.TemporaryDirectory() as scratch:
        recorded, selection = Path(scratch, "outcomes.jsonl"), Path(scratch, "only.json")
        recorded.touch()
        selection.write_text(json.dumps(only))
        command = [
            *(sys.executable, "-m", "pytest", *arguments, "-q", "--tb=short", "--no-summary"),
            *("-p", "no:cacheprovider", "-p", "no:benchmark"),
            *("-p", "conformance.recorder", f"--outcomes={recorded}"),
            *[f"--only={selection}"] * bool(only),
        ]
        status = subprocess.run(
            command, cwd=scratch, env={**_environment(), **variables}
        ).returncode
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise SuiteError(f"pytest stopped with status {status}")
        if not (found := outcomes.read(recorded)):
            raise SuiteError("pytest ran no test")
        return found


def _environment() -> dict[str, str]:
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [_ROOT, _ROOT / "backends", *map(Path, inherited)]
    return {
        **os.environ,
        "OMP_NUM_THREADS": "1",  # The arrays are tiny, and the workers need the cores.
        "PYTEST_ADDOPTS": "",
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join(str(path.absolute()) for path in paths),
    }
