"""The "torch" target beside threads, other modes, transforms and `errstate`."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from xla_linalg import LinAlgError, accelerate, errstate, linalg
from xla_linalg._accelerate import _wins

from ..support import targets
from ..support.gpu import TorchGpu
from ..support.torchscript import needs_torchscript

pytestmark = pytest.mark.usefixtures("any_size")

EYE = torch.eye(3)
INV = torch.linalg.inv


def is_restored():
    return type(torch.linalg.inv) is type(INV) is type(len) and "bmm" not in vars(torch.Tensor)


def test_handles_nest_and_each_counts_what_it_covers():
    with accelerate("torch") as outer:
        torch.linalg.inv(EYE)
        with accelerate("torch") as inner:
            torch.linalg.det(EYE)
        torch.linalg.inv(EYE)
    torch.linalg.inv(EYE)
    assert (outer.calls, inner.calls) == ({"inv": 2, "det": 1}, {"det": 1})
    assert is_restored()


def test_handles_are_restored_in_any_order_and_leave_other_modes_alone():
    first = accelerate("torch")
    with torch.device("meta"):
        second = accelerate("torch")
        first.restore()
        first.restore()
        torch.linalg.inv(EYE)
        second.restore()
        torch.linalg.inv(EYE)
        assert torch.ones(1).is_meta
    assert (first.calls, second.calls, is_restored()) == ({}, {"inv": 1}, True)


def test_a_function_mode_sees_the_call():
    seen = []

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with accelerate("torch") as served, Noting():
        torch.linalg.inv(EYE)
    assert INV in seen
    assert not served.calls


def test_a_name_that_was_imported_earlier_is_served_and_restored():
    with accelerate("torch") as served:
        INV(EYE)
        kept = INV
    kept(EYE)
    assert served.calls == {"inv": 1}
    assert is_restored()


def test_a_programs_own_replacement_stays(monkeypatch):
    accelerate("torch").restore()
    monkeypatch.setattr(torch.linalg, "det", lambda x: "mine")
    with accelerate("torch"):
        assert torch.linalg.det(EYE) == "mine"


def test_a_replacement_passes_for_the_original():
    table = {INV: "inv", torch.Tensor.inverse: "inverse"}
    with accelerate("torch"):
        assert [table[torch.linalg.inv], table[torch.Tensor.inverse]] == ["inv", "inverse"]
        assert inspect.isbuiltin(torch.linalg.inv)
        assert torch.linalg.inv.__name__ == "linalg_inv"
        assert torch.equal(pickle.loads(pickle.dumps(EYE.inverse))(), EYE)
        pickled = cloudpickle.dumps([torch.linalg.inv, torch.Tensor.inverse, torch.einsum])
    assert pickle.loads(pickled) == [*table, torch.einsum]


@needs_torchscript
@pytest.mark.filterwarnings("ignore:`torch.jit", "error::torch.jit.TracerWarning")
def test_torchscript_records_torchs_operators():
    def step(x):
        return torch.linalg.inv(x) @ torch.matmul(x, x.inverse()) @ torch.linalg.eigh(x)[1].abs()

    x = EYE.repeat(2, 1, 1)
    with accelerate("torch") as served, _wins.forced(False):
        for recorded in (torch.jit.script(step), torch.jit.trace(step, x, check_trace=False)):
            assert "aten::linalg_inv" in str(recorded.graph)
            assert torch.equal(recorded(2 * x), x / 2)
    assert not served.calls


def test_an_exception_restores():
    with pytest.raises(KeyError), accelerate("torch"):
        raise KeyError
    assert is_restored()


def test_other_threads_are_not_covered():
    with accelerate("torch") as served, ThreadPoolExecutor(1) as pool:
        pool.submit(torch.linalg.inv, EYE).result()
    assert not served.calls


def test_a_handle_is_restored_from_another_thread():
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(accelerate, "torch").result()
        pool.submit(INV, EYE).result()
        served.restore()
        pool.submit(torch.linalg.inv, EYE).result()
    assert served.calls == {"inv": 1}


def test_our_own_calls_to_torch_are_not_served():
    x = torch.eye(200, requires_grad=True)
    with accelerate("torch") as served:
        linalg.pinv(x).sum().backward()
        linalg.inv(x.detach())
    assert not served.calls


def test_a_chosen_errstate_applies(device):
    x = torch.stack([EYE, 0 * EYE]).to(device)
    with accelerate("torch") as served:
        with errstate("nan"):
            inverse = torch.linalg.inv(x)
        with errstate("raise"), pytest.raises(LinAlgError) as raised:
            torch.linalg.inv(x)
    assert served.calls == {"inv": 2}
    assert torch.equal(inverse[0], x[0])
    assert inverse[1].isnan().all()
    assert raised.value.indices == ((1,),)


def test_the_backward_pass_of_a_masked_matrix_does_not_raise(device):
    x = torch.stack([EYE, 2 * EYE]).to(device).requires_grad_()
    with accelerate("torch") as served:
        inverse = torch.linalg.inv(x)
    inverse.backward(torch.stack([EYE, torch.nan * EYE]).to(device))
    assert served.calls == {"inv": 1}
    assert torch.equal(x.grad[0].cpu(), -EYE)


def loss(x):
    y = x.inverse() @ torch.einsum("...ij,...kj", x, torch.linalg.inv(x))
    return y.square().sum() + torch.linalg.slogdet(x).logabsdet.sum()


def gradient_of(function):
    return lambda x: torch.autograd.grad(function(x), x)[0]


TRANSFORMED = {
    "grad": torch.func.grad(loss),
    "vmap": torch.func.vmap(torch.func.grad(loss)),
    "checkpoint": gradient_of(lambda x: checkpoint(loss, x, use_reentrant=False)),
    "compile": lambda x: gradient_of(torch.compile(loss, fullgraph=True, backend="aot_eager"))(x),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_transformed_code_stays_with_torch(name):
    x = (torch.stack([EYE, 2 * EYE]) + 0.25).requires_grad_()
    expected = gradient_of(loss)(x)
    with accelerate("torch") as served:
        torch.testing.assert_close(TRANSFORMED[name](x), expected)
    assert not served.calls


def test_subclasses_sparse_and_meta_tensors_stay_with_torch():
    class Tagged(torch.Tensor):
        pass

    with accelerate("torch") as served:
        assert type(torch.linalg.inv(EYE.as_subclass(Tagged))) is Tagged
        assert (
            type(EYE.as_subclass(Tagged).inverse()) is type(EYE @ EYE.as_subclass(Tagged)) is Tagged
        )
        assert torch.linalg.inv(EYE.to("meta")).is_meta
        many = EYE.repeat(1024, 1, 1)
        assert torch.equal(torch.bmm(many.to_sparse(), many), many)
    assert not served.calls


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_stay_with_torch():
    nested = torch.nested.nested_tensor([EYE, EYE[:2]])
    with accelerate("torch") as served:
        products = nested @ nested.transpose(1, 2), torch.bmm(nested, mat2=nested.transpose(1, 2))
    assert all(torch.equal(product[1], torch.eye(2)) for product in products)
    assert not served.calls


def test_objects_that_stand_for_tensors_are_not_inspected():
    class Symbol:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func is torch.bmm or func is torch.linalg.solve

    def traced():
        return torch.fx.symbolic_trace(lambda a, b: torch.linalg.solve(a, torch.bmm(a, b))).code

    expected = traced()
    with accelerate("torch"):
        assert torch.bmm(Symbol(), Symbol())
        assert torch.bmm(EYE, Symbol())
        assert torch.linalg.solve(EYE, B=Symbol())
        assert traced() == expected


def test_a_product_follows_autocast():
    many = EYE.repeat(1024, 1, 1)
    with accelerate("torch"), torch.autocast("cpu"):
        assert (many @ many).dtype == torch.bfloat16


@pytest.mark.parametrize("device", [targets.parameter("torch-cuda-shipped")], indirect=True)
def test_under_a_chosen_errstate_a_call_is_captured(device):
    x = EYE.repeat(5, 1, 1).to(device)
    with accelerate("torch") as served, errstate("nan"):
        torch.linalg.inv(x)
        replay, inverse = TorchGpu().capture(lambda: torch.linalg.inv(x))
    x *= 2
    replay()
    assert torch.equal(inverse, x / 4)
    assert served.calls == {"inv": 2}
