"""The pytest plugin that keeps `accelerate` on from before the first test is imported."""

import os

import pytest

import xla_linalg

_HANDLE = xla_linalg.accelerate(os.environ["CONFORMANCE_TARGET"])


def pytest_sessionfinish(session: pytest.Session) -> None:
    if not _HANDLE.calls:  # The tests would prove nothing.
        session.exitstatus = pytest.ExitCode.INTERRUPTED
        print("\nNo call was served.")
