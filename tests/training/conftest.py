"""Fixtures of the tests of training."""

import pytest

from xla_linalg import errstate

from ..kernels.calls import IdleLauncher
from ..support import targets
from ..support.devices import H100


@pytest.fixture
def planned(monkeypatch):
    """A target whose launches build and run nothing."""
    launcher = IdleLauncher()
    launcher.name, launcher.device = "idle", H100
    with targets.activated("torch-host-kernels", monkeypatch, launcher) as target, errstate("nan"):
        yield target
