"""Up to 32x32, a composite or a backward pass is one generated kernel."""

import numpy as np
import pytest
import torch

from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.torch import BACKEND

from ..fusion.reference import without_kernels
from ..kernels.calls import IdleLauncher
from ..support import targets
from ..support.calls import CALLS, Call, assert_close, directly, outputs
from ..support.devices import CARDS, H100
from ..support.families import gaussian, invertible
from .cases import CASES, named, on_kernels

GENERATES = True
COMPOSITES = {"sqrtmh", "logmh", "expmh", "powmh", "polar", "nearest_rotation", "matrix_rank"}
COMPOSITES |= {"cholesky_inverse", "matrix_power", "eigh_generalized", "eigvalsh_generalized"}
# These have no derivative, or are views, or are the library's products.
OTHERS = {"geqrf", "matrix_rank", "diagonal", "matrix_transpose", "tensordot"}
# A norm of a whole batch is a reduction across it.
ON_A_BATCH = [x for x in CALLS if x.name not in OTHERS and str(x) not in ("norm", "vector_norm")]
ON_A_BATCH += [Call("vector_norm", options={"axis": 2, "ord": order}) for order in (2, 3, np.inf)]
ON_A_BATCH += [Call("norm", options={"axis": (1, 2)})]
HEAVIEST = ("svd", "eig", "eigh", "lstsq", "orgqr", "trace")
WITHOUT_LAUNCH = (
    "AccumulateGrad",
    "Permute",
    "Squeeze",
    "Unsqueeze",
    "View",
    "Transpose",
    "Reshape",
    "Clone",
)


@pytest.fixture
def planned(monkeypatch):
    """A target whose launches build and run nothing."""
    launcher = IdleLauncher()
    launcher.name, launcher.device = "idle", H100
    with targets.activated("torch-host-kernels", monkeypatch, launcher) as target, errstate("nan"):
        yield target


def launches(target):
    entries = [launch.source.entry.removeprefix("xla_linalg_") for launch in target.launched]
    target.launched.clear()
    return entries


@pytest.mark.parametrize("call", [x for x in CALLS if x.name in COMPOSITES], ids=str)
def test_a_composite_is_one_launch(planned, call):
    call.on(directly, map(planned.put, call.arrays((5,), 4, "complex64")))
    assert launches(planned) == [f"fused_{call.name}"]


def steps_of(results):
    """Return the names of the nodes of autograd that launch something."""
    nodes, pending = set(), [y.grad_fn for y in results]
    while pending:
        nodes.add(node := pending.pop())
        pending += [earlier for earlier, _ in node.next_functions if earlier]
    return [node.name() for node in nodes if not any(x in node.name() for x in WITHOUT_LAUNCH)]


@pytest.mark.parametrize(
    ("call", "dtype", "n"),
    [(x, "complex64", 4) for x in ON_A_BATCH]
    + [(x, "complex128", 32) for x in ON_A_BATCH if x.name in HEAVIEST]
    + [(Call("matrix_exp", "s"), "float32", 16)],
    ids=str,
)
def test_a_backward_pass_is_one_launch(planned, call, dtype, n):
    arrays = [planned.put(x).requires_grad_() for x in call.arrays((5,), n, dtype)]
    results = [y for y in outputs(call.on(directly, arrays)) if y.requires_grad]
    # That of funmh also has the nodes of f, which get no gradient.
    assert len(steps_of(results)) == 1 or call.name == "funmh"
    planned.launched.clear()
    torch.autograd.grad(results, arrays, [*map(torch.ones_like, results)])
    (entry,) = [x for x in launches(planned) if not x.startswith("batch_sum")]
    assert entry.endswith("_backward")


@pytest.mark.parametrize("card", ["H100", "RTX 4090"])
@pytest.mark.parametrize("name", ["eigh", "svd", "eig", "polar", "matrix_exp"])
def test_an_iteration_fuses_at_the_largest_size(planned, card, name):
    BACKEND.kernels("cpu").launcher.device = CARDS[card]
    x = torch.zeros(5, 32, 32, dtype=torch.complex128)
    plan = explain(fuse(lambda x: getattr(linalg, name)(2 * x)), x)
    assert (plan.kernels, plan.splits) == (1, ())


@on_kernels
def test_a_composite_has_higher_derivatives(target):
    """The first composite saves its operand, and the second does not need to."""
    (x,) = named("trace")[0].tensors(target, "float64")
    with errstate("nan"):
        for function in (linalg.matrix_norm, linalg.trace):
            assert function(x).grad_fn.name() == "XlaLinalgCompositeBackward"
            assert torch.autograd.gradcheck(function, x, fast_mode=True, check_batched_grad=True)
            assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


@on_kernels
@pytest.mark.parametrize("call", [x for x in CALLS if x.name in COMPOSITES], ids=str)
def test_a_composite_agrees_with_its_parts(target, call):
    arrays = [*map(target.put, call.arrays((37,), 4, "complex64"))]
    found = outputs(call.on(directly, arrays))
    assert launches(target) == [f"fused_{call.name}"]
    with without_kernels():
        expected = outputs(call.on(directly, arrays))
    if call.name == "eigh_generalized":  # Each vector has a phase of its own.
        found, expected = ((w, v.abs()) for w, v in (found, expected))
    for y, reference in zip(map(target.get, found), map(target.get, expected), strict=True):
        np.testing.assert_allclose(y, reference, 0, 1e-4 * abs(reference).max(), strict=True)


def test_a_new_batch_or_power_compiles_nothing(planned):
    for batch, power in [((5,), 0.3), ((2,), 0.7), ((7, 9), 0.45)]:
        x = torch.ones(*batch, 3, 3, requires_grad=True)
        linalg.powmh(x, power).backward(torch.ones_like(x))
    assert len(planned.launched) == 6
    assert len({launch.source for launch in planned.launched}) == 2


def test_a_shared_matrix_is_not_factored_for_each_problem(planned):
    a, b = torch.ones(2, 4, 4), torch.ones(9, 2, 4, 1)
    linalg.lstsq(a, b, rtol=torch.ones(2))
    assert "fused_lstsq" not in launches(planned)


@pytest.mark.parametrize(
    ("target", "case"),
    [targets.parameter("torch-host-kernels", x) for x in named("svd", "logmh", "polar", "funmh")]
    + targets.collected([targets.parameter("torch-cuda-kernels", x) for x in CASES]),
    indirect=["target"],
    ids=str,
)
def test_it_agrees_with_the_rule(target, case):
    def gradients():
        tensors = case.tensors(target, "float64")
        return [*map(target.get, torch.autograd.grad(case.loss(*tensors), tensors))]

    with errstate("nan"):
        found = gradients()
    with without_kernels():
        for g, expected in zip(found, gradients(), strict=True):
            np.testing.assert_allclose(g, expected, 1e-9, 1e-10, strict=True)


@on_kernels
@pytest.mark.parametrize(
    ("a", "b", "is_generated"),
    [
        ((), (37,), True),
        ((5, 1), (5, 7), True),
        ((7,), (5, 7), True),
        ((5, 1), (7,), False),  # Neither sum lies within the other.
    ],
    ids=str,
)
def test_the_gradient_of_a_shared_operand_is_summed(target, a, b, is_generated):
    shapes = (*a, 2, 3), (*b, 3, 3)
    tensors = [target.put(gaussian(shape, "float64")).requires_grad_() for shape in shapes]
    y = linalg.matmul(*tensors)
    weights = target.put(gaussian(tuple(y.shape), "float64", 1))
    found = torch.autograd.grad(y, tensors, weights)
    assert ("fused_matmul_backward" in launches(target)) == is_generated
    torch.testing.assert_close(found, torch.autograd.grad(torch.matmul(*tensors), tensors, weights))


@on_kernels
@pytest.mark.parametrize(
    ("dtype", "n", "with_log"),
    [("complex64", 4, True), ("float64", 13, True), ("float32", 3, False)],
)
def test_a_failed_matrix_that_the_loss_leaves_out_gets_zero(target, dtype, n, with_log):
    a, weights = invertible((35, n, n), dtype), gaussian((35, n, n), dtype, seed=1)
    logs = gaussian(35, a.real.dtype)
    a[5], weights[5], logs[5] = 0, 0, 0
    weights[6] = 0
    x = target.put(a).requires_grad_()
    with errstate("nan"):
        results = linalg.inv_slogdet(x)[::2] if with_log else [linalg.inv(x)]
    incoming = [target.put(weights).mH, target.put(logs)][: len(results)]
    target.launched.clear()
    (generated,) = torch.autograd.grad(results, x, incoming, retain_graph=True)
    assert launches(target) == ["fused_inv_slogdet_backward" if with_log else "fused_inv_backward"]
    with without_kernels():
        (by_parts,) = torch.autograd.grad(results, x, incoming, create_graph=True)
    assert by_parts.requires_grad
    assert_close(target.get(generated), target.get(by_parts))
    np.testing.assert_array_equal(target.get(generated[5]), 0)
