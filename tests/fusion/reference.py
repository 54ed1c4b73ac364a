"""Runs the plain function for comparison, without compiling a kernel for each of its calls."""

from contextlib import contextmanager

import pytest

from xla_linalg_backends.torch import BACKEND


@contextmanager
def without_kernels(backend=BACKEND):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "kernels", lambda device: "a test forces the library")
        backend.planner.plans.clear()
        try:
            yield
        finally:
            backend.planner.plans.clear()
