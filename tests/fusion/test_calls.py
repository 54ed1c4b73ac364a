"""What a fused function takes, returns and reports."""

import math
import time
from collections import namedtuple
from dataclasses import dataclass

import array_api_compat
import numpy as np
import pytest

import xla_linalg
from xla_linalg import explain, fuse, linalg

from ..support import targets
from ..support.families import well_conditioned
from .tracing import ARRAYS, NUMPY, TORCH

TARGETS = [NUMPY, TORCH, *targets.GPU_KERNELS]
pytestmark = pytest.mark.filterwarnings("error:fuse")


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_stand_in_passes_for_the_librarys_array(library):
    module = pytest.importorskip(library)
    x = module.ones(1)
    kind, is_own = type(x), getattr(array_api_compat, f"is_{library}_array")

    @dataclass
    class Checked:
        x: object

        def __post_init__(self):
            assert isinstance(self.x, kind)
            match self.x:
                case kind():
                    return
            raise AssertionError

    def function(x, t):
        exact = module.Tensor if library == "torch" else module.ndarray
        answers = type(x) is exact, type(t) is float, array_api_compat.is_numpy_array(x), is_own(x)
        return Checked(x).x * 2, answers, hasattr(x, "tolist"), hasattr(x, "nothing")

    assert fuse(function)(x, 0.5)[1:] == function(x, 0.5)[1:]


def test_an_object_may_take_an_operator():
    class Doubling:
        def __rmatmul__(self, x):
            return 2 * x

        __array_ufunc__ = None

    assert fuse(lambda x: x @ Doubling())(np.ones(1)).tolist() == [2]


@targets.only([TORCH, "torch-host-kernels", "torch-cuda-kernels"])
def test_a_handler_sees_a_failure(target):
    torch = pytest.importorskip("torch")

    @fuse
    def factor(x):
        try:
            return torch.linalg.cholesky(x)
        except RuntimeError:
            return torch.linalg.cholesky(x + 10)

    values = [factor(target.put([[x]])).item() for x in (4.0, -1.0, 16.0)]
    assert values == [2, 3, 4]


def test_results_have_memory_of_their_own(target):
    x = target.put(np.ones((2, 3)))
    xp = target.xp
    results = fuse(lambda x: (x + 1, x + 1, xp.asarray(x, copy=True), xp.zeros_like(x)))(x)
    for place, y in enumerate(results):
        y += 10 * place
    assert [target.get(y)[0, 0] for y in (x, *results)] == [1, 2, 12, 21, 30]


Pair = namedtuple("Pair", "first second")


@dataclass(frozen=True)
class State:
    mean: object
    steps: int


def test_arguments_and_results_may_be_nested(target):
    @fuse
    def inner(x):
        return x * 2

    @fuse
    def function(pair, table, state, *, rate=1.0, label=""):
        x = pair.first + table["terms"][0] + state.mean
        for _ in range(state.steps):
            x = inner(x)
        return {"pair": Pair(x, [pair.second, None]), label: (rate / 2, State(x * rate, 0))}

    for start, rate, steps in ((1.0, 0.5, 2), (2.0, 3.0, 2), (2.0, 3.0, 1)):
        x = target.put(np.full(2, start))
        result = function(Pair(x, x), {"terms": [x]}, State(x, steps), rate=rate, label="rest")
        assert result["pair"].second[0] is x
        assert target.get(result["pair"].first)[0] == 3 * start * 2**steps
        assert result["rest"][0] == rate / 2
        assert target.get(result["rest"][1].mean)[0] == 3 * start * 2**steps * rate


@targets.only(targets.KERNELS)
def test_explain_says_what_would_run(target):
    h, xp = target.put(well_conditioned((50, 3, 3), "float64", 0)), target.xp
    whole = explain(fuse(lambda h: linalg.inv(h) * 2), h)
    assert (whole.kernels, whole.splits, whole.blocks_host) == (1, (), not target.on_gpu)
    assert "struct Program" in whole.source
    split = explain(fuse(lambda h: xp.sort(linalg.det(h)) * 2), h)
    assert split.kernels == 3
    assert ["sort" in reason for reason in split.splits] == [True]
    with pytest.warns(RuntimeWarning, match="unfused"):
        plain = explain(fuse(lambda h: h * time.time()), h)
    assert (plain.kernels, "time" in plain.reason) == (None, True)
    assert not target.launched


@targets.only([NUMPY, TORCH])
def test_failures_follow_errstate(target):
    def silent(x):
        with xla_linalg.errstate("nan"):
            return linalg.inv(x)

    x, inverse = target.put(np.array([[[2.0]], [[0.0]]])), fuse(lambda x: linalg.inv(x) + 1)
    for _ in range(2):
        with pytest.raises(linalg.LinAlgError, match=r"inv: matrix \[1\]"):
            inverse(x)
        with xla_linalg.errstate("nan"):
            np.testing.assert_array_equal(target.get(inverse(x)).ravel(), [1.5, math.nan])
        with pytest.raises(linalg.LinAlgError, match="defer"), xla_linalg.errstate("defer"):
            inverse(x)
        np.testing.assert_array_equal(target.get(fuse(silent)(x)).ravel(), [0.5, math.nan])


def test_gradients_stop_where_they_are_switched_off():
    torch = pytest.importorskip("torch")

    @fuse
    def function(x):
        with torch.no_grad():
            scale = x + 0
            scale *= 2
        return (x * scale).sum()

    x = torch.ones(2, requires_grad=True)
    assert torch.autograd.grad(function(x), x)[0].tolist() == [2, 2]


def test_another_library_runs_the_plain_function():
    xp = pytest.importorskip("array_api_strict")

    def function(h, rate):
        xp = xla_linalg.namespace(h)
        return xp.sum(xp.linalg.inv(h + xp.eye(3)) * rate, axis=-1)

    h = xp.asarray(ARRAYS["h"])
    assert xp.all(fuse(function)(h, 0.5) == function(h, 0.5))
