"""However an array is split, Dask gives NumPy's result."""

import math
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest

from xla_linalg import explain, linalg, namespace

from ..support.calls import CALLS, assert_close, directly, outputs
from ..support.families import gaussian, invertible
from .lazy import computed, lazily


def assert_as_numpy(function, *args, chunks=(2, 3), **kwargs):
    result = lazily(*chunks)(function, *args, **kwargs)
    assert_close(computed(result), function(*args, **kwargs))


def never_computed(shape, chunks):
    def refuse(block):
        raise AssertionError("a block was computed")

    return da.empty(shape, chunks=chunks).map_blocks(refuse, meta=np.empty((0,) * len(shape)))


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize(
    ("batch", "n", "dtype"),
    [((3, 1), 3, "complex64"), ((), 3, "float64"), ((3, 0), 3, "float32"), ((3,), 0, "float64")],
)
def test_every_function(call, batch, n, dtype):
    arrays = call.arrays(batch, n, dtype)
    result, expected = call.on(lazily(2, 1), arrays), call.on(directly, arrays)
    assert getattr(result, "_fields", None) == getattr(expected, "_fields", None)
    assert_close(computed(result), expected)


@pytest.mark.parametrize("dtype", ["int16", "float16", ">f8"])
@pytest.mark.parametrize("name", ["inv", "svdvals", "matrix_rank", "trace", "matrix_norm"])
def test_other_dtypes_and_views(name, dtype):
    x = (8 * invertible((3, 3, 3), "float64")).astype(dtype)[::-1].mT
    assert_as_numpy(getattr(linalg, name), x)


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_call_computes_nothing_and_allocates_no_matrix(call):
    n = 2000

    def on_large_arrays(function, *args, **kwargs):
        large = [
            never_computed([{5: n, 4: n - 1}.get(size, size) for size in x.shape], -1).astype(
                x.dtype
            )
            if isinstance(x, np.ndarray)
            else x
            for x in args
        ]
        given = [large] if call.name == "multi_dot" else large
        assert not explain(getattr(linalg, call.name), *given, **kwargs).blocks_host
        tracemalloc.start()
        try:
            return function(*large, **kwargs), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    result, peak = call.on(on_large_arrays, call.arrays((2,), 5, "float64"))
    assert all(isinstance(y, da.Array) for y in outputs(result))
    assert peak < n * n


def test_a_slice_of_the_result_needs_only_its_blocks():
    x = invertible((2, 3, 3), "float64")
    stack = da.concatenate([never_computed((4, 3, 3), (2, 3, 3)), da.from_array(x)])
    y = namespace(stack).linalg.inv(stack)
    assert y.chunks == stack.chunks
    assert_close(y[4:].compute(), linalg.inv(x))


@pytest.mark.parametrize("function", [linalg.solve, linalg.solve_ex, linalg.lstsq, linalg.matmul])
@pytest.mark.parametrize(
    ("a", "b"), [((3, 1, 3, 3), (4, 3, 2)), ((3, 3), (4, 3, 1)), ((3, 3, 3), (3,))]
)
def test_operands_broadcast(function, a, b):
    a, b = invertible(a, "float32"), gaussian(b, "float64")
    assert_as_numpy(function, a, b)
    assert_close(computed(function(a, da.from_array(b, 2))), function(a, b))
    assert_close(computed(function(da.from_array(a, 2), b)), function(a, b))


@pytest.mark.parametrize("name", ["qr", "svd", "pinv", "lu_factor", "geqrf"])
@pytest.mark.parametrize("shape", [(3, 5, 2), (3, 1, 4), (3, 0, 2)])
def test_rectangular_matrices(name, shape):
    assert_as_numpy(getattr(linalg, name), gaussian(shape, "float64"))


def test_a_tolerance_for_each_matrix():
    x, rtol = np.diag([1, 0.1, 0.01]), da.from_array(np.array([0.5, 0.05, 0.005]), 2)
    assert linalg.matrix_rank(x, rtol=rtol).compute().tolist() == [1, 2, 3]


def test_blocks_with_no_entries():
    x = invertible((3, 3, 3), "float64")
    for function in (linalg.inv, linalg.trace, linalg.matrix_norm):
        assert_as_numpy(function, x, chunks=[((0, 2, 0, 1), (3, 0), (0, 1, 2))])


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("matmul", [(5,), (5,)], {}),
        ("matmul", [(5,), (2, 5, 3)], {}),
        *(("tensordot", [(3, 4, 5), (5, 3)], {"axes": x}) for x in (0, 1, ([0, 2], [1, 0]))),
        *((name, [(4, 3, 1), (3, 5)], {"axis": -2}) for name in ("vecdot", "cross")),
        *(
            (name, [(2, 4, 5)], {"offset": offset})
            for name in ("diagonal", "trace")
            for offset in (-1, 2, 9)
        ),
        ("trace", [(5, 5)], {"dtype": np.complex64}),
        *(
            ("vector_norm", [(3, 4, 5)], {"ord": order, "axis": (0, 2)})
            for order in (0, 1, 3, -1, math.inf, -math.inf)
        ),
        ("vector_norm", [(3, 4)], {"axis": (), "keepdims": True}),
        *(
            ("norm", [(3, 4, 5)], {"ord": order, "axis": (2, 0), "keepdims": True})
            for order in ("fro", "nuc", 1, -1, -2, math.inf)
        ),
    ],
    ids=str,
)
def test_functions_along_axes(name, shapes, options):
    arrays = [gaussian(shape, "complex128", seed) for seed, shape in enumerate(shapes)]
    assert_as_numpy(getattr(linalg, name), *arrays, **options)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_norm_over_blocks_stays_in_range(scale):
    norm = linalg.vector_norm(da.full(9, scale, chunks=2)).compute()
    assert_close(norm / scale, np.float64(3))


def test_half_precision_is_rounded_once():
    x = da.from_array(np.array([60000, 60000, -60000, -59968], "float16"), 2)
    (y,) = computed(linalg.vecdot(x, da.ones_like(x)))
    assert (y, y.dtype) == (32, "float16")


def test_merging_keeps_blocks_within_the_chunk_size():
    x = invertible((5, 4, 4), "float64")
    with dask.config.set({"array.chunk-size": 2 * x[0].nbytes}):
        y = linalg.inv(da.from_array(x, (5, 2, 2)))
    assert y.chunks == ((2, 2, 1), (4,), (4,))
    assert_close(computed(y), linalg.inv(x))


def test_the_default_limit_on_merging_is_128_mib():
    assert linalg.inv(never_computed((4096, 4096), 2048)).numblocks == (1, 1)
    message = (
        r"^inv: needs each matrix in one block.*\(4097, 4097\).*array.chunk-size of 128.00 MiB"
    )
    with pytest.raises(ValueError, match=message):
        linalg.inv(never_computed((4097, 4097), 2048))


def test_the_limit_spares_whole_matrices_products_and_entrywise_norms():
    x = invertible((4, 4), "float64")
    with dask.config.set({"array.chunk-size": x.nbytes - 1}):
        assert_as_numpy(linalg.inv, x, chunks=[4])
        assert_as_numpy(linalg.matmul, x, x)
        for function in (linalg.matrix_norm, linalg.trace, linalg.matrix_transpose):
            assert_as_numpy(function, x)


def test_a_batch_of_unknown_size():
    a, b = invertible((6, 3, 3), "float64"), gaussian((6, 3, 2), "float64")
    kept = np.array([1, 0, 0, 0, 1, 1], bool)
    lazy_a, lazy_b = (da.from_array(x, 2)[da.from_array(kept, 2)] for x in (a, b))
    assert math.isnan(lazy_a.shape[0])
    for function in (linalg.svd, linalg.trace, linalg.matrix_norm):
        assert_close(computed(function(lazy_a)), function(a[kept]))
    for function in (linalg.solve, linalg.matmul):
        assert_close(computed(function(lazy_a, lazy_b)), function(a[kept], b[kept]))
        assert_close(computed(function(lazy_a, b[0])), function(a[kept], b[0]))


def test_explain_names_the_route_of_a_block():
    x = invertible((64, 3, 3), "float64")
    route = explain(linalg.inv, da.from_array(x, (32, 2, 2))).route
    assert route == f"dask:blocks of {explain(linalg.inv, x[:32]).route}"
