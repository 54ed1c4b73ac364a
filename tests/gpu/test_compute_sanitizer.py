"""Every kernel under NVIDIA's compute-sanitizer."""

import shutil
import subprocess
import sys

import pytest

from xla_linalg_backends.core.dtypes import complex_of
from xla_linalg_backends.cuda import registry

from ..support import targets
from ..support.families import DTYPES
from ..support.processes import ENVIRONMENT, ROOT

pytestmark = [
    targets.only(["torch-cuda-kernels"]),
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]

_OURS = "--kernel-name=kns=xla_linalg"
OPTIONS = {
    "memcheck": [_OURS, "--report-api-errors=no"],  # NVIDIA's bindings probe for absent functions.
    "racecheck": [_OURS],
    "initcheck": [],  # It must see the other libraries' kernels, which write what ours read.
}


def sanitized(tool, argument):
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", *OPTIONS[tool]]
    command += ["--show-backtrace=no", sys.executable, "-um", "tests.gpu.ragged_calls", argument]
    # A pool would hide each array's bounds, and hand out memory that was written before.
    environment = {**ENVIRONMENT, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tool", OPTIONS)
def test_every_kernel_is_clean(target, tool, dtype):
    result = sanitized(tool, dtype)
    assert result.returncode == 0, result.stdout + result.stderr
    for spec in registry.KERNELS:
        own = complex_of(dtype) if spec.stem == "triangular" else dtype  # as a Schur form is
        assert f"xla_linalg_{spec.stem}_{own}" in result.stdout


def test_an_overrun_is_caught(target):
    result = sanitized("memcheck", "overrun")
    assert result.returncode != 0
    assert "Invalid __global__ write" in result.stdout
