import numpy as np
import pytest

from xla_linalg import errstate, explain, linalg
from xla_linalg_backends import registry
from xla_linalg_backends.core.ops.polar import POLAR
from xla_linalg_backends.core.plan.tracing import trace
from xla_linalg_backends.core.types import Layout, dense_strides
from xla_linalg_backends.numpy import BACKEND

from .support import targets
from .support.calls import CALLS

TARGETS = targets.DISPATCH
GENERATES = True


@pytest.mark.parametrize("call", CALLS, ids=str)
@pytest.mark.parametrize("n", [4, 33])
def test_it_runs_nothing_and_names_the_route_that_runs(target, call, n):
    arrays = [target.put(x) for x in call.arrays((2,), n, "complex64")]
    explanation = call.on(explain, arrays)
    assert registry.find(type(arrays[0])).planner.plans == {}
    assert explanation.reason
    call.on(target.call, arrays)
    # JAX's targets count our calls of LAPACK too.
    prefixes = [target.route_prefix, *["lapack:"] * (target.library == "jax")]
    assert any(x in explanation.route for x in prefixes) == bool(target.launched)
    assert explanation.blocks_host or target.device != "cpu"


@targets.only(targets.KERNELS)
def test_it_says_why(target):
    x = target.put(np.eye(33))
    assert "block" in explain(linalg.inv, x).reason
    assert "no kernel for eig" in explain(linalg.eig, target.put(np.eye(129))).reason


@targets.only(targets.GPU_KERNELS)
def test_raising_blocks_the_host(target):
    x = target.put(np.eye(3))
    assert not explain(linalg.inv, x).blocks_host
    with errstate("raise"):
        assert explain(linalg.inv, x).blocks_host
        assert not explain(linalg.inv_ex, x).blocks_host
        assert not explain(linalg.matmul, x, x).blocks_host


@targets.only(targets.KERNELS)
def test_it_names_every_step_of_a_composite(target):
    def steps(function, *arguments):
        return explain(function, *arguments).route.replace(target.route_prefix, "")

    x, large = target.put(np.eye(3)), target.put(np.ones((1000, 33, 33)))
    first = "sort_pencil" if target.is_simd else "fused"
    parts = f"{first} + cholesky + solve_triangular + eigh"
    assert steps(linalg.eigh_generalized, large, large) == parts
    assert steps(linalg.eigh_generalized, x, x) == "fused"
    assert steps(linalg.funmh, x, abs) == "eigh + fused"


def test_a_trace_needs_no_memory_and_no_device():
    shape = (10**9, 500, 300)
    layout = Layout(shape, dense_strides(shape), "float16", "cuda:7")
    outputs, steps = trace(BACKEND, POLAR, [layout])
    assert [(y.shape[1:], y.dtype) for y in outputs] == [
        ((500, 300), "float16"),
        ((300, 300), "float16"),
    ]
    assert [step.primitive.routine for step in steps] == ["svd", "matmul", "matmul"]
