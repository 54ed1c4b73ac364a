"""eig and eigvals of companion matrices, and of others whose eigenvalues span many decades."""

from functools import cache

import dask.array as da
import mpmath
import numpy as np
import pytest
import scipy.linalg

from xla_linalg import linalg

from ..support import ratios, targets
from ..support.families import gaussian
from ..support.hard_eigenproblems import companion, hard_eigenproblems
from ..test_accuracy_eig import assert_conjugate_pairs, assert_eigenpairs
from .reference import assert_within_a_digit, exactly, relative_error

COUNT = 6
ROOTS = np.array([[-0.1, -1e2, -1e3, -1e5, -1e6]])
on_every_route = targets.only(targets.ARITHMETIC)
on_kernels = targets.only([name for name in targets.ARITHMETIC if "library" not in name])
# One thread, some lanes, and complex numbers.
each_size = pytest.mark.parametrize(
    ("n", "dtype"), [(4, "float64"), (7, "float32"), (4, "complex64")]
)


@cache
def graded_families(n, dtype):
    """Return (family, matrix, n, n), with the largest rows first, and the exact eigenpairs."""
    rng = np.random.default_rng(n)
    decades = 12 if dtype == "float64" else 6
    sizes = np.logspace(0, -decades, n) * rng.uniform(1, 1.5, (COUNT, n))
    # The diagonal parts the eigenvalues, so that the errors are the grading's and not luck's.
    apart = np.diag(np.arange(n, 0, -1) * 5)
    random = gaussian((COUNT, n, n), np.result_type(dtype, np.float64), rng) + apart
    is_fast = np.arange(n) < n // 2
    roots = sizes.astype(complex)
    roots[:, -2:] = sizes[:, -1:] * np.array([1 + 2j, 1 - 2j])
    families = [
        companion(-sizes * 1e4).mT,
        companion(-sizes * 10),
        companion(roots * 100).real,
        random * (is_fast[:, None] == is_fast) * np.where(is_fast, 10.0 ** (decades + 4), 1),
        random * sizes[:, :, None],
    ]
    a = np.array(families).astype(dtype)
    values, vectors = zip(*(exactly(mpmath.eig, x) for x in a.reshape(-1, n, n)), strict=True)
    vectors = np.reshape(vectors, a.shape)
    units = vectors / np.linalg.norm(vectors, axis=-2, keepdims=True)
    return a, np.reshape(values, a.shape[:-1]), units


def errors(values, vectors, exact_values, exact_vectors):
    """Return each family's worst relative error of a value, and worst angle of a vector."""
    nearest = abs(values[..., None] - exact_values[..., None, :]).argmin(axis=-2)
    values = np.take_along_axis(values, nearest, -1)
    vectors = np.take_along_axis(vectors, nearest[..., None, :], -1)
    along = exact_vectors * (exact_vectors.conj() * vectors).sum(axis=-2, keepdims=True)
    angles = np.linalg.norm(vectors - along, axis=-2)
    return np.max([relative_error(values, exact_values), angles], axis=(-2, -1))


@on_every_route
def test_the_roots_of_a_polynomial(target):
    (a,) = companion(ROOTS)
    values, vectors = target.run(linalg.eig, a)
    np.testing.assert_allclose(np.sort(values)[::-1], ROOTS[0], rtol=1e-8)
    assert_eigenpairs(a[None], values[None], vectors[None])


def test_on_dask():
    values = linalg.eig(da.from_array(companion(ROOTS))).eigenvalues.compute()
    np.testing.assert_allclose(np.sort(values)[:, ::-1], ROOTS, rtol=1e-8)


@on_every_route
@each_size
def test_values_and_vectors_are_as_accurate_as_scipys(target, n, dtype):
    a, *exact = graded_families(n, dtype)
    result = target.run(linalg.eig, a)
    assert_within_a_digit(errors(*result, *exact), errors(*scipy.linalg.eig(a), *exact), dtype)
    flat = [x.reshape(-1, *x.shape[2:]) for x in (a, *result)]
    assert_eigenpairs(*flat)
    if a.dtype.kind == "f":
        assert_conjugate_pairs(*flat[1:])


@on_kernels
@each_size
def test_the_order_of_the_rows_does_not_matter(target, n, dtype):
    a, values, vectors = graded_families(n, dtype)
    peer_errors = errors(*scipy.linalg.eig(a), values, vectors)
    for order in (np.arange(n)[::-1], np.random.default_rng(0).permutation(n)):
        result = target.run(linalg.eig, a[..., order, :][..., order])
        assert_within_a_digit(errors(*result, values, vectors[..., order, :]), peer_errors, dtype)


@on_kernels
def test_eig_and_eigvals_agree(target):
    a = graded_families(7, "float32")[0]
    values = target.run(linalg.eig, a).eigenvalues
    np.testing.assert_array_equal(values, target.run(linalg.eigvals, a))


@targets.only([*targets.LIBRARY, "torch-cuda-library", "cupy-cuda-library", *targets.JAX])
@pytest.mark.parametrize(
    ("n", "kinds"),
    [
        (40, ["nearly_nilpotent", "companion", "companion_of_spread_roots"]),
        (260, ["nearly_nilpotent", "jordan_block_with_a_corner"]),
    ],
)
@targets.repeats(lambda target, n, **_: target == "jax-cpu-library" and n > 96)  # as with kernels
def test_the_librarys_vectors_are_corrected(target, n, kinds):
    a, labels = hard_eigenproblems(n, "float64", count=1 + (n < 100))
    a = a[np.isin(labels, kinds)]
    assert ratios.eigenpairs(a, *np.linalg.eig(a)).max() > 30
    values, vectors = target.run(linalg.eig, a)
    assert_eigenpairs(a, values, vectors)
    assert_conjugate_pairs(values, vectors)


@on_every_route
def test_a_large_value_leaves_a_small_block_its_own(target):
    a = np.array([[1e8, 0, 0], [0, 2, 0.5], [0, -0.3, 1]], "float32")
    exact = [1.5 - 0.1**0.5, 1.5 + 0.1**0.5, 1e8]
    np.testing.assert_allclose(np.sort(target.run(linalg.eig, a)[0]), exact, rtol=1e-6)


@on_kernels
@pytest.mark.parametrize(("n", "dtype"), [(7, "float32"), (4, "complex64")])
def test_a_block_whose_squares_underflow(target, n, dtype):
    small = np.arange(n) >= n // 2
    x = (gaussian((COUNT, n, n), dtype) + np.diag(np.arange(n) * 5)) * (small == small[:, None])
    a = (x * np.where(small, 1e-22, 1)).astype(dtype)
    exact = np.linalg.eigvals(a[:, small][..., small].astype(complex))
    values, vectors = target.run(linalg.eig, a)
    assert_eigenpairs(a, values, vectors)
    assert relative_error(values[..., None], exact[:, None]).min(axis=1).max() < 1e-5
