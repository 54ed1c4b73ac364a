"""Our kernels for eig and eigvals, on matrices that each need one part of the algorithm."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.cuda.tuning import eig as eig_tuning

from .support import ratios, targets
from .support.calls import assert_all_nan, assert_failed_alone, outputs
from .support.families import DTYPES, eps, extreme_scale, gaussian
from .support.hard_eigenproblems import companion, graded, hard_eigenproblems

HOST = "numpy-host-kernels"
SIMD = [name for name in targets.SIMD if name.startswith("numpy")]

# Each kernel for the host takes a second to build, so these have each kind of group about once.
ON_THE_HOST = [
    *(("float32", n) for n in (1, 2, 3, 6, 7, 13, 21)),
    ("float64", 4),
    ("complex64", 4),
    ("complex128", 9),
]
SAME_BITS = [("float32", 3), ("float32", 16), ("complex128", 9)]


def on_kernels(on_the_host, in_a_lane, on_a_gpu=None):
    """Run a test on pairs of a dtype and an order on the host, and elsewhere in every dtype."""
    cases = [targets.parameter(HOST, *case) for case in on_the_host]
    for names, sizes in (
        (SIMD + targets.JAX_KERNELS, in_a_lane),
        (targets.GPU_KERNELS, on_a_gpu or in_a_lane),
    ):
        cases += [targets.parameter(x, dtype, n) for x in names for dtype in DTYPES for n in sizes]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


def solved(target, function, a):
    result = target.run(function, a)
    assert explain(function, target.put(a)).route == target.route_prefix + function.__name__
    return result


def assert_eigenpairs(a, values, vectors, labels=None):
    assert values.dtype == vectors.dtype == np.result_type(a, np.complex64)
    ratios.assert_small(ratios.eigenpairs(a, values, vectors), labels)
    lengths = np.linalg.norm(ratios.wide(vectors), axis=1)
    ratios.assert_small(abs(lengths - 1).max(axis=1) / eps(a.dtype), labels)


def assert_eigenvalues(a, values, labels=None):
    """Each must make a nearby matrix singular, and their sum shows that none is missing."""
    n = a.shape[-1]
    unit, scale = ratios.unit_scaled(a)
    shifts = (values / scale[:, None]).astype(complex)
    some = shifts[:, :: 1 + n // 8, None, None]
    least = np.linalg.svdvals(unit[:, None] - some * np.eye(n))[..., -1]
    ratios.assert_small(least.max(axis=1) / (n * eps(a.dtype)), labels)
    missing = abs(shifts.sum(axis=1) - np.trace(unit, 0, 1, 2))
    ratios.assert_small(missing / (n * eps(a.dtype)), labels)


def assert_conjugate_pairs(values, vectors):
    """Each complex value of a real matrix is next to its conjugate, and so is its vector."""
    first, second = values.imag > 0, values.imag < 0
    np.testing.assert_array_equal(np.roll(first, 1, axis=1), second)
    assert not first[:, -1].any()
    np.testing.assert_array_equal(values[first], values[second].conj())
    np.testing.assert_array_equal(vectors.mT[first], vectors.mT[second].conj())
    assert not vectors.mT[~first & ~second].imag.any()


def relative_errors(values, expected):
    return (abs(values[:, :, None] - expected[:, None]).min(axis=1) / abs(expected)).max(axis=1)


@on_kernels(ON_THE_HOST, [1, 2, 3, 4, 7, 21], [*range(1, 23), 32, 33, 64, 65])
def test_hard_matrices(target, dtype, n):
    a, labels = hard_eigenproblems(n, dtype, count=21 if n <= 4 else 1)
    values, vectors = solved(target, linalg.eig, a)
    assert_eigenpairs(a, values, vectors, labels)
    assert_eigenvalues(a, values, labels)
    if a.dtype.kind == "f":
        assert_conjugate_pairs(values, vectors)


@on_kernels([("float32", 3), ("float32", 7), ("float32", 21)], [1, 2, 3, 7, 21], [2, 7, 16, 33, 65])
def test_hard_matrices_without_vectors(target, dtype, n):
    a, labels = hard_eigenproblems(n, dtype, count=21 if n <= 4 else 1)
    assert_eigenvalues(a, solved(target, linalg.eigvals, a), labels)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [100, 128])
def test_the_largest_orders(target, dtype, n):
    a, labels = hard_eigenproblems(n, dtype)
    values, vectors = solved(target, linalg.eig, a)
    assert_eigenpairs(a, values, vectors, labels)
    assert_eigenvalues(a, solved(target, linalg.eigvals, a), labels)
    # A large batch keeps its Schur vectors elsewhere.
    in_large_batch = target.get(linalg.eig(target.put(np.tile(a, (20, 1, 1)))))
    np.testing.assert_array_equal(in_large_batch.eigenvalues[-len(a) :], values)
    np.testing.assert_array_equal(in_large_batch.eigenvectors[-len(a) :], vectors)


@targets.only(targets.LIBRARY)
@pytest.mark.parametrize("n", [30, 100])
def test_a_matrix_that_stalls_mkl(target, n):
    a, labels = hard_eigenproblems(n, "float64")
    a = a[np.isin(labels, ["gaussian", "falling"])]
    assert_eigenpairs(a, *target.run(linalg.eig, a))
    assert_eigenvalues(a, target.run(linalg.eigvals, a))


@targets.only([HOST])
@pytest.mark.parametrize(("dtype", "n", "shared_kib"), [("float32", 41, 10), ("complex64", 33, 4)])
@pytest.mark.slow
def test_too_little_shared_memory(target, monkeypatch, host_launcher, dtype, n, shared_kib):
    """First the Schur vectors move to the output, and then the Schur form to scratch memory."""
    a = graded(gaussian((3, n, n), dtype), 10).astype(dtype)
    monkeypatch.setattr(host_launcher, "shared_bytes", shared_kib * 1024)
    for _ in ("each order of the threads", "in turn"):
        assert_eigenpairs(a, *solved(target, linalg.eig, a))
    launch = target.launched[-1]
    assert "resident = 0" in launch.source.body
    assert (launch.warps, launch.scratch_bytes > 0) == (2, shared_kib == 4)
    assert launch.scratch_bytes < 2 * a.nbytes


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize("function", [linalg.eig, linalg.eigvals])
def test_larger_matrices_go_to_the_library(target, function):
    assert eig_tuning.LARGEST == 128
    ours, theirs = (explain(function, target.put(np.eye(n))) for n in (128, 129))
    assert ours.route == target.route_prefix + function.__name__
    assert not (ours.blocks_host and target.on_gpu)
    assert theirs.blocks_host
    assert "no kernel for eig" in theirs.reason


@on_kernels([("float32", 6), ("float32", 21), ("complex128", 9)], [2, 6, 21])
def test_a_triangle_in_any_order_has_exact_eigenvalues(target, dtype, n):
    rng = np.random.default_rng(n)
    upper = np.triu(gaussian((n, n), dtype))
    orders = [np.arange(n), np.arange(n)[::-1], *(rng.permutation(n) for _ in range(3))]
    a = np.stack([upper[np.ix_(order, order)] for order in orders])
    values, vectors = solved(target, linalg.eig, a)
    assert (np.sort(values) == np.sort(np.diag(upper))).all()
    assert_eigenpairs(a, values, vectors)


@on_kernels([("float32", 7), ("complex128", 9)], [7])
def test_eigenvalues_around_a_full_block_are_exact(target, dtype, n):
    a = np.triu(gaussian((n, n), dtype))
    a[2:-2, 2:-2] = gaussian((n - 4, n - 4), dtype, seed=1)
    rng = np.random.default_rng(n)
    shuffled = np.stack([a[np.ix_(*[rng.permutation(n)] * 2)] for _ in range(5)])
    values, vectors = solved(target, linalg.eig, shuffled)
    assert (values[:, :, None] == np.diag(a)[[0, 1, -2, -1]]).any(axis=1).all()
    assert_eigenpairs(shuffled, values, vectors)


@on_kernels([("float32", 2), ("float32", 7), ("complex128", 9)], [2, 7], [2, 7, 40])
def test_balancing_keeps_the_digits_of_a_badly_scaled_matrix(target, dtype, n):
    expected = np.arange(1.0, n + 1)[None]
    q = np.linalg.qr(gaussian((5, n, n), np.result_type(dtype, np.float64))).Q
    a = graded(q * expected @ q.conj().mT, np.log10(extreme_scale(dtype))).astype(dtype)
    values = solved(target, linalg.eig, a).eigenvalues
    ratios.assert_small(relative_errors(values, expected) / (n * eps(dtype)))


@on_kernels([("float32", 4), ("float64", 4)], [4])
def test_small_roots_of_a_polynomial_keep_their_digits(target, dtype, n):
    roots = (-30.0) ** np.arange(n)[None] / 1000
    values = solved(target, linalg.eig, companion(roots).astype(dtype)).eigenvalues
    ratios.assert_small(relative_errors(values, roots) / (n * eps(dtype)))


@on_kernels([("float64", 4)], [4], [4, 12])
def test_balancing_does_not_spoil_the_vectors(target, dtype, n):
    """Balancing alone leaves some of these with residuals far above the bound."""
    decades = np.random.default_rng(n).uniform(-15, 15, (2001, n, n))
    a = (gaussian(decades.shape, dtype) * 10**decades).astype(dtype)
    assert_eigenpairs(a, *solved(target, linalg.eig, a))


@on_kernels([("float32", 3), ("complex64", 3)], [3])
def test_the_largest_entry_of_a_vector_is_positive(target, dtype, n):
    vectors = solved(target, linalg.eig, gaussian((50, n, n), dtype)).eigenvectors
    largest = np.take_along_axis(vectors, abs(vectors).argmax(axis=1, keepdims=True), axis=1)
    assert (largest.real > 0).all()
    assert not largest.imag.any()


@on_kernels([("float32", 2)], [2])
def test_the_ends_of_the_range(target, dtype, n):
    limits = np.finfo(dtype)
    sizes = np.array([limits.max / 2, limits.tiny, limits.smallest_subnormal])
    a = (sizes[:, None, None] * np.array([[1, 1], [-1, 1]])).astype(dtype)
    values, vectors = solved(target, linalg.eig, a)
    # A complex division would take the reciprocal of a subnormal number.
    unit = (values.astype(complex).view(float) / sizes[:, None]).view(complex)
    ratios.assert_small(relative_errors(unit, np.array([[1 + 1j, 1 - 1j]])) / eps(dtype))
    np.testing.assert_allclose(abs(vectors), 0.5**0.5, rtol=30 * eps(dtype))


@on_kernels(SAME_BITS, [3, 16], [3, 8, 16])
def test_bits_do_not_depend_on_the_neighbours(target, dtype, n):
    a = hard_eigenproblems(n, dtype, count=1 if target.device == "host" else 4).matrices
    order = np.random.default_rng(0).permutation(len(a))
    functions = [linalg.eig] + [linalg.eigvals] * (target.device != "host" or n == 3)
    for function in functions:
        whole = outputs(solved(target, function, a))
        for part in (order, *order[:9]):
            for y, expected in zip(outputs(target.run(function, a[part])), whole, strict=True):
                assert y.tobytes() == expected[part].tobytes()


@on_kernels([*SAME_BITS, ("float32", 21)], [3], [3, 16, 40, 128])
def test_a_matrix_that_is_not_finite_fails_alone(target, dtype, n):
    a = gaussian((7, n, n), dtype)
    clean = solved(target, linalg.eig, a)
    a[1], a[3, 0, -1], a[6, -1, 0] = np.nan, np.inf, -np.inf
    with errstate("nan"):
        assert_failed_alone(target.run(linalg.eig, a), clean, ~np.isfinite(a).all(axis=(1, 2)))


@targets.only([HOST])
@pytest.mark.slow
def test_running_out_of_rounds_fails_that_matrix_alone(target, impatient_kernels):
    a = gaussian((3, 8, 8), "float32")
    a[::2] = np.triu(a[::2])
    with errstate("nan"):
        values, vectors = solved(target, linalg.eig, a)
    assert_all_nan(values[1])
    assert_all_nan(vectors[1])
    assert_eigenpairs(a[::2], values[::2], vectors[::2])
    with pytest.raises(LinAlgError, match=r"matrix \[1\] did not converge"):
        target.run(linalg.eig, a)
