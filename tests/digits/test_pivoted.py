"""Pivoted factors, tridiagonal systems and updates, for nearly singular and badly scaled input."""

import mpmath
import numpy as np
import pytest
import scipy.linalg

from xla_linalg import linalg

from ..support import targets
from ..support.families import eps, gaussian
from .reference import assert_within_a_digit, exactly, relative_error

pytestmark = [
    targets.only(
        [
            "numpy-cpu-library",
            "torch-cpu-simd",
            "numpy-host-kernels",
            *targets.GPU_KERNELS,
            *targets.JAX_KERNELS,
        ]
    ),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
    targets.repeats(lambda target, dtype, **_: "host" in target and dtype != "float32"),
]
N = 5
UNITS = np.array([1e3, 1e-6, 1, 1e6, 1e-3])


def assert_as_good(found, peers, exact, dtype, scale=None):
    """A batch's worst error is less a matter of luck than one matrix's."""
    errors = (relative_error(y, np.array(exact), scale).max() for y in (found, np.array(peers)))
    assert_within_a_digit(*errors, dtype)


def solution(a, b):
    return exactly(lambda a, b: a**-1 * b, a, b)


def test_qr_pivoted_keeps_the_small_pivots_of_graded_matrices(target, dtype):
    for units in (UNITS, np.sort(UNITS)[::-1, None]):
        a = (gaussian((8, N, N), "float64") * units).astype(dtype)
        _, r, pivots = target.run(linalg.qr_pivoted, a)
        peers, their_pivots = zip(
            *(scipy.linalg.qr(x, mode="r", pivoting=True) for x in a), strict=True
        )
        np.testing.assert_array_equal(pivots, their_pivots)
        exact = [
            exactly(lambda x: mpmath.qr(x)[1], x[:, p]) for x, p in zip(a, pivots, strict=True)
        ]
        assert_as_good(*(abs(np.linalg.diagonal(y)) for y in (r, peers, exact)), dtype)


def test_lu_keeps_the_digits_of_each_column(target, dtype):
    a = (gaussian((8, N, N), "float64") * UNITS).astype(dtype)
    permutation, _, upper = target.run(linalg.lu, a)
    exact = [exactly(lambda x: mpmath.qr(x)[1], x) for x in a]
    found, peers, exact = (
        abs(np.linalg.diagonal(y).astype(float).prod(-1))
        for y in (upper, scipy.linalg.lu(a)[2], exact)
    )
    np.testing.assert_array_equal(permutation, scipy.linalg.lu(a)[0])
    assert_as_good(found, peers, exact, dtype)


def test_ldl_solves_graded_and_nearly_singular_systems(target, dtype):
    x, b = gaussian((8, N, N), "float64"), gaussian((8, N, 3), dtype, 1)
    q = np.linalg.qr(x).Q
    nearly_singular = q * [1, -1, 2, -3, 1e3 * eps(dtype)] @ q.mT
    for a in (x * UNITS * UNITS[:, None], nearly_singular):
        a = (a + a.mT).astype(dtype)
        found = target.run(linalg.ldl_solve, *target.run(linalg.ldl_factor, a), b)
        sysv = scipy.linalg.get_lapack_funcs("sysv", [a])
        peers = [sysv(*system, lower=True)[2] for system in zip(a, b, strict=True)]
        exact = np.array([*map(solution, a, b)])
        assert_as_good(found, peers, exact, dtype, abs(exact).max(axis=-1, keepdims=True))


def test_solve_tridiagonal_keeps_the_digits_of_each_unknown(target, dtype):
    random, b = gaussian((8, 3, N), "float64"), gaussian((8, N, 3), dtype, 1)
    decaying = (abs(random) / 1e3 + [[0], [1], [0]]) * [[-1], [1], [-1]]
    nearly_singular = np.array([[-1.0] * N, [1, 2, 2, 2, 1], [-1] * N]) + random * 1e3 * eps(dtype)
    first_row = b * (np.arange(N) == 0)[:, None]
    for bands, side in ((random * UNITS, b), (decaying, first_row), (nearly_singular, b)):
        bands = bands.astype(dtype)
        above, diagonal, below = bands[:, 0, 1:], bands[:, 1], bands[:, 2, :-1]
        found = target.run(linalg.solve_tridiagonal, below, diagonal, above, side)
        dense = [np.diag(x[0, 1:], 1) + np.diag(x[1]) + np.diag(x[2, :-1], -1) for x in bands]
        exact = np.array([*map(solution, dense, side)])
        peers = [scipy.linalg.solve_banded((1, 1), *x) for x in zip(bands, side, strict=True)]
        assert_as_good(found, peers, exact, dtype, abs(exact).max(axis=-1, keepdims=True))


def test_cholesky_update_keeps_what_the_product_would_lose(target, dtype):
    factor = np.tril(gaussian((8, N, N), "float64")) * np.geomspace(1, 1e3 * eps(dtype), N)
    factor, v = (
        (factor * UNITS[:, None]).astype(dtype),
        (gaussian((8, N, 2), "float64", 1) * UNITS[:, None]).astype(dtype),
    )
    both = np.concat([factor, v], axis=-1)
    exact = [exactly(lambda x: mpmath.cholesky(x * x.T, tol=0), x) for x in both]
    peers = [scipy.linalg.qr(x.T, mode="r")[0] for x in both]
    found = target.run(linalg.cholesky_update, factor, v)
    assert_as_good(*(abs(np.linalg.diagonal(y)) for y in (found, peers, exact)), dtype)
