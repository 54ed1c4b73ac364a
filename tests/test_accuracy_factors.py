"""The battery for LU factors, and for the solves that take factors."""

import numpy as np
import pytest

from xla_linalg import linalg
from xla_linalg_backends import registry
from xla_linalg_backends.cuda.vendor import lu_repair

from .support import families, ratios, targets
from .support.boundaries import at_boundaries
from .support.calls import assert_close
from .support.families import DTYPES, adjoint, gaussian, invertible

TARGETS = targets.ARITHMETIC
# One column and several take different kernels, each with sizes of its own.
VARIANTS = [(4, 1, "complex64"), (13, 1, "float32"), (3, 3, "float64"), (13, 3, "complex64")]
VARIANTS += [(37, 1, "float32"), (37, 70, "complex128")]
# Each kernel has a real and a complex variant, and on the host they take a triangle each.
one_triangle_on_the_host = targets.repeats(
    lambda target, dtype, upper, **_: "host" in target and upper == ("complex" in dtype)
)


def assert_lu(target, a, labels):
    lu, pivots = target.run(linalg.lu_factor, a)
    m, n = a.shape[-2:]
    steps = min(m, n)
    assert (lu.dtype, pivots.dtype, pivots.shape) == (a.dtype, np.int32, (len(a), steps))
    assert ((pivots > np.arange(steps)) & (pivots <= m)).all()
    lower = np.tril(lu[..., :steps], -1) + np.eye(m, steps)
    assert abs(lower).max() < 1.42  # Pivots are chosen by |re| + |im|.
    permuted = ratios.exchanged(a, pivots)
    ratios.assert_small(ratios.reconstruction(permuted, lower, np.triu(lu[:, :steps])), labels)


def assert_solves(a, labels, columns, solve):
    b = a @ gaussian((len(a), a.shape[-1], columns), a.dtype)
    x = solve(b)
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    ratios.assert_small(ratios.solution(a, b, x), labels)


def lu_solves(target, dtype, n, columns, conjugated=False):
    a, labels = families.nonsingular(n, dtype)
    factors = target.run(linalg.lu_factor, a)
    assert_solves(
        adjoint(a) if conjugated else a,
        labels,
        columns,
        lambda b: target.run(linalg.lu_solve, *factors, b, adjoint=conjugated),
    )


@at_boundaries("det", every_size=False, borrowed=True)
def test_lu_factor(target, dtype, n):
    assert_lu(target, *families.nonsingular(n, dtype))


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("m", "n"), [(1, 3), (7, 3), (6, 6), (19, 40), (40, 40), (600, 17)])
def test_lu_factor_of_any_shape_and_rank(target, dtype, m, n):
    a, labels = families.rectangular(m, n, dtype)
    some = np.unique(labels, return_index=True)[1]
    assert_lu(target, a[some], labels[some])


@targets.with_vendor
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [12, 20, 70])
def test_the_determinant_of_rank_one_is_next_to_nothing(target, dtype, n):
    scales = np.array([1, 1e-10, 1 / families.extreme_scale(dtype)])[:, None, None]
    a = (gaussian((4, 3, n, 1), dtype) * scales * np.ones(n)).astype(dtype)
    bound = n * np.log(abs(a).max(axis=(-2, -1))) + (n - 1) * np.log(30 * n * families.eps(dtype))
    assert (target.run(linalg.slogdet, a).logabsdet < bound).all()
    assert (abs(target.run(linalg.det, a)) <= np.exp(bound)).all()


@targets.only(targets.HOST_KERNELS + targets.GPU_KERNELS)
def test_only_spoiled_factors_are_repaired(target):
    a = invertible((3, 35, 35), "float32")
    lu, pivots = target.run(linalg.lu_factor, a)
    given_lu, given_pivots = 2 * lu, pivots[:, ::-1]
    given_lu[1, 20, 9] = np.inf
    x, *result = map(target.put, (a, given_lu, given_pivots))
    lu_repair.repair(registry.find(type(x)), x, *result)
    for y, given, own in zip(result, (given_lu, given_pivots), (lu, pivots), strict=True):
        np.testing.assert_array_equal(target.get(y), [given[0], own[1], given[2]])


@targets.only(targets.HOST_KERNELS + targets.GPU_KERNELS)
def test_spoiled_factors_that_are_too_tall_to_repair_are_nan(target, monkeypatch):
    monkeypatch.setattr(lu_repair, "MOST_ROWS", 3)
    x, lu = target.put(np.ones((2, 3, 3))), target.put(np.ones((2, 3, 3)))
    lu[1, 2, 2] = np.inf
    lu_repair.repair(registry.find(type(x)), x, lu, None)
    np.testing.assert_array_equal(target.get(lu), np.ones((2, 3, 3)) * [[[1]], [[np.nan]]])


@at_boundaries("solve", every_size=False, borrowed=True)
def test_lu_solve_one_column(target, dtype, n):
    lu_solves(target, dtype, n, 1)


@at_boundaries("inv", every_size=False, borrowed=True)
def test_lu_solve_several_columns(target, dtype, n):
    lu_solves(target, dtype, n, 3)


@targets.with_vendor
@pytest.mark.parametrize(("n", "columns", "dtype"), VARIANTS)
def test_lu_solve_adjoint(target, n, columns, dtype):
    lu_solves(target, dtype, n, columns, conjugated=True)


@targets.with_vendor
@pytest.mark.parametrize(("n", "columns", "dtype"), VARIANTS)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize(("unit", "conjugated"), [(False, False), (False, True), (True, True)])
@one_triangle_on_the_host
def test_solve_triangular(target, n, columns, dtype, upper, unit, conjugated):
    a, labels = families.nonsingular(n, dtype)
    r = np.linalg.qr(a).R * np.exp(1j * np.arange(n)).astype(np.complex64)
    r = (r if a.dtype.kind == "c" else r.real).astype(dtype)
    if unit:
        r = np.triu(r / abs(r).max(axis=(1, 2), keepdims=True), 1) + np.eye(n, dtype=dtype)
    triangle = r if upper else r.mT
    read = np.tri(n, k=-unit, dtype=bool)
    stored = np.where(read.T if upper else read, triangle, np.nan)
    options = {"upper": upper, "unit_diagonal": unit, "adjoint": conjugated}
    assert_solves(
        adjoint(triangle) if conjugated else triangle,
        labels,
        columns,
        lambda b: target.run(linalg.solve_triangular, stored, b, **options),
    )


@targets.with_vendor
@pytest.mark.parametrize(("n", "columns", "dtype"), VARIANTS)
@pytest.mark.parametrize("upper", [False, True])
@one_triangle_on_the_host
def test_cholesky_solve_and_inverse(target, n, columns, dtype, upper):
    a, labels = families.positive_definite(n, dtype)
    read = np.tri(n, dtype=bool)
    factor = np.where(
        read.T if upper else read, target.run(linalg.cholesky, a, upper=upper), np.nan
    )
    assert_solves(
        a, labels, columns, lambda b: target.run(linalg.cholesky_solve, b, factor, upper=upper)
    )
    inverse = target.run(linalg.cholesky_inverse, factor, upper=upper)
    ratios.assert_small(ratios.inverse(a, inverse), labels)


@targets.with_vendor
@pytest.mark.parametrize("n", [3, 34])
def test_factors_pivots_and_right_hand_sides_broadcast(target, n):
    a, b = invertible((2, 1, n, n), "float64"), gaussian((3, n, 2), "float64")
    lu, pivots = target.run(linalg.lu_factor, a)
    expected = np.linalg.solve(a, b)
    assert_close(target.run(linalg.lu_solve, lu, pivots.astype(np.int64), b), expected)
    assert_close(target.run(linalg.lu_solve, lu, pivots, b[0, :, 0]), expected[:, :1, :, 0])
    strided = target.put(np.repeat(pivots, 2, axis=-1))[..., ::2]
    assert_close(target.call(linalg.lu_solve, target.put(lu), strided, target.put(b)), expected)
    packed, tau = target.run(linalg.geqrf, a)
    product = (ratios.unpacked_q(packed, tau) @ b).astype(np.float64)
    assert_close(target.run(linalg.ormqr, packed, tau, b), product)


@targets.only(targets.KERNELS)
@pytest.mark.parametrize(("n", "count"), [(9, 4100), (34, 40)])
def test_a_matrix_with_many_right_hand_sides_is_factored_once(target, n, count):
    a, b = invertible((n, n), "float32"), gaussian((count, n, 1), "float32")
    x = target.get(linalg.solve(target.put(a), target.put(b)))
    ratios.assert_small(ratios.solution(a, b, x))
    factoring, _ = target.launched
    assert factoring.tasks == 1


@targets.only([*targets.TORCH, "torch-cuda-vendor"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [4, 13, 37])
def test_factors_pass_to_and_from_torch(target, dtype, n):
    import torch

    a, b = invertible((3, n, n), dtype), gaussian((3, n, 3), dtype)
    x, y = target.put(a), target.put(b)
    for factor, solve in (
        (linalg.lu_factor, torch.linalg.lu_solve),
        (torch.linalg.lu_factor, linalg.lu_solve),
    ):
        ratios.assert_small(ratios.solution(a, b, target.get(solve(*factor(x), y))))
    for factor, form, apply in (
        (linalg.geqrf, torch.linalg.householder_product, torch.ormqr),
        (torch.geqrf, linalg.orgqr, linalg.ormqr),
    ):
        packed, tau = factor(x)
        q, r = target.get(form(packed, tau)), target.get(packed.triu())
        ratios.assert_small(ratios.reconstruction(a, q, r))
        ratios.assert_small(ratios.reconstruction(target.get(apply(packed, tau, y)), q, b))
