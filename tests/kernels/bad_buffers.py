"""Launches that a sanitizer must stop. They end the process, so only test_sanitizers runs them."""

import numpy as np

from xla_linalg import linalg
from xla_linalg_backends.numpy import BACKEND

from ..support import targets
from ..support.families import invertible

pytestmark = targets.only(["numpy-host-kernels"])


def invert_into(output, monkeypatch):
    monkeypatch.setattr(BACKEND, "allocator", lambda shape, dtype, device: lambda: output)
    linalg.inv(invertible((5, 4, 4), "float32"))
    raise AssertionError("no sanitizer stopped the kernel")


def test_short(target, monkeypatch):
    invert_into(np.empty((4, 4, 4), "float32"), monkeypatch)


def test_misaligned(target, monkeypatch):
    invert_into(np.empty(1 + 5 * 4 * 4, "float32")[1:], monkeypatch)
