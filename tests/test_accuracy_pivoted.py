"""lu, qr_pivoted, the LDL factors, tridiagonal systems and updates of Cholesky's factor."""

from importlib import import_module

import numpy as np
import pytest
import scipy.linalg
import torch

from xla_linalg import LinAlgError, errstate, explain, linalg
from xla_linalg_backends.core.ops.qr import pivoted_after_qr
from xla_linalg_backends.cuda.tuning import in_memory as tuning
from xla_linalg_backends.numpy import BACKEND

from .support import ratios, targets
from .support.calls import assert_close, assert_failed_alone, outputs
from .support.families import DTYPES, adjoint, eps, extreme_scale, gaussian
from .support.ratios import norm, wide

HOST, LIBRARY = "numpy-host-kernels", "numpy-cpu-library"
SIMD = [name for name in targets.SIMD if name.startswith("numpy")]
TARGETS = [LIBRARY, "torch-cpu-simd", HOST, *targets.GPU, *targets.JAX_KERNELS]


def at_sizes(*further):
    """The host builds two kernels: for a few lanes, and for a block of any size."""
    cases = [(HOST, "float32", 5), *((HOST, "complex128", n) for n in (35, *further[:1]))]
    cases += [
        (LIBRARY, "float32", 7),
        (LIBRARY, "complex128", 1),
        ("torch-cpu-library", "complex64", 6),
        ("jax-cpu-library", "complex64", 3),
    ]
    cases += [
        (x, dtype, n)
        for x in SIMD + targets.JAX_KERNELS
        for dtype in DTYPES
        for n in (1, 2, 9, *further[:1])
    ]
    sizes = 1, 2, 3, 4, 7, 13, 20, 21, 32, 33, 65, 130, 250, *further
    cases += [(x, dtype, n) for x in targets.GPU_KERNELS for dtype in DTYPES for n in sizes]
    cases += [(x, "float32", n) for x in (LIBRARY, "cupy-cuda-library") for n in (8, *further)]
    parameters = [targets.parameter(*case) for case in cases]
    return pytest.mark.parametrize(("target", "dtype", "n"), parameters, indirect=["target"])


def run(target, function, *arrays, **options):
    result, plan = (
        target.run(function, *arrays, **options),
        explain(function, *map(target.put, arrays)),
    )
    if target.has_kernels:
        assert plan.route == target.route_prefix + function.__name__
        assert not (plan.blocks_host and target.on_gpu)
    return result


def hard(shape, dtype):
    """Random matrices: plain, near the ends of the range, graded each way, and nearly singular."""
    x, (m, n) = gaussian((9, *shape), dtype), shape
    x[1] *= extreme_scale(dtype)
    x[2] /= extreme_scale(dtype)
    x[3] *= np.geomspace(1e-6, 1e6, n)
    x[4] *= np.geomspace(1e6, 1e-6, m)[:, None]
    x[5] = x[5, :, :1] @ x[5, :1] + 100 * eps(dtype) * x[6]
    return x


def banded(below, diagonal, above, x):
    """Return A x."""
    y = diagonal[..., None] * x
    y[..., 1:, :] += below[..., None] * x[..., :-1, :]
    y[..., :-1, :] += above[..., None] * x[..., 1:, :]
    return y


@targets.only([LIBRARY, "torch-cpu-simd", *targets.GPU, *targets.JAX_KERNELS])
@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (6, 3), (3, 6), (40, 40), (30, 20), (20, 30)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_lu(target, shape, dtype):
    a = hard(shape, dtype)
    permutation, lower, upper = target.run(linalg.lu, a)
    expected = scipy.linalg.lu(a[0])
    ratios.assert_small(ratios.reconstruction(a, permutation @ lower, upper))
    assert_close((lower[0], upper[0]), expected[1:], ulps=2000)
    np.testing.assert_array_equal(permutation[0], expected[0])


def assert_pivoted_qr(target, shape, dtype):
    is_small = max(shape) < 35
    a = hard(shape, dtype)[1 if is_small else 3 :]
    a[-1], a[-2, :, 0] = 0, 0
    q, r, pivots = run(target, linalg.qr_pivoted, a)
    assert (np.sort(pivots) == np.arange(shape[1])).all()
    assert not np.tril(r, -1).any()
    ratios.assert_small(ratios.orthonormality(q))
    ratios.assert_small(ratios.reconstruction(np.take_along_axis(a, pivots[:, None], -1), q, r))
    sizes = abs(np.linalg.diagonal(r))
    assert (np.diff(sizes) <= 30 * eps(dtype) * sizes[:, :1]).all()
    if is_small:
        expected = scipy.linalg.qr(a[0], mode="economic", pivoting=True)
        assert_close((q[0], r[0], pivots[0]), expected, ulps=2000)


@at_sizes()
def test_qr_pivoted(target, dtype, n):
    for shape in ((n, n), (n + 1, n // 2 + 1), (n // 2 + 1, n + 1)):
        assert_pivoted_qr(target, shape, dtype)


def test_the_triangle_of_a_tall_matrix_has_its_pivots():
    a = gaussian((200, 5), "complex64") * np.float32([2, 4, 1, 5, 3])
    expected = scipy.linalg.qr(a, mode="economic", pivoting=True)
    assert_close(tuple(pivoted_after_qr(BACKEND, a)[0]), expected, ulps=2000)


@targets.only(targets.GPU_KERNELS)
def test_a_tall_matrix_takes_its_pivots_from_a_plain_qr(target):
    a = gaussian((3, 20_000, 5), "float32") * np.float32([2, 4, 1, 5, 3])
    found = target.run(linalg.qr_pivoted, a)
    assert "geqrf" in str(explain(linalg.qr_pivoted, target.put(a)))
    expected = scipy.linalg.qr(a[0], mode="economic", pivoting=True)
    assert_close(tuple(y[0] for y in found), expected, ulps=2000)
    spoiled = with_second([a], 0, (7, 2), np.nan)
    assert_fails_alone(target, "holds NaN", linalg.qr_pivoted, [a], spoiled)


def indefinite(n, dtype):
    a = hard((n, n), dtype)
    a[6] *= 1 - np.eye(n) * (n > 1)
    a[7, n // 2 + 1 :, n // 2 + 1 :] = 0  # as in constrained optimisation
    return a + adjoint(a)


@at_sizes()
def test_ldl_factors_solve_here_and_in_lapack(target, dtype, n):
    assert_ldl(target, dtype, n)


def assert_ldl(target, dtype, n):
    a, b = indefinite(n, dtype), gaussian((9, n, 3), dtype, 1)
    ld, pivots = run(target, linalg.ldl_factor, np.where(np.tri(n, dtype=bool), a, np.nan))
    assert not np.triu(ld, 1).any()
    assert (pivots[6, 0] < 0) == (n > 1)
    ratios.assert_small(
        ratios.solution(a, b, run(target, linalg.ldl_solve, ld, pivots, b)) / n**0.5
    )
    tensors = map(torch.from_numpy, (ld, pivots, b))
    by_lapack = torch.linalg.ldl_solve(*tensors, hermitian=True).numpy()
    ratios.assert_small(ratios.solution(a, b, by_lapack) / n**0.5)
    if n <= 36:  # In a larger matrix, rounding may change a choice.
        theirs = torch.linalg.ldl_factor(torch.from_numpy(a[6:]), hermitian=True)
        np.testing.assert_array_equal(pivots[6:], theirs.pivots)


@at_sizes(1500, 100_000)
def test_solve_tridiagonal(target, dtype, n):
    below, diagonal, above = (gaussian((8, n - 1 + i % 2), dtype, i) for i in range(3))
    for band, ordinary in zip((below, diagonal, above), (-1, 2, -1), strict=True):
        band[1] *= extreme_scale(dtype)
        band[2] = band[2] / extreme_scale(dtype) ** 0.5
        band[3], band[4], band[5] = ordinary, 1, ordinary
    diagonal[4], diagonal[4, -1] = 0, n % 2  # Every other step must exchange rows.
    diagonal[5] = 1.9  # as in the equation of a wave
    units = np.geomspace(1e-6, 1e6, n)
    below[6], diagonal[6], above[6] = (
        below[6] * units[1:],
        diagonal[6] * units,
        above[6] * units[:-1],
    )
    b = gaussian((8, n, 3), dtype, 4)
    x = wide(run(target, linalg.solve_tridiagonal, below, diagonal, above, b))
    bands = [*map(wide, (below, diagonal, above))]
    size = norm(banded(*map(abs, bands), np.ones((8, n, 1))).mT)
    ratios.assert_small(norm(banded(*bands, x) - b) / (size * norm(x) * eps(dtype)))


@at_sizes()
def test_cholesky_update(target, dtype, n):
    assert_updates(target, dtype, n)


def assert_updates(target, dtype, n):
    factor, v = np.tril(hard((n, n), dtype)), gaussian((9, n, 2), dtype, 1)
    v *= abs(factor).max(axis=-1, keepdims=True)
    factor[6], v[7] = 0, 0
    spoiled = np.where(np.tri(n, dtype=bool), factor, np.nan)
    new = run(target, linalg.cholesky_update, spoiled, v)
    assert not np.triu(new, 1).any()
    assert (np.linalg.diagonal(new) == abs(np.linalg.diagonal(new))).all()
    both = wide(np.concat([factor, v], axis=-1))
    scale = np.ldexp(1.0, -np.frexp(norm(both))[1])[:, None, None]  # for the squares' sake
    found, expected = (x @ adjoint(x) for x in (wide(new) * scale, both * scale))
    ratios.assert_small(norm(found - expected) / (n * eps(dtype) * norm(expected)))

    # The second leaves a matrix that is nearly singular.
    factor = np.linalg.cholesky(
        both[0].astype(complex) @ adjoint(both[0]).astype(complex) + np.eye(n)
    )
    factor = (factor if "complex" in dtype else factor.real).astype(dtype)
    directions = np.linalg.svd(gaussian((n, 2), dtype, 2), full_matrices=False).U
    v = np.stack([factor @ directions * share for share in (0.5, 1 - 3000 * eps(dtype))]).astype(
        dtype
    )
    new, factor, v = map(
        wide, (run(target, linalg.cholesky_update, factor, v, downdate=True), factor, v)
    )
    old = factor @ adjoint(factor)
    ratios.assert_small(
        norm(new @ adjoint(new) + v @ adjoint(v) - old) / (n * eps(dtype) * norm(old))
    )


def assert_fails_alone(target, message, function, clean, spoiled, **options):
    """The second of three matrices is spoiled."""
    with errstate("raise"), pytest.raises(LinAlgError, match=rf"matrix \[1\] {message}"):
        target.run(function, *spoiled, **options)
    with errstate("nan"):
        results = [outputs(target.run(function, *x, **options))[0] for x in (spoiled, clean)]
    assert_failed_alone(*results, np.arange(3) == 1)


def with_second(arrays, position, index, value):
    arrays = [x.copy() for x in arrays]
    arrays[position][1][index] = value
    return arrays


@targets.only(TARGETS)
def test_failures_name_their_cause(target):
    a, b = indefinite(5, "float32")[6:], gaussian((3, 5, 3), "float32")
    system = *linalg.ldl_factor(a), b
    bands = *(np.full((3, n), x, "float32") for n, x in ((4, -1), (5, 2), (4, -1))), b
    factor = np.stack([np.eye(5, dtype="float32")] * 3), b / 16
    for function, clean, change, message in (
        (linalg.ldl_factor, [a], (0, (4, 2), np.inf), "holds NaN"),
        (linalg.qr_pivoted, [a], (0, (2, 4), np.inf), "holds NaN"),
        (linalg.ldl_solve, system, (0, ..., 0), r"is singular \(pivot 1"),
        (linalg.ldl_solve, system, (0, (4, 0), np.nan), "holds NaN"),
        *((linalg.ldl_solve, system, (1, ..., x), "has pivots") for x in (0, 1, 6, -5, -9)),
        (linalg.solve_tridiagonal, bands, (1, ..., 0), "is singular"),
        (linalg.solve_tridiagonal, bands, (2, 3, np.inf), "holds NaN"),
        (linalg.cholesky_update, factor, (1, (4, 1), np.nan), "holds NaN"),
    ):
        assert_fails_alone(target, message, function, clean, with_second(clean, *change))
    spoiled, message = with_second(factor, 1, (2, 1), 1), r"is not positive .* downdate \(pivot 3"
    assert_fails_alone(target, message, linalg.cholesky_update, factor, spoiled, downdate=True)


@targets.only(TARGETS)
@pytest.mark.parametrize("n", [5, 7, 100, 1001])
def test_a_laplacian_with_free_ends_is_singular(target, n):
    """In LAPACK's order its elimination is exact. With one end held, it has a solution."""
    links = (
        np.random.default_rng(n).integers(1, 10, (20 if n <= 100 else 4, n - 1)).astype("float32")
    )
    links[0], links[1] = 1, np.resize([1, 2], n - 1)  # Their rounding errors add up.
    links[2, 2] = 0  # Only its second half is held.
    diagonal = np.pad(links, ((0, 0), (0, 1))) + np.pad(links, ((0, 0), (1, 0)))
    diagonal[[2, -1], -1] += 1
    with errstate("nan"):
        x = target.run(linalg.solve_tridiagonal, -links, diagonal, -links, np.ones(n, "float32"))
    assert np.isnan(x[:-1]).all()
    np.testing.assert_allclose(x[-1, -1], n, rtol=n * 1e-4 if n > 100 else 1e-2)


@targets.only([HOST, *targets.GPU_KERNELS])
@pytest.mark.parametrize("n", [385, 512])
def test_blocks_that_share_a_system_agree_with_one_block(target, monkeypatch, n):
    """The second holds NaN in its last segment, and the next two are singular."""
    below, diagonal, above = (gaussian((5, n - 1 + i % 2), "complex128", i) for i in range(3))
    diagonal[1, -1] = np.nan
    below[2] = above[2] = -1
    diagonal[2], diagonal[2, [0, -1]] = 2, 1
    below[3, 299] = diagonal[3, 300] = above[3, 300] = 0
    arrays, found = (below, diagonal, above, gaussian((n, 2), "complex128", 3)), []
    for limit in (0, 2**20):
        monkeypatch.setattr(tuning, "LONGEST_BAND_BYTES", limit)
        import_module(f"xla_linalg_backends.{target.library}").BACKEND.planner.plans.clear()
        with errstate("nan"):
            found.append(run(target, linalg.solve_tridiagonal, *arrays))
        assert isinstance(target.launched[-1], targets.GridCall) == (limit == 0)
        for k, cause in ((1, "holds NaN"), (2, "is singular")):
            with errstate("raise"), pytest.raises(LinAlgError, match=cause):
                target.run(linalg.solve_tridiagonal, *(x[k] for x in arrays[:3]), arrays[3])
    assert np.isnan(found[0][1:4]).all()
    assert np.isfinite(found[0][::4]).all()
    np.testing.assert_array_equal(*found)


@targets.only([LIBRARY, "torch-cpu-simd", *targets.GPU, *targets.JAX_KERNELS])
def test_edges(target):
    ld, pivots = target.run(linalg.ldl_factor, np.ones((2, 2)))
    assert (ld.tolist(), pivots.tolist()) == ([[1, 0], [1, 0]], [1, 2])
    assert target.run(linalg.qr_pivoted, np.ones((0, 3))).pivots.tolist() == [0, 1, 2]
    assert target.run(linalg.lu, np.ones((2, 0))).permutation.tolist() == [[1, 0], [0, 1]]
    assert target.run(linalg.cholesky_update, -np.eye(1), np.ones((1, 0))).tolist() == [[1]]
    with pytest.raises(ValueError, match=r"needs n - 1 entries .* n = 3, but got 3"):
        target.run(linalg.solve_tridiagonal, *[np.ones(3)] * 4)


@targets.only(["torch-cpu-simd", *targets.GPU_KERNELS, *targets.JAX_KERNELS])
def test_long_systems_may_be_views_and_fail_alone(target):
    n, bands = 2000, gaussian((3, 3, 4000), "complex64")
    bands[1, 1, 8] = np.nan
    x, b = target.put(bands), target.put(gaussian(n, "complex64"))
    views = x[0, 0, 1:n].conj(), x[1, :, ::2], x[2, :, 1:n]
    with errstate("nan"):
        found = target.call(linalg.solve_tridiagonal, *views, b)
        expected = target.call(
            linalg.solve_tridiagonal, *(target.put(target.get(y)) for y in views), b
        )
    assert_failed_alone(found, expected, np.arange(3) == 1)


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("scale", [1, 2.0**500])
def test_a_large_lone_matrix_of_rank_one(put, scale):
    """LAPACK's blocked sytrf gives it wrong factors. Out of range, it is declined."""
    a = put(np.full((100, 100), float(scale)))
    assert explain(linalg.ldl_factor, a).route == "lapack:ldl_factor"
    expected = np.zeros((100, 100))
    expected[:, 0], expected[0, 0] = 1, scale
    np.testing.assert_array_equal(linalg.ldl_factor(a)[0], expected)
