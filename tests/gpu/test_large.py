"""The battery for matrices too large to check in extended precision. Double serves instead.

A residual is taken on a few random vectors, which costs n^2 and not n^3.
"""

import numpy as np
import pytest

from xla_linalg import linalg

from ..support import ratios, targets
from ..support.families import DTYPES, adjoint, eps, extreme_scale, gaussian

pytestmark = pytest.mark.parametrize("dtype", DTYPES)
on_each_route = targets.only(targets.BLOCKS + targets.GPU_VENDOR + targets.GRID)

SIZES = [129, 515, 2048]


def assert_same_map(left, right, scale):
    """Hold the products of two lists of matrices to LAPACK's ratio."""
    n, dtype = left[-1].shape[-1], left[-1].dtype
    probes = gaussian((n, 4), "float64")
    images = [probes, probes]
    for side, factors in enumerate((left, right)):
        for factor in reversed(factors):
            images[side] = factor @ images[side]
    error = size(images[0] - images[1]) / size(probes)
    ratios.assert_small(error / (n * scale * eps(dtype)))


def size(x):
    return np.linalg.matrix_norm(x, ord=1)


@on_each_route
@pytest.mark.parametrize("n", SIZES)
def test_lu_and_its_uses(target, dtype, n):
    a, b = gaussian((2, n, n), dtype), gaussian((2, n, 3), dtype)
    lu, pivots = target.run(linalg.lu_factor, a)
    lower = np.tril(lu, -1) + np.eye(n, dtype=dtype)
    assert_same_map([lower, np.triu(lu)], [ratios.exchanged(a, pivots)], size(a))
    ratios.assert_small(ratios.solution(a, b, target.run(linalg.solve, a, b)))
    x = target.run(linalg.lu_solve, lu, pivots, b, adjoint=True)
    ratios.assert_small(ratios.solution(adjoint(a), b, x))
    inverse, sign, log = target.run(linalg.inv_slogdet, a)
    assert_same_map([a, inverse], [], size(a) * size(inverse))
    pivot_values = ratios.wide(np.diagonal(lu, 0, 1, 2))
    parity = (-1) ** (pivots != np.arange(1, n + 1)).sum(axis=1)
    phase = parity * (pivot_values / abs(pivot_values)).prod(axis=1)
    ratios.assert_small(abs(sign - phase) / (n * eps(dtype)))
    ratios.assert_small(abs(log / np.log(abs(pivot_values)).sum(axis=1) - 1) / eps(dtype))


@on_each_route
@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_and_its_uses(target, dtype, n, upper):
    x, b = gaussian((n, n), dtype), gaussian((n, 3), dtype)
    a = x + adjoint(x) + np.eye(n, dtype=dtype) * 5 * n**0.5
    factor = target.run(linalg.cholesky, a, upper=upper)
    lower = adjoint(factor) if upper else factor
    assert_same_map([lower, adjoint(lower)], [a], size(a))
    x = target.run(linalg.cholesky_solve, b, factor, upper=upper)
    ratios.assert_small(ratios.solution(a, b, x))
    inverse = target.run(linalg.cholesky_inverse, factor, upper=upper)
    assert_same_map([a, inverse], [], size(a) * size(inverse))


@on_each_route
@pytest.mark.parametrize(("m", "n"), [*((n, n) for n in SIZES), (2048, 40), (40, 2048)])
def test_qr_and_its_uses(target, dtype, m, n):
    a = gaussian((2, m, n), dtype)
    a[1, :, 1:] = a[1, :, :1]
    q, r = target.run(linalg.qr, a)
    assert_same_map([q, r], [a], size(a) * max(1, m / n))
    assert_same_map([adjoint(q), q], [], max(1, m / n))
    packed, tau = target.run(linalg.geqrf, a)
    product = target.run(linalg.ormqr, packed, tau, np.triu(packed))
    assert_same_map([product], [a], size(a) * max(1, m / n))


@on_each_route
def test_extreme_scales_at_a_size_that_cusolver_takes(target, dtype):
    n, scale = 460, np.array([1 / extreme_scale(dtype), extreme_scale(dtype)])[:, None, None]
    x, b = gaussian((n, n), dtype), gaussian((n, 2), dtype)
    a, definite = ((y * scale).astype(dtype) for y in (x, x + adjoint(x) + 5 * n**0.5 * np.eye(n)))
    ratios.assert_small(ratios.solution(a, b, target.run(linalg.solve, a, b)))
    factor = target.run(linalg.cholesky, definite)
    ratios.assert_small(ratios.solution(definite, b, target.run(linalg.cholesky_solve, b, factor)))
    q, r = target.run(linalg.qr, a)
    assert_same_map([q, (r / scale).astype(dtype)], [x], size(x))


@targets.only(targets.BLOCKS)
def test_a_system_too_tall_for_shared_memory(target, dtype):
    n = 14_000 if dtype == "float32" else 2800 if dtype == "complex128" else 4700
    xp, b = target.xp, gaussian((n, 2), dtype)
    a = target.put(np.ones(1, dtype)) * xp.ones((n, n), dtype=xp.int8, device=target.put(b).device)
    x = target.call(linalg.solve_triangular, a, target.put(b), upper=False)
    assert target.launched[0].scratch_bytes
    residual = np.cumsum(ratios.wide(x), axis=0) - b
    ratios.assert_small(abs(residual).sum(axis=0) / (n * abs(x).sum(axis=0) * eps(dtype)))
