"""The operators that we register with torch keep torch's rules."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from xla_linalg import errstate, linalg
from xla_linalg_backends.torch import BACKEND
from xla_linalg_backends.torch.operators import OPERATORS, _named

from ..support.families import gaussian
from .cases import CASES, named, on_devices

BY_NAME = {operator.name: operator for operator in OPERATORS.values()}
WITHOUT_DERIVATIVE = (
    "geqrf",
    "gap_weights",
    "complex_gap_weights",
    "normal_scales",
    "general_scales",
    "defect_check",
)


class FirstCalls(TorchDispatchMode):
    """Keeps the arguments of the first call of each operator of ours."""

    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "xla_linalg":
            self.arguments.setdefault(function.overloadpacket.__name__, args)
        return function(*args, **(kwargs or {}))


def first_calls(target):
    with FirstCalls() as seen:
        for case in CASES:
            case(*case.tensors(target, "complex128", False))
        for case in named(
            "norm-nuc", "det", "det-large", "slogdet-large", "solve-large", "logmh", "polar"
        ):
            tensors = case.tensors(target, "complex128")
            gradients = torch.autograd.grad(case.loss(*tensors), tensors, create_graph=True)
            gradients[0].abs().sum().backward()
        for case in named("eigh", "eigh_generalized", "eig", "funmh", "svd", "svd-tall-True"):
            tensors = case.tensors(target, "complex128")
            with errstate("raise"):
                gradients = torch.autograd.grad(case.loss(*tensors), tensors, create_graph=True)
                gradients[0].abs().sum().backward()
            with forward_ad.dual_level():
                case(*(forward_ad.make_dual(x, x) for x in tensors))
        (x,) = named("inv")[0].tensors(target, "complex128", False)
        linalg.geqrf(x), linalg.matrix_rank(x)
    return seen.arguments


@pytest.fixture(scope="module")
def calls_by_device():
    return {}


@on_devices
@pytest.mark.parametrize("name", BY_NAME)
def test_opcheck(target, calls_by_device, name):
    if target.device not in calls_by_device:
        calls_by_device[target.device] = first_calls(target)
    arguments = [
        x.detach().clone().requires_grad_(x.is_complex() and name not in WITHOUT_DERIVATIVE)
        if isinstance(x, torch.Tensor)
        else x
        for x in calls_by_device[target.device][name]
    ]
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    checks += ["test_aot_dispatch_dynamic"] * target.has_kernels  # Tracing sees no route.
    results = torch.library.opcheck(BY_NAME[name].overload, arguments, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


@on_devices
@pytest.mark.parametrize("view", [torch.conj, lambda x: x.conj().imag], ids=["conj", "neg"])
def test_lazy_views_within_an_operator_survive_a_dispatch_mode(target, monkeypatch, view):
    """torch's svd returns such a view on CUDA."""
    x = target.put(gaussian((2, 3, 3), "complex128"))
    plan = BACKEND.planner.plan(BY_NAME["inv"].operation, [x], ())
    lazy = plan._replace(run=lambda arrays, with_codes: ([view(*arrays) + 0], None))
    monkeypatch.setattr(BACKEND.planner, "plan", lambda *arguments: lazy)
    with FirstCalls():
        found, _ = BY_NAME["inv"].overload(x, "")
    assert torch.equal(found, view(x))


def test_threads_may_make_their_first_calls_together():
    """Each function's first call declares an operation under the name that its errors carry."""
    names = ("inv", "det", "slogdet", "qr", "svd", "eigh", "cholesky", "pinv", "polar", "sqrtmh")
    x, together = torch.eye(3, requires_grad=True), threading.Barrier(len(names))

    def call(name):
        together.wait()
        getattr(linalg, name)(x)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(names)) as pool:
            for _ in range(20):
                _named.cache_clear()
                list(pool.map(call, names))
    finally:
        sys.setswitchinterval(interval)
