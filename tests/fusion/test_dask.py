"""A fused function is one task for each block, or else the plain function on Dask's arrays."""

import pickle

import dask.array as da
import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, explain, fuse, namespace
from xla_linalg.cli._bench._steps import STEPS, Draw


def tasks(results, name):
    keys = {key for y in results for key in y.__dask_graph__()}
    return sum(isinstance(key, tuple) and key[0].rpartition("-")[0] == name for key in keys)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_one_task_a_block(name):
    def plain(*arrays):
        return STEPS[name].function(namespace(*arrays), *arrays)

    arrays = STEPS[name].inputs(Draw(), 22)
    count = len(arrays[0])
    lazy = [da.from_array(x, {0: 1 + count // 3}) if len(x) == count else x for x in arrays]
    results = fuse(plain)(*lazy)
    assert tasks(results, "fused") == lazy[0].npartitions > 1
    assert explain(fuse(plain), *lazy).route.startswith("dask:blocks")
    for y, expected in zip(pickle.loads(pickle.dumps(results)), plain(*arrays), strict=True):
        assert y.shape == expected.shape
        np.testing.assert_allclose(y.compute(), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_blocks_line_up_and_shapes_are_the_whole_arrays():
    def plain(a, b, shift):
        xp = namespace(a, b)
        flat = xp.reshape(a[:, None] @ b, (-1, 3, 3)) + shift * xp.eye(3)
        return {
            "all": xp.reshape(xp.linalg.det(flat), (9, 40)) / a.shape[0],
            "own": xp.linalg.det(b),
        }

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((9, 3, 3)), rng.standard_normal((40, 3, 3))
    lazy = fuse(plain)(da.from_array(a, (4, 2, 3)), da.from_array(b, (15, 3, 1)), 0.3)
    assert tasks(lazy.values(), "fused") == 9
    assert lazy["all"].chunks == ((4, 4, 1), (15, 15, 10))
    for name, expected in plain(a, b, 0.3).items():
        np.testing.assert_allclose(lazy[name].compute(), expected, rtol=1e-12)


def test_a_sum_across_blocks_is_left_to_dask():
    def plain(a):
        xp = namespace(a)
        return xp.linalg.inv(a) - xp.mean(a, axis=0)

    a = np.random.default_rng(0).standard_normal((50, 2, 2))
    lazy = fuse(plain)(da.from_array(a, (20, 2, 2)))
    assert lazy.npartitions == 3
    np.testing.assert_allclose(lazy.compute(), plain(a), rtol=1e-12)


def test_a_failure_has_its_index_in_the_whole_array():
    fused = fuse(lambda a: 2 * namespace(a).linalg.inv(a))
    a = np.tile(np.eye(2), (3, 50, 1, 1))
    a[2, 47] = 0
    a[0, 3] = np.nan
    lazy = da.from_array(a, (2, 20, 2, 2))
    with pytest.raises(LinAlgError, match=r"inv: matrix \[2, 47\] is singular"):
        fused(lazy).compute()
    flat = fuse(lambda a: namespace(a).linalg.inv(a.reshape(-1, 2, 2)).reshape(a.shape))
    with pytest.raises(LinAlgError, match=r"inv: matrix \[147\] is singular"):
        flat(lazy).compute()
    with errstate("nan"):
        quiet = fused(lazy)
    assert np.argwhere(np.isnan(quiet.compute()).any(axis=(2, 3))).tolist() == [[0, 3], [2, 47]]
