"""eig's gradients depend on its vectors being independent, and on their phase."""

import itertools

import numpy as np
import pytest
import torch

from xla_linalg import linalg

from ..support import targets
from ..support.families import gaussian

pytestmark = targets.only(["torch-cpu-simd", "torch-cuda-kernels"])


def test_a_repeated_zero_has_independent_vectors(target):
    v = np.array(list(itertools.product(range(1, 6), repeat=4)), float)
    a = target.put(v[:, :, None] * v[:, None]).requires_grad_()
    assert np.linalg.cond(target.get(linalg.eig(a).eigenvectors)).max() < 1e3
    (gradient,) = torch.autograd.grad(linalg.eigvals(a).square().sum().real, a)
    torch.testing.assert_close(gradient, 2 * a.detach())


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_loss_may_depend_on_the_phase(target, dtype):
    a = target.put(gaussian((2, 4, 4), dtype)).requires_grad_()
    weights = target.put(gaussian((4, 1), "complex128", seed=1))

    def loss(x):
        values, vectors = linalg.eig(x)
        return (vectors * weights * values[..., None, :]).sum(-1)

    assert torch.autograd.gradcheck(loss, a, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(loss, a, fast_mode=True)
