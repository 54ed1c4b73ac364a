"""Up to 32x32, a composite or a backward pass is one generated kernel."""

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from xla_linalg import LinAlgError, errstate, explain, fuse, linalg
from xla_linalg_backends.core.ops.schur import shortcuts
from xla_linalg_backends.torch import BACKEND

from ..support import targets
from ..support.calls import CALLS, ON_SCHUR_FORMS, Call, directly, outputs
from ..support.devices import CARDS
from ..support.families import invertible
from .launches import COMPOSITES, THIN, launches, steps_of

GENERATES = True
# These have no derivative, or are views, or are tested below.
OTHERS = {
    "geqrf",
    "schur",
    "ldl_factor",
    "matrix_rank",
    "diagonal",
    "matrix_transpose",
    "tensordot",
}
ON_A_BATCH = [x for x in CALLS if x.name not in OTHERS]
ON_A_BATCH += [Call("vector_norm", options={"axis": 2, "ord": order}) for order in (2, 3, np.inf)]
ON_A_BATCH += [Call("norm", options={"axis": (1, 2)})]
HEAVIEST = ("svd", "eig", "eigh", "lstsq", "orgqr", "trace", "matrix_exp", "logm")


@pytest.mark.parametrize("call", [x for x in CALLS if x.name in COMPOSITES], ids=str)
def test_a_composite_is_one_launch(planned, call):
    call.on(directly, map(planned.put, call.arrays((5,), 4, "complex64")))
    assert launches(planned) == [f"fused_{call.name}"]


@pytest.mark.parametrize(("dtype", "n"), [("complex64", 4), ("float32", 32)])
@pytest.mark.parametrize(
    "call", [x for x in CALLS if x.name in {*ON_SCHUR_FORMS} - {"schur", "logm"}], ids=str
)
def test_generated_kernels_take_what_an_iteration_declines(planned, monkeypatch, call, dtype, n):
    monkeypatch.setattr(BACKEND, "can_read", lambda x: False)
    monkeypatch.setattr(shortcuts, "_is_readable", lambda *_: False)
    call.on(directly, map(planned.put, call.arrays((5,), n, dtype)))
    expected = [f"fused_{call.name}_where_declined"]
    if n == 32:  # Its Schur forms get a launch each.
        first, last = (f"fused_{call.name}_{x}_where_declined" for x in ("balancing", "with_forms"))
        expected = [first, *[f"eig_{dtype}"] * (1 + (call.name == "solve_sylvester")), last]
        assert "if (warp::ballot(" in planned.launched[1].source.body
    skipped = planned.launched[-1].source.body.split("if (warp::ballot(")[1].split("} else {")[0]
    assert "triangular_" in skipped
    assert launches(planned) == [f"iterate_{dtype}_{n}", *expected]


@pytest.mark.parametrize(
    ("call", "dtype", "n"),
    [(x, "complex64", 4) for x in ON_A_BATCH]
    + [(x, "complex128", 32) for x in ON_A_BATCH if x.name in HEAVIEST]
    + [(Call("matrix_exp", "s"), "float32", 17), (Call("solve_sylvester", "pha"), "float32", 32)],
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


def test_the_parameters_of_a_function_add_no_launch_of_ours(planned):
    x, power = (torch.ones(shape, requires_grad=True) for shape in [(5, 4, 4), ()])
    y = linalg.funmh(x, lambda w: w**power)
    planned.launched.clear()
    torch.autograd.grad(y, (x, power), torch.ones_like(y))
    assert launches(planned) == ["fused_funmh_backward"]


@pytest.mark.parametrize("name", THIN)
def test_the_backward_pass_of_a_thin_matrix_is_one_launch(planned, name):
    y = THIN[name][0](torch.ones(5, 100, 10, requires_grad=True))
    planned.launched.clear()
    y.backward(torch.ones_like(y))
    assert len(launches(planned)) == 1


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("forward", ["nan", "raise", "counting"])
@pytest.mark.parametrize("backward", ["nan", "raise", "counting"])
def test_a_checkpoint_has_one_node_in_any_mode(target, forward, backward):
    def within(mode):
        return FlopCounterMode(display=False) if mode == "counting" else errstate(mode)

    x = target.put(invertible((37, 3, 3), "float64")).requires_grad_()
    with within(forward):
        y = checkpoint(linalg.matrix_power, x, -2, use_reentrant=False)
    assert steps_of([y]) == ["XlaLinalgCompositeBackward"]
    with within(backward):
        found = torch.autograd.grad(y.sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad(x.matrix_power(-2).sum(), x))
    with pytest.raises(LinAlgError, match=r"matrix_power: .* singular"), errstate("raise"):
        checkpoint(linalg.matrix_power, 0 * x, -2, use_reentrant=False)


@pytest.mark.parametrize("card", ["H100", "RTX 4090"])
@pytest.mark.parametrize("name", ["eigh", "svd", "eig", "polar", "matrix_exp"])
def test_an_iteration_fuses_at_the_largest_size(planned, card, name):
    BACKEND.kernels("cpu").launcher.device = CARDS[card]
    x = torch.zeros(5, 32, 32, dtype=torch.complex128)
    plan = explain(fuse(lambda x: getattr(linalg, name)(2 * x)), x)
    assert (plan.kernels, plan.splits) == (1, ())


@pytest.mark.parametrize("n", [24, 32])
def test_a_large_pencil_keeps_its_loops_rolled(planned, n):
    linalg.eigh_generalized(*torch.ones(2, 5, n, n))
    assert "ROLLED(chunk" in planned.launched[-1].source.body


@pytest.mark.parametrize("name", ["svd", "eig", "lstsq"])
def test_a_heavy_backward_pass_keeps_its_loops_rolled(planned, name):
    (call,) = [x for x in CALLS if x.name == name][:1]
    arrays = [planned.put(x).requires_grad_() for x in call.arrays((5,), 32, "complex128")]
    results = [y for y in outputs(call.on(directly, arrays)) if y.requires_grad]
    torch.autograd.grad(results, arrays, [*map(torch.ones_like, results)])
    assert "ROLLED(chunk, 32) {" in planned.launched[-1].source.text("cuda")


def test_a_new_batch_or_power_compiles_nothing(planned):
    for batch, power in [((5,), 0.3), ((2,), 0.7), ((7, 9), 0.45), ((1,), 0.6), ((), 0.2)]:
        x = torch.ones(*batch, 3, 3, requires_grad=True)
        linalg.powmh(x, power).backward(torch.ones_like(x))
    assert len(planned.launched) == 10
    assert len({launch.source for launch in planned.launched}) == 2
