"""torch.compile and torch.export take each call whole."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch._inductor.config
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import xla_linalg
from xla_linalg import LinAlgError, errstate, linalg

from ..support import targets
from ..support.calls import CALLS, directly
from ..support.processes import ENVIRONMENT
from .cases import LARGE, ONE_ROUTE, PLAIN, named

pytestmark = targets.only(ONE_ROUTE)


@pytest.fixture(autouse=True)
def _nothing_is_compiled_yet():
    torch.compiler.reset()


def with_batch(case, size):
    return case._replace(shapes=[(size, *x[1:]) if x[0] == 2 else x for x in case.shapes])


def with_gradients(loss, tensors):
    value = loss(*tensors)
    return value, torch.autograd.grad(value, tensors)


# Each is a view or a product, or has a rule that is made of another case's steps.
REPEATS = {
    *("cholesky_ex", "cholesky_inverse", "cholesky_update", "diagonal", "eigvals", "eigvalsh"),
    *("inv", "inv_ex", "ldl_solve", "lu", "matrix_norm", "matrix_transpose", "multi_dot", "norm"),
    *("outer", "qr_pivoted", "slogdet-large", "solve-large", "solve_ex", "svdvals", "trace"),
}


def is_trained_below(call, **_):
    """A function that returns a named tuple is not, since training does not look at its type."""
    result = call.on(directly, call.arrays((), 3, "float64"))
    return str(call) in {*map(str, PLAIN)} - REPEATS and not isinstance(result, tuple)


@pytest.mark.parametrize("call", CALLS, ids=str)
@targets.repeats(is_trained_below)
def test_every_function_is_one_graph(target, call):
    tensors = [target.put(x) for x in call.arrays((2,), 3, "complex64")]
    compiled = torch.compile(call.function, fullgraph=True, backend="eager")
    result = call.on(lambda _, *args, **kwargs: compiled(*args, **kwargs), tensors)
    assert type(result) is type(call.on(directly, tensors))
    assert_close(result, call.on(directly, tensors))


@pytest.mark.parametrize("case", PLAIN + LARGE, ids=str)
@targets.repeats(lambda case, **_: case.name in REPEATS)
def test_one_graph_trains_at_every_batch_size(target, case):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(case.loss, fullgraph=True, backend=counter)
    for size in (5, 7):
        tensors = with_batch(case, size).tensors(target, "float64")
        for x in tensors:
            if x.shape[0] == size:
                torch._dynamo.mark_dynamic(x, 0)
        assert_close(with_gradients(compiled, tensors), with_gradients(case.loss, tensors))
    assert counter.frame_count == 1


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
@pytest.mark.slow
@torch._inductor.config.patch({"cpp.vec_isa_ok": True})  # Probing the compiler takes ten seconds.
def test_inductor_with_the_namespace_inside(target):
    def loss(a, b):
        xp = xla_linalg.namespace(a, b, 1.0, api_version="2025.12")
        inverse, _, logabsdet = xp.linalg.inv_slogdet(a)
        gram = xp.matmul(inverse, xp.conj(inverse).mT)
        return xp.sum(xp.abs(xp.linalg.solve(gram, b))) + xp.sum(logabsdet)

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, mode="reduce-overhead")
    case = named("solve")[0]
    for size in (5, 7, 7):
        tensors = with_batch(case, size).tensors(target, "complex64")
        assert_close(with_gradients(compiled, tensors), with_gradients(loss, tensors))


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.jacrev, torch.func.jacfwd])
@pytest.mark.parametrize("case", named("inv", "eigvalsh"), ids=str)
def test_transforms_inside_a_graph(target, case, transform):
    tensors = case.tensors(target, "float64", False)
    function = transform(lambda x: case.function(x))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*tensors), function(*tensors))


def test_the_mode_is_read_when_the_graph_runs(target):
    counter = CompileCounterWithBackend("aot_eager")
    inv = torch.compile(lambda x: linalg.inv(x), fullgraph=True, backend=counter)
    x = target.put(np.array([np.eye(2), np.zeros((2, 2))]))
    with errstate("nan"):
        assert inv(x).isnan().all(dim=(1, 2)).tolist() == [False, True]
    for mode in ("raise", "defer"):
        with pytest.raises(LinAlgError, match=r"^inv: matrix \[1\] is singular"), errstate(mode):
            inv(x)
    assert counter.frame_count == 1


def test_a_whole_step_with_breaks_in_its_graph(target):
    def step(x):
        with errstate("defer"):
            linalg.slogdet(x).logabsdet.sum().backward()
        return linalg.inv(np.eye(2))

    (x,) = named("inv")[0].tensors(target, "float64")
    np.testing.assert_array_equal(torch.compile(step, backend="aot_eager")(x), np.eye(2))
    assert_close(x.grad, torch.linalg.inv(x).mT)


@pytest.mark.parametrize("strict", [False, True])
def test_export(target, strict):
    class Solver(torch.nn.Module):
        def forward(self, a, b):
            return linalg.solve(a, b)

    a, b = named("solve")[0].tensors(target, "float64", False)
    program = torch.export.export(Solver(), (a, b), strict=strict)
    assert torch.ops.xla_linalg.solve.default in [node.target for node in program.graph.nodes]
    assert_close(program.module()(2 * a, b), linalg.solve(2 * a, b))


@pytest.mark.slow
def test_the_first_call_of_a_process_may_be_compiled(target):
    script = f"""
import torch, xla_linalg
def loss(x):
    return xla_linalg.namespace(x).linalg.det(x)
x = torch.tensor([[2.0, 6.0], [1.0, 3.0]], device="{target.device}", requires_grad=True)
torch.compile(loss, fullgraph=True, backend="aot_eager")(x).backward()
torch.testing.assert_close(x.grad.cpu(), torch.tensor([[3.0, -1.0], [-6.0, 2.0]]))
"""
    result = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
