"""eigh and svd on our kernels: matrices that stall them, odd neighbours, and too few rounds."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from .support import families, ratios, targets
from .support.calls import assert_all_nan, outputs
from .support.families import DTYPES, adjoint, hard_bands

HOST = "numpy-host-kernels"


def on_kernels(dtypes, simd_sizes, host_sizes, gpu_sizes):
    cases = [
        targets.parameter(name, dtype, n)
        for names, kinds, sizes in (
            (targets.SIMD + targets.JAX_KERNELS, dtypes, simd_sizes),
            ([HOST], ["float32"], host_sizes),
            (targets.GPU_KERNELS, dtypes, gpu_sizes),
        )
        for name in names
        for dtype in kinds
        for n in sizes
    ]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])


@on_kernels(DTYPES, [2, 3, 6, 21], [9, 21], [2, 3, 9, 21, 40])
def test_graded_and_degenerate_bands(target, dtype, n):
    a, labels = (x[:: 1 + 4 * (target.device == "host")] for x in hard_bands(n, dtype))
    u, s, vh = target.run(linalg.svd, a)
    ratios.assert_small(ratios.reconstruction(a, ratios.wide(u) * s[:, None], vh), labels)
    ratios.assert_small(ratios.values(a, target.run(linalg.svdvals, a), s), labels)
    h = a + adjoint(a)
    values, vectors = target.run(linalg.eigh, h)
    left = ratios.wide(vectors) * values[:, None]
    ratios.assert_small(ratios.reconstruction(h, left, adjoint(vectors)), labels)
    ratios.assert_small(ratios.values(h, target.run(linalg.eigvalsh, h), values), labels)
    for q in (u, adjoint(vh), vectors):
        ratios.assert_small(ratios.orthonormality(q), labels)


@on_kernels(["float32", "complex128"], [3, 16], [9], [3, 9, 16])
@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.svdvals, linalg.qr])
def test_bits_do_not_depend_on_the_neighbours(target, dtype, n, function):
    a = np.concatenate([hard_bands(n, dtype)[0][::4], families.rectangular(n, n, dtype).matrices])
    a = a + adjoint(a) * (function is linalg.eigh)
    whole = outputs(target.run(function, a))
    order = np.random.default_rng(0).permutation(len(a))
    for part in (order, *order[:9]):
        for y, expected in zip(outputs(target.run(function, a[part])), whole, strict=True):
            assert y.tobytes() == expected[part].tobytes()


@targets.only([HOST, *targets.GPU_KERNELS])
def test_bisection_finds_a_diagonal_exactly(target):
    values = np.r_[-3e4, -1e-12, 0, 0, 1e-20, np.arange(1, 30) / 7].astype("float32")
    a = np.diag(np.random.default_rng(0).permutation(values))
    np.testing.assert_array_equal(target.run(linalg.eigvalsh, a), values)
    np.testing.assert_allclose(target.run(linalg.svdvals, a), -np.sort(-abs(values)), rtol=3e-7)


@targets.only([HOST])
@pytest.mark.parametrize(("function", "n"), [(linalg.eigh, 3), (linalg.svd, 33)])
def test_running_out_of_rounds_fails_that_matrix_alone(target, impatient_kernels, function, n):
    a = np.stack([np.diag(np.arange(n)), np.ones((n, n)) + np.eye(n), np.eye(n)]).astype("float32")
    a[1] += np.diag(np.arange(n))
    with errstate("nan"):
        for y in target.run(function, a):
            assert_all_nan(y[1])
            assert np.isfinite(y[::2]).all()
    with pytest.raises(LinAlgError, match=r"matrix \[1\] did not converge"):
        target.run(function, a)
