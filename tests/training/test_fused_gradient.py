"""The backward pass of inv and inv_slogdet in one launch."""

import numpy as np
import pytest
import torch

from xla_linalg import errstate, linalg

from ..support import targets
from ..support.calls import assert_close
from ..support.families import gaussian, invertible

pytestmark = targets.only(["torch-host-kernels", "torch-cuda-kernels"])


@pytest.mark.parametrize(
    ("dtype", "n", "with_log"),
    [("complex64", 4, True), ("float64", 13, True), ("float32", 3, False)],
)
def test_it_agrees_with_the_formula(target, dtype, n, with_log):
    a, weights = invertible((35, n, n), dtype), gaussian((35, n, n), dtype, seed=1)
    logs = gaussian(35, a.real.dtype)
    a[5], weights[5], logs[5] = 0, 0, 0  # It fails, and the loss leaves it out.
    weights[6] = 0
    x = target.put(a).requires_grad_()
    with errstate("nan"):
        results = linalg.inv_slogdet(x)[::2] if with_log else [linalg.inv(x)]
    incoming = [target.put(weights).mH, target.put(logs)][: len(results)]
    target.launched.clear()
    (fused,) = torch.autograd.grad(results, x, incoming, retain_graph=True)
    (launch,) = target.launched
    assert "inverse_gradient" in launch.source.entry
    (by_formula,) = torch.autograd.grad(results, x, incoming, create_graph=True)
    assert by_formula.requires_grad
    assert_close(target.get(fused), target.get(by_formula))
    np.testing.assert_array_equal(target.get(fused[5]), 0)
