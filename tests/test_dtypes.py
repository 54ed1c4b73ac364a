import numpy as np
import pytest

from xla_linalg import linalg

from .support import targets
from .support.calls import CALLS, assert_close, outputs
from .support.families import gaussian, invertible

TARGETS = targets.DISPATCH
KEEP_INTEGERS = {
    *("matmul", "einsum", "multi_dot", "tensordot", "vecdot", "cross", "outer"),
    *("trace", "diagonal", "matrix_transpose"),
}


@pytest.mark.parametrize("call", CALLS, ids=str)
# torch's host kernels see the same conversion, to a dtype whose builds other tests share.
@targets.repeats(lambda target, **_: target == "numpy-host-kernels")
def test_integers(target, call):
    integers = [np.rint(10 * x).astype(np.int64) for x in call.arrays((2,), 3, "float64")]
    result = call.on(target.run, integers)
    if call.name in KEEP_INTEGERS or (call.name == "matrix_power" and call.extra[0] >= 0):
        expected = call.on(target.run, [x.astype(np.float64) for x in integers])
        np.testing.assert_array_equal(result, expected.astype(np.int64), strict=True)
    else:
        default = "float32" if target.library == "torch" else "float64"
        assert_close(result, call.on(target.run, [x.astype(default) for x in integers]), ulps=0)


def test_integer_powers_are_exact(target):
    result = target.run(linalg.matrix_power, np.array([[1, 1], [1, 0]]), 90)
    assert result.dtype == np.int64
    assert result[0, 1] == 2880067194370816120


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_integer_products_wrap_in_their_own_dtype(target, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, np.iinfo(dtype).max, shape, dtype) for shape in ((2, 5, 40), (40, 3)))
    np.testing.assert_array_equal(target.run(linalg.matmul, a, b), a @ b, strict=True)
    np.testing.assert_array_equal(target.run(linalg.vecdot, a, a), np.vecdot(a, a), strict=True)


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_half_is_computed_in_single_and_rounded_back(target, call):
    halves = [x.astype(np.float16) for x in call.arrays((2,), 3, "float32")]
    result = call.on(target.run, halves)
    expected = call.on(target.run, [x.astype(np.float32) for x in halves])
    for y, single in zip(outputs(result), outputs(expected), strict=True):
        rounded = single.astype(np.float16) if single.dtype == np.float32 else single
        assert_close(y, rounded, ulps=4 if call.name in KEEP_INTEGERS else 0)


@pytest.mark.parametrize("function", [linalg.solve, linalg.matmul])
@pytest.mark.parametrize(
    ("first", "second", "promoted"),
    [
        ("float32", "float64", "float64"),
        ("complex64", "float32", "complex64"),
        ("float64", "complex64", "complex128"),
        ("float16", "float32", "float32"),
    ],
)
def test_promotion(target, function, first, second, promoted):
    a, b = invertible((2, 3, 3), "float32").astype(first), gaussian((3, 2), second)
    expected = getattr(np.linalg, function.__name__)(a.astype(promoted), b.astype(promoted))
    assert_close(target.run(function, a, b), expected)


def test_a_tolerance_does_not_promote(target):
    a = invertible((2, 3, 3), "float32")
    assert target.run(linalg.pinv, a, rtol=np.array([1e-3, 1e-4])).dtype == np.float32


def test_booleans_count_as_zeros_and_ones(target):
    adjacency = np.array([[True, True], [True, True]])
    assert target.run(linalg.matrix_rank, adjacency) == 1
    assert target.run(linalg.trace, adjacency) == 2
    assert target.run(linalg.diagonal, adjacency).dtype == bool


def test_trace_sums_in_the_dtype_asked_for(target):
    a = np.full((3, 3), 100, np.int8)
    np.testing.assert_array_equal(target.run(linalg.trace, a), np.int64(300), strict=True)
    result = target.run(linalg.trace, a, dtype=target.xp.float32)
    np.testing.assert_array_equal(result, np.float32(300), strict=True)
