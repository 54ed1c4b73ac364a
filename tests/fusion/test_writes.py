"""Writes in place and indices mean in a fused function what they mean outside it."""

import math

import numpy as np
import pytest

import xla_linalg
from xla_linalg import explain, fuse, linalg

from ..support import targets
from ..support.calls import assert_close
from ..support.families import gaussian
from .tracing import ARRAYS, NUMPY, TORCH, assert_same, assert_same_with_gradients

TARGETS = [NUMPY, TORCH, *targets.GPU_KERNELS]
pytestmark = pytest.mark.filterwarnings("error:fuse")


def test_writes_to_its_own_arrays(target):
    def function(a, b, v, w, h, z, i):
        xp = xla_linalg.namespace(a)
        skew = xp.zeros_like(a)
        row, same = skew[:, 0], skew
        skew[..., 0, 1], skew[:, 1:, 2] = -v[:, 2], 1.0
        skew[:, 2] += v
        skew *= 2
        total = xp.sum(a, axis=-1)
        total[total < 0] = 0.0
        total -= v
        return row + 0, same, total

    assert_same_with_gradients(target, function)


def test_updates_under_a_mask(target):
    """The root and the quotient are NaN outside the mask, which must not spoil the gradients."""

    def function(a, b, v, w, h, z, i):
        y, u, rows, marks = 2 * a, v + 0, h + 0, v > 0
        y[y < 0] *= 2
        u[marks] = w[0] * v[marks] ** 0.5 - 1 / abs(u[marks])
        rows[marks] -= w
        rows[v[:, 0] < 0] = w
        return y, u, rows

    assert_same_with_gradients(target, function)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, marks: x[marks] * x,
        lambda x, marks: x[marks].sum(),
        lambda x, marks: x[marks] + x[~marks],
        lambda x, marks: (x + 0).__setitem__(~marks, x[marks]),
    ],
)
def test_any_other_use_of_a_mask_is_refused(use):
    with pytest.raises(TypeError, match="selects by a mask"):
        fuse(lambda x: use(x, x > 0))(np.array([1.0, -1.0]))


@pytest.mark.parametrize("length", [4, 40])
def test_numpy_adds_at_repeated_indices(length):
    def function(x, i):
        total = np.ones((length, 2))
        np.add.at(total, i, x)
        return total

    arrays = gaussian((3, 2, 2), "float64"), np.array([[0, -1], [2, 0], [0, 1]])
    assert_close(fuse(function)(*arrays), function(*arrays))


@targets.only([TORCH, "torch-host-kernels", "torch-cuda-kernels"])
def test_a_scatter_out_of_range_is_noticed(target):
    scattered = fuse(lambda x, i: x.scatter(1, i, 5.0) + x.scatter_add(1, i, x))
    x, i = target.put(np.ones((2, 3))), target.put(np.array([[2, 2], [0, 3]]))
    if target.is_simd:
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            scattered(x, i)
    else:
        np.testing.assert_array_equal(target.get(scattered(x, i)), [[2, 2, 8], [math.nan] * 3])
        assert len(target.launched) == 1


KEYS = """
1:, ::2 | ..., ::-2 | :, [0, 2], [2, 1] | [0, 4], :, [1, 2] | 1, :, [2, 0] | :, [[0], [2]], [0, 1]
..., [True, False, True] | None, 1:3, [1], 0 | :, [] | :, i[0, :2] | xp.arange(5), i[:, 2]
[0, 1], ..., [1, 2], None | 0, 1, 2
"""


@pytest.mark.parametrize("key", KEYS.strip().replace("\n", " | ").split(" | "))
def test_a_write_by_any_index(target, key):
    if target.library == "torch":
        key = key.replace("::-2", "1::2")  # It has no negative steps.
    source = f"y = 2 * a; y[{key}] = xp.exp(a[{key}]); y[{key}] += 1"
    scope = {"namespace": xla_linalg.namespace}
    exec(f"def f({', '.join(ARRAYS)}):\n xp = namespace(a); {source}; return (y,)", scope)
    assert_same_with_gradients(target, scope["f"])


@targets.only([NUMPY, TORCH, "numpy-host-kernels", *targets.GPU_KERNELS])
def test_an_index_out_of_range_is_noticed(target):
    x = target.put(np.ones((4, 2, 2)))
    fused = fuse(lambda x, i: x[:, 0, i] + 1)
    indices = target.put(np.array([-2, 1, 2, -3]))
    if target.is_simd:
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            fused(x, indices)
    else:
        np.testing.assert_array_equal(target.get(fused(x, indices))[0], [2, 2, math.nan, math.nan])


@targets.only([NUMPY, TORCH, "numpy-host-kernels", *targets.GPU_KERNELS])
def test_a_write_out_of_range_is_noticed(target):
    @fuse
    def marked(x, i):
        y = x + 1
        y[:, i] = 0
        return y

    x = target.put(np.ones((4, 3)))
    inside, outside = (target.put(np.array([0, last])) for last in (-1, 3))
    np.testing.assert_array_equal(target.get(marked(x, inside))[0], [0, 2, 0])
    if target.is_simd:
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            marked(x, outside)
    else:
        assert np.isnan(target.get(marked(x, outside))).all()


@targets.only(["numpy-host-kernels"])
def test_the_library_checks_an_index_into_integers(target):
    x, i = np.arange(12).reshape(4, 3), np.array([2, 3])
    with pytest.raises(IndexError, match="out of bounds"):
        fuse(lambda x, i: x[:, i] + 1)(x, i)
    assert explain(fuse(lambda x, i: x[:, i % 3] + 1), x, i).kernels == 1


@targets.only([NUMPY, TORCH])
def test_a_write_into_an_array_from_a_list(target):
    library = pytest.importorskip(target.library)
    make = library.tensor if target.library == "torch" else library.array

    def function(a, b, v, w, h, z, i):
        motion = library.tile(make([[1.0, 0.0], [0.0, 2.0]], dtype=v.dtype), (len(v), 1, 1))
        motion[:, 0, 1] = v[:, 0]
        return (motion @ motion,)

    assert_same_with_gradients(target, function)


@targets.only([NUMPY, TORCH])
def test_an_operator_in_place_on_a_real_array_is_not_lost(target):
    library = pytest.importorskip(target.library)
    outside = library.zeros(2)

    def through_another_name(x):
        ramp = other = library.linspace(0, 1, 2)
        other += x
        return ramp * x

    def to_outside(x):
        total = outside
        total += x
        return 2 * x

    assert_same(target, through_another_name, [library.ones(2)])
    with pytest.raises(TypeError, match=r"(?s)Make a new array.*total \+= x"):
        fuse(to_outside)(library.ones(2))


def test_writes_through_views(target):
    def function(a, b, v, w, h, z, i):
        y = 2 * a
        turned, diagonal = y.mT, linalg.diagonal(y, offset=1)
        turned[:, 0] = v
        xla_linalg.namespace(a).expand_dims(y, axis=0)[0, 1] *= 3
        if target.library == "torch":  # NumPy's diagonal is read-only.
            diagonal += v[:, 1:]
        return y, turned + 0, diagonal + 0

    assert_same_with_gradients(target, function)


def test_numpys_scalars_are_copies():
    def function(x):
        total = kept = x.sum()
        total += 1
        y = x * 1
        y[0], y[1] = y[1], y[0]
        return total, kept, y

    np.testing.assert_equal(fuse(function)(np.arange(2.0)), function(np.arange(2.0)))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_write_through_einsum_is_not_lost(library):
    module = pytest.importorskip(library)

    def function(x):
        y = 2 * x
        module.einsum("...ii->...i", y)[...] += 1
        return y

    with pytest.raises(TypeError, match="may share memory"):
        fuse(function)(module.ones((2, 2)))


def test_a_write_that_a_view_might_see_is_refused():
    def function(x):
        y = x + 1
        flat = y.reshape(-1)
        y += 1
        return flat * 2

    with pytest.raises(TypeError, match="may share memory"):
        fuse(function)(np.ones((2, 2)))
