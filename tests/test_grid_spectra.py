"""eigh and the SVD on the grid tier: the batteries' matrices, with one block and with several.

gpu/test_large_spectra.py has the orders that only a GPU can reach.
"""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg
from xla_linalg_backends.cuda.grid import reduction, tridiagonalization
from xla_linalg_backends.cuda.tuning import ByDtype, spectral
from xla_linalg_backends.cuda.tuning import grid_spectral as tuning

from . import test_accuracy_spectral as battery
from .digits import test_singular_values
from .support import families, ratios, targets
from .support.calls import assert_failed_alone
from .support.families import DTYPES, adjoint, eps, gaussian, well_conditioned
from .test_grid import HOST, one_of_each


def on_the_host_in(host_dtype, dtypes=DTYPES, orders=(70, 135)):
    cases = [targets.parameter(HOST, host_dtype, 35)]
    cases += [targets.parameter(*targets.GRID, dtype, n) for dtype in dtypes for n in orders]
    return pytest.mark.parametrize(
        ("target", "dtype", "n"), targets.collected(cases), indirect=["target"]
    )


@pytest.fixture(autouse=True)
def _only_the_grid_tier(target, monkeypatch):
    if not target.on_gpu:  # Each thread costs the host time.
        monkeypatch.setattr(tuning, "blocks_and_warps", lambda *arguments: (1, 2))
        monkeypatch.setattr(tuning, "MERGE_WARPS", 1)
        monkeypatch.setattr(tuning, "MERGE_LANES", ())
        monkeypatch.setattr(tuning, "BISECTION_THREADS", 0)
        monkeypatch.setattr(tuning, "JACOBI_ORDERS", (32,))
    yield
    assert target.launched
    assert all(isinstance(x, targets.GridCall) for x in target.launched)


def share_among_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "blocks_and_warps", lambda *arguments: (3, 3))


def assert_eigh(target, a, labels=None, graded=False):
    """In a large batch, eigvalsh solves the matrices that are `graded` in another way."""
    lower = np.where(np.tri(a.shape[-1], dtype=bool), a, np.nan)
    values, vectors = target.run(linalg.eigh, lower)
    assert (np.diff(values) >= 0).all()
    ratios.assert_small(ratios.orthonormality(vectors), labels)
    left = ratios.wide(vectors) * values[:, None]
    ratios.assert_small(ratios.reconstruction(a, left, adjoint(vectors)), labels)
    alone = target.run(linalg.eigvalsh, lower)
    ratios.assert_small(ratios.values(a, alone, values), labels)
    same = ~np.broadcast_to(graded, len(a))
    np.testing.assert_array_equal(alone[same], values[same])
    return values, vectors, alone


def launches_of(target, kernel, call=0):
    return [x for x in target.launched[call].launches if kernel in x.source.entry]


@on_the_host_in("float32")
@pytest.mark.parametrize("blocks", [0, 1, 3])
@targets.repeats(lambda blocks, **_: blocks == 1)
def test_eigh(target, dtype, n, blocks, monkeypatch):
    """So many blocks reduce the first panels, and the rest is in shared memory."""
    in_registers = ((128, 4),) * (not blocks)
    monkeypatch.setattr(spectral, "REDUCTION_IN_REGISTERS", ByDtype(*[in_registers] * 3, ()))
    if blocks:
        monkeypatch.setattr(tuning, "blocks_and_warps", lambda *arguments: (blocks, 3))
        monkeypatch.setattr(reduction, "fits_shared_memory", lambda on, order: order < n // 3)
    a, labels = one_of_each(families.hermitian(n, dtype))
    assert_eigh(target, a, labels, np.isin(labels, ["rank_one_over_14_decades", "values_to_1e-25"]))
    is_small = not blocks and n <= 128 and dtype != "complex128"
    assert bool(launches_of(target, "grid_reduction")) == bool(blocks)
    assert launches_of(target, "small_reduction" if is_small else "tridiagonalization")


@on_the_host_in("float32")
@pytest.mark.parametrize("overflows", [False, True])
def test_eigh_by_blocks_that_wait_for_each_other(target, dtype, n, overflows, monkeypatch):
    arrange = tridiagonalization._arrange

    def with_less_room(*arguments):
        how = arrange(*arguments)
        return how._replace(room=how.room // 2, overflows=how.blocks > 1)

    monkeypatch.setattr(tuning, "BLOCK_ALONE_BYTES", 256)
    monkeypatch.setattr(spectral, "REDUCTION_IN_REGISTERS", ByDtype(*[()] * 4))
    if overflows:  # A team then has several warps too.
        monkeypatch.setattr(tridiagonalization, "_WARP_BYTES", 512 if target.on_gpu else 64)
        monkeypatch.setattr(tridiagonalization, "_arrange", with_less_room)
    a = gaussian((2, n, n), dtype)
    a[1, n // 2 :, : n // 2] *= eps(dtype) ** 2  # The squares of these columns need scaling.
    a[1, : n // 2] = np.eye(n // 2, n)
    assert_eigh(target, np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(n, dtype=bool))
    assert launches_of(target, "tridiagonalization")[0].cooperative


@on_the_host_in("float32")
def test_several_lanes_find_the_same_values_as_one(target, dtype, n, monkeypatch):
    a, results = gaussian((2, n, n), dtype), []
    for threads in (0, 2**20):
        monkeypatch.setattr(tuning, "BISECTION_THREADS", threads)
        monkeypatch.setattr(tuning, "MERGE_LANES", (4,) * bool(threads))
        batch = a[: 1 + bool(threads)]  # Another size gets a new plan.
        if target.on_gpu:  # It would cost the host another build.
            battery.assert_svd(target, batch, None, full=False)
        results.append(assert_eigh(target, batch + adjoint(batch))[0][0])
    assert "lanes = 4" in launches_of(target, "merge_f", -2)[0].source.body
    np.testing.assert_array_equal(*results)


@on_the_host_in("float32")
@pytest.mark.parametrize(("more_rows", "more_columns"), [(0, 0), (0, 5), (100, 0)])
def test_svd(target, dtype, n, more_rows, more_columns):
    a, labels = one_of_each(families.rectangular(n + more_rows, n + more_columns, dtype))
    battery.assert_svd(target, a, labels, full=bool(more_columns))
    expected = battery.in_double(np.linalg.svdvals, a)
    ratios.assert_small(ratios.values(a, target.run(linalg.svdvals, a), expected), labels)


@on_the_host_in("complex128")
def test_an_svd_whose_vectors_do_not_fit_shared_memory(target, dtype, n, monkeypatch):
    share_among_blocks(monkeypatch)
    monkeypatch.setattr("xla_linalg_backends.cuda.grid.reduction.MOST_WARPS", 1000)
    battery.assert_svd(target, gaussian((2, n + 3, n), dtype), None, full=False)
    assert any("resident = 0" in x.source.body for x in target.launched[0].launches)


@on_the_host_in("float32")
def test_bands_with_equal_values_in_both_halves(target, dtype, n):
    """Their merges have poles that coincide, and roots that nearly do."""
    steps, above = np.arange(n), np.eye(n, k=1)
    diagonals = [np.zeros(n), np.full(n, 2), abs(steps % 16 - 7.5), np.ones(n), np.ones(n)]
    couplings = [1, 1, 1, eps(dtype), np.where(steps % 4, 1, eps(dtype) ** 0.5)]
    a = np.stack([np.diag(d) + e * above for d, e in zip(diagonals, couplings, strict=True)])
    battery.assert_svd(target, a.astype(dtype), None, full=False)
    assert_eigh(target, (a + a.mT).astype(dtype))


@on_the_host_in("float32")
@pytest.mark.parametrize("function", [linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals])
def test_a_view_with_a_bad_matrix(target, dtype, n, function):
    a = gaussian((3, n, n), dtype)
    good = target.run(function, a)
    a[1, -1, 3] = np.inf
    view = target.put(a.mT).mT
    with errstate("nan"):
        result = target.call(function, view)
    assert_failed_alone(result, good, np.arange(3) == 1)
    with errstate("raise"), pytest.raises(LinAlgError, match=r"matrix \[1\] holds NaN"):
        function(view)


@on_the_host_in("float32")
@pytest.mark.parametrize("copies", [1, 45])
@targets.repeats(lambda copies, **_: copies > 1)
def test_graded_definite_matrices(target, dtype, n, copies):
    """Blocks share each matrix of the smaller batch."""
    steps, a = np.arange(n), well_conditioned((3, n, n), dtype)
    a[1] *= steps % 3 == steps[:, None] % 3
    smooth = np.random.default_rng(0).permutation(np.geomspace(1e3, 1e-3, n))
    units = np.stack([smooth, smooth, np.where(smooth > 1, 1e5, 1e-5)])
    a = (a * units[:, None] * units[..., None]).astype(dtype)
    values, vectors, alone = assert_eigh(target, a := np.tile(a, (copies, 1, 1)), None, copies > 1)
    assert (values > 0).all()
    np.testing.assert_allclose(alone, values, rtol=30 * eps(dtype))
    whitening = ratios.wide(vectors) / np.sqrt(values)[:, None]
    error = abs(adjoint(whitening) @ ratios.wide(a) @ whitening - np.eye(n))
    assert error.max() < 30 * n * eps(dtype)
    assert launches_of(target, "jacobi")[0].cooperative == (copies == 1)


@on_the_host_in("float32", ["float32", "complex64"], orders=(135, 600))
def test_a_graded_indefinite_matrix(target, dtype, n):
    """In falling order, double precision has digits enough."""
    x, units = gaussian((n, n), dtype), np.geomspace(1e4, 1e-4, n)
    a, order = ((x + adjoint(x)) * units * units[:, None]).astype(dtype), np.arange(n)[::-1]
    values, *_ = assert_eigh(target, a[None, order][..., order])
    np.testing.assert_allclose(values[0], np.linalg.eigvalsh(ratios.wide(a)), 300 * n * eps(dtype))


@on_the_host_in("float32", ["float32", "complex64"])
def test_jacobi_starts_afresh_if_reflections_lose_the_small_vectors(target, dtype, n):
    """With a cluster of large values they do so after one step."""
    a, units = well_conditioned((n, n), dtype), np.where(np.arange(n) < n // 2, 1e8, 1e-8)
    a[: n // 2, : n // 2] = 1e-4 * a[: n // 2, : n // 2] + 4 * np.eye(n // 2)
    a = (a * units * units[:, None]).astype(dtype)
    values, *_ = assert_eigh(target, a[None])
    small = 1 / np.linalg.eigvalsh(np.linalg.inv(ratios.wide(a))[n // 2 :, n // 2 :])[::-1]
    np.testing.assert_allclose(values[0, : len(small)], small, rtol=30 * eps(dtype))


@on_the_host_in("float32", ["float32", "complex64"])
def test_eigenvectors_are_orthonormal_to_a_few_roundings(target, dtype, n, monkeypatch):
    monkeypatch.setattr(tuning, "orthonormalizes", lambda call, device: True)
    x = gaussian((n, n), dtype)
    # The host sums in single precision here, in which the errors of equal terms add up.
    a = np.stack([x + adjoint(x), *[np.ones_like(x)] * target.on_gpu])
    v = ratios.wide(assert_eigh(target, a)[1])
    assert (np.linalg.norm(adjoint(v) @ v - np.eye(n), 2, (1, 2)) < 3 * eps(dtype)).all()


@on_the_host_in("float32", orders=[42])
@pytest.mark.parametrize(
    "test",
    [
        test_singular_values.test_bidiagonal_matrices_in_another_order,
        test_singular_values.test_rows_and_columns_that_rise_in_size,
        test_singular_values.test_graded_rows_columns_and_blocks,
        test_singular_values.test_a_block_near_the_end_of_the_exponent_range,
    ],
)
def test_small_singular_values(target, dtype, n, test):
    test(target, dtype, n)
