"""Seeded Hypothesis tests against NumPy, over shapes, broadcasting, strides and dtypes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes, valid_tuple_axes

from xla_linalg import linalg

from .support import targets
from .support.calls import assert_close
from .support.families import DTYPES, gaussian, invertible, well_conditioned

dtypes = st.sampled_from(DTYPES)
lengths = st.sampled_from([0, 1, 2, 3, 6])
batches = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
batch_pairs = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=1, max_side=4).map(
    lambda drawn: drawn.input_shapes
)
with_kernels = targets.only([name for name in targets.ARITHMETIC if name != "jax-cpu-library"])
without_kernels = targets.only(targets.CPU + targets.GPU_KERNELS + targets.JAX_KERNELS)


def strided(data, target, x):
    """Place an array in memory with its axes in a random order, and random gaps."""
    if target.library == "jax":  # Its arrays have no strides.
        return target.put(x)
    order = data.draw(st.permutations(range(x.ndim)))
    steps = data.draw(st.lists(st.sampled_from([1, 1, 2]), min_size=x.ndim, max_size=x.ndim))
    inside = (..., *(slice(None, None, step) for step in steps))
    stored = x.transpose(order)
    padded = np.full(np.multiply(stored.shape, steps).astype(int), np.nan, x.dtype)
    padded[inside] = stored
    return target.xp.permute_dims(target.put(padded)[inside], tuple(np.argsort(order).tolist()))


def assert_like_numpy(data, target, name, arrays, **options):
    dtype = np.result_type(*arrays)
    expected = getattr(np.linalg, name)(*(x.astype(dtype) for x in arrays), **options)
    views = [strided(data, target, x) for x in arrays]
    assert_close(target.call(getattr(linalg, name), *views, **options), expected)


@with_kernels
@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky"])
@targets.repeats(lambda target, name: "host" in target and name == "det")  # slogdet's kernel
@given(data=st.data(), batch=batches, n=lengths, dtype=dtypes)
def test_one_matrix(target, name, data, batch, n, dtype):
    make = well_conditioned if name == "cholesky" else invertible
    assert_like_numpy(data, target, name, [make((*batch, n, n), dtype)])


@with_kernels
@given(
    data=st.data(), pair=batch_pairs, n=lengths, k=st.none() | lengths, first=dtypes, second=dtypes
)
def test_solve(target, data, pair, n, k, first, second):
    b = gaussian((n,) if k is None else (*pair[1], n, k), second)
    assert_like_numpy(data, target, "solve", [invertible((*pair[0], n, n), first), b])


@with_kernels
@pytest.mark.parametrize("n", [3, 34])
@given(
    data=st.data(), pair=batch_pairs, k=lengths, dtype=st.sampled_from(["float32", "complex128"])
)
def test_solves_with_factors(target, n, data, pair, k, dtype):
    a, b = well_conditioned((*pair[0][-2:], n, n), dtype), gaussian((*pair[1][-2:], n, k), dtype)
    lu, pivots = target.run(linalg.lu_factor, a)
    factor, lu, rhs = (strided(data, target, x) for x in (np.linalg.cholesky(a), lu, b))
    expected = np.linalg.solve(a, b)
    assert_close(target.call(linalg.lu_solve, lu, target.put(pivots), rhs), expected)
    assert_close(target.call(linalg.cholesky_solve, rhs, factor), expected)


@with_kernels
@given(data=st.data(), pair=batch_pairs, m=st.none() | lengths, k=lengths, n=st.none() | lengths)
def test_matmul(target, data, pair, m, k, n):
    a = gaussian((k,) if m is None else (*pair[0], m, k), data.draw(dtypes))
    b = gaussian((k,) if n is None else (*pair[1], k, n), data.draw(dtypes), 1)
    assert_like_numpy(data, target, "matmul", [a, b])


@without_kernels
@pytest.mark.parametrize("name", ["vecdot", "cross"])
@given(data=st.data(), pair=batch_pairs, first=dtypes, second=dtypes)
def test_vector_products(target, name, data, pair, first, second):
    after = data.draw(st.integers(0, min(map(len, pair))))
    a, b = (
        gaussian((*shape[: len(shape) - after], 3, *shape[len(shape) - after :]), dtype, seed)
        for seed, (shape, dtype) in enumerate(zip(pair, (first, second), strict=True))
    )
    assert_like_numpy(data, target, name, [a, b], axis=-1 - after)


@without_kernels
@given(data=st.data(), m=lengths, n=lengths, first=dtypes, second=dtypes)
def test_outer(target, data, m, n, first, second):
    assert_like_numpy(data, target, "outer", [gaussian(m, first), gaussian(n, second, 1)])


@without_kernels
@given(data=st.data(), left=batches, right=batches, shared=batches, dtype=dtypes)
def test_tensordot(target, data, left, right, shared, dtype):
    arrays, axes = [], []
    for seed, free in enumerate((left, right)):
        order = data.draw(st.permutations(range(len(shared + free))))
        arrays.append(gaussian(shared + free, dtype, seed).transpose(order))
        axes.append([order.index(axis) for axis in range(len(shared))])
    assert_like_numpy(data, target, "tensordot", arrays, axes=tuple(axes))


@without_kernels
@given(
    data=st.data(),
    shape=array_shapes(min_dims=0, max_dims=3, max_side=4),
    order=st.sampled_from([2, 1, 0, -1, 3.5, np.inf, -np.inf]),
    keepdims=st.booleans(),
    dtype=dtypes,
)
def test_vector_norm(target, data, shape, order, keepdims, dtype):
    axis = data.draw(st.none() | valid_tuple_axes(len(shape)))
    x = gaussian(shape, dtype)
    assert_like_numpy(data, target, "vector_norm", [x], axis=axis, keepdims=keepdims, ord=order)


@without_kernels
@given(
    data=st.data(),
    shape=array_shapes(min_dims=2, max_dims=4, max_side=4),
    order=st.sampled_from(["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]),
    keepdims=st.booleans(),
    dtype=dtypes,
)
def test_matrix_norm(target, data, shape, order, keepdims, dtype):
    x = gaussian(shape, dtype)
    assert_like_numpy(data, target, "matrix_norm", [x], keepdims=keepdims, ord=order)


@without_kernels
@pytest.mark.parametrize("name", ["trace", "diagonal"])
@given(data=st.data(), batch=batches, m=lengths, n=lengths, offset=st.integers(-8, 8), dtype=dtypes)
def test_diagonals(target, name, data, batch, m, n, offset, dtype):
    assert_like_numpy(data, target, name, [gaussian((*batch, m, n), dtype)], offset=offset)


@without_kernels
@pytest.mark.parametrize("order", [2, 1, 0, -1, 3, np.inf, -np.inf])
def test_norms_keep_nan(target, order):
    x = np.array([[1, np.nan, 0], [np.nan, np.inf, 2], [1, np.inf, 2], [0, 0, 0]])
    result = target.run(linalg.vector_norm, x, axis=1, ord=order)
    assert np.isnan(result[:2]).all()
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(result[2:], np.linalg.norm(x[2:], order, axis=1), rtol=1e-15)
