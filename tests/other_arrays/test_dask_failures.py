"""The mode is that of the call. Errors come at compute time, with indices in the whole array."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest

from xla_linalg import LinAlgError, errstate, linalg

from ..support.calls import FALLIBLE, assert_all_nan, assert_close, directly, outputs
from ..support.families import invertible
from ..support.processes import ENVIRONMENT
from .lazy import computed, lazily


def singular_at(*indices):
    x = invertible((4, 5, 2, 2), "float64")
    for index in indices:
        x[index] = 0
    return x


def split(x):
    return da.from_array(x, (2, 2, 1, 2))


def error_of(y):
    with pytest.raises(LinAlgError) as caught:
        dask.compute(y)
    return caught.value


@pytest.mark.parametrize("call", [x for x in FALLIBLE if not x.name.endswith("_ex")], ids=str)
def test_a_matrix_of_nan(call):
    arrays = call.arrays((3,), 2, "float64")
    arrays[0][2] = np.nan
    values = computed(call.on(lazily(2), arrays))
    for y, expected in zip(values, outputs(call.on(directly, arrays)), strict=True):
        np.testing.assert_array_equal(y[2], expected[2])
        assert_close(y[:2], expected[:2])
    with errstate("raise"):
        result = call.on(lazily(2), arrays)
    error = error_of(result)
    assert error.indices == ((2,),)
    assert str(error).startswith(f"{call.name}: matrix [2] holds NaN or inf.")


@pytest.mark.parametrize("mode", ["auto", "raise"])
def test_a_block_raises_for_its_own_matrices(mode):
    with errstate(mode):
        y = linalg.inv(split(singular_at((2, 3), (3, 2))))
    with errstate("nan"):
        error = error_of(y)
    assert error.indices == ((2, 3), (3, 2))
    assert "Other blocks may hold more" in str(error)
    assert_close(y[:2].compute(), linalg.inv(singular_at()[:2]))


def test_defer_lists_the_failures_of_all_blocks():
    failed = (0, 4), (1, 0), (3, 3)
    with errstate("defer"):
        y = linalg.inv_slogdet(split(singular_at(*failed)))
    with pytest.raises(LinAlgError) as eager:
        linalg.inv_slogdet(singular_at(*failed))
    error = error_of(y.sign[2, 0])
    assert (str(error), error.indices) == (str(eager.value), failed)


def test_nan_holds_wherever_the_result_is_computed():
    with errstate("nan"):
        lazy = linalg.inv(split(singular_at((2, 3))))
    with errstate("raise"):
        y = lazy.compute()
    assert_all_nan(y[2, 3])
    assert np.isnan(y).sum() == y[2, 3].size


def test_graphs_are_shared_within_a_mode_only():
    x, names = split(singular_at()), set()
    for mode in ("auto", "nan", "raise", "defer"):
        with errstate(mode):
            assert linalg.inv(x).name == linalg.inv(x).name
            names.add(linalg.inv(x).name)
    assert len(names) == 4


def test_ex_functions_ignore_the_mode():
    with errstate("raise"):
        y, info = computed(linalg.inv_ex(split(singular_at((2, 3)))))
    assert np.argwhere(info).tolist() == [[2, 3]]
    assert_all_nan(y[2, 3])


@pytest.mark.parametrize("mode", ["raise", "defer"])
def test_a_lone_matrix(mode):
    with errstate(mode):
        y = linalg.cholesky(-da.eye(3, chunks=2))
    error = error_of(y)
    assert error.indices == ((),)
    assert str(error).startswith("cholesky: the matrix is not positive definite")


def test_a_broadcast_matrix_fails_wherever_it_is_used():
    a, b = singular_at((0, 3))[0], np.ones((3, 1, 2, 1))
    with errstate("defer"):
        y = lazily(2)(linalg.solve, a, b)
    assert error_of(y).indices == ((0, 3), (1, 3), (2, 3))


@pytest.mark.parametrize("mode", ["raise", "defer"])
def test_indices_in_a_batch_of_unknown_size(mode):
    x = split(singular_at((3, 4)))[da.from_array(np.array([False, True, True, True]), 2)]
    with errstate(mode):
        y = linalg.inv(x)
    assert error_of(y).indices == ((2, 4),)


def test_a_worker_sends_an_error_without_importing_the_package():
    """A first import in a task's thread can deadlock with one in the thread that unpickles."""
    script = """
import pickle, sys
from xla_linalg_backends.core.errors import LinAlgError
error = pickle.loads(pickle.dumps(LinAlgError("failed", [(5,)])))
print(type(error) is LinAlgError, error, error.indices, "xla_linalg" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT, text=True)
    assert printed == "True failed ((5,),) False\n"
