"""The official suite, where a checkout is named, and the runner's verdicts on small mock suites."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.subjects import SUBJECTS

from .support.processes import ENVIRONMENT, ROOT

VARIABLE = "ARRAY_API_TESTS_CHECKOUT"
CHECKOUT = os.environ.get(VARIABLE)


def run(*arguments):
    command = [sys.executable, "-m", "conformance", *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=ROOT,
        env=ENVIRONMENT,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


@pytest.mark.skipif(
    not CHECKOUT,
    reason=f"the official Array API suite was NOT RUN: set {VARIABLE} (see docs/conformance.md)",
)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.gpu] * (subject.device == "cuda"))
        for name, subject in SUBJECTS.items()
    ],
)
@pytest.mark.slow
def test_the_official_suite(name):
    if reason := SUBJECTS[name].why_absent():
        pytest.skip(f"the official Array API suite was not run on {name}: {reason}")
    result = run(Path(CHECKOUT).resolve(), "--namespaces", name, "--rest")
    assert result.returncode == 0, result.stdout
    assert "80 of 80 passed" in result.stdout


CONFTEST = """
def pytest_addoption(parser):
    parser.addoption("--max-examples")
    parser.addoption("--disable-deadline", action="store_true")
"""
PREAMBLE = """
import os, pytest
exec(os.environ["ARRAY_API_TESTS_MODULE"])
OURS = xp.linalg.__name__.startswith("xla_linalg")
"""


def mock_suite(path, count=80, last="pass", rest=""):
    """Write a suite with so many linalg tests, the last of which runs one statement."""
    tests = path / "array_api_tests"
    tests.mkdir()
    (path / "array-api" / "spec" / "2025.12").mkdir(parents=True)
    (path / "conftest.py").write_text(CONFTEST)
    (tests / "test_signatures.py").touch()
    (tests / "test_has_names.py").write_text(PREAMBLE + rest)
    (tests / "test_linalg.py").write_text(
        f"{PREAMBLE}\n@pytest.mark.parametrize('i', range({count - 1}))\n"
        f"def test_ours(i): assert OURS\ndef test_last(): {last}\n"
    )
    return path


@pytest.mark.slow
def test_the_table_has_a_row_for_each_namespace(tmp_path):
    result = run(mock_suite(tmp_path))
    assert result.returncode == 0, result.stdout
    rows = [line for line in result.stdout.splitlines() if line.startswith("| xla_linalg.")]
    for row, subject in zip(rows, SUBJECTS.values(), strict=True):
        reason = subject.why_absent()
        assert (f"not run: {reason}" if reason else "80 of 80 passed") in row


@pytest.mark.parametrize(
    ("count", "last", "workers", "message"),
    [
        (80, "assert 1 + 1 == 3", 1, "test_last failed: assert (1 + 1) == 3"),
        (80, "pytest.skip('why')", 1, "test_last skipped"),
        (80, "pytest.xfail('why')", 1, "test_last expected to fail"),
        (79, "pass", 1, "79 linalg tests ran"),
        (80, "os._exit(9)", 1, "pytest stopped with status 9"),
        (80, "os._exit(9)", 2, "test_last failed"),
        (80, "not Python at all", 1, "SyntaxError"),
    ],
)
@pytest.mark.slow
def test_anything_but_80_passes_fails(tmp_path, count, last, workers, message):
    result = run(mock_suite(tmp_path, count, last), "--namespaces", "numpy", "--workers", workers)
    assert result.returncode == 1
    assert message in result.stdout


@pytest.mark.parametrize(
    ("statement", "worse"),
    [("assert not OURS", 1), ("OURS and pytest.skip()", 1), ("assert False", 0)],
)
@pytest.mark.slow
def test_the_rest_fails_only_where_array_api_compat_passes(tmp_path, statement, worse):
    rest = f"def test_better(): assert OURS\ndef test_other(): {statement}\n"
    result = run(mock_suite(tmp_path, rest=rest), "--namespaces", "numpy", "--rest")
    assert result.returncode == worse
    assert f"1 passed, {1 - worse} not passed by array-api-compat either, {worse}" in result.stdout


def test_a_path_that_is_no_checkout_is_refused(tmp_path):
    (mock_suite(tmp_path) / "array-api" / "spec" / "2025.12").rmdir()
    for path, cause in (
        (tmp_path / "absent", "is not a directory"),
        (tmp_path / "array-api", "has no array_api_tests/test_linalg.py"),
        (tmp_path, "git submodule update --init"),
    ):
        result = run(path)
        assert result.returncode == 2
        assert cause in result.stdout
