"""The pytest plugin that keeps `accelerate` on from before the first test is imported."""

import os
from importlib import import_module

import pytest

import xla_linalg
from xla_linalg._accelerate import _wins

_wins.SWITCHES.add(_wins.FORCED)  # Their matrices are small, and our routes must run.
_TARGETS = os.environ["CONFORMANCE_TARGETS"].split()
_HANDLE = xla_linalg.accelerate(*_TARGETS)
if "sklearn" in _TARGETS:
    # Its tests switch dispatch on themselves, and compare with what they got while it was off.
    import_module("sklearn").set_config(array_api_dispatch=False)


def pytest_sessionfinish(session: pytest.Session) -> None:
    counts = ", ".join(f"{name} {count}" for name, count in _HANDLE.calls.most_common())
    print(f"\nServed {_HANDLE.calls.total()} calls: {counts}")
    if missing := set(os.environ["CONFORMANCE_SERVED"].split()) - set(_HANDLE.calls):
        print(f"Never served: {', '.join(sorted(missing))}")
    if missing or not _HANDLE.calls:  # The tests would prove nothing.
        session.exitstatus = pytest.ExitCode.INTERRUPTED
