"""LU, Cholesky and QR on singular, nearly singular and badly scaled input."""

import numpy as np
import pytest
import scipy.linalg
import torch

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.core.fallback.guarded_lu import guarded_lu
from xla_linalg_backends.numpy import BACKEND

from ..support.families import adjoint, eps, gaussian, invertible, well_conditioned
from ..support.targets import CPU, JAX_KERNELS, KERNELS, only, with_vendor
from .reference import assert_within_a_digit, relative_error

# A lone thread, a few lanes, the lanes' second pass, and a block.
each_tier = pytest.mark.parametrize(
    ("dtype", "n"), [("float32", 3), ("complex64", 8), ("float64", 17), ("float32", 40)]
)


def integers(shape, dtype, seed=0):
    re, im = np.random.default_rng(seed).integers(-9, 10, (2, *shape))
    return (re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype)


def of_rank_one_less(count, n, dtype):
    """Products of thin factors, and matrices with a row or a column that depends on others."""
    kinds = [integers((count, n, n - 1), dtype) @ integers((count, n - 1, n), dtype, 1)]
    for seed, weights in enumerate([(1, 0), (3, 0), (1, 1)]):
        x = integers((count, n, n), dtype, seed)
        x[:, n // 2] = weights[0] * x[:, 0] + weights[1] * x[:, -1]
        kinds += [x, x.mT]
    return np.concatenate(kinds)


def lapack_failures(name, x):
    """Count them in SciPy's LAPACK and in torch's, which round differently."""
    routine = scipy.linalg.get_lapack_funcs(name, (x,))
    theirs = {"getrf": torch.linalg.inv_ex, "potrf": torch.linalg.cholesky_ex}[name]
    return sum(routine(y)[-1] > 0 for y in x), int((theirs(torch.from_numpy(x)).info > 0).sum())


def failures_without_fma(x):
    """Count the zero pivots of a left-looking LU that rounds each product.

    That is OpenBLAS's on x86-64. On Arm it fuses its products, and so hardly ever finds a zero.
    """
    a, batch, failed = x.copy(), np.arange(len(x)), np.zeros(len(x), bool)
    for k in range(a.shape[-1]):
        for i in range(a.shape[-1]):
            a[:, i, k] -= (a[:, i, : min(i, k)] * a[:, : min(i, k), k]).sum(axis=1)
        chosen = k + abs(a[:, k:, k]).argmax(axis=1)
        a[:, k], a[batch, chosen] = a[batch, chosen], a[:, k].copy()
        failed |= a[:, k, k] == 0
        a[:, k + 1 :, k] *= 1 / np.where(failed, 1, a[:, k, k])[:, None]
    return failed.sum()


def sampling_error(count):
    return 2 * np.sqrt(count) + 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_multiple_of_a_row_is_singular(target, dtype):
    a = np.array([[1, 3], [3, 9]], dtype)
    assert target.run(linalg.inv_ex, a).info == 2
    assert target.run(linalg.det, a) == 0
    with errstate("raise"), pytest.raises(LinAlgError, match="singular"):
        target.run(linalg.solve, a, a[0])


@with_vendor
@each_tier
def test_integer_matrices_fail_as_often_as_in_lapack(target, dtype, n):
    x = of_rank_one_less(max(4, 200 // n), n, dtype)
    inverse, info = target.run(linalg.inv_ex, x)
    expected = min(lapack_failures("getrf", x))
    assert (info > 0).sum() >= expected - sampling_error(expected)
    assert np.isnan(inverse[info > 0]).all()
    if target.has_kernels:
        np.testing.assert_array_equal(target.run(linalg.solve_ex, x, x[..., :1]).info, info)
        np.testing.assert_array_equal(target.run(linalg.slogdet, x).sign == 0, info > 0)


@with_vendor
@each_tier
def test_the_factors_of_a_singular_matrix_give_it_back(target, dtype, n):
    x = of_rank_one_less(1, n, dtype)
    for a, lu, pivots in zip(x, *target.run(linalg.lu_factor, x), strict=True):
        for k, row in enumerate(pivots - 1):
            a[[k, row]] = a[[row, k]]
        product = (np.tril(lu, -1) + np.eye(n)) @ np.triu(lu)
        assert abs(product - a).max() < n * eps(dtype) * abs(a).max()
        assert abs(np.tril(lu, -1)).max() < 1.5


@only(KERNELS)
@each_tier
def test_a_singular_neighbour_changes_no_bit(target, dtype, n):
    x, b = invertible((7, n, n), dtype), gaussian((7, n, 1), dtype)
    expected = target.run(linalg.solve_ex, x, b).result
    x[::2] = of_rank_one_less(1, n, dtype)[::2]
    np.testing.assert_array_equal(target.run(linalg.solve_ex, x, b).result[1::2], expected[1::2])


@with_vendor
@each_tier
def test_inverse_iteration_still_works(target, dtype, n):
    x = gaussian((max(12, 400 // n), n, n), dtype)
    x = x + adjoint(x)
    values, vectors = np.linalg.eigh(x.astype(complex))
    shifted = x - values[:, -1, None, None].astype(dtype) * np.eye(n, dtype=dtype)
    start = vectors[..., -1:] * vectors[..., :1, -1:].conj() / abs(vectors[..., :1, -1:])
    start = (start if np.iscomplexobj(x) else start.real) + 0.1 * gaussian((n, 1), dtype) / n
    found, info = target.run(linalg.solve_ex, shifted, start.astype(dtype))
    expected = max(*lapack_failures("getrf", shifted), failures_without_fma(shifted))
    assert (info > 0).sum() <= expected + sampling_error(expected)
    found = found[info == 0] / np.linalg.norm(found[info == 0], axis=1, keepdims=True)
    assert abs(shifted[info == 0] @ found).max() < 30 * n * eps(dtype)


def test_a_tiny_pivot_that_is_exact_stays(target):
    damped = np.array([[1, 1], [1, 1 + 1e-20j]], "complex64")
    np.testing.assert_allclose(target.run(linalg.det, damped), 1e-20j, rtol=1e-6)
    # Its second pivot lies in the last row, under a residue that is far larger.
    graded = np.array([[3, 9, 0], [1, 3, 1], [0, 1e-20, 1]], "float32")
    np.testing.assert_allclose(target.run(linalg.det, graded), -3e-20, rtol=1e-6)


def test_a_gpu_librarys_residue_is_found():
    def fused(x):
        """Leave the last pivot as one rounding would."""
        lu, pivots = BACKEND.factors.lu_factor(x)
        origin = np.where(pivots[..., 0] == 1, x[..., 1, 1], x[..., 0, 1])
        lu[..., 1, 1] = origin - lu[..., 1, 0].astype(float) * lu[..., 0, 1]
        return lu, pivots

    x = np.float32([[[1, 3], [3, 9]], [[1, 3], [3, 10]]])
    lu, _ = guarded_lu(BACKEND, fused, BACKEND.factors.lu_factor, x)
    assert fused(x)[0][0, 1, 1] != 0 == lu[0, 1, 1]
    np.testing.assert_array_equal(lu[1], fused(x)[0][1])
    assert guarded_lu(BACKEND, fused, BACKEND.factors.lu_factor, x[0])[0][1, 1] == 0


@only(CPU + KERNELS + JAX_KERNELS)
@each_tier
def test_semidefinite_matrices_fail_as_often_as_in_lapack(target, dtype, n):
    thin = integers((max(24, 600 // n), n, n - 1), dtype)
    x = thin @ adjoint(thin)
    expected = min(lapack_failures("potrf", x))
    assert (target.run(linalg.cholesky_ex, x).info > 0).sum() >= expected - sampling_error(expected)


@with_vendor
@pytest.mark.parametrize("n", [3, 40])
def test_mixed_units_cost_no_digit(target, n):
    units = 2.0 ** np.random.default_rng(0).integers(-25, 25, (4, n, 1))
    scales, core = units * units.mT, well_conditioned((4, n, n), "float32").astype(float)
    x = (core * scales).astype("float32")
    for name, exact, scale in (
        ("inv", np.linalg.inv(core) / scales, 1 / scales),
        ("cholesky", np.linalg.cholesky(core) * units, units),
    ):
        peer = getattr(torch.linalg, name)(torch.from_numpy(x)).numpy()
        errors = [
            relative_error(y, exact, scale).max()
            for y in (target.run(getattr(linalg, name), x), peer)
        ]
        assert_within_a_digit(*errors, "float32")


@only(CPU + KERNELS + JAX_KERNELS)
@pytest.mark.parametrize("n", [3, 40])
def test_qr_reflects_rows_whose_squares_underflow(target, n):
    x = well_conditioned((2, n, n), "float32")
    x[:, 1:] *= 1e-25
    exact = abs(np.linalg.qr(x.astype(float)).R.diagonal(0, 1, 2))
    found, peer = target.run(linalg.qr, x).R, torch.linalg.qr(torch.from_numpy(x)).R.numpy()
    errors = [relative_error(abs(r.diagonal(0, 1, 2)), exact).max() for r in (found, peer)]
    assert_within_a_digit(*errors, "float32")
