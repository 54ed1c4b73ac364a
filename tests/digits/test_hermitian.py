"""Hermitian matrices and pencils in mixed units: each eigenvalue beside its exact value."""

from functools import cache
from importlib import import_module

import array_api_strict as strict
import dask.array
import mpmath
import numpy as np
import pytest
import scipy.linalg

from xla_linalg import LinAlgError, errstate, linalg

from ..support import ratios, targets
from ..support.calls import assert_all_nan, outputs
from ..support.families import DTYPES, adjoint, eps, gaussian, well_conditioned
from .reference import assert_within_a_digit, exactly, relative_error

HOST = "numpy-host-kernels"
CORRELATIONS = np.array([[1, 0.5, 0.3], [0.5, 1, 0.4], [0.3, 0.4, 1]])
COVARIANCE = np.float32(CORRELATIONS * np.outer([0.01, 1, 100], [0.01, 1, 100]))
PENCIL = (
    np.float32(2 * np.eye(3) - np.eye(3, k=1) - np.eye(3, k=-1)),
    np.diag(np.float32([1, 1e-8, 1])),
)


def at_sizes(sizes, on_host):
    """The host builds a kernel for each case, so it takes only a few."""
    cases = [
        targets.parameter(name, dtype, n)
        for name in targets.ARITHMETIC + targets.GRID
        for dtype in DTYPES
        for n in sizes
        if "host" not in name or (dtype, n) in on_host
        if name not in targets.GRID or n > targets.LARGEST_IN_A_WARP
    ]
    return pytest.mark.parametrize(
        ("target", "dtype", "n"), targets.collected(cases), indirect=["target"]
    )


def in_units(a, units):
    """The entries are those of float32, so that one exact result serves every dtype."""
    return np.float32(a * np.outer(units, units)).astype(float)


def in_several_orders(a, dtype):
    """Return matrices with the same eigenvalues: as given, reversed and shuffled."""
    n, rng = len(a), np.random.default_rng(0)
    phases = 1j ** rng.integers(4, size=n) if np.dtype(dtype).kind == "c" else np.ones(n)
    a = a * np.outer(phases, phases.conj())
    orders = np.arange(n), np.arange(n)[::-1], rng.permutation(n)
    return np.stack([a[np.ix_(order, order)] for order in orders]).astype(dtype)


def exact_values(a, b=None):
    @mpmath.extradps(40)  # The values span up to 68 decades.
    def values(a, b=None):
        if b is not None:
            inverse = mpmath.cholesky(b) ** -1
            a = inverse * a * inverse.T
        return mpmath.eigsy(a, eigvals_only=True)

    return exactly(values, *([a] if b is None else [a, b]))[:, 0]


def batch_of(problems, dtype):
    """From (matrices, exact values), return the same for every order of the rows."""
    *operands, exact = zip(*problems, strict=True)
    stacks = [np.concatenate([in_several_orders(x, dtype) for x in xs]) for xs in operands]
    return *stacks, np.repeat(exact, 3, axis=0)


def band(n, diagonal, beside):
    return diagonal * np.eye(n) + beside * (np.eye(n, k=1) + np.eye(n, k=-1))


@cache
def definite(n):
    dense, steps = well_conditioned((n, n), "float64"), np.arange(n)
    matrices = [
        in_units(dense, np.geomspace(1e8, 1e-8, n)),
        in_units(dense, np.where(steps % 2, 1e3, 1e-3)),
    ]
    if n <= 16:
        matrices += [
            in_units(dense, np.ones(n)),
            in_units(dense, np.geomspace(10, 0.1, n)),
            in_units(dense, np.geomspace(1e17, 1e-17, n)),
            in_units(dense, np.where(steps == 0, 1e5, 1)),
            in_units(band(n, 3, -1), 10.0 ** (7 * steps % 11 - 5)),
            in_units(np.eye(n) + 1e-6 * dense, np.where(steps == 1, 1e4, 1)),  # nearly repeated
            in_units(band(n, 3, 1), 16.0 ** (steps % 4)),  # integers
        ]
    return [(a, exact_values(a)) for a in matrices]


def assert_relative(values, exact, dtype, roundings=3):
    assert_within_a_digit(relative_error(values, exact), 0, dtype, roundings)


def assert_decomposes(a, values, vectors):
    ratios.assert_small(ratios.orthonormality(vectors))
    left = ratios.wide(vectors) * values[..., None, :]
    ratios.assert_small(ratios.reconstruction(a, left, adjoint(vectors)))


def test_a_covariance_in_mixed_units(target):
    for values in (target.run(linalg.eigvalsh, COVARIANCE), target.run(linalg.eigh, COVARIANCE)[0]):
        np.testing.assert_allclose(values, [7.381e-5, 0.84, 1e4], rtol=1e-4)


@at_sizes([2, 3, 9, 16], {("float32", 3), ("float32", 9), ("complex128", 16)})
def test_each_value_of_a_definite_matrix_is_right(target, dtype, n):
    a, exact = batch_of(definite(n), dtype)
    for part in (slice(None), slice(1, 2)):
        values, vectors = target.run(linalg.eigh, a[part])
        assert_relative(values, exact[part], dtype)
        assert_relative(target.run(linalg.eigvalsh, a[part]), exact[part], dtype)
        assert_decomposes(a[part], values, vectors)


@at_sizes([3, 9], {("float32", 3), ("float32", 9)})
def test_the_vectors_whiten(target, dtype, n):
    """Their small entries must be right too, since large entries of the matrix multiply them."""
    a, _ = batch_of(definite(n)[:2], dtype)
    values, vectors = target.run(linalg.eigh, a)
    whitening = ratios.wide(vectors) / np.sqrt(values)[:, None]
    error = abs(adjoint(whitening) @ ratios.wide(a) @ whitening - np.eye(n))
    assert_within_a_digit(error, 0, dtype)


@at_sizes([33, 70], {("float32", 33), ("complex128", 70)})
def test_the_values_of_a_larger_one_are_positive(target, dtype, n):
    a = well_conditioned((4, n, n), dtype)
    units = np.random.default_rng(0).permutation(np.geomspace(1e6, 1e-6, n))
    a[1] *= np.outer(units, units)
    a[3] *= np.outer(*[np.where(units > 1, 1e5, 1e-5)] * 2)
    values, vectors = target.run(linalg.eigh, a)
    assert_decomposes(a, values, vectors)
    logarithm = 2 * np.log(np.linalg.diagonal(np.linalg.cholesky(a.astype(complex))).real).sum(
        axis=1
    )
    for y in (values, target.run(linalg.eigvalsh, a)):
        assert (y > 0).all()
        np.testing.assert_allclose(np.log(y.astype(float)).sum(axis=1), logarithm, atol=1e-3)


@cache
def indefinite(n):
    """LAPACK keeps their digits: graded downwards, graded in a band, and in separate blocks."""
    steps = np.arange(n)
    dense = well_conditioned((n, n), "float64") - np.diag(4.0 * (steps % 2))
    matrices = [
        in_units(dense, np.geomspace(1e4, 1e-4, n)),
        in_units(dense * band(n, 1, 1), np.geomspace(1e-4, 1e4, n)),
        in_units(dense * np.equal.outer(steps // 3, steps // 3), 1e3 ** (steps // 3 % 3)),
    ]
    return np.stack(matrices), np.stack([exact_values(a) for a in matrices])


@at_sizes([9], {("float32", 9)})
def test_indefinite_matrices_keep_the_digits_that_lapack_keeps(target, dtype, n):
    a, exact = indefinite(n)
    a = a.astype(dtype)
    peer = relative_error(scipy.linalg.eigvalsh(a, driver="ev"), exact).max(axis=1, keepdims=True)
    for values in (target.run(linalg.eigvalsh, a), target.run(linalg.eigh, a)[0]):
        assert_within_a_digit(relative_error(values, exact), peer, dtype)


@at_sizes([3, 9, 16], {("float32", 3), ("float32", 9), ("complex128", 16)})
def test_care_is_for_each_matrix_alone(target, dtype, n):
    graded, _ = batch_of(definite(n)[:2], dtype)
    a = well_conditioned((41, n, n), dtype)
    plain = target.run(linalg.eigh, a)
    places = [0, 1, 2, 17, 33, 40]
    a[places] = graded
    a[5], a[5, -1, 0] = graded[0], np.nan
    others = np.setdiff1d(np.arange(len(a)), [*places, 5])
    with errstate("nan"):
        mixed = target.run(linalg.eigh, np.where(np.tri(n, dtype=bool), a, np.inf))
    for y, of_plain, of_graded in zip(mixed, plain, target.run(linalg.eigh, graded), strict=True):
        assert_all_nan(y[5])
        if target.has_kernels:
            assert y[others].tobytes() == of_plain[others].tobytes()
            assert y[places].tobytes() == of_graded.tobytes()
    assert_decomposes(np.delete(a, 5, 0), *(np.delete(y, 5, 0) for y in mixed))


def test_a_pencil_in_mixed_units(target):
    for function in (linalg.eigh_generalized, linalg.eigvalsh_generalized):
        values = outputs(target.run(function, *PENCIL))[0]
        np.testing.assert_allclose(values, [1, 2, 2e8], rtol=1e-6)


@cache
def pencils(n):
    a, b = (well_conditioned((n, n), "float64", seed) for seed in (1, 2))
    even, rising = np.ones(n), np.geomspace(1e-4, 1e4, n)
    mixed = np.random.default_rng(1).permutation(rising)
    pairs = [
        (in_units(a, even), in_units(b, even)),
        (in_units(a, even), in_units(b, mixed)),
        (in_units(a, mixed), in_units(b, even)),
        (in_units(a, mixed), in_units(b, mixed)),
        (in_units(a, rising), in_units(b, mixed**0.5)),
        (band(n, 3, -1), in_units(band(n, 4, 1), mixed)),
    ]
    return [(*pair, exact_values(*pair)) for pair in pairs]


@at_sizes([3, 9], {("float32", 3), ("float32", 9)})
def test_each_value_of_a_definite_pencil_is_right(target, dtype, n):
    a, b, exact = batch_of(pencils(n), dtype)
    for part in (slice(None), 4):
        lower = [np.where(np.tri(n, dtype=bool), x[part], np.nan) for x in (a, b)]
        values, vectors = target.run(linalg.eigh_generalized, *lower)
        assert_relative(values, exact[part], dtype, roundings=6)
        alone = target.run(linalg.eigvalsh_generalized, *lower)
        assert_relative(alone, exact[part], dtype, roundings=6)
        v = ratios.wide(vectors)
        for x, columns in ((b, v), (a, v / np.sqrt(values)[..., None, :])):
            error = abs(adjoint(columns) @ ratios.wide(x[part]) @ columns - np.eye(n))
            assert_within_a_digit(error, 0, dtype, roundings=6)


@at_sizes([70], {("float32", 70)})
def test_a_large_pencil_with_a_shared_b(target, dtype, n):
    """For a = D A D and b = A, the product of the values is that of D^2."""
    b = well_conditioned((n, n), dtype)
    units = 2.0 ** np.random.default_rng(0).integers(-10, 11, (2, n))
    a = (b * units[:, None] * units[..., None]).astype(dtype)
    values, vectors = target.run(linalg.eigh_generalized, a, b)
    logarithm = np.log(values.astype(float)).sum(axis=1)
    np.testing.assert_allclose(logarithm, 2 * np.log(units).sum(axis=1), atol=1e-3)
    v = ratios.wide(vectors)
    ratios.assert_small(ratios.norm(adjoint(v) @ b @ v - np.eye(n)) / (n * eps(dtype)))


def test_a_sorted_pencil_fails_alone_and_names_its_own_row(target):
    a = np.stack([np.diag(np.float32([1e6, 1e3, 1]))] * 4)
    b = np.stack([np.eye(3, dtype="float32")] * 4)
    b[1, 1, 0], b[2, 0, 0], a[3, 1, 0] = 2, 0, np.nan
    with errstate("nan"):
        values, vectors = target.run(linalg.eigh_generalized, a, b)
    np.testing.assert_array_equal(values[0], [1, 1e3, 1e6])
    np.testing.assert_array_equal(abs(vectors[0]), np.eye(3)[::-1])
    assert_all_nan(values[1:])
    assert_all_nan(vectors[1:])
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[1\] .*pivot 1"):
        target.run(linalg.eigh_generalized, a, b)


@pytest.mark.parametrize("convert", [dask.array.from_array, strict.asarray])
def test_other_arrays(convert):
    matrix, a, b = (convert(x.astype(float)) for x in (COVARIANCE, *PENCIL))
    exact = exact_values(COVARIANCE.astype(float))
    values, vectors = map(np.asarray, linalg.eigh(matrix))
    assert_decomposes(COVARIANCE.astype(float), values, vectors)
    for y in (values, np.asarray(linalg.eigvalsh(matrix))):
        assert_relative(y, exact, "float64")
    exact = exact_values(*(x.astype(float) for x in PENCIL))
    assert_relative(np.asarray(linalg.eigvalsh_generalized(a, b)), exact, "float64")


@targets.only(targets.LIBRARY + targets.GPU + targets.JAX)
def test_rank_one_across_many_decades(target):
    """In single precision, MKL's eigh fails on some of these."""
    rows = []
    for rng in map(np.random.default_rng, (4, 5, 18)):
        v = rng.standard_normal(150) * 10 ** rng.uniform(-14, 0, 150)
        rows.append(v * (rng.random(150) > 0.3))
    a = np.stack([np.outer(v, v) for v in rows]).astype("float32")
    for part in (slice(None), slice(1, 2)):
        assert_decomposes(a[part], *target.run(linalg.eigh, a[part]))


@targets.only(["torch-cpu-library"])
@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "svdvals"])
@pytest.mark.parametrize("failures", [1, 2, 3])
def test_a_routine_that_gives_nan_is_replaced(target, monkeypatch, name, failures):
    """It is tried in double, then NumPy's is, and then NumPy's with the rows reversed."""
    a = gaussian((5, 5), "complex64") + 9 * np.eye(5, dtype="complex64")
    a = a + adjoint(a)
    expected = np.sort(np.linalg.eigvalsh(a))[:: 1 if name.startswith("eig") else -1]
    calls = []

    def spoiled(routine):
        def call(x, **options):
            calls.append(routine)
            result = routine(x, **options)
            if len(calls) <= failures:
                outputs(result)[-1][...] = np.nan
            return result

        return call

    with monkeypatch.context() as patch:
        for module in ("torch.linalg", "numpy.linalg"):
            patch.setattr(f"{module}.{name}", spoiled(getattr(import_module(module), name)))
        results = outputs(target.run(getattr(linalg, name), a))
    assert len(calls) == failures + 1
    assert_relative(results[name == "svd"], expected, "float32")
    if name == "eigh":
        assert_decomposes(a, *results)
    if name == "svd":
        ratios.assert_small(ratios.reconstruction(a, results[0] * results[1], results[2]))
