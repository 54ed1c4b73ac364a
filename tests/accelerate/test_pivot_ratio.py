"""The number by which `accelerate` judges a matrix before it solves with it."""

import numpy as np
import pytest
import scipy.linalg
import torch

from xla_linalg import accelerate, linalg
from xla_linalg.linalg import _dispatch
from xla_linalg_backends import registry
from xla_linalg_backends.core.ops.lu.pivot_ratio import PIVOT_RATIO

from ..support import targets
from ..support.families import gaussian


@targets.only(["numpy-cpu-library", "torch-cpu-simd", "numpy-host-kernels", *targets.GPU])
@pytest.mark.parametrize(("n", "dtype"), [(4, "complex64"), (13, "float64")])
def test_ratios(target, n, dtype):
    """Each is the norm over the least pivot, or else too large to pass."""
    a = gaussian((37, n, n), dtype)
    wide = a[5:].astype(np.result_type(dtype, float))
    factors = np.array([scipy.linalg.lu_factor(x)[0] for x in wide])
    if target.on_gpu and not target.has_kernels:  # cuBLAS ranks complex pivots by another measure.
        factors = target.run(linalg.lu_factor, a).lu[5:]
    least = abs(np.diagonal(factors, 0, 1, 2)).min(axis=1)
    a[0, -1, -1], a[1, 0, 1], a[2] = np.nan, np.inf, 0
    a[3:5, :, -1] = a[3:5, :, 0]
    a[4] *= np.finfo(dtype).tiny ** 0.6
    x = target.put(a)
    ratios = target.get(registry.find(type(x)).run(PIVOT_RATIO, x)[0][0])
    assert not (ratios[:5] < 0.1 / np.finfo(dtype).eps).any()
    np.testing.assert_allclose(ratios[5:], np.linalg.norm(wide, axis=(1, 2)) / least, rtol=1e-4)


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
def test_a_served_solve_reads_one_value_back(any_size, target, monkeypatch):
    reads = []
    for name in ("__bool__", "__float__", "item", "tolist"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, read=read: reads.append(x) or read(x))
    a = target.put(gaussian((37, 4, 4), "complex64"))
    # On the CPU, "auto" reads the failure codes too.
    monkeypatch.setattr(_dispatch, "run_checked", lambda b, o, plan, x: plan.run(x, False))
    with accelerate("torch") as served:
        torch.linalg.solve(a, a)
    assert (len(reads), len(target.launched), served.calls) == (1, 2, {"solve": 1})
