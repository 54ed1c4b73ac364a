"""The kernels touch only the caller's elements, and copy none of them."""

import ctypes
import math
import mmap
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from xla_linalg import linalg
from xla_linalg_backends.numpy import BACKEND

from ..support import targets
from ..support.calls import CALLS, outputs
from ..support.host_launcher import SANITIZERS
from ..support.processes import ROOT, sanitized_environment
from .builds import build_baseline

NUMPY = [name for name in targets.SIMD if name.startswith("numpy")]
OURS = [call for call in CALLS if call.name in targets.SIMD_CALLS]
NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names from 3.13


def before_a_guard_page(shape, dtype):
    """The address sanitizer sees only the baseline, so these arrays end where access does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory[end:].ctypes.data), 1, 0) == 0
    return memory[end - size : end].view(dtype).reshape(shape)


@targets.only(NUMPY)
@pytest.mark.parametrize("call", OURS, ids=str)
@pytest.mark.parametrize(("dtype", "n", "count"), [("float32", 3, 32), ("complex128", 5, 7)])
def test_nothing_past_an_array_is_touched(target, monkeypatch, call, dtype, n, count):
    arrays = call.arrays((count,), n, dtype)
    expected = call.on(target.run, arrays)
    guarded = [before_a_guard_page(x.shape, dtype) for x in arrays]
    for copy, x in zip(guarded, arrays, strict=True):
        copy[...] = x
    monkeypatch.setattr(
        BACKEND, "allocator", lambda shape, dtype, device: lambda: before_a_guard_page(shape, dtype)
    )
    BACKEND.planner.plans.clear()
    for y, reference in zip(outputs(call.on(target.call, guarded)), outputs(expected), strict=True):
        assert y.tobytes() == reference.tobytes()


@targets.only(NUMPY[-1:])
@pytest.mark.parametrize("call", [c for c in OURS if c.name != "cholesky_inverse"], ids=str)
def test_a_view_is_read_in_place(target, call):
    first, *others = call.arrays((4000,), 8, "float64")
    views = [np.repeat(first, 2, axis=-1)[::-1, :, ::2], *others]
    tracemalloc.start()
    result = call.on(target.call, views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(y.nbytes for y in outputs(result)) < first.nbytes / 10


@targets.only(NUMPY)
def test_offsets_past_32_bits(target):
    """The pages between the matrices are never touched, so they take no memory."""
    memory = np.frombuffer(mmap.mmap(-1, 17 * 2**30 + 64, mmap.MAP_PRIVATE | NO_RESERVE), "float32")
    a = np.lib.stride_tricks.as_strided(memory, (18, 2, 2), (2**30, 8, 4))
    a[...] = np.eye(2) * np.arange(1, 19)[:, None, None]
    np.testing.assert_array_equal(target.call(linalg.det, a), np.arange(1, 19) ** 2)


@pytest.mark.slow
def test_the_battery_is_clean_under_the_sanitizers(tmp_path):
    parts = ["single", "double", "fused", "fused_functions"]
    library = build_baseline(tmp_path / "sanitized.so", parts, SANITIZERS)
    files = ["failures", "failed_factors", "views", "empty", "accuracy_qr", "accuracy_spectral"]
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", f"--extension={library}"]
    command += [
        "-k",
        "numpy-cpu-baseline and not 33 and not 32",
        f"--override-ini=cache_dir={tmp_path}",
    ]
    command += [f"tests/test_{name}.py" for name in files]
    command += [f"tests/cpu/test_fused_{name}.py" for name in ("arithmetic", "factors")]
    command += ["tests/fusion/test_kernels_elementwise.py"]
    result = subprocess.run(
        command, cwd=ROOT, env=sanitized_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
