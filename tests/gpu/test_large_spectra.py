"""eigh and svd from the largest that shared memory holds, to those that blocks must share."""

import numpy as np
import pytest

from xla_linalg import errstate, explain, linalg

from ..support import ratios, targets
from ..support.calls import assert_all_nan
from ..support.families import DTYPES, adjoint, eps, extreme_scale, gaussian, well_conditioned
from .test_large import assert_same_map, size

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def mixed_batch(m, n, dtype):
    """Return Gaussian matrices at three scales, ones, a graded one and zeros, and the scales."""
    x, extreme = gaussian((m, n), dtype), extreme_scale(dtype)
    scales = np.array([1, 1 / extreme, extreme, 1, 1, 1])
    graded = x * np.geomspace(1, 1e-25, n) @ np.linalg.qr(gaussian((n, n), dtype, seed=1)).Q
    a = np.stack([x, x, x, np.ones_like(x), graded, 0 * x])
    return a.astype(dtype), scales


def assert_close_values(values, expected, a):
    bound = max(a.shape[-2:]) * eps(a.dtype) * np.maximum(size(a), 1e-30)
    ratios.assert_small(abs(values - expected).max(axis=-1) / bound)


@targets.only(targets.BLOCKS + targets.GRID)
@pytest.mark.parametrize("n", [100, 129, 250, 512, 515, 1100])
def test_eigh(target, dtype, n):
    x, scales = mixed_batch(n, n, dtype)
    a = x + adjoint(x)
    given = np.concatenate([(a * scales[:, None, None]).astype(dtype), a[:1] * np.nan])
    values, vectors = target.run(linalg.eigh, given)
    alone = target.run(linalg.eigvalsh, given)
    for y in (values, vectors, alone):
        assert_all_nan(y[-1])
    values, alone, vectors = (
        values[:-1] / scales[:, None],
        alone[:-1] / scales[:, None],
        vectors[:-1],
    )
    assert (np.diff(values) >= 0).all()
    assert_same_map([vectors * values[:, None], adjoint(vectors)], [a], np.maximum(size(a), 1e-30))
    assert_same_map([adjoint(vectors), vectors], [], 1)
    assert_close_values(alone, values, a)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(("count", "n"), [(1, 2048), (1, 601), (9, 1030), (140, 330)])
def test_graded_matrices_keep_their_digits_beside_plain_ones(target, dtype, count, n):
    units = np.random.default_rng(0).permutation(np.geomspace(1e4, 1e-4, n))
    plain = well_conditioned((n, n), dtype)
    for first in (plain, (plain * units * units[:, None]).astype(dtype)):
        values, vectors = target.run(linalg.eigh, np.stack([first, *[plain] * (count - 1)]))
        for k, a in (0, first), (count - 1, plain if count > 1 else first):
            whitening = ratios.wide(vectors[k]) / np.sqrt(values[k])
            probes = gaussian((n, 4), "float64")
            error = adjoint(whitening) @ (ratios.wide(a) @ (whitening @ probes)) - probes
            assert size(error) < n * eps(dtype) * size(probes)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(
    ("m", "n"),
    [(100, 100), (170, 170), (512, 512), (70, 300), (4096, 16), (20, 600), (600, 520), (520, 900)],
)
def test_svd(target, dtype, m, n):
    a, scales = mixed_batch(m, n, dtype)
    given = (a * scales[:, None, None]).astype(dtype)
    assert not explain(linalg.svd, target.put(given)).blocks_host
    for part, full in ((slice(None), False), (slice(3), max(m, n) < 1000)):
        u, s, vh = target.run(linalg.svd, given[part], full_matrices=full)
        alone, rank = target.run(linalg.svdvals, given[part]), min(m, n)
        s, alone = s / scales[part, None], alone / scales[part, None]
        assert (np.diff(s) <= 0).all()
        norms = np.maximum(size(a[part]), 1e-30) * max(1, m / n)
        assert_same_map([u[..., :rank] * s[:, None], vh[:, :rank]], [a[part]], norms)
        assert_same_map([adjoint(u), u], [], m / u.shape[-1])
        assert_same_map([vh, adjoint(vh)], [], n / vh.shape[-2])
        assert_close_values(alone, s, a[part])
    given[1, -1, 0] = np.inf
    with errstate("nan"):
        for y in target.run(linalg.svd, given[:2], full_matrices=False):
            assert_all_nan(y[1])
            assert np.isfinite(y[0]).all()


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("shape", [(1000, 50, 3), (64, 4096, 16), (1000, 20, 20)])
def test_whole_batches(target, dtype, shape):
    a = gaussian(shape, dtype)
    assert "cuda:svd" in explain(linalg.svd, target.put(a)).route
    u, s, vh = target.run(linalg.svd, a, full_matrices=False)
    assert_same_map([u * s[:, None], vh], [a], size(a) * shape[1] / shape[2])
    assert_same_map([adjoint(u), u], [], shape[1] / shape[2])


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("function", [linalg.eig, linalg.eigvals])
def test_eig_does_not_overwrite_a_transposed_matrix(target, dtype, function):
    a = gaussian((260, 260), dtype)
    x = target.put(a)
    function(x.mT)
    np.testing.assert_array_equal(target.get(x), a)
