"""Our torch operators keep torch's rules, and their derivatives work without torch."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest

import array_api_strict
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from xla_linalg import errstate, linalg
from xla_linalg_backends.core.derivative import Point
from xla_linalg_backends.core.operation import renamed
from xla_linalg_backends.core.ops.algebra import Algebra
from xla_linalg_backends.core.ops.autodiff import pull_back, push_forward
from xla_linalg_backends.registry import common_library
from xla_linalg_backends.torch import BACKEND
from xla_linalg_backends.torch.operators import OPERATORS

from ..support import targets
from ..support.families import gaussian
from .cases import CASES, PLAIN, named, on_devices

BY_NAME = {operator.name: operator for operator in OPERATORS.values()}
WITHOUT_DERIVATIVE = (
    "geqrf",
    "schur",
    "ldl_factor",
    "triangular_root",
    "balancing",
    "balancing_beside",
    "balancing_least_norm",
    "schur_without_noise",
    "gap_weights",
    "complex_gap_weights",
    "normal_scales",
    "general_scales",
    "defect_check",
)


class FirstCalls(TorchDispatchMode):
    """Keeps the arguments of each operator's first call with each set of options and shapes."""

    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "xla_linalg":
            key = tuple(getattr(x, "shape", x) for x in args[:-1])
            self.arguments.setdefault(function.overloadpacket.__name__, {}).setdefault(key, args)
        return function(*args, **(kwargs or {}))


def first_calls(target):
    with FirstCalls() as seen:
        for case in CASES:
            case(*case.tensors(target, "complex128", False))
        for case in named(
            "norm-nuc",
            "det",
            "det-large",
            "slogdet-large",
            "solve-large",
            "logmh",
            "polar",
            "sqrtm",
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
        linalg.geqrf(x), linalg.ldl_factor(x), linalg.matrix_rank(x)
        BY_NAME["full_rank_lstsq"].call(x, x[..., :1], "")  # Under a mode, lstsq takes other steps.
        w = x[..., 0].real
        BY_NAME["funmh_learned"].call(x, x, w, x.real, w, True, "")  # So does funmh.
    return seen.arguments


@pytest.fixture(scope="module")
def calls_by_device():
    return {}


@pytest.fixture
def calls(target, calls_by_device, name):
    if target.device not in calls_by_device:
        calls_by_device[target.device] = first_calls(target)
    return list(calls_by_device[target.device][name].values())


@on_devices
@pytest.mark.parametrize("name", BY_NAME)
def test_opcheck(target, calls, name):
    arguments = [
        x.detach().clone().requires_grad_(x.is_complex() and name not in WITHOUT_DERIVATIVE)
        if isinstance(x, torch.Tensor)
        else x
        for x in calls[0]
    ]
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    # Tracing sees no route, and test_compile.py traces these operators in both directions.
    has_a_twin = name.startswith("full_svd") or name in ("left_ormqr", "complete_qr")
    has_a_twin |= name.startswith(("funmh_learned", "lyapunov_", "stein_", "balancing_"))
    is_traced_elsewhere = not target.on_gpu and (name in map(str, PLAIN) or has_a_twin)
    checks += ["test_aot_dispatch_dynamic"] * (target.has_kernels and not is_traced_elsewhere)
    results = torch.library.opcheck(BY_NAME[name].overload, arguments, test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}


def strict(x):
    return None if x is None else array_api_strict.asarray(x.numpy(force=True))


def assert_same(found, expected):
    """None stands for zero. A real operand takes the real part of its gradient."""
    for ours, theirs in zip_longest(found, expected):
        ours, theirs = (
            np.zeros(()) if x is None else np.from_dlpack(x) for x in (ours, strict(theirs))
        )
        np.testing.assert_allclose(
            ours if np.iscomplexobj(theirs) else ours.real, theirs, atol=1e-10, equal_nan=False
        )


@targets.only(["torch-cpu-simd"])
@pytest.mark.parametrize(
    "name", sorted(BY_NAME.keys() - {*WITHOUT_DERIVATIVE, "matrix_rank", "repeated_values"})
)
def test_a_derivative_needs_only_the_array_api(target, calls, name):
    """On array-api-strict, with no value read, it agrees with torch, which gradcheck checks."""
    operator, generator = BY_NAME[name], torch.Generator().manual_seed(0)
    operation, arity = operator.operation, len(operator.operation.cores)
    count = len(operation.outputs) - operation.derivative.residuals

    def varies(x):
        return x.is_floating_point() or x.is_complex()

    def random_like(x):
        return torch.randn(x.shape, dtype=x.dtype, generator=generator) if varies(x) else None

    for arguments in calls:
        operands = [x.detach().clone().requires_grad_(varies(x)) for x in arguments[:arity]]
        options, tangents = arguments[arity:-1], [*map(random_like, operands)]
        with forward_ad.dual_level():
            duals = [
                x if d is None else forward_ad.make_dual(x, d)
                for x, d in zip(operands, tangents, strict=True)
            ]
            results, pushed = zip(
                *map(forward_ad.unpack_dual, operator.call(*duals, *options, "")), strict=True
            )
        if name == "pinv_with_factors" and results[1].min() < 1e-10:
            continue  # It returns the singular values, and one of zero has no derivative.
        gradients = [*map(random_like, results[:count])]
        used = [(y, g) for y, g in zip(results, gradients, strict=False) if g is not None]
        sum((y * g.conj()).real.sum() for y, g in used).backward()

        arrays = [*map(strict, operands)]
        at = Point(
            operation,
            {i: arrays[i] for i in operation.derivative.saves_operands},
            [*map(strict, results[: len(operation.outputs)][: operation.derivative.saves_results])],
            options,
            [x.shape for x in arrays],
            [x.dtype for x in arrays],
            [*map(varies, operands)],
        )
        on = Algebra(common_library(name, arrays))
        assert not on.is_concrete(arrays[0])
        with np.errstate(all="ignore"):
            assert_same(push_forward(on, at, [*map(strict, tangents)]), pushed)
            assert_same(pull_back(on, at, [*map(strict, gradients)]), [x.grad for x in operands])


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
                renamed.cache_clear()
                list(pool.map(call, names))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("function", "order", "overload"),
    [
        (linalg.eigvals, 128, "default"),
        (linalg.eigvals, 129, "waiting"),
        (linalg.sqrtmh, 2048, "default"),
        (linalg.sqrtmh, 2049, "waiting"),
        (linalg.pinv, 2048, "default"),
        (linalg.pinv, 2049, "waiting"),
        (linalg.inv, 2049, "default"),
    ],
)
def test_a_call_that_may_wait_is_kept_out_of_cuda_graphs(function, order, overload):
    graph = make_fx(lambda x: function(x), tracing_mode="fake")(torch.empty(order, order)).graph
    (ours,) = (node.target for node in graph.nodes if "xla_linalg" in str(node.target))
    assert str(ours).endswith(overload)
    assert (torch.Tag.cudagraph_unsafe in ours.tags) == (overload == "waiting")
