"""The work on each block, for blocks of NumPy and of CuPy."""

import dask
import dask.array as da
import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg, namespace

from ..support import targets
from ..support.calls import CALLS, assert_all_nan, assert_close, outputs
from ..support.families import well_conditioned
from .lazy import computed, lazily

on_each_kind_of_block = targets.only(["numpy-cpu-baseline", "cupy-cuda-kernels"])


@on_each_kind_of_block
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_blocks_stay_in_their_library(target, call):
    arrays = [target.put(x) for x in call.arrays((3,), 3, "float32")]
    result = call.on(lazily(2), arrays)
    values = computed(result)
    for y in (*values, *(lazy._meta for lazy in outputs(result))):
        assert namespace(y) is target.xp
    assert_close(tuple(map(target.get, values)), call.on(target.call, arrays))


@on_each_kind_of_block
@pytest.mark.parametrize("mode", ["auto", "nan", "raise", "defer"])
@pytest.mark.parametrize("name", ["eigh", "svd", "qr", "inv_slogdet", "cholesky_ex"])
def test_one_factorisation_gives_all_outputs(target, name, mode):
    function, x = getattr(linalg, name), target.put(well_conditioned((6, 3, 3), "float64"))
    with errstate(mode):
        first, *others = function(da.from_array(x, (2, 3, 3)))
        assert not target.launched
        function(x[:2])
    for_one_block = len(target.launched)
    target.launched.clear()
    dask.compute(first.sum(), *others)
    assert len(target.launched) == 3 * for_one_block > 0


@on_each_kind_of_block
def test_the_default_mode_is_that_of_the_blocks(target):
    x = da.from_array(target.put(np.array([1.0, 2.0, 0.0]).reshape(3, 1, 1)), 2)
    with errstate("raise"):
        raising = [linalg.inv(x)]
    if target.on_gpu:
        assert_all_nan(target.get(linalg.inv(x).compute())[2])
    else:
        raising.append(linalg.inv(x))
    for y in raising:
        with pytest.raises(LinAlgError, match=r"^inv: matrix \[2\] is singular"):
            y.compute()
