"""Runs a part of the suite in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import outcomes
from .checkout import API_VERSION
from .outcomes import Outcome
from .subjects import Subject

_ROOT = Path(__file__).resolve().parent.parent
_LINALG_FILES = ("test_linalg.py", "test_signatures.py", "test_has_names.py")


class SuiteError(Exception):
    """The suite did not run to its end."""


@dataclass(frozen=True)
class Suite:
    checkout: Path
    examples: int
    seed: int
    workers: int
    shrink: bool

    def run(
        self, subject: Subject, part: str, package: str = "xla_linalg", only: Sequence[str] = ()
    ) -> dict[str, Outcome]:
        """Run the "linalg" tests or the "rest" on a namespace of `package`."""
        print(f"\n{package}.{subject.library} on {subject.device}: {part}", flush=True)
        tests = self.checkout / "array_api_tests"
        paths = [tests / name for name in _LINALG_FILES] if part == "linalg" else [tests]
        # Whatever pytest and Hypothesis write goes to the working directory, not the checkout.
        with tempfile.TemporaryDirectory() as scratch:
            recorded, selection = Path(scratch, "outcomes.jsonl"), Path(scratch, "only.json")
            recorded.touch()
            selection.write_text(json.dumps(only))
            command = [
                *(sys.executable, "-m", "pytest", *map(str, paths), *self._options()),
                *("-p", "conformance.plugin", f"--part={part}", f"--outcomes={recorded}"),
                *[f"--only={selection}"] * bool(only),
            ]
            environment = _environment(subject, package)
            status = subprocess.run(command, cwd=scratch, env=environment).returncode
            if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                raise SuiteError(f"pytest stopped with status {status}")
            if not (found := outcomes.read(recorded)):
                raise SuiteError("pytest ran no test")
            return found

    def _options(self) -> list[str]:
        return [
            *(f"--rootdir={self.checkout}", "-p", "no:cacheprovider", "-p", "no:benchmark"),
            *("-q", "--tb=short", "--no-summary", "--disable-deadline"),
            *(f"--max-examples={self.examples}", f"--hypothesis-seed={self.seed}"),
            *["--shrink"] * self.shrink,
            # The slow tests are neighbours, so deal them out singly.
            *[f"--numprocesses={self.workers}", "--maxschedchunk=1"] * (self.workers > 1),
        ]


def _environment(subject: Subject, package: str) -> dict[str, str]:
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [_ROOT, _ROOT / "backends", *map(Path, inherited)]
    return {
        **os.environ,
        "ARRAY_API_TESTS_MODULE": f"exec('{subject.script(package)}')",
        "ARRAY_API_TESTS_VERSION": API_VERSION,
        "ARRAY_API_TESTS_SKIP_DTYPES": subject.skipped_dtypes,
        "OMP_NUM_THREADS": "1",  # The arrays are tiny, and the workers need the cores.
        "PYTEST_ADDOPTS": "",
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join(str(path.absolute()) for path in paths),
    }
