"""Without the CUDA packages, the library's routines run and one warning names the install."""

import subprocess
import sys
from unittest import mock

import pytest

from xla_linalg_backends.cuda import availability, compiler, launcher, libcuda

from ..support.processes import ENVIRONMENT

WITHOUT_NVRTC = """
import cuda.pathfinder
def not_found(name):
    raise cuda.pathfinder.DynamicLibNotFoundError(name)
cuda.pathfinder.load_nvidia_dynamic_lib = not_found
"""

# NumPy stands in for a GPU library with two devices, and asks for kernels as those backends do.
CALLS = """
import itertools, numpy as np
from xla_linalg import explain, linalg
from xla_linalg_backends.cuda.availability import kernels_or_warn
from xla_linalg_backends.numpy import BACKEND

devices = itertools.cycle([0, 1])
BACKEND.kernels = lambda device: kernels_or_warn(next(devices), {cuda_major})
for n in (2, 3):
    x = 4 * np.eye(n)
    assert (linalg.inv(x) == x / 16).all()
    assert (linalg.cholesky(x) == x / 2).all()
    assert linalg.inv_ex(0 * x).info == 1
explanation = explain(linalg.inv, x)
print(explanation.route, explanation.reason)
"""


@pytest.mark.parametrize(
    ("removal", "missing", "cuda_major"),
    [
        ("sys.modules['cuda.bindings'] = None", "cuda-bindings", 12),
        (WITHOUT_NVRTC, "NVRTC", 13),
    ],
    ids=["cuda-bindings", "nvrtc"],
)
def test_one_warning_names_the_install(removal, missing, cuda_major):
    script = f"import sys\n{removal}\n{CALLS.format(cuda_major=cuda_major)}"
    command = [sys.executable, "-W", "always", "-c", script]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"numpy:inv {missing} is not installed\n"
    (warning,) = (line for line in result.stderr.splitlines() if "Warning: " in line)
    assert f"{missing} is not installed. Install xla_linalg's cuda{cuda_major} extra" in warning


def probed(monkeypatch, nvrtc=(13, 0), driver=(13, 0), capability=90, supported=(75, 90, 100, 120)):
    monkeypatch.setattr(compiler, "version", lambda: nvrtc)
    monkeypatch.setattr(compiler, "architectures", lambda: supported)
    monkeypatch.setattr(libcuda, "version", lambda: driver)
    monkeypatch.setattr(launcher, "compute_capability", lambda index: capability)
    monkeypatch.setattr(launcher, "CudaLauncher", lambda _, number: mock.Mock(device=number))
    return availability.probe.__wrapped__(0, nvrtc[0])


@pytest.mark.parametrize(
    ("stack", "reason", "remedy"),
    [
        ({"driver": (12, 4)}, "supports CUDA 12.4, but NVRTC is for CUDA 13", "cuda12 extra"),
        ({"driver": (11, 8), "nvrtc": (12, 6)}, "supports CUDA 11.8", "to one for CUDA 12."),
        ({"nvrtc": (12, 4)}, "need NVRTC 12.6 or later, not 12.4", "cuda12 extra"),
        ({"capability": 70}, "cannot compile for sm_70", "cuda12 extra"),
        ({"capability": 130}, "cannot compile for sm_130", "cuda13 extra"),
    ],
)
def test_a_stack_that_cannot_work_gets_its_remedy(monkeypatch, stack, reason, remedy):
    found = probed(monkeypatch, **stack)
    assert reason in found.reason
    assert remedy in found.remedy


@pytest.mark.parametrize(
    ("stack", "architecture"),
    [
        ({"driver": (12, 2), "nvrtc": (12, 9)}, 90),
        ({"driver": (13, 0), "nvrtc": (12, 6)}, 90),
        ({"capability": 103}, 100),
    ],
)
def test_stacks_that_are_compatible(monkeypatch, stack, architecture):
    assert probed(monkeypatch, **stack).launcher.device == architecture
