"""Runs a part of the official suite."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .checkout import API_VERSION
from .child import run_pytest
from .outcomes import Outcome
from .subjects import Subject

_LINALG_FILES = ("test_linalg.py", "test_signatures.py", "test_has_names.py")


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
        arguments = [
            *(*map(str, paths), f"--rootdir={self.checkout}", "--disable-deadline"),
            *(f"--max-examples={self.examples}", f"--hypothesis-seed={self.seed}"),
            *("-p", "conformance.plugin", f"--part={part}"),
            *["--show-failures"] * (part == "linalg"),
            *["--shrink"] * self.shrink,
            # The slow tests are neighbours, so deal them out singly.
            *[f"--numprocesses={self.workers}", "--maxschedchunk=1"] * (self.workers > 1),
        ]
        variables = {
            "ARRAY_API_TESTS_MODULE": f"exec('{subject.script(package)}')",
            "ARRAY_API_TESTS_VERSION": API_VERSION,
            "ARRAY_API_TESTS_SKIP_DTYPES": subject.skipped_dtypes,
            **subject.variables,
        }
        return run_pytest(arguments, variables, only)
