"""Input whose entries are far from 1, or far from each other."""

import numpy as np
import pytest

from xla_linalg import linalg

from .support import targets
from .support.families import DTYPES, eps, extreme_scale, gaussian

TARGETS = targets.ARITHMETIC
pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def assert_to_rounding(result, expected, dtype):
    np.testing.assert_allclose(result, expected, rtol=8 * eps(dtype), equal_nan=False)


@targets.with_vendor
@pytest.mark.parametrize("n", [2, 34])
def test_graded_diagonal(target, dtype, n):
    scale = extreme_scale(dtype)
    d = np.r_[1 / scale, np.ones(n - 2), scale].astype(dtype)
    for a in (np.diag(d), np.stack([np.diag(d)] * 20)):
        assert_to_rounding(target.run(linalg.inv, a) - 0 * a, np.diag(1 / d) - 0 * a, dtype)
        assert_to_rounding(target.run(linalg.solve, a, d), 1, dtype)
        assert_to_rounding(target.run(linalg.det, a), 1, dtype)
        assert_to_rounding(target.run(linalg.cholesky, a), np.diag(np.sqrt(d)) - 0 * a, dtype)


def test_det_of_graded_columns(target, dtype):
    scale = extreme_scale(dtype)
    a = np.array([[scale, 1 / scale], [scale, 2 / scale]], dtype)
    # NumPy sums logarithms, whose rounding grows with their size.
    np.testing.assert_allclose(target.run(linalg.det, a), 1, rtol=np.log(scale) * eps(dtype))


def test_det_whose_partial_products_overflow(target, dtype):
    big = 2.0 ** (80 if np.finfo(dtype).bits == 32 else 800)
    for diagonal in ([big, big, 1 / big, 1 / big], [1 / big, 1 / big, big, big]):
        assert target.run(linalg.det, np.diag(diagonal).astype(dtype)) == 1


def test_det_keeps_the_digits_of_pivoted_lu(target, dtype):
    a = (30000 + np.diag([5, 6, 7])).astype(dtype)
    exact = 210 + 30000 * (30 + 35 + 42)
    np.testing.assert_allclose(target.run(linalg.det, a), exact, rtol=30000 * eps(dtype))


@targets.only(targets.KERNELS + targets.SIMD + targets.JAX_KERNELS)
def test_kernels_cover_the_whole_exponent_range(target, dtype):
    limits = np.finfo(dtype)
    phase = 1 + 1j if np.dtype(dtype).kind == "c" else 1
    for size in (limits.smallest_subnormal * 64, limits.tiny, limits.max / 2):
        a = np.eye(4, dtype=dtype)[::-1] * size * phase
        assert_to_rounding(target.run(linalg.solve, a, a[:, :1]), np.eye(4, 1), dtype)
        log = target.run(linalg.slogdet, a).logabsdet
        assert_to_rounding(log, 4 * (np.log(float(size)) + np.log(abs(phase))), dtype)


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, 60, -1, -2, -60, np.inf, -np.inf])
def test_vector_norm_is_as_exact_at_every_scale(target, dtype, order):
    scales = np.array([1 / extreme_scale(dtype), 1, extreme_scale(dtype)])[:, None]
    x = (gaussian(5, dtype) * scales).astype(dtype)
    expected = np.linalg.vector_norm(x / scales, axis=1, ord=order) * scales[:, 0]
    assert_to_rounding(target.run(linalg.vector_norm, x, axis=1, ord=order), expected, dtype)


def test_vector_norm_of_orders_beyond_the_range_of_the_dtype(target, dtype):
    x = np.array([[3, 4], [0, 5]], dtype)
    assert target.run(linalg.vector_norm, x, axis=1, ord=1e300).tolist() == [4, 5]
    assert target.run(linalg.vector_norm, x[:, 1:], axis=1, ord=1e-300).tolist() == [4, 5]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_order_takes_a_norm_across_the_whole_range(target, dtype, sign):
    """The norm of two equal entries is 2 ** (1 / order) of one, which the dtype cannot hold."""
    half = np.finfo(dtype).maxexp * 3 // 4 * sign
    found = target.run(linalg.vector_norm, np.full(2, 2.0**-half, dtype), ord=1 / (2 * half))
    np.testing.assert_allclose(found, 2.0**half, rtol=4 * abs(half) * np.finfo(dtype).eps)


def test_frobenius_norm_does_not_overflow(target, dtype):
    scales = np.array([1 / extreme_scale(dtype), extreme_scale(dtype) * 1e5])
    a = (np.ones((2, 2, 2)) * scales[:, None, None]).astype(dtype)
    assert_to_rounding(target.run(linalg.matrix_norm, a), 2 * scales, dtype)
