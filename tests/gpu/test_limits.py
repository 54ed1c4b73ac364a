"""Batches beyond the limits of a launch grid and of 32-bit indices, and bounds on memory."""

import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from ..support import ratios, targets
from ..support.calls import CALLS, FALLIBLE, Call, assert_close, directly, outputs
from ..support.families import gaussian, invertible, well_conditioned

PERIOD = 7
# For the other functions the libraries loop over the batch, which would take minutes.
LOOPED = {"qr", "geqrf", "orgqr", "ormqr", "eig", "eigvals", "eigh", "eigvalsh", "svd"}
BATCHED_BY_ALL = {*targets.LAUNCHES} - LOOPED


def repeated(target, x, count):
    """Fill a batch on the device with a few matrices in turn."""
    x = target.put(x)
    return x if x.ndim == 1 else x[target.xp.arange(count, device=x.device) % len(x)]


def determined(call, results):
    """The batch sets a large matrix's order of sums, and so the signs of its vectors."""
    if call.name == "eigh":
        values, v = results
        return [values, v * values[:, None] @ v.mT, v.mT @ v]
    if call.name == "svd":
        u, values, vh = results
        return [values, u * values[:, None] @ vh, u.mT @ u, vh @ vh.mT]
    return results


def assert_ends_are_right(target, call, count, n):
    few = call.arrays((PERIOD,), n, "float32")
    expected = call.on(target.run, few)
    result = call.on(directly, [repeated(target, x, count) for x in few])
    ends = np.r_[0:PERIOD, count // 2, count - PERIOD : count]
    found = [target.get(y[target.put(ends)]) for y in outputs(result)]
    wanted = [y[ends % PERIOD] for y in outputs(expected)]
    if n > 16:
        found, wanted = determined(call, found), determined(call, wanted)
    for y, reference in zip(found, wanted, strict=True):
        assert_close(y, reference)


@targets.only(targets.GPU)
@pytest.mark.parametrize("count", [70_001, 600_001])
@pytest.mark.parametrize("call", [call for call in CALLS if call.name in BATCHED_BY_ALL], ids=str)
def test_large_batches(target, gpu, call, count):
    assert_ends_are_right(target, call, count, 3)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(("count", "n"), [(600_001, 3), (70_001, 33)])
@pytest.mark.parametrize("call", [call for call in CALLS if call.name in targets.LAUNCHES], ids=str)
def test_large_batches_on_our_kernels(target, gpu, call, count, n):
    assert_ends_are_right(target, call, count, n)


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(
    ("call", "n"), [(Call("inv"), 8), (Call("slogdet"), 32), (Call("inv"), 40)], ids=str
)
def test_more_than_2_to_the_31_elements(target, gpu, call, n):
    assert_ends_are_right(target, call, 2**31 // n**2 + 5, n)


@targets.only(targets.GPU + targets.GPU_VENDOR)
@pytest.mark.parametrize("n", [3, 33])
def test_600001_right_hand_sides(target, gpu, n):
    a, b = invertible((2, n, n), "float32"), gaussian((2, n, 1001), "float32")
    columns = target.put(np.arange(600_001) % 1001)
    x = linalg.solve(target.put(a), target.put(b)[..., columns])
    for part in (slice(0, 9), slice(-9, None)):
        picked = b[..., target.get(columns[part])]
        ratios.assert_small(ratios.solution(a, picked, target.get(x[..., part])))


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(
    "call", [call for call in FALLIBLE if call.name in ("inv", "solve", "cholesky")], ids=str
)
def test_bad_matrices_among_100000(target, gpu, call):
    arrays = [repeated(target, x, 100_000) for x in call.arrays((PERIOD,), 4, "complex64")]
    clean = call.on(target.call, arrays)
    arrays[0][31_415], arrays[0][99_999, 3, 3] = 0, np.nan
    result = call.on(target.call, arrays)
    clean[[31_415, 99_999]] = np.nan
    np.testing.assert_array_equal(result, clean)
    with errstate("raise"), pytest.raises(LinAlgError) as raised:
        call.on(directly, arrays)
    assert raised.value.indices == ((31_415,), (99_999,))


def assert_bounded(gpu, function, *arrays):
    result = outputs(function(*arrays))
    produced = sum(y.nbytes for y in result)
    scratch = gpu.peak_bytes(lambda: function(*arrays)) - produced
    assert scratch <= max(2**28, 4 * (produced + sum(x.nbytes for x in arrays)))
    return scratch


@targets.only(targets.GPU)
@pytest.mark.parametrize("n", [8, 48])
def test_one_matrix_against_many_right_hand_sides_is_not_copied(target, gpu, n):
    a, b = invertible((n, n), "float64"), gaussian((50_000, n, 1), "float64")
    assert_bounded(gpu, linalg.solve, target.put(a), target.put(b))


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize(("count", "n"), [(2_000_000, 4), (500, 100), (300, 256), (40, 512)])
def test_workspace_of_eigh(target, gpu, count, n):
    x = repeated(target, well_conditioned((PERIOD, n, n), "float32"), count)
    assert_bounded(gpu, linalg.eigh, x)
    values = target.get(linalg.eigh(x).eigenvalues[-PERIOD:])
    expected = np.linalg.eigvalsh(target.get(x[-PERIOD:]))
    ratios.assert_small(ratios.values(target.get(x[-PERIOD:]), values, expected))


@targets.only(targets.GPU_KERNELS)
@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, linalg.slogdet])
def test_small_kernels_need_no_scratch_even_for_views(target, gpu, function):
    x = repeated(target, well_conditioned((PERIOD, 8, 8), "float32"), 8192)
    assert assert_bounded(gpu, function, x[::2].mT) < 4096
