"""cond and norm, against NumPy's."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from .support import targets
from .support.calls import assert_close
from .support.families import DTYPES, extreme_scale, gaussian, invertible

pytestmark = targets.only(targets.CPU + targets.GPU_KERNELS + targets.JAX_KERNELS)

ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("p", ORDERS)
def test_cond_at_every_scale(target, dtype, p):
    a, scale = invertible((3, 5, 5), dtype), extreme_scale(dtype)
    expected = np.linalg.cond(a.astype(complex), p).real.astype(a.real.dtype)
    a *= np.array([1 / scale, 1, scale])[:, None, None]
    assert_close(target.run(linalg.cond, a, p), expected)


@pytest.mark.parametrize("p", ORDERS)
def test_singular_is_no_failure_for_cond(target, p):
    a = np.array([np.diag([1.0, 0.0]), np.zeros((2, 2)), np.diag([1.0, 2.0])])
    with errstate("raise"):
        result = target.run(linalg.cond, a, p=p)
        np.testing.assert_allclose(
            result, [0 if p == -2 else np.inf, np.inf, np.linalg.cond(a[2], p)]
        )
        a[2, 0, 1] = np.nan
        with pytest.raises(LinAlgError, match=r"^cond: matrix \[2\] holds NaN or inf.$"):
            target.run(linalg.cond, a, p)


def test_cond_is_inf_where_the_inverse_overflows(target):
    a = np.array([[1e-30, 1, 1], [0, 1e-30, 1], [0, 0, 1e-30]], np.float32)
    assert target.run(linalg.cond, a, 1) == np.inf


def test_only_the_2_norm_gives_a_rectangle_a_condition(target):
    a = gaussian((2, 5, 3), "float64")
    for p in (None, -2):
        assert_close(target.run(linalg.cond, a, p), np.linalg.cond(a, p))
    for p, message in ((1, "not square"), ("nuc", "not square"), (3, "p must be one of")):
        with pytest.raises(ValueError, match=f"^cond: .*{message}"):
            target.run(linalg.cond, a, p)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "orders"),
    [
        ((), None, [None]),
        ((2, 3, 4), None, [None]),
        ((5,), None, [None, 0, 1, 2, -2, 3.5, np.inf, -np.inf]),
        ((2, 3, 4), 1, [None, 1, 2, -1]),
        ((2, 3, 4), (-3,), [2]),
        ((3, 4), None, ORDERS),
        ((2, 3, 4), (2, 0), ORDERS),
        ((2, 3, 4), (-2, -1), ORDERS),
    ],
)
def test_norm(target, shape, axis, orders, keepdims):
    x = gaussian(shape, "complex64")
    for order in orders:
        expected = np.linalg.norm(x, order, axis, keepdims)
        assert_close(target.run(linalg.norm, x, order, axis, keepdims), expected)


def test_norm_does_not_overflow(target):
    x = np.array([3e30, 4e30], np.float32)
    assert_close(target.run(linalg.norm, x), np.float32(5e30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ord": 2}, "needs one or two axes"),
        ({"axis": (0, 1, 2)}, "needs one or two axes"),
        ({"axis": (0, -3)}, "needs distinct axes"),
        ({"axis": 3}, "axis 3 is out of range"),
        ({"ord": "fro", "axis": 0}, "ord 'fro' needs two axes"),
        ({"ord": 0, "axis": (0, 1)}, "ord must be one of"),
        ({"ord": "max"}, "ord must be one of"),
    ],
)
def test_norm_refuses(target, options, message):
    with pytest.raises(ValueError, match=f"^norm: {message}"):
        target.run(linalg.norm, np.ones((2, 2, 2)), **options)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(3, 11, 1009), (3, 100, 120)])
def test_long_vectors_at_every_scale(target, dtype, shape):
    x, scale = gaussian(shape, dtype), extreme_scale(dtype)
    scales = np.array([1 / scale, 1, scale], x.real.dtype)
    expected = np.linalg.norm(x.astype(complex), axis=(1, 2)).astype(scales.dtype)
    assert_close(target.run(linalg.matrix_norm, x * scales[:, None, None]) / scales, expected)
