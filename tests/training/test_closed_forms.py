"""Derivatives where finite differences or the usual formulas break down."""

import numpy as np
import pytest
import torch
from torch.func import grad, hessian, jacfwd, jvp

from xla_linalg import linalg

from ..support.calls import assert_close
from ..support.families import DTYPES, adjoint, extreme_scale, gaussian, invertible
from .cases import on_devices

pytestmark = on_devices


def assert_gradient(target, loss, x, expected, cancels=False):
    """Check reverse mode, and forward mode along a Hermitian direction if `x` is Hermitian."""
    expected = np.asarray(expected).astype(x.dtype)
    assert_close(target.get(grad(loss)(target.put(x))), expected)
    direction = gaussian(x.shape, x.dtype, seed=9)
    if x.shape == x.mT.shape and np.array_equal(x, adjoint(x)):
        direction = direction + adjoint(direction)
    _, change = jvp(loss, (target.put(x),), (target.put(direction),))
    # A sum whose terms cancel keeps their errors, which add in quadrature.
    scale = max(1, np.linalg.norm(expected * direction)) if cancels else 1
    assert_close(target.get(change) / scale, np.vdot(expected, direction).real / scale)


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
    x = target.put(np.array([a, np.eye(2)], dtype)).requires_grad_()
    (gradient,) = torch.autograd.grad(linalg.det(x).real.sum(), x)
    scale = np.abs(cofactors).max() or 1
    assert_close(target.get(gradient)[0] / float(scale), np.divide(cofactors, scale).astype(dtype))
    assert_close(target.get(gradient)[1], np.eye(2, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [5, 34])
@pytest.mark.parametrize("least", [(1, 1), (1, 1e-3), (1, 1e-6), (1, 0), (0, 0)])
def test_the_gradient_of_det_near_and_at_low_rank(target, dtype, n, least):
    a = (unitary(n, dtype) * np.r_[np.ones(n - 2), least] @ unitary(n, dtype, 1)).astype(dtype)
    expected = cofactors_of(a.astype(np.result_type(dtype, float))).conj()
    assert_gradient(target, lambda x: linalg.det(x).real, a, expected, cancels=True)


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

    x = target.put(np.array(a, float))
    expected = hessian(triple_product)(x)
    torch.testing.assert_close(torch.autograd.functional.hessian(linalg.det, x), expected)
    torch.testing.assert_close(hessian(linalg.det)(x), expected)
    torch.testing.assert_close(jacfwd(jacfwd(linalg.det))(x), expected)


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize("name", ["det", "slogdet", "solve"])
def test_jvp_of_jvp(target, name, n):
    a, v = (target.put(invertible((n, n), "float64", seed)) for seed in (1, 2))
    w = torch.linalg.solve(a, v)
    function, expected = {
        "det": (linalg.det, torch.det(a) * (w.trace() ** 2 - (w @ w).trace())),
        "slogdet": (lambda x: linalg.slogdet(x).logabsdet, -(w @ w).trace()),
        "solve": (lambda x: linalg.solve(x, v), 2 * w @ w @ w),
    }[name]

    def derivative(f):
        return lambda x: jvp(f, (x,), (v,))[1]

    torch.testing.assert_close(derivative(derivative(function))(a), expected)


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
            v = linalg.eigh(x).eigenvectors[:, columns]
            return (v.mH @ target.put(weights) @ v).trace().real

        across = q[:, :1] @ adjoint(q[:, :1]) @ weights @ q[:, 1:] @ adjoint(q[:, 1:])
        expected = sign * (across + adjoint(across)) / 4
        assert_gradient(target, loss, self.hermitian(q, [1, 5, 5], dtype), expected)

    def test_symmetric_functions_of_the_values(self, target, dtype, q):
        a = self.hermitian(q, [1, 5, 5], dtype)
        for values in (linalg.eigvalsh, linalg.svdvals, lambda x: linalg.eigvals(x).real):
            assert_gradient(target, lambda x, f=values: f(x).log().sum(), a, np.linalg.inv(a))

    def test_the_polar_factor_of_twice_a_rotation(self, target, dtype, q):
        weights = gaussian((3, 3), dtype)

        def loss(x):
            u, _, vh = linalg.svd(x)
            return (target.put(weights).conj() * (u @ vh)).sum().real

        expected = (weights - q @ adjoint(weights) @ q) / 4
        assert_gradient(target, loss, (2 * q).astype(dtype), expected)

    def test_the_top_triplet_at_rank_one(self, target, dtype, q):
        weights = gaussian((3, 3), dtype)

        def loss(x):
            u, s, vh = linalg.svd(x)
            return (target.put(weights).conj() * (s[0] * u[:, :1] * vh[:1])).sum().real

        rest = q[:, 1:] @ adjoint(q[:, 1:])
        a = (q * [3, 0, 0] @ adjoint(q)).astype(dtype)
        assert_gradient(target, loss, a, weights - rest @ weights @ rest)

    def test_pinv_and_lstsq_of_a_rotation(self, target, dtype, q):
        a, identity = q.astype(dtype), target.put(np.eye(3, dtype=dtype))
        for inverse in (linalg.pinv, lambda x: linalg.lstsq(x, identity).solution):
            assert_gradient(target, lambda x, f=inverse: f(x).trace().real, a, -q @ q)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", ["eigh", "svd", "qr"])
def test_gradients_through_vectors_hold_at_extreme_scales(target, dtype, name):
    def loss(x):
        vectors = getattr(linalg, name)(x + x.mH)[name == "eigh"]
        return vectors[0].abs().pow(4).sum()

    a, scale = target.put(invertible((3, 3), dtype)), extreme_scale(dtype)
    for factor in (scale, 1 / scale):
        assert_close(target.get(grad(loss)(a * factor) * factor), target.get(grad(loss)(a)))


def test_norms_have_the_subgradient_zero_at_zero(target):
    x = target.put(np.zeros((3, 3)))
    for norm in (linalg.vector_norm, linalg.matrix_norm, linalg.norm):
        assert not grad(norm)(x).any()
