"""Unusual tensors, and precision switches. tests/training checks the derivatives themselves."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from xla_linalg import explain, linalg

from .support import targets
from .support.calls import CALLS, Call, assert_close, directly, outputs
from .support.families import invertible

pytestmark = targets.only(["torch-cpu-library", "torch-host-kernels", "torch-cuda-kernels"])

PRODUCTS = ("matmul", "einsum", "multi_dot", "tensordot", "vecdot", "cross")
DIFFERENTIABLE = [call for call in CALLS if call.name != "matrix_rank"]


@pytest.mark.parametrize("call", DIFFERENTIABLE, ids=str)
@pytest.mark.parametrize(
    ("batch", "n", "dtype"), [((0,), 3, "float32"), ((2,), 0, "float32"), ((2,), 3, "float16")]
)
def test_no_input_loses_its_gradient(target, call, batch, n, dtype):
    arrays = [
        target.put(x.astype(dtype)).requires_grad_() for x in call.arrays(batch, n, "float32")
    ]
    result = outputs(call.on(directly, arrays))[call.name == "lu"]  # A permutation is constant.
    assert result.requires_grad
    if call.name not in ("geqrf", "schur", "ldl_factor"):
        gradients = torch.autograd.grad(result.real.sum(), arrays)
        assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in arrays]


class Tagged(torch.Tensor):
    pass


class Dispatching(torch.Tensor):
    """It has memory of its own, like a plain tensor, but sees every operator."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("kind", [Tagged, Dispatching, torch.nn.Parameter])
@pytest.mark.parametrize("offset", [0, 1, 2])
def test_a_subclass_at_any_offset(target, kind, offset):
    a = invertible((5, 4, 4), "float32")
    x = target.put(a).new_empty(offset + a.size)[offset:].view(a.shape).copy_(target.put(a))
    inverse = linalg.inv(torch.Tensor._make_subclass(kind, x))
    if target.has_kernels and (offset or kind is not Dispatching):
        (launch,) = target.launched
        assert ("Order::dense" in launch.source.body) == (offset == 0)  # It loads 16 bytes at once.
    assert inverse.tolist() == linalg.inv(x).tolist()


def test_products_count_as_many_flops_as_torchs(target):
    a, b = (target.put(invertible((7, 4, 4), "float32")).requires_grad_() for _ in "ab")

    def flops(library, tensordot):
        with FlopCounterMode(display=False) as counter:
            product = library.matmul(library.matrix_power(a, 2), b[..., :3])
            tensordot(product[0].mT, b[0], 1).sum().backward()
            library.matmul(a.detach(), b.detach()[0, 0])
        return counter.get_total_flops()

    ours = flops(linalg, lambda x, y, axes: linalg.tensordot(x, y, axes=axes))
    matrix_by_vector = 2 * 7 * 4 * 4  # torch leaves it out.
    assert ours == flops(torch.linalg, torch.tensordot) + matrix_by_vector > 5000


def test_each_repeat_of_an_expanded_tensor_gets_its_gradient(target):
    a = target.put(invertible((3, 3), "float64")).expand(4, 3, 3).requires_grad_()
    b = torch.ones_like(a)
    ours, theirs = (
        torch.autograd.grad(f(a, b).sum(), a) for f in (linalg.solve, torch.linalg.solve)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("call", [Call("inv"), Call("solve", "ab"), Call("eigvalsh", "h")], ids=str)
def test_a_result_may_be_written_to_and_a_view_may_be_differentiated(target, call):
    x, *others = (target.put(x).requires_grad_() for x in call.arrays((2,), 3, "complex128"))
    of_view, of_copy = (
        torch.autograd.grad(call.on(directly, [a, *others]).abs().sum(), x)
        for a in (x.mH, x.mH.resolve_conj().contiguous())
    )
    torch.testing.assert_close(of_view, of_copy)
    assert call.on(directly, [x, *others]).mul_(2).requires_grad


def test_inference_mode_and_bfloat16(target):
    with torch.inference_mode():
        x = target.put(invertible((2, 3, 3), "float32")).bfloat16()
        assert torch.equal(linalg.inv(x), linalg.inv(x.float()).bfloat16())


@contextmanager
def lowered_precision(device):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            yield
            assert torch.is_autocast_enabled(device.type)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("n", [4, 64])
@pytest.mark.parametrize(
    "call",
    [x for x in CALLS if x.name not in PRODUCTS],
    ids=str,
)
@targets.repeats(lambda target, n, **_: "host" in target and n == 4)  # torch multiplies nothing.
def test_precision_switches_do_not_reach_us(target, call, n):
    arrays = [target.put(x) for x in call.arrays((2,), n, "float32")]
    expected = call.on(target.call, arrays)
    with lowered_precision(arrays[0].device):
        assert_close(call.on(target.call, arrays), expected)


@pytest.mark.parametrize(
    "call",
    [
        Call("inv"),
        Call("solve", "ab"),
        Call("slogdet"),
        Call("det"),
        Call("cholesky", "h"),
        Call("matrix_power", extra=(3,)),
        Call("pinv"),
        Call("eigvalsh", "h"),
        Call("svdvals"),
        Call("qr"),
    ],
    ids=str,
)
def test_precision_switches_do_not_reach_the_backward_pass(target, call):
    arrays = [target.put(x).requires_grad_() for x in call.arrays((2,), 48, "float32")]

    def gradient():
        return target.get(
            torch.autograd.grad(outputs(call.on(directly, arrays))[-1].sum(), arrays)[0]
        )

    expected = gradient()
    with lowered_precision(arrays[0].device):
        assert_close(gradient(), expected)


def test_products_follow_autocast(target):
    x = target.put(invertible((2, 3, 3), "float32"))
    assert linalg.matmul(x, x).dtype == torch.float32
    with torch.autocast(x.device.type, torch.bfloat16):
        assert explain(linalg.matmul, x, x).route == "torch:matmul"
        assert linalg.matmul(x, x).dtype == torch.bfloat16
        assert linalg.tensordot(x, x[0], axes=1).dtype == torch.bfloat16
