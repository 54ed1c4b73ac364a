"""Derivatives where finite differences or the usual formulas break down."""

from functools import partial

import numpy as np
import pytest
import torch

from xla_linalg import linalg

from ..support.calls import assert_close
from ..support.families import DTYPES, adjoint, extreme_scale, gaussian, invertible
from ..support.transforms import (
    as_hermitian,
    autograd,
    grad,
    hessian,
    jacfwd,
    jvp,
    like,
    log,
    together,
    trace,
)
from .cases import WITH_DERIVATIVES, on_devices

TARGETS = WITH_DERIVATIVES


def assert_gradient(target, loss, x, expected, cancels=False, couples=False):
    """Check reverse mode, and forward mode along a Hermitian direction if `x` is Hermitian.

    If the direction `couples` the vectors that the loss uses of a repeated value, JAX gives NaN.
    """
    expected, direction = np.asarray(expected).astype(x.dtype), gaussian(x.shape, x.dtype, seed=9)
    if x.shape == x.mT.shape and np.array_equal(x, adjoint(x)):
        direction = direction + adjoint(direction)
    both = together(lambda x, _: grad(loss)(x), jvp(loss))
    gradient, change = target.evaluate(both, x, direction)
    assert_close(gradient, expected)
    # A sum whose terms cancel keeps their errors, which add in quadrature.
    scale = max(1, np.linalg.norm(expected * direction)) if cancels else 1
    if not (couples and target.library == "jax" and np.isnan(change)):
        assert_close(change / scale, np.vdot(expected, direction).real / scale)


def unitary(n, dtype, seed=0):
    return np.linalg.qr(gaussian((n, n), np.result_type(dtype, float), seed)).Q


def cofactors_of(a):
    rows = range(len(a))
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in rows] for i in rows]
    return np.array(minors) * (-1) ** np.add.outer(rows, rows)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("a", "cofactors"),
    [
        ([[2, 6], [1, 3]], [[3, -1], [-6, 2]]),
        ([[0, 0], [0, 0]], [[0, 0], [0, 0]]),
        ([[0, 1], [0, 0]], [[0, 0], [-1, 0]]),
        (np.eye(2) * 2.0**-100, np.eye(2) * 2.0**-100),
        (np.eye(2) * 2.0**100, np.eye(2) * 2.0**100),
    ],
)
def test_the_gradient_of_det_is_the_cofactors_even_where_det_is_not_in_range(
    target, dtype, a, cofactors
):
    gradient = target.evaluate(
        autograd(lambda x: linalg.det(x).real.sum()), np.array([a, np.eye(2)], dtype)
    )
    scale = np.abs(cofactors).max() or 1
    assert_close(gradient[0] / float(scale), np.divide(cofactors, scale).astype(dtype))
    assert_close(gradient[1], np.eye(2, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [5, 34])
@pytest.mark.parametrize("least", [(1, 1), (1, 1e-3), (1, 1e-6), (1, 0), (0, 0)])
def test_the_gradient_of_det_near_and_at_low_rank(target, dtype, n, least):
    a = (unitary(n, dtype) * np.r_[np.ones(n - 2), least] @ unitary(n, dtype, 1)).astype(dtype)
    expected = cofactors_of(a.astype(np.result_type(dtype, float))).conj()
    assert_gradient(target, lambda x: linalg.det(x).real, a, expected, cancels=True)


@on_devices
@pytest.mark.parametrize("function", [linalg.slogdet, linalg.inv_slogdet])
@pytest.mark.parametrize("n", [3, 34])
def test_logabsdet_may_be_overwritten_before_the_backward_pass(target, function, n):
    a = unitary(n, "complex128")
    x = target.put(a).requires_grad_()
    function(x).logabsdet.mul_(0.5).backward()
    assert_close(target.get(x.grad), a / 2)


@pytest.mark.parametrize("a", [np.eye(3), np.ones((3, 3)), [[1, 2, 3], [0, 1, 5], [2, 4, 6]]])
def test_the_hessian_of_det(target, a):
    def triple_product(x):
        return torch.linalg.cross(x[0], x[1]) @ x[2]

    x, ways = np.array(a, float), [hessian(linalg.det), jacfwd(jacfwd(linalg.det))]
    ways += [partial(torch.autograd.functional.hessian, linalg.det)] * (target.library == "torch")
    expected = hessian(triple_product)(torch.tensor(x)).numpy()
    for found in target.evaluate(together(*ways), x):
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize("name", ["det", "slogdet", "solve"])
def test_jvp_of_jvp(target, name, n):
    a, v = (invertible((n, n), "float64", seed) for seed in (1, 2))
    w = np.linalg.solve(a, v)
    function, expected = {
        "det": (linalg.det, np.linalg.det(a) * (w.trace() ** 2 - (w @ w).trace())),
        "slogdet": (lambda x: linalg.slogdet(x).logabsdet, -(w @ w).trace()),
        "solve": (lambda x: linalg.solve(x, like(x, v)), 2 * w @ w @ w),
    }[name]

    def derivative(f):
        return lambda x: jvp(f)(x, like(x, v))

    found = target.evaluate(derivative(derivative(function)), a)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rotated", [False, True])
class TestRepeatedValues:
    """Once rotated, the values repeat only up to rounding."""

    @pytest.fixture
    def q(self, dtype, rotated):
        return unitary(3, dtype) if rotated else np.eye(3)

    @staticmethod
    def hermitian(q, values, dtype):
        a = (q * values @ adjoint(q)).astype(dtype)
        return (a + adjoint(a)) / 2

    @pytest.mark.parametrize(("columns", "sign"), [(slice(1), -1), (slice(1, 3), 1)])
    def test_an_isolated_vector_and_a_whole_subspace(self, target, dtype, q, columns, sign):
        weights = self.hermitian(unitary(3, dtype, 1), [1, 2, -3], dtype)

        def loss(x):
            v = linalg.eigh(as_hermitian(x)).eigenvectors[:, columns]
            return trace(adjoint(v) @ like(x, weights) @ v).real

        across = q[:, :1] @ adjoint(q[:, :1]) @ weights @ q[:, 1:] @ adjoint(q[:, 1:])
        expected = sign * (across + adjoint(across)) / 4
        assert_gradient(
            target, loss, self.hermitian(q, [1, 5, 5], dtype), expected, couples=sign > 0
        )

    def test_symmetric_functions_of_the_values(self, target, dtype, q):
        a = self.hermitian(q, [1, 5, 5], dtype)
        for f in (lambda x: linalg.eigvalsh(as_hermitian(x)), linalg.svdvals, linalg.eigvals):
            assert_gradient(target, lambda x, f=f: log(f(x)).real.sum(), a, np.linalg.inv(a))

    def test_the_polar_factor_of_twice_a_rotation(self, target, dtype, q):
        weights = gaussian((3, 3), dtype)

        def loss(x):
            u, _, vh = linalg.svd(x)
            return (like(x, weights.conj()) * (u @ vh)).sum().real

        expected = (weights - q @ adjoint(weights) @ q) / 4
        assert_gradient(target, loss, (2 * q).astype(dtype), expected, couples=True)

    def test_the_top_triplet_at_rank_one(self, target, dtype, q):
        weights = gaussian((3, 3), dtype)

        def loss(x):
            u, s, vh = linalg.svd(x)
            return (like(x, weights.conj()) * (s[0] * u[:, :1] * vh[:1])).sum().real

        rest = q[:, 1:] @ adjoint(q[:, 1:])
        a = (q * [3, 0, 0] @ adjoint(q)).astype(dtype)
        assert_gradient(target, loss, a, weights - rest @ weights @ rest)

    def test_pinv_and_lstsq_of_a_rotation(self, target, dtype, q):
        for f in (linalg.pinv, lambda x: linalg.lstsq(x, like(x, np.eye(3))).solution):
            assert_gradient(target, lambda x, f=f: trace(f(x)).real, q.astype(dtype), -q @ q)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", ["eigh", "svd", "qr"])
def test_gradients_through_vectors_hold_at_extreme_scales(target, dtype, name):
    def loss(x):
        vectors = getattr(linalg, name)(x + adjoint(x))[name == "eigh"]
        return (abs(vectors[0]) ** 4).sum()

    a, scale, gradient = invertible((3, 3), dtype), extreme_scale(dtype), grad(loss)
    for factor in (scale, 1 / scale):
        assert_close(target.evaluate(gradient, a * factor) * factor, target.evaluate(gradient, a))


def test_norms_have_the_subgradient_zero_at_zero(target):
    for norm in (linalg.vector_norm, linalg.matrix_norm, linalg.norm):
        assert not target.evaluate(grad(norm), np.zeros((3, 3))).any()
