"""The battery for eigenvalues and singular values, and what is composed from them."""

import numpy as np
import pytest

from xla_linalg import linalg

from .support import families, ratios, targets
from .support.boundaries import at_spectral_boundaries
from .support.families import DTYPES, adjoint, eps


def in_each_dtype(test):
    on_each_target = targets.only(targets.CPU + targets.GPU_KERNELS + targets.JAX_KERNELS)
    return on_each_target(pytest.mark.parametrize("dtype", DTYPES)(test))


def in_double(routine, a):
    unit, scale = ratios.unit_scaled(a)
    return routine(unit) * scale[:, None]


@at_spectral_boundaries("svd")
def test_svd(target, dtype, m, n):
    for full in {False, m != n}:
        assert_svd(target, *families.rectangular(m, n, dtype), full)


def assert_svd(target, a, labels, full):
    (m, n), dtype = a.shape[1:], a.dtype
    u, s, vh = target.run(linalg.svd, a, full_matrices=full)
    rank = min(m, n)
    assert (u.shape[1:], vh.shape[1:]) == (((m, m), (n, n)) if full else ((m, rank), (rank, n)))
    assert (u.dtype, s.dtype, vh.dtype) == (dtype, a.real.dtype, dtype)
    assert (s >= 0).all()
    assert (np.diff(s) <= 0).all()
    ratios.assert_small(ratios.orthonormality(u), labels)
    ratios.assert_small(ratios.orthonormality(adjoint(vh)), labels)
    left = ratios.wide(u[..., :rank]) * s[:, None]
    ratios.assert_small(ratios.reconstruction(a, left, vh[:, :rank]), labels)


@at_spectral_boundaries("svd")
def test_svdvals_and_spectral_norms(target, dtype, m, n):
    a, labels = families.rectangular(m, n, dtype)
    s = in_double(np.linalg.svdvals, a)
    ratios.assert_small(ratios.values(a, target.run(linalg.svdvals, a), s), labels)
    for order, expected in ((2, s[:, :1]), (-2, s[:, -1:]), ("nuc", s.sum(axis=1, keepdims=True))):
        norm = target.run(linalg.matrix_norm, a, ord=order)
        ratios.assert_small(ratios.values(a, norm[:, None], expected), labels)


@at_spectral_boundaries("eigh")
def test_eigh_and_eigvalsh(target, dtype, m, n):
    a, labels = families.hermitian(n, dtype)
    values, vectors = target.run(linalg.eigh, a)
    assert (values.dtype, vectors.dtype) == (a.real.dtype, dtype)
    assert (np.diff(values) >= 0).all()
    ratios.assert_small(ratios.orthonormality(vectors), labels)
    left = ratios.wide(vectors) * values[:, None]
    ratios.assert_small(ratios.reconstruction(a, left, adjoint(vectors)), labels)
    expected = in_double(np.linalg.eigvalsh, a)
    ratios.assert_small(ratios.values(a, target.run(linalg.eigvalsh, a), expected), labels)


@in_each_dtype
@pytest.mark.parametrize("n", [1, 2, 3, 9, 32, 33])
def test_eig_and_eigvals(target, dtype, n):
    a, labels = families.nonsymmetric(n, dtype)
    values, vectors = target.run(linalg.eig, a)
    assert values.dtype == vectors.dtype == np.result_type(dtype, np.complex64)
    ratios.assert_small(ratios.eigenpairs(a, values, vectors), labels)
    lengths = np.linalg.norm(vectors, axis=1)
    ratios.assert_small(abs(lengths - 1).max(axis=1) / (n * eps(dtype)), labels)

    # Each value must make a nearby matrix singular, and their sum shows that none is missing.
    values = target.run(linalg.eigvals, a)
    unit, scale = ratios.unit_scaled(a)
    shifts = (values / scale[:, None]).astype(complex)
    least = np.linalg.svdvals(unit[:, None] - shifts[..., None, None] * np.eye(n))[..., -1]
    ratios.assert_small(least.max(axis=1) / (n * eps(dtype)), labels)
    missing = abs(shifts.sum(axis=1) - np.trace(unit, 0, 1, 2))
    ratios.assert_small(missing / (n * eps(dtype)), labels)


@at_spectral_boundaries("svd")
def test_pinv_and_matrix_rank(target, dtype, m, n):
    a, labels = families.rectangular(m, n, dtype)
    unit, scale = ratios.unit_scaled(a)
    s = np.linalg.svdvals(unit)
    # Cut in the widest gap below 1e-2, since the rank is not defined near a singular value.
    rtol = np.array([_middle_of_a_gap(row) for row in s])
    kept = s > rtol[:, None] * s[:, :1]
    np.testing.assert_array_equal(target.run(linalg.matrix_rank, a, rtol=rtol), kept.sum(axis=1))

    expected = ratios.wide(np.linalg.pinv(unit, rtol=rtol)) / scale[:, None, None]
    result = target.run(linalg.pinv, a, rtol=rtol)
    assert result.dtype == dtype
    condition = np.maximum(1, s[:, 0] / np.where(kept, s, np.inf).min(axis=1))
    error = ratios.norm(result - expected) / np.where(kept[:, 0], ratios.norm(expected), 1)
    ratios.assert_small(error / (max(m, n) * eps(dtype) * condition), labels)


def _middle_of_a_gap(values):
    candidates = np.geomspace(1e-3, 1e-2, 30)
    relative = np.maximum(values / (values[0] or 1), 1e-9)
    return candidates[abs(np.log(relative / candidates[:, None])).min(axis=1).argmax()]


@in_each_dtype
def test_default_rank_cutoff_is_the_longer_side_times_eps(target, dtype):
    a = np.zeros((2, 10, 2), dtype)
    a[:, 0, 0], a[:, 1, 1] = 1, [8 * eps(dtype), 12 * eps(dtype)]
    assert target.run(linalg.matrix_rank, a).tolist() == [1, 2]
    assert (target.run(linalg.pinv, a)[:, 1, 1] != 0).tolist() == [False, True]
    low_rank = families.gaussian((20, 6, 2), dtype) @ families.gaussian((20, 2, 6), dtype, 1)
    assert (target.run(linalg.matrix_rank, low_rank) == 2).all()


@in_each_dtype
def test_pinv_gives_the_least_norm_solution(target, dtype):
    c = np.array([[1], [2], [-3]], dtype)
    solution = target.run(linalg.pinv, np.hstack([c, 2 * c])) @ (5 * c)
    np.testing.assert_allclose(solution, [[1], [2]], rtol=30 * eps(dtype))


@in_each_dtype
def test_rank_at_the_edge_of_the_range(target, dtype):
    a = np.array([[1, 1], [1, -1]], dtype) * np.finfo(dtype).max
    assert target.run(linalg.matrix_rank, a) == 2
    assert target.run(linalg.matrix_rank, np.eye(2, dtype=dtype) * np.finfo(dtype).tiny) == 2
