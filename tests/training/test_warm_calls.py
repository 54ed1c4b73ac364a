"""A warm call finds its plan by a guard, which must tell apart all that a plan depends on."""

import sys
from contextlib import nullcontext

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from xla_linalg import LinAlgError, errstate, linalg

from ..support import targets
from ..support.families import invertible
from ..support.torchscript import HAS_TORCHSCRIPT

pytestmark = targets.only(["torch-cpu-simd", "torch-cuda-kernels"])


def shifted(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


# Each has as many entries as the others.
FORMS = (
    lambda x: x,
    lambda x: x.mT,
    lambda x: x.conj(),
    lambda x: x.real,
    lambda x: x.conj().imag + 4 * torch.eye(4, device=x.device),
    lambda x: torch.conj(x * 1j).imag,
    lambda x: x.to(torch.complex128),
    lambda x: x.view(2, 3, 4, 4),
    lambda x: x[:1].expand(6, 4, 4),
    shifted,
    lambda x: x.flip(0),
)


@pytest.fixture
def x(target):
    return target.put(invertible((6, 4, 4), "float32") * (1 + 0.5j)).to(torch.complex64)


def test_operands_and_gradients_may_change_their_form(x):
    def both_passes(library, operand, gradient):
        leaf = operand.detach().requires_grad_()
        result = library.inv(leaf)
        return library.inv(operand), result, torch.autograd.grad(result, leaf, gradient)

    for form in FORMS * 2:
        a = form(x)
        for gradient in (a, a.contiguous(), a.new_ones(()).expand(a.shape)):
            expected = both_passes(torch.linalg, a, gradient)
            assert_close(both_passes(linalg, a, gradient), expected, rtol=1e-3, atol=1e-3)


def test_a_warm_call_heeds_what_is_watching(x):
    a, leaf = x.real.contiguous(), x.real.contiguous().requires_grad_()
    for _ in range(2):
        assert not linalg.inv(a).requires_grad
        assert linalg.inv(leaf).requires_grad
        with torch.no_grad():
            assert not linalg.inv(leaf).requires_grad
        with torch.inference_mode():
            assert linalg.inv(leaf).is_inference()
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(linalg.inv(forward_ad.make_dual(a, a))).tangent
        assert_close(tangent, -linalg.inv(a))
        assert linalg.matmul(a, leaf).dtype == torch.float32
        with torch.autocast(a.device.type, torch.bfloat16):
            assert linalg.matmul(a, leaf).dtype == torch.bfloat16
            assert linalg.inv(leaf).dtype == torch.float32


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_warm_call_on_a_constant_is_seen_by_a_mode_or_a_trace(x):
    a = x.real.contiguous()
    for _ in range(3):
        expected = linalg.matmul(a, a.mT.contiguous())
    b = a.mT.contiguous()
    with FlopCounterMode(display=False) as counter:
        linalg.matmul(a, b)
    assert counter.get_total_flops() == 2 * 6 * 4**3
    if HAS_TORCHSCRIPT:
        traced = torch.jit.trace(lambda a: linalg.matmul(a, b), a, check_trace=False)
        assert_close(traced(2 * a), 2 * expected)
    assert_close(torch.func.grad(lambda s: (s * linalg.matmul(a, b)).sum())(a), expected)


def test_a_warm_backward_pass_heeds_what_is_watching(x):
    a, b = x.real.contiguous().requires_grad_(), x.imag.contiguous()
    for _ in range(2):
        for records in (False, True):
            product = linalg.matmul(a, b)
            (gradient,) = torch.autograd.grad(product, a, a, create_graph=records)
            assert gradient.requires_grad == records
        product = linalg.matmul(a, b)
        with FlopCounterMode(display=False) as counter:
            torch.autograd.grad(product, a, a)
        assert counter.get_total_flops() == 2 * 6 * 4**3


def test_a_warm_call_heeds_errstate(x):
    singular = torch.zeros_like(x).requires_grad_()
    for _ in range(2):
        with errstate("nan"):
            assert linalg.inv(singular).isnan().all()
        with errstate("raise"), pytest.raises(LinAlgError, match=r"^inv: "):
            linalg.inv(singular)
        assert linalg.inv_ex(singular).info.tolist() == [1] * 6
        assert linalg.inv_ex(x.detach().requires_grad_()).info.tolist() == [0] * 6


@pytest.mark.parametrize("counts_forward", [False, True])
def test_a_checkpoint_may_repeat_a_call_under_another_mode(x, counts_forward):
    def loss(a):
        return linalg.cond(a, 1).sum() + linalg.lstsq(a, a[..., :2])[0].abs().sum()

    leaf, counter = x.requires_grad_(), FlopCounterMode(display=False)
    with counter if counts_forward else nullcontext():
        found = checkpoint(loss, leaf, use_reentrant=False)
    with nullcontext() if counts_forward else counter:
        gradient = torch.autograd.grad(found, leaf)
    assert_close(gradient, torch.autograd.grad(loss(leaf), leaf), rtol=1e-3, atol=1e-3)


def test_a_warm_call_with_its_gradient_does_not_plan(x):
    leaf, names = x.requires_grad_(), set()

    def both_passes():
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.grad(linalg.inv(leaf), leaf, x.detach())

    both_passes()
    sys.setprofile(lambda frame, event, argument: names.add(frame.f_code.co_name))
    try:
        both_passes()
    finally:
        sys.setprofile(None)
    assert {"planned_forward", "backward"} <= names
    assert not names & {"signature", "describe", "in_memory", "_through_dispatcher"}
