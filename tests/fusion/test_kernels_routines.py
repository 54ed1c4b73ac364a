"""Each routine of linear algebra within a generated kernel, up to the largest size."""

import numpy as np
import pytest

import xla_linalg
from xla_linalg import errstate, fuse, linalg
from xla_linalg_backends.cuda.tuning import fused as tuning
from xla_linalg_backends.numpy import BACKEND as NUMPY

from ..support import targets
from ..support.calls import assert_all_nan, assert_close
from ..support.families import DTYPES, adjoint, eps, gaussian, invertible, well_conditioned
from .comparison import generated_sources
from .reference import without_kernels

TARGETS = ["numpy-host-kernels", *targets.GPU_KERNELS]
COUNT, FAILED = 7, 2


# Each takes a general matrix, a definite one and two columns. Its results are unique.


def lu(xp, a, h, b):
    factors, pivots = linalg.lu_factor(a)
    solutions = linalg.solve(a.mT, b), linalg.lu_solve(factors, pivots, b, adjoint=True)
    return *solutions, linalg.inv(a), linalg.det(a / 2), *linalg.slogdet(a)


def cholesky(xp, a, h, b):
    upper = linalg.cholesky(h, upper=True)
    solution = linalg.solve_triangular(upper, b, upper=True)
    return upper, solution, linalg.cholesky_solve(b, upper, upper=True)


def whitening(xp, a, h, b):
    lower, upper = linalg.cholesky(h), linalg.cholesky(h, upper=True)
    solutions = linalg.solve(xp.conj(lower.mT), b), linalg.solve(upper.mT, a)
    return linalg.inv(lower), linalg.inv(upper), *solutions


def qr(xp, a, h, b):
    packed, tau = linalg.geqrf(a[..., :-1])
    return xp.abs(linalg.ormqr(packed, tau, b, adjoint=True)), *map(xp.abs, linalg.qr(a))


def eigh(xp, a, h, b):
    values, vectors = linalg.eigh(h)
    return values, (vectors * values[..., None, :]) @ xp.conj(vectors.mT)


def pencil(xp, a, h, b):
    values, vectors = linalg.eigh_generalized(a @ xp.conj(a.mT), h)
    return values, vectors @ xp.conj(vectors.mT)


def svd(xp, a, h, b):
    u, s, vh = linalg.svd(a[..., 1:, :])
    return s, u @ vh[..., :-1, :], xp.abs(vh[..., -1, :])


def lstsq(xp, a, h, b):
    solution, residuals, rank, values = linalg.lstsq(a[..., :-2], b)
    return solution, residuals, values * xp.astype(rank[..., None], values.dtype)


def eig(xp, a, h, b):
    values, vectors = linalg.eig(a)
    residuals = a @ vectors - vectors * values[..., None, :]
    return xp.sum(values**2, axis=-1), residuals / 8, xp.sum(xp.abs(vectors) ** 2, axis=-2)


def schur(xp, a, h, b):
    t, z = linalg.schur(a := h + a / 8)
    return z @ t @ xp.conj(z.mT), linalg.sqrtm(a), linalg.logm(a)


def sylvester(xp, a, h, b):
    return (linalg.solve_sylvester(h, h[..., :2, :2], b),)


def lyapunov(xp, a, h, b):
    return (linalg.solve_discrete_lyapunov(a / 8, h),)


def equations(*arguments):
    """At 32x32 the two are more code than one kernel holds."""
    return (sylvester(*arguments)[0] + lyapunov(*arguments)[0][..., :2],)


def pivoted(xp, a, h, b):
    q, r, order = linalg.qr_pivoted(a[..., :-1, :])
    ld, pivots = linalg.ldl_factor(a + xp.conj(a.mT))
    solution = linalg.ldl_solve(ld, pivots, h @ b)
    return xp.abs(q), xp.abs(r) + xp.astype(order[..., None, :], xp.abs(r).dtype), ld, solution / 99


def banded(xp, a, h, b):
    raised = linalg.cholesky_update(linalg.cholesky(h), b)
    bands = a[..., -1, :-1], linalg.diagonal(h) * 4, a[..., 0, 1:]
    lowered = linalg.cholesky_update(raised, b / 2, downdate=True)
    return raised, lowered, linalg.solve_tridiagonal(*bands, b)


def exponential(xp, a, h, b):
    return (linalg.matrix_exp(a / 4),)


def check(target, function, dtype, n):
    """One matrix is not finite. It alone must fail."""
    shape = (COUNT, n, n)
    arrays = (
        invertible(shape, dtype),
        well_conditioned(shape, dtype),
        gaussian((COUNT, n, 2), dtype),
    )
    with without_kernels(NUMPY):
        expected = function(xla_linalg.numpy, *arrays)
    for x in arrays[:2]:
        x[FAILED, -1, 0] = x[FAILED, 0, -1] = np.nan
    fused = fuse(lambda *xs: function(xla_linalg.namespace(*xs), *xs))
    with errstate("nan"):
        found = fused(*map(target.put, arrays))
    assert [x.source.entry for x in target.launched] == ["xla_linalg_fused"]
    for y, reference in zip(map(target.get, found), expected, strict=True):
        assert_all_nan(y[FAILED])
        assert_close(np.delete(y, FAILED, 0), np.delete(reference, FAILED, 0))


ROUTINES = [
    lu,
    cholesky,
    qr,
    eigh,
    pencil,
    svd,
    lstsq,
    eig,
    exponential,
    whitening,
    pivoted,
    banded,
]
ON_A_GPU = [*ROUTINES, schur, sylvester, lyapunov]


@pytest.mark.parametrize(
    ("function", "dtype", "n", "lanes"),
    [
        (lu, "complex64", 5, 2),
        (lu, "float64", 19, None),
        (schur, "float32", 3, 2),
        (equations, "complex64", 3, 1),
        (cholesky, "complex128", 7, 4),
        (whitening, "complex64", 5, 2),
        (qr, "complex64", 9, 8),
        (pivoted, "complex64", 7, 4),
        (banded, "float64", 5, 2),
        (eigh, "float32", 32, None),
        (pencil, "complex128", 3, 2),
        (svd, "complex64", 17, 32),
        (lstsq, "float64", 6, 4),
        (lstsq, "complex64", 13, None),
        (eig, "float32", 5, 4),
        (exponential, "float32", 27, None),
    ],
)
def test_a_routine(target, monkeypatch, function, dtype, n, lanes):
    monkeypatch.setattr(tuning, "FORCED_LANES", lanes)
    check(target, function, dtype, n)


def test_a_cholesky_factor_is_not_factored_again():
    arrays = [gaussian((COUNT, 5, k), "complex64") for k in (5, 5, 2)]
    (source,), _ = generated_sources(
        lambda *xs: whitening(xla_linalg.namespace(*xs), *xs), arrays, [1]
    )
    assert "substituted" in source.body
    assert "RESULT lu" not in source.body


@targets.only(["cupy-cuda-kernels"])
@pytest.mark.parametrize(
    ("dtype", "n"), [*zip(DTYPES, (32, 21, 14, 8), strict=True), ("float32", 3)]
)
@pytest.mark.parametrize("function", ON_A_GPU)
def test_every_routine_in_every_dtype(target, function, dtype, n):
    check(target, function, dtype, n)


@targets.only([name for name in targets.SIMD if name.startswith("numpy")])
@pytest.mark.parametrize(
    ("function", "dtype", "n"),
    [(lu, "float32", 32), (lu, "complex128", 3), (lu, "float64", 2)]
    + [(schur, "float64", 5), (equations, "float32", 4)]
    + [(x, DTYPES[k % 4], (7, 4, 5)[k % 3]) for k, x in enumerate(ROUTINES, 2)],
)
def test_a_routine_on_the_cpu(target, function, dtype, n):
    check(target, function, dtype, n)


@targets.only([*TARGETS, "numpy-cpu-baseline"])
@pytest.mark.parametrize(
    ("dtype", "n"), [("float32", 5), ("complex64", 15)], ids=["registers", "shared"]
)
def test_mixed_units_keep_their_digits(target, dtype, n):
    """Every other matrix has them, so the careful path runs beside the usual one."""

    def spectra(h, a, b):
        values, vectors = linalg.eigh(h)
        return values, vectors, linalg.svdvals(a), linalg.lstsq(a[..., 1:], b)[0]

    units = np.ones((COUNT, 1, n), "float32")
    units[::2] = np.random.default_rng(0).permutation(np.geomspace(1e-2, 1e2, n))
    h = well_conditioned((COUNT, n, n), dtype) * units * units.mT
    a, b = well_conditioned((COUNT, n, n), dtype, 1) * units, gaussian((COUNT, n, 1), dtype)
    with errstate("nan"):
        found = fuse(spectra)(*map(target.put, (h, a, b)))
    assert [x.source.entry for x in target.launched] == ["xla_linalg_fused"]
    values, vectors, singular_values, solution = map(target.get, found)
    h, a, b = (x.astype("complex128") for x in (h, a, b))
    tolerance, columns = 30 * n * eps(dtype), units.mT[:, 1:]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(h), tolerance)
    np.testing.assert_allclose(singular_values, np.linalg.svdvals(a), tolerance)
    rebuilt = (vectors * values[:, None, :]) @ adjoint(vectors)
    assert (abs(rebuilt - h).max((1, 2)) < tolerance * abs(h).max((1, 2))).all()
    expected = np.linalg.pinv(a[..., 1:] / columns.mT) @ b
    np.testing.assert_allclose(solution * columns, expected, 0, tolerance * abs(expected).max())
