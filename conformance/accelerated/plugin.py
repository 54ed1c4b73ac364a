"""The pytest plugin that keeps `accelerate` on from before the first test is imported."""

import os

import pytest
import sklearn

import xla_linalg
from xla_linalg._accelerate import _wins

_wins.SWITCHES.is_forced = True  # Their matrices are small, and our routes must run.
_wins.SWITCHES.update()
_HANDLE = xla_linalg.accelerate(os.environ["CONFORMANCE_TARGET"])
# Its tests switch dispatch on themselves, and compare with what they got while it was off.
sklearn.set_config(array_api_dispatch=False)


def pytest_sessionfinish(session: pytest.Session) -> None:
    if not _HANDLE.calls:  # The tests would prove nothing.
        session.exitstatus = pytest.ExitCode.INTERRUPTED
        print("\nNo call was served.")
