"""What the "cupy" target does beyond `test_numpy_and_cupy.py`."""

import pickle
from importlib import import_module

import numpy as np
import pytest

from xla_linalg import accelerate, linalg
from xla_linalg._accelerate import _wins

from ..support import targets
from .comparison import check, operands


@pytest.fixture(params=targets.parameters(["cupy-cuda-shipped"]))
def cupy(any_size):
    return import_module("cupy")


@pytest.fixture
def names(cupy):
    return {"cupy": cupy, "np": np, **operands("float32", cupy.asarray)}


@pytest.mark.parametrize(
    ("expression", "ours"),
    [
        ("a @ b", "matmul"),
        ("a @ b.get()", ""),
        ("np.matmul(a, b)", "matmul"),
        ("np.linalg.inv(a)", "inv"),
        ("cupy.einsum('...ij,...jk', a, b, optimize=True)", "einsum"),
        ("cupy.linalg.solve(a, b[0])", ""),  # CuPy does not broadcast here.
        ("cupy.linalg.inv(a.get())", ""),
    ],
)
def test_cupys_other_spellings(names, expression, ours):
    assert check("cupy", expression, names, may_raise=not ours) == ours


def test_by_default_a_failed_matrix_is_nan_and_the_call_does_not_wait(cupy, names):
    a, stream = names["a"], cupy.cuda.Stream(non_blocking=True)
    expected = cupy.linalg.inv(a).get()
    a[0, 0], expected[0, 0] = 0, np.nan
    with accelerate("cupy") as served:
        cupy.linalg.inv(a)
        cupy.cuda.Device().synchronize()
        with stream:
            stream.begin_capture()
            inverse = cupy.linalg.inv(a)
            stream.end_capture().launch(stream)
        stream.synchronize()
    assert served.calls == {"inv": 2}
    np.testing.assert_allclose(inverse.get(), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_within_cupys_errstate_a_failed_matrix_raises_cupys_error(names, name):
    with import_module("cupyx").errstate(linalg="raise"):
        assert check("cupy", f"cupy.linalg.{name}(p)", names) == name
        names["p"][1, 2] = 0
        assert not check("cupy", f"cupy.linalg.{name}(p)", names, may_raise=True)
        with accelerate("cupy"), pytest.raises(np.linalg.LinAlgError, match="Error reported by"):
            getattr(names["cupy"].linalg, name)(names["p"])


def test_only_a_large_batch_is_served(cupy):
    many = cupy.tile(cupy.eye(4, dtype="float32"), (2**18, 1, 1))
    with _wins.forced(False), accelerate("cupy") as served:
        cupy.linalg.inv(many), cupy.linalg.inv(many[0])
    assert served.calls == {"inv": 1}
    assert served.declined == {("inv", _wins.LONE): 1}


def test_our_own_fallback_reaches_cupy(cupy):
    large = cupy.ones((2, 200, 200), dtype="float32")
    with accelerate("cupy") as served:
        assert (linalg.matmul(large, large) == 200).all()
    assert not served.calls


def test_restoring_puts_cupys_functions_back(cupy):
    before = cupy.linalg.svd, cupy.matmul, cupy.einsum
    with accelerate("cupy"):
        assert pickle.loads(pickle.dumps(cupy.linalg.svd)) is cupy.linalg.svd is not before[0]
    after = cupy.linalg.svd, cupy.matmul, cupy.einsum
    assert "__matmul__" not in vars(cupy.ndarray)
    assert all(x is y for x, y in zip(before, after, strict=True))
