"""Small singular values and eigenvalues keep the digits that LAPACK keeps."""

from functools import cache

import numpy as np
import pytest
import scipy.linalg

from xla_linalg import linalg

from ..support import ratios, targets
from ..support.families import DTYPES, eps, gaussian, invertible
from .reference import assert_within_a_digit, relative_error

COUNT = 4  # of each family


def on_kernels(simd_sizes, host_cases, gpu_sizes):
    cases = [targets.parameter("numpy-host-kernels", *case) for case in host_cases]
    cases += [
        targets.parameter(name, dtype, n)
        for names, sizes in (
            (targets.SIMD + targets.JAX_KERNELS, simd_sizes),
            (targets.GPU_KERNELS, gpu_sizes),
        )
        for name in names
        for dtype in DTYPES
        for n in sizes
    ]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


HOST_CASES = [("float32", 3), ("float32", 9), ("float32", 21), ("float32", 33), ("complex128", 9)]
on_each_tier = on_kernels([3, 9, 21], HOST_CASES, [3, 9, 21, 40])


def bisected(d, e):
    """Return a bidiagonal's singular values, by Sturm counts in extended precision."""
    n, couplings = d.shape[-1], np.zeros((2 * d.shape[-1], len(d), 1), np.longdouble)
    couplings[::2, :, 0], couplings[1:-1:2, :, 0] = abs(d).T, abs(e).T
    low, high = (np.full(d.shape, x, np.longdouble) for x in (1e-300, 1e300))
    for _ in range(70):
        x, below, eliminated = np.sqrt(low * high), 0, 0
        for coupling in couplings:
            pivot = -x - eliminated
            pivot[pivot == 0] = 1e-300
            below, eliminated = below + (pivot < 0), coupling**2 / pivot
        reached = below < 2 * n - np.arange(n)
        low, high = np.where(reached, x, low), np.where(reached, high, x)
    return low.astype(float)


@cache
def bidiagonals(n, dtype):
    rng, band = np.random.default_rng(n), np.eye(n) + np.eye(n, k=1)
    near_one = rng.uniform(0.5, 2, (COUNT, n, n)) * np.sign(gaussian((COUNT, n, n), dtype)) * band
    falling = np.geomspace(1, 1e-20, n)
    joints = np.where(np.eye(n, k=1) * (np.arange(n) % (n // 3) == 0), 1e10 ** min(1, 9 / n), 1)
    scattered = 10 ** rng.uniform(-1, 1, (COUNT, n, n))
    families = [1, falling, falling[::-1], joints, scattered, np.diag(rng.permutation(falling))]
    a = np.concatenate([near_one * sizes for sizes in families]).astype(dtype)
    wide = a.astype(np.clongdouble)
    return a, bisected(wide.diagonal(0, 1, 2), wide.diagonal(1, 1, 2))


def assert_keeps_digits(computed, peer, exact, dtype, together=1):
    """Compare the worst value of each group. Squares underflow for those far below the largest."""
    in_range = abs(exact) > abs(exact).max(axis=1, keepdims=True) * eps(dtype) ** 3.5
    errors = (
        relative_error(y, exact).max(axis=1, where=in_range, initial=0) for y in (computed, peer)
    )
    assert_within_a_digit(*(x.reshape(-1, together).max(axis=1) for x in errors), dtype)


def assert_singular_values(target, a, exact, together=1, ordered=None):
    peer = np.array([scipy.linalg.svdvals(x) for x in (a if ordered is None else ordered)])
    u, values, vh = target.run(linalg.svd, a, full_matrices=False)
    for computed in (values, target.run(linalg.svdvals, a)):
        assert_keeps_digits(computed, peer, exact, a.dtype, together)
    ratios.assert_small(ratios.reconstruction(a, ratios.wide(u) * values[:, None], vh))


@on_each_tier
def test_bidiagonal_and_diagonal_matrices(target, dtype, n):
    assert_singular_values(target, *bidiagonals(n, dtype))


@on_each_tier
def test_bidiagonal_matrices_in_another_order(target, dtype, n):
    """They keep what LAPACK keeps in the best order, which is more than it keeps in this one."""
    a, exact = bidiagonals(n, dtype)
    a, exact = a[COUNT : 3 * COUNT], exact[COUNT : 3 * COUNT]  # falling and rising
    rng = np.random.default_rng(0)
    shuffled = a[:, rng.permutation(n)][..., rng.permutation(n)]
    reordered = np.concatenate([a[:, ::-1], shuffled, a[..., ::-1], a.mT])
    assert_singular_values(target, reordered, np.tile(exact, (4, 1)), ordered=np.tile(a, (4, 1, 1)))


@on_kernels([3, 9, 21], HOST_CASES[:4], [3, 9, 21, 40])
def test_rows_and_columns_that_rise_in_size(target, dtype, n):
    single = np.dtype("complex64" if "complex" in dtype else "float32")
    x, falling = invertible((COUNT, n, n), single), np.geomspace(1, 1e-18, n)
    a = np.concatenate([x * falling, x * falling[:, None]]).astype(single)
    exact, rising = np.linalg.svdvals(a.astype(complex)), a[:, ::-1, ::-1].astype(dtype)
    if dtype == single:
        assert_singular_values(target, rising, exact, together=COUNT, ordered=a)
    else:
        np.testing.assert_allclose(target.run(linalg.svd, rising).S, exact, rtol=1e-11)


@targets.only(["numpy-host-kernels", *targets.SIMD, *targets.GPU_KERNELS, *targets.JAX_KERNELS])
@pytest.mark.parametrize("n", [9, 33])
def test_sorting_keeps_graded_blocks_apart(target, n):
    """Their rows overlap in size, so a plain sort would interleave them."""
    blocks = invertible((COUNT, n // 3, 3, 3), "float32") * np.float32([[1], [1e-3], [1e-6]])
    a = np.array([scipy.linalg.block_diag(*x) for x in blocks])
    exact = -np.sort(-np.linalg.svdvals(blocks.astype(float)).reshape(COUNT, n))
    for x in (a, a[:, ::-1]):
        assert_singular_values(target, x, exact, together=COUNT, ordered=a)


@on_kernels([9], [("float32", 9), ("float32", 33)], [3, 9, 40])
def test_a_block_near_the_end_of_the_exponent_range(target, dtype, n):
    ratio, small = float(np.finfo(dtype).tiny) ** 0.87, np.arange(n) >= n // 2
    x = invertible((COUNT, n, n), dtype)
    blocks = [x[:, part][..., part] for part in (~small, small)]
    a = (x * (small == small[:, None]) * np.where(small, ratio, 1)).astype(dtype)
    large, scaled = (np.linalg.svdvals(block.astype(complex)) for block in blocks)
    exact = np.hstack([large, scaled * ratio])
    for values in (target.run(linalg.svd, a).S, target.run(linalg.svdvals, a)):
        assert relative_error(values, exact, exact[:, small * (n // 2)]).max() < 30 * eps(dtype)


def in_three_blocks(x):
    """Return block-diagonal matrices whose blocks are 1e10 apart, the largest in the middle."""
    block = np.arange(x.shape[-1]) * 3 // x.shape[-1]
    return x * (block[:, None] == block) * np.array([1e-10, 1, 1e-20])[block]


@on_kernels([3, 9, 21], HOST_CASES[:4], [3, 9, 21, 40])
def test_graded_rows_columns_and_blocks(target, dtype, n):
    """Double precision is exact enough for single, since it keeps these digits too."""
    single = np.dtype("complex64" if "complex" in dtype else "float32")
    x, falling = invertible((COUNT, n, n), single), np.geomspace(1, 1e-18, n)
    a = np.concatenate([x * falling, x * falling[:, None], in_three_blocks(x)]).astype(single)
    exact = np.linalg.svdvals(a.astype(complex))
    if dtype == single:  # On a dense matrix, the peer's own error varies tenfold by luck.
        assert_singular_values(target, a, exact, together=COUNT)
    else:
        np.testing.assert_allclose(target.run(linalg.svd, a.astype(dtype)).S, exact, rtol=1e-11)


@on_each_tier
def test_eigenvalues_of_diagonal_and_block_diagonal_matrices(target, dtype, n):
    rng = np.random.default_rng(n)
    tridiagonal = 4 * np.eye(n) + rng.uniform(-1, 1, (COUNT, n, n)) * np.eye(n, k=-1)
    tridiagonal += np.tril(tridiagonal, -1).mT
    diagonal = np.diag(rng.permutation(np.geomspace(1, 1e-20, n)) * rng.choice([-1, 1], n))
    a = np.concatenate([in_three_blocks(tridiagonal), [diagonal]]).astype(dtype)
    blocks = np.array_split(np.arange(n), 3)
    exact = np.sort(
        np.hstack([np.linalg.eigvalsh(a[:, i][..., i].astype(complex)) for i in blocks])
    )
    peer = np.array([scipy.linalg.eigvalsh(x, driver="ev") for x in a])
    for values in (target.run(linalg.eigh, a).eigenvalues, target.run(linalg.eigvalsh, a)):
        assert_keeps_digits(values, peer, exact, dtype)


@targets.only([*targets.CPU, "numpy-host-kernels", *targets.GPU_KERNELS, *targets.JAX_KERNELS])
def test_three_blocks_joined_by_large_entries(target):
    n, dtype = 9, "float32"
    d, e = np.random.default_rng(0).uniform(0.5, 2, (2, 16, n)).astype(dtype)
    e[:, 2::3] = 1e10
    a = d[:, None] * np.eye(n, dtype=dtype) + e[..., None] * np.eye(n, k=1, dtype=dtype)
    exact = bisected(d, e[:, :-1])
    lone = np.array([target.run(linalg.svdvals, x) for x in a])
    for values in (lone, target.run(linalg.svdvals, a), target.run(linalg.svd, a).S):
        assert relative_error(values, exact).max() < 10 * eps(dtype)


@targets.only(["numpy-host-kernels", *targets.SIMD, *targets.GPU_KERNELS, *targets.JAX_KERNELS])
def test_a_small_first_column(target):
    rising = invertible((16, 3, 3), "float32") * np.float32([1e-3, 0.5, 1])
    assert_singular_values(target, rising, np.linalg.svdvals(rising.astype(float)))


@targets.only(["numpy-host-kernels", *targets.SIMD, *targets.GPU_KERNELS, *targets.JAX_KERNELS])
@pytest.mark.parametrize(("dtype", "m", "n"), [("float32", 6, 3), ("complex64", 50, 4)])
def test_a_tall_matrix_whose_columns_fall_in_size(target, dtype, m, n):
    """A direct reduction loses digits if the first two columns are nearly orthogonal."""
    x = np.linalg.qr(gaussian((8, m, n), dtype)).Q
    x[..., 2:] += x[..., :1]
    x[..., 1:2] += x[..., :1] / 1000
    a = (x * np.geomspace(1, 1e-12, n)).astype(dtype)
    exact = np.linalg.svdvals(a.astype(complex))
    assert_singular_values(target, a, exact)
    assert_singular_values(target, a.mT, exact)


@targets.only([*targets.LIBRARY, "jax-cpu-simd"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(100_000, 2), (2, 100_000)])
def test_a_long_side_of_equal_entries(target, dtype, shape):
    a = np.full(shape, 0.1, dtype)
    exact = float(a[0, 0].real) * a.size**0.5
    computed = [
        target.run(linalg.svdvals, a)[0],
        target.run(linalg.svd, a, full_matrices=False).S[0],
        target.run(linalg.matrix_norm, a, ord=2),
    ]
    peer = relative_error(scipy.linalg.svdvals(a)[0], exact)
    assert_within_a_digit(relative_error(np.array(computed), exact), peer, dtype)


@targets.only(targets.VENDOR)
def test_graded_matrices_beyond_the_kernels(target, monkeypatch):
    """The polar method serves the first matrix alone. The kernels' limit is lowered."""
    targets.lower_spectral_limit(monkeypatch, 35)
    n = 40 if target.device == "host" else 520
    x = np.eye(n, dtype="float32") + gaussian((n, n), "float32") / (4 * n**0.5)
    falling = np.geomspace(1, 1e-5, n, dtype="float32")
    a = np.stack([x, x * falling, np.triu(np.tril(x, 1)) * falling])
    exact = np.linalg.svdvals(a.astype(float))
    peer = np.array([scipy.linalg.svd(y, lapack_driver="gesvd")[1] for y in a])
    for part in (slice(None), slice(2, None)):
        assert_keeps_digits(target.run(linalg.svdvals, a[part]), peer[part], exact[part], "float32")
    u, values, vh = target.run(linalg.svd, a)
    assert_keeps_digits(values, peer, exact, "float32")
    ratios.assert_small(ratios.reconstruction(a, ratios.wide(u) * values[:, None], vh))
    assert target.launched.count(targets.VENDOR_CALL) == 3


@targets.only(["numpy-host-kernels", *targets.GPU_KERNELS])
@pytest.mark.parametrize("wide", [False, True])
def test_an_elongated_matrix(target, wide):
    a, exact = bidiagonals(9, "float32")
    a = np.concatenate([a, np.zeros((len(a), 600, 9), "float32")], axis=1)
    assert_singular_values(target, a.mT if wide else a, exact)


@targets.only([*targets.LIBRARY, "torch-cpu-simd", "jax-cpu-simd", "jax-cpu-library"])
@pytest.mark.parametrize(
    ("dtype", "decades"), [("float32", 5), ("float32", 14), ("complex128", 30)]
)
@pytest.mark.parametrize("extra_rows", [0, 3])
def test_the_vectors_of_small_values(target, dtype, decades, extra_rows):
    """They give the inverse, which is the gradient of the sum of the values' logarithms."""
    n, rng = 30, np.random.default_rng(0)
    x, ones = invertible((n, n), dtype), np.ones(n)
    scales = 2.0 ** np.round(rng.permutation(np.linspace(0, -decades * 3.32, n)))
    left, right = np.array([[scales, ones], [ones, scales]]).transpose(1, 0, 2)[..., None]
    a = np.pad(left * x * right.mT, ((0, 0), (0, extra_rows), (0, 0))).astype(dtype)
    exact = np.linalg.inv(x.astype(complex))
    for transposed in (False, True):
        u, values, vh = map(ratios.wide, target.run(linalg.svd, a.mT if transposed else a))
        u, vh = (vh.mT, u.mT) if transposed else (u, vh)
        ratios.assert_small(ratios.orthonormality(u.astype(dtype)))
        inverse = (u[:, :n, :n] / values[:, None] @ vh).conj().mT
        errors, sizes = abs(inverse - exact / right / left.mT), abs(exact / right / left.mT)
        assert (errors.max((1, 2)) < 3 * n * eps(dtype) * sizes.max((1, 2))).all()
        # Its small entries come from the vectors of the larger values, and keep half their digits.
        assert (right * errors * left.mT).max() < eps(dtype) ** 0.5 * abs(exact).max()
