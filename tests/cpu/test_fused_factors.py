"""The matrix routines of the CPU's fused programs, and the factors that they share."""

from functools import partial

import numpy as np
import pytest
import torch

from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.cpu import tuning

from ..fusion import test_kernels_gradients as gradients
from ..fusion.comparison import compare
from ..support.calls import CALLS
from ..support.families import eps, gaussian, invertible, well_conditioned
from .passes import EACH_SET, on_one_set, on_torch, passes

TARGETS = EACH_SET


def test_each_exponential_is_squared_as_often_as_it_needs(target):
    x = gaussian((70, 3, 3), "float64")
    x = (x - x.mT) * np.geomspace(1e-3, 1e3, 70)[:, None, None]
    x[40] = np.diag([-1e6, 1e-9, 2.0])
    fused = fuse(lambda x: linalg.matrix_exp(-x))
    found = fused(x)
    assert found[3].tobytes() == fused(x[:5])[3].tobytes()
    assert len(passes(target)) == 2
    np.testing.assert_allclose(found, linalg.matrix_exp(-x), 1e-14, 1e-11)


@on_torch
def test_the_gradient_of_det_is_careful_where_it_must_be(target):
    a = invertible((300, 3, 3), "float32")
    a[5, 0], a[100], a[299] = 0, a[100] * 1e-15, a[299] * 1e15
    x = torch.tensor(a, requires_grad=True)
    (found,) = torch.autograd.grad(fuse(lambda x: linalg.det(-x))(x).sum(), x)
    assert len(passes(target)) == 2
    a = a.astype("float64")
    cofactors = np.cross(np.roll(a, -1, 1), np.roll(a, -2, 1))
    scales = abs(cofactors).max((1, 2), keepdims=True)
    np.testing.assert_allclose(found.numpy() / scales, -cofactors / scales, 0, 30 * eps("float32"))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_one_factorisation_serves_every_call_on_a_matrix(target, dtype):
    def calls(a, b):
        solved = [linalg.solve(x, b) for x in (a, a.mT, a.conj(), a.mT.conj())]
        return *solved, linalg.inv(a.mT.conj()), *linalg.inv_slogdet(a), *linalg.slogdet(a)

    a, b = invertible((21, 13, 13), dtype), gaussian((21, 13, 3), dtype)
    a[4, 2] = 0
    with errstate("nan"):
        found = (fused := fuse(calls))(a, b)
        assert len(passes(target)) == explain(fused, a, b).source.count("x call") == 1
        for y, expected in zip(found, calls(a, b), strict=True):
            tolerance = 1000 * eps(dtype)
            np.testing.assert_allclose(y, expected, tolerance, tolerance, strict=True)


@on_one_set
@pytest.mark.parametrize(("dtype", "upper"), [("float32", False), ("complex128", True)])
def test_a_cholesky_factor_is_not_factored_again(target, dtype, upper):
    def calls(a, b):
        factor = linalg.cholesky(a, upper=upper)
        return *linalg.inv_ex(factor), linalg.solve(factor, b), linalg.solve(factor.mT.conj(), b)

    x, b = gaussian((21, 5, 5), dtype), gaussian((21, 5, 3), dtype)
    a = x @ x.mT.conj() + np.eye(5, dtype=dtype)
    a[4, 2, 2] = -1
    with errstate("nan"):
        found = (fused := fuse(calls))(a, b)
        assert len(passes(target)) == explain(fused, a, b).source.count("x call") == 1
        for y, expected in zip(found, calls(a, b), strict=True):
            np.testing.assert_allclose(y, expected, 30 * eps(dtype), 30 * eps(dtype), strict=True)


def of_factors(a, b):
    return (
        linalg.solve(a, b),
        linalg.solve(a.mT, b),
        linalg.inv(a),
        linalg.det(a),
        *linalg.slogdet(a),
    )


@pytest.mark.parametrize(("dtype", "n"), [("float32", 13), ("float64", 6)])
def test_definite_matrices_need_no_pivoting_whatever_their_neighbours(target, dtype, n):
    x, b = gaussian((80, n, n), dtype), gaussian((80, n, 2), dtype)
    a = x @ x.mT + np.eye(n, dtype=dtype)
    a = a + a.mT
    a[64, 0, -1] += 1
    a[65, -1, -1] *= -1
    a[66] *= np.finfo(dtype).max / 1000
    a[67, 2], a[67, :, 2] = a[67, 4], a[67, :, 4]
    a[67, 2, 2] = a[67, 2, 4] = a[67, 4, 2] = a[67, 4, 4]
    a[68, 1, 3] = a[68, 3, 1] = np.inf
    a[69, -1, -1] = np.inf
    fused, order = fuse(of_factors), np.random.default_rng(0).permutation(80)
    with errstate("nan"):
        found, shuffled = fused(a, b), fused(a[order], b[order])
        alone = fused(a[[64] * 80], b[[64] * 80])
        assert len(passes(target)) == 3
        expected = of_factors(a, b)
    for y, same, lone, reference in zip(found, shuffled, alone, expected, strict=True):
        np.testing.assert_array_equal(y[order], same)
        np.testing.assert_array_equal(y[64], lone[0])
        np.testing.assert_allclose(y, reference, 300 * eps(dtype), 30 * eps(dtype), strict=True)
    assert np.isnan(found[0][67:70]).all()
    # Only the way without pivoting gives an inverse that is exactly symmetric.
    assert (found[2] == found[2].mT).all((1, 2)).tolist() == [not 64 <= k < 70 for k in range(80)]


@pytest.mark.parametrize(("dtype", "n"), [("complex64", 8), ("complex128", 5)])
def test_nearly_hermitian_matrices_need_no_pivoting_either(target, dtype, n):
    x, b = gaussian((80, n, n), dtype), gaussian((80, n, 2), dtype)
    a = x @ x.mT.conj() / n + np.eye(n, dtype=dtype) + gaussian((80, n, n), dtype, 1) / 2000
    a[:, :2, :2] = [[2, 3], [3, 16]]  # Pivoting would exchange these rows.
    a[:, :2, 2:], a[:, 2:, :2] = a[:, :2, 2:] / 4, a[:, 2:, :2] / 4
    a[64, 0, -1] += 1
    a[65, -1, -1] *= -1
    a[66, -1, -1] += 1j
    a[67, 2], a[67, :, 2] = a[67, 4], a[67, :, 4]
    a[67, 2, 2] = a[67, 2, 4] = a[67, 4, 2] = a[67, 4, 4]
    a[68, 1, 3] = np.inf
    a[69, -1, -1] += complex(0, np.nan)
    order = np.random.default_rng(0).permutation(80)
    with errstate("nan"), pytest.MonkeyPatch.context() as patch:
        found, shuffled = (fuse(of_factors)(a[k], b[k]) for k in (slice(None), order))
        patch.setattr(tuning, "LEAST_ORDER_TRIED_AS_DEFINITE", n + 1)
        pivoted = fuse(lambda a, b: of_factors(a, b)[:3])(a, b)
        assert len(passes(target)) == 3
        expected = of_factors(a, b)
    for y, same, reference in zip(found, shuffled, expected, strict=True):
        np.testing.assert_array_equal(y[order], same)
        np.testing.assert_allclose(y, reference, 30 * eps(dtype), 30 * eps(dtype), strict=True)
    assert np.isnan(found[0][67:70]).all()
    differs = (abs(found[2] - pivoted[2]) > 0).any((1, 2))
    assert np.flatnonzero(~differs).tolist() == [*range(64, 70)]


@on_one_set
def test_a_kernel_with_noise_needs_no_pivoting_if_that_is_symmetric(target):
    def inverse(t, noise):
        return linalg.inv(np.exp(-((t[..., None] - t[..., None, :]) ** 2)) + noise)

    t, fused = gaussian((80, 6), "float32"), fuse(inverse)
    noise = np.stack([np.eye(6, dtype="float32")] * 80)
    noise[7, 0, 3] = noise[50, 5, 4] = 0.5
    for own, general in ((noise, [7, 50]), (noise[0], []), (noise[7], [*range(80)])):
        found = fused(t, own)
        assert len(passes(target)) == 1
        np.testing.assert_allclose(found, inverse(t, own), 0, 30 * eps("float32"))
        assert np.flatnonzero((found != found.mT).any((1, 2))).tolist() == general
        target.launched.clear()


@pytest.mark.parametrize(("dtype", "n"), [("float64", 5), ("complex64", 8)])
def test_rows_are_exchanged_whether_or_not_they_are_needed_again(target, dtype, n):
    def solutions(a, b):
        return linalg.solve(a, b), linalg.solve(a.mT, b), linalg.solve(a, 2 * b), linalg.inv(a)

    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n), (80, 1)), axis=1)
    orders[:40], orders[3, :2] = np.arange(n), (1, 0)
    a = (4 * n * np.eye(n)[orders] + gaussian((80, n, n), dtype)).astype(dtype)
    b = gaussian((80, n, 3), dtype)
    found = fuse(solutions)(a, b)
    assert len(passes(target)) == 1
    for y, expected in zip(found, solutions(a, b), strict=True):
        np.testing.assert_allclose(y, expected, 0, 4 * eps(dtype))


@on_torch
@pytest.mark.parametrize(
    ("name", "dtype", "n", "nrhs"),
    [
        ("qr_pivoted", "complex64", 5, 0),
        ("ldl_solve", "float32", 4, 100),
        ("solve_tridiagonal", "float64", 32, 130),
    ],
)
def test_a_pivoted_routine_is_one_pass_each_way(target, name, dtype, n, nrhs):
    (call,) = [x for x in CALLS if x.name == name]
    arrays = call.arrays((21,), n, dtype)
    if nrhs:
        arrays[-1] = gaussian((21, n, nrhs), dtype)
    assert compare(target, partial(gradients.step, call), arrays)[0] == (1, 1)


@on_torch
def test_a_step_without_a_derivative_raises_only_in_its_backward_pass(target):
    x = torch.tensor(well_conditioned((21, 4, 4), "float64"), requires_grad=True)
    form, values = fuse(lambda x: (linalg.schur(2 * x)[0], linalg.eigvalsh(x)))(x)
    (found,) = torch.autograd.grad(values.sum(), x, retain_graph=True)
    torch.testing.assert_close(found, torch.eye(4).to(x).expand_as(x))
    with pytest.raises(NotImplementedError, match="schur: it has no derivative"):
        form.abs().sum().backward()
