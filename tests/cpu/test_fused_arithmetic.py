"""The steps of the CPU's fused programs, over their tiles, threads and branches."""

import math
import operator
import tracemalloc

import numpy as np
import pytest
import torch

import xla_linalg
from xla_linalg import errstate, fuse, linalg
from xla_linalg_backends.cpu import tuning
from xla_linalg_backends.numpy import BACKEND

from ..support import targets
from ..support.families import eps, gaussian, invertible
from .passes import EACH_SET, on_torch, passes
from .test_memory import before_a_guard_page

TARGETS = EACH_SET


def sums(x, weights):
    """Over the last batch axis, and over the whole batch."""
    terms = x @ weights
    return terms.sum(1), terms.sum((0, 1)), terms


@pytest.mark.parametrize(
    ("batch", "dtype"),
    [
        ((3, 20_001), "float32"),  # Several chunks share each row.
        ((700, 131), "complex128"),  # Rows end within a block.
        ((9001, 3), "float64"),  # A block has several rows.
        ((40, 37), "int32"),
    ],
    ids=str,
)
def test_sums_are_accurate_and_do_not_depend_on_the_threads(target, monkeypatch, batch, dtype):
    kind = "float64" if dtype == "int32" else dtype
    x = (9 + 3 * gaussian((*batch, 2, 3), kind)).astype(dtype)
    weights = (9 + gaussian((batch[0], 1, 3, 2), kind)).astype(dtype)
    monkeypatch.setattr(tuning, "THREAD_NANOSECONDS", 1)
    monkeypatch.setattr(tuning, "CHUNK_NANOSECONDS", 1000)
    fused, found = fuse(sums), []
    for threads in (1, 3, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        found.append(fused(x, weights))
        assert passes(target) == [threads]
    assert len({b"".join(y.tobytes() for y in results) for results in found}) == 1
    wide = "int64" if dtype == "int32" else np.result_type(dtype, np.longdouble)
    terms = x.astype(wide) @ weights.astype(wide)
    rows = terms.transpose(2, 3, 0, 1).copy()  # NumPy sums pairwise only along these.
    expected = rows.sum(3).transpose(2, 0, 1), rows.sum((2, 3)), terms
    for y, exact in zip(found[0], expected, strict=True):
        np.testing.assert_allclose(y, exact, 0 if dtype == "int32" else 4 * eps(dtype))


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_sum_keeps_inf_and_nan(target, bad):
    x = np.ones((3, 5000))
    x[1, 77] = bad
    np.testing.assert_array_equal(fuse(lambda x: (2 * x).sum(1))(x), [1e4, bad, 1e4])
    assert len(passes(target)) == 1


def test_numpys_scalars_pass_between_programs(target):
    def standardised(x, scale):
        return (x - x.mean()) / (x * x).sum() * scale, x.sum()

    arrays = gaussian(999, "float32"), np.float32(3)
    for y, expected in zip(fuse(standardised)(*arrays), standardised(*arrays), strict=True):
        assert type(y) is type(expected)
        np.testing.assert_allclose(y, expected, 1e-5, 1e-8)
    assert len(passes(target)) == 2


def entrywise(x, y, scale):
    return x * scale + y, np.sum(x * y), x > y


@pytest.mark.parametrize("shape", [(301, 3, 3), (100,), (2, 5)], ids=str)
def test_an_elementwise_step_takes_any_layout(target, shape):
    x, y = (gaussian((*shape, 2), "float64", seed) for seed in range(2))
    for arrays in [(x[..., 0], y[..., 1].copy()), (x[::-1, ..., 0], y[..., 0].T.copy().T)]:
        for z, expected in zip(fuse(entrywise)(*arrays, 0.3), entrywise(*arrays, 0.3), strict=True):
            np.testing.assert_allclose(z, expected, 1e-13, strict=True)
    assert len(passes(target)) == 2


def orders(x, places):
    xp = xla_linalg.namespace(x)
    return [
        *(f(x, axis=-1, descending=down) for f in (xp.sort, xp.argsort) for down in (False, True)),
        *(f(x, axis=-1) for f in (xp.argmax, xp.argmin, xp.max, xp.min, xp.cumulative_sum)),
        xp.take_along_axis(x, places % x.shape[-1], axis=-1),
    ]


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((50, 2, 31), "float32"), ((50, 3, 10), "int64"), ((50, 1), "float64")],
    ids=str,
)
def test_ties_and_nan_in_sorts(target, shape, dtype):
    rng = np.random.default_rng(0)
    x, places = rng.integers(4, size=shape).astype(dtype), rng.integers(99, size=shape)
    if dtype == "float32":
        x[::3, 2::7] = np.nan
    for y, expected in zip(fuse(orders)(x, places), orders(x, places), strict=True):
        np.testing.assert_array_equal(y, expected, strict=True)
    assert len(passes(target)) == 1


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_that_is_out_of_range_raises(target, index):
    places, fused = np.arange(100) % 4, fuse(lambda table, places: 2 * table[places])
    np.testing.assert_array_equal(fused(np.arange(4.0), places - 4), 2 * places)
    places[77] = index
    with pytest.raises(IndexError, match="out of bounds"):
        fused(np.arange(4.0), places)
    assert len(passes(target)) == 3  # The last finds the cause.


@targets.only(["numpy-cpu-simd", "torch-cpu-simd"])
@pytest.mark.parametrize("step", [operator.floordiv, operator.mod, operator.pow])
@pytest.mark.parametrize("rare", [0, -1])
def test_integer_arithmetic_raises_where_the_library_does(target, step, rare):
    def function(x, y, places):
        xp = xla_linalg.namespace(x)
        return step(xp.astype(xp.take_along_axis(x, places, axis=1), y.dtype), y) + 1

    x = np.arange(400).reshape(100, 4) % 7 + 1
    y, places = x[:, :1] % 3 + 1, x[:, 1:2] % 4
    y[77] = rare
    arrays = [*map(target.put, (x * 1.0, y, places))]
    try:
        with np.errstate(divide="ignore"):
            expected = function(*arrays)
    except (RuntimeError, ValueError) as error:
        with pytest.raises(type(error), match=f"fuse: {error}"):
            fuse(function)(*arrays)
    else:
        np.testing.assert_array_equal(fuse(function)(*arrays), expected)
    with pytest.raises(IndexError, match="out of bounds"):
        fuse(function)(*arrays[:2], arrays[2] + 1)
    assert passes(target)


@on_torch
def test_torch_refuses_a_negative_number_as_an_integers_exponent(target):
    with pytest.raises(RuntimeError, match="negative integer powers"):
        fuse(lambda x: x**-2 + 1)(torch.arange(1, 5))


def test_the_inverse_root_of_either_zero_is_inf(target):
    found = fuse(lambda x: x**-0.5)(np.array([-0.0, 0.0, 4.0]))
    np.testing.assert_array_equal(found, [np.inf, np.inf, 0.5])
    assert len(passes(target)) == 1


def pairwise(x, limit):
    """It has equal entries, a branch, and a mask that overwrites."""
    gaps = x[..., None] - x[..., None, :]
    near, is_far = np.exp(-np.abs(gaps)) + gaps, x.max(-1)[..., None, None] > limit
    return np.where(is_far, np.sin(gaps**2) @ gaps, near), np.where(is_far, np.cos(near), gaps)


@pytest.mark.parametrize("limit", [-9.0, 3.0, 9.0], ids=["all", "few", "none"])
def test_a_branch_changes_no_result(target, limit):
    x = gaussian((3000, 5), "float64")
    assert (x.max(-1) > limit).mean() == pytest.approx({-9: 1, 3: 0.01, 9: 0}[limit], 0.9)
    for y, expected in zip(fuse(pairwise)(x, limit), pairwise(x, limit), strict=True):
        np.testing.assert_allclose(y, expected, 0, 1e-12, strict=True)
    assert len(passes(target)) == 1


def links(x, y):
    z = abs(y - (x + y) * x / y) - x
    return np.exp(-(y / (z * z)) * 60) + y[..., :1, :]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chain_in_registers_rounds_as_its_steps_do(target, dtype):
    x, y = (gaussian((40, 3, 3), dtype, seed) for seed in range(2))
    found = fuse(links)(x, y)  # Three entries are too few for a chain.
    assert found[:, :1].tobytes() == fuse(links)(x[:, :1], y[:, :1]).tobytes()
    assert len(passes(target)) == 2
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, links(x, y), 4 * eps(dtype), 4 * eps(dtype))


@on_torch
def test_the_gradient_of_a_slice_of_a_product_skips_the_zeros(target):
    def corners(a, b):
        return (a @ b)[..., 1:3, :].sum(-2) * (b.mT @ a.mT)[..., 2:].sum(-1)

    a, b = (
        torch.tensor(gaussian(x, "complex128"), requires_grad=True) for x in ((9, 4, 3), (3, 5))
    )
    found, expected = (
        torch.autograd.grad(f(a, b).abs().sum(), (a, b)) for f in (fuse(corners), corners)
    )
    torch.testing.assert_close(found, expected)
    assert len(passes(target)) == 2


def step(a, b, counts):
    y = linalg.solve(a, b)
    return y.mT @ a[..., 1:], y * y, counts + 1


@pytest.mark.parametrize(("dtype", "n", "count"), [("float32", 3, 64), ("complex128", 5, 7)])
def test_nothing_past_an_array_is_touched(target, monkeypatch, dtype, n, count):
    a, b = invertible((count, n, n), dtype), gaussian((count, n, 1), dtype)
    arrays = a, b, np.arange(count, dtype="int8")
    expected, guarded = fuse(step)(*arrays), [before_a_guard_page(x.shape, x.dtype) for x in arrays]
    for copy, x in zip(guarded, arrays, strict=True):
        copy[...] = x
    monkeypatch.setattr(
        BACKEND, "allocator", lambda shape, dtype, device: lambda: before_a_guard_page(shape, dtype)
    )
    for y, reference in zip(fuse(step)(*guarded), expected, strict=True):
        assert y.tobytes() == reference.tobytes()
    assert len(passes(target)) == 2


def test_no_intermediate_is_stored(target):
    a, fused = invertible((4000, 8, 8), "float64"), fuse(lambda a: (linalg.inv(a) @ a.mT).sum())
    with errstate("nan"):
        fused(a)
        tracemalloc.start()
        fused(a)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < a.nbytes / 100
    assert len(passes(target)) == 2
