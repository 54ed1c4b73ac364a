"""Gradients through close or widely spread values are right or NaN after XLA has compiled them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from xla_linalg import linalg

from ..digits.reference import assert_within_a_digit
from ..digits.test_gradients import hermitian
from ..support import targets
from ..support.families import eps, gaussian

TARGETS = targets.JAX_KERNELS


def by_hand(library, kind, f):
    def function(x):
        if kind == "svd":
            left, w, right = library.svd(x)
        else:
            w, left = getattr(library, kind)(x)
            right = left.mT if kind == "eigh" else library.inv(left)
        return left * f(w)[..., None, :] @ right

    return function


def gradient(function, x):
    def loss(x):
        y = function((x + x.mT) / 2)
        return (y.real * gaussian(y.shape[-2:], "float32", seed=3)).sum()

    return np.asarray(jax.jit(jax.grad(loss))(x))


def errors(computed, exact):
    return np.linalg.matrix_norm(computed - exact) / np.linalg.matrix_norm(exact)


def inverse_root(w):
    return w**-0.5


@pytest.mark.parametrize("kind", ["eigh", "svd", "eig"])
def test_a_function_by_hand_is_right_or_nan(target, kind):
    """The pair is equal, a few roundings apart, or resolved. Last, one value hides no gap."""
    close = [hermitian([0.5, 1, 1 + k * eps("float32")], "float32", 20) for k in (0, 3, 100, 1e4)]
    spread = [[[1e6, 0, 0], [0, 2, 0.5], [0, 0.5, 1]]]
    x = target.put(np.concatenate([[np.eye(3)], *close, spread], dtype="float32"))
    exact = gradient(lambda x: linalg.powmh(x, -0.5), x.astype("float64"))
    found = errors(gradient(by_hand(linalg, kind, inverse_root), x), exact)
    assert np.isnan(found[0])
    assert not (found[1:41] > 0.25).any()
    assert (found[41:61] < 10 / 100).all()
    assert (found[61:81] < 10 / 1e4).all()
    assert found[81] < 1e-5


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_whitening_by_hand(target, kind):
    x = target.put(hermitian(np.geomspace(1, 5e-5, 128), "float32"))
    exact = gradient(lambda x: linalg.powmh(x, -0.5), x.astype("float64"))
    ours, theirs = (
        errors(gradient(by_hand(library, kind, inverse_root), x), exact)
        for library in (linalg, jnp.linalg)
    )
    assert ours < 0.01
    assert_within_a_digit(ours, theirs, "float32")


@pytest.mark.parametrize("kind", ["eigh", "svd"])
def test_an_invariant_subspace_is_exact(target, kind):
    pair = [hermitian([1, 1, 1, 2, 2, 5], "float32", 5, rotated) for rotated in (False, True)]
    x = target.put(np.concatenate(pair))
    exact = gradient(lambda x: linalg.funmh(x, lambda w: 1.0 * (w < 1.5)), x.astype("float64"))
    found = gradient(by_hand(linalg, kind, lambda w: w < 1.5), x)
    assert (errors(found, exact) < 100 * eps("float32")).all()


def test_the_values_of_a_jordan_block_have_no_wrong_gradient(target):
    q = np.concatenate([[np.eye(3)], np.linalg.qr(gaussian((10, 3, 3), "float64")).Q])
    x = target.put((q @ (np.eye(3) + np.eye(3, k=1)) @ q.mT).astype("float32"))
    found = jax.jit(jax.grad(lambda x: jnp.exp(linalg.eigvals(x)).sum().real))(x)
    missed = errors(np.asarray(found), np.asarray(linalg.matrix_exp(x.astype("float64"))).mT)
    assert np.isnan(missed[0])
    assert not (missed > 0.05).any()
