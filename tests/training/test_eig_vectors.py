"""eig's gradients depend on its vectors being independent, and on their phase."""

import itertools

import numpy as np
import pytest

from xla_linalg import linalg

from ..support import targets
from ..support.families import gaussian
from ..support.transforms import assert_differentiable, autograd, like
from .cases import ONE_ROUTE

TARGETS = ONE_ROUTE + targets.JAX_KERNELS


def test_a_repeated_zero_has_independent_vectors(target):
    v = np.array(list(itertools.product(range(1, 6), repeat=4)), float)
    a = v[:, :, None] * v[:, None]
    assert np.linalg.cond(target.run(linalg.eig, a).eigenvectors).max() < 1e3
    gradient = target.evaluate(autograd(lambda x: (linalg.eigvals(x) ** 2).sum().real), a)
    np.testing.assert_allclose(gradient, 2 * a, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_loss_may_depend_on_the_phase(target, dtype):
    weights = gaussian((4, 1), "complex128", seed=1)

    def loss(x):
        values, vectors = linalg.eig(x)
        return (vectors * like(vectors, weights) * values[..., None, :]).sum(-1)

    assert_differentiable(target, loss, gaussian((2, 4, 4), dtype), twice=True)
