"""Without the CUDA packages, the library's routines run and one warning names the install."""

import subprocess
import sys

import pytest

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
        ("sys.modules['cuda.core'] = None", "cuda.core", 13),
        ("sys.modules['cuda.bindings'] = None", "cuda.bindings", 12),
        (WITHOUT_NVRTC, "NVRTC", 13),
    ],
    ids=["cuda-core", "cuda-bindings", "nvrtc"],
)
def test_one_warning_names_the_install(removal, missing, cuda_major):
    script = f"import sys\n{removal}\n{CALLS.format(cuda_major=cuda_major)}"
    command = [sys.executable, "-W", "always", "-c", script]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout == f"numpy:inv {missing} is not installed\n"
    (warning,) = (line for line in result.stderr.splitlines() if "Warning: " in line)
    assert f"{missing} is not installed. Install xla_linalg's cuda{cuda_major} extra" in warning
