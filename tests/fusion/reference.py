"""Runs the plain function for comparison, without compiling a kernel for each of its calls."""

from contextlib import contextmanager

import pytest

from xla_linalg_backends.torch import BACKEND


@contextmanager
def without_kernels():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BACKEND, "kernels", lambda device: "a test forces the library")
        BACKEND.planner.plans.clear()
        try:
            yield
        finally:
            BACKEND.planner.plans.clear()
