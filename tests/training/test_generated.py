"""Up to 32x32, a composite or a backward pass is one generated kernel."""

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from xla_linalg import LinAlgError, errstate, explain, fuse, linalg
from xla_linalg_backends.core.ops.schur import shortcuts
from xla_linalg_backends.core.ops.spectral.generalized import SORT_PENCIL
from xla_linalg_backends.torch import BACKEND

from ..digits import test_exponential as digits
from ..fusion.reference import without_kernels
from ..kernels.calls import IdleLauncher
from ..support import targets
from ..support.calls import CALLS, ON_SCHUR_FORMS, Call, assert_close, directly, outputs
from ..support.devices import CARDS, H100
from ..support.families import DTYPES, gaussian, invertible, well_conditioned
from .cases import CASES, named, on_kernels

GENERATES = True
COMPOSITES = {"sqrtmh", "logmh", "expmh", "powmh", "polar", "nearest_rotation", "matrix_rank"}
COMPOSITES |= {"cholesky_inverse", "matrix_power", "eigh_generalized", "eigvalsh_generalized"}
COMPOSITES |= {"logm"}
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
LARGE_PENCILS = [("float32", 33), ("complex128", 100), ("float64", 181), ("float32", 190)]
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


@pytest.mark.parametrize(("dtype", "n"), [("complex64", 4), ("float32", 32)])
@pytest.mark.parametrize(
    "call", [x for x in CALLS if x.name in {*ON_SCHUR_FORMS} - {"schur", "logm"}], ids=str
)
def test_generated_kernels_take_what_an_iteration_declines(planned, monkeypatch, call, dtype, n):
    monkeypatch.setattr(BACKEND, "can_read", lambda x: False)
    monkeypatch.setattr(shortcuts, "_is_readable", lambda *_: False)
    call.on(directly, map(planned.put, call.arrays((5,), n, dtype)))
    expected = [f"fused_{call.name}_where_declined"]
    if (call.name, n) == ("solve_sylvester", 32):  # Its two Schur forms get a launch each.
        expected = ["fused_balancing_least_norm", "fused_balancing_units_beside"] * 2
        expected += [f"eig_{dtype}"] * 2 + ["fused_sylvester_with_factors_where_marked"]
    skipped = planned.launched[-1].source.body.split("if (warp::ballot(")[1].split("} else {")[0]
    assert "triangular_" in skipped
    assert launches(planned) == [f"iterate_{dtype}_{n}", *expected]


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
    + [(Call("matrix_exp", "s"), "float32", 17)],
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


@targets.only(["torch-cuda-kernels"])
@pytest.mark.parametrize(("n", "dtype"), [(24, "float32"), (32, "float32"), (28, "float64")])
def test_a_large_pencil_in_rolled_loops(target, n, dtype):
    x = gaussian((2, 37, n, n), dtype)
    a, b = x @ x.mT / n + np.eye(n, dtype=dtype)
    w, v = map(target.get, linalg.eigh_generalized(target.put(a), target.put(b)))
    assert "ROLLED(chunk" in target.launched[-1].source.body
    bound = 30 * n * np.finfo(dtype).eps
    np.testing.assert_allclose(v.mT @ b @ v - np.eye(n), 0, atol=bound)
    np.testing.assert_allclose(a @ v, b @ v * w[:, None], atol=bound)


def test_a_large_pencil_keeps_its_loops_rolled(planned):
    linalg.eigh_generalized(*torch.ones(2, 5, 24, 24))
    assert "ROLLED(chunk" in planned.launched[-1].source.body


def einsum(subscripts):
    return lambda library, *arrays: library.einsum(subscripts, *arrays)


def tensordot(axes):
    return lambda library, a, b: (
        torch.tensordot(a, b, axes) if library is torch else linalg.tensordot(a, b, axes=axes)
    )


def norm(order, axis=None):
    return lambda library, x: (
        torch.linalg.vector_norm(x, order, axis)
        if library is torch
        else linalg.vector_norm(x, axis=axis, ord=order)
    )


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (einsum("bi,bij,bj->b"), [(37, 3), (37, 3, 3), (37, 3)]),
        (einsum("...ij,jk,...lk->...il"), [(5, 7, 2, 3), (3, 3), (7, 2, 3)]),
        (einsum("bi,ij,bj->"), [(37, 3), (3, 2), (37, 2)]),
        (einsum("bii,b->bi"), [(37, 3, 3), (1,)]),
        (tensordot(2), [(37, 3, 2), (3, 2, 4)]),
        (tensordot(([2, 0], [1, 0])), [(37, 2, 3), (37, 3, 4)]),
        *((norm(order), [(37, 3, 2)]) for order in (4, 1, 0.5, -3, np.inf)),
        (norm(3, (0, 2)), [(37, 3, 2)]),
    ],
)
def test_a_backward_pass_across_the_batch_is_one_launch(target, function, shapes, dtype):
    tensors = [target.put(gaussian(x, dtype, k)).requires_grad_() for k, x in enumerate(shapes)]
    y, expected = function(linalg, *tensors), function(torch, *tensors)
    weights = target.put(gaussian(tuple(y.shape), target.get(y).dtype, 9))
    target.launched.clear()
    found = torch.autograd.grad(y, tensors, weights)
    assert len([x for x in launches(target) if not x.startswith("batch_sum")]) == 1
    assert steps_of([y]) == ["XlaLinalgCompositeBackward"]
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(found, torch.autograd.grad(expected, tensors, weights))


@targets.only(["torch-cpu-simd", "torch-host-kernels", "torch-cuda-kernels"])
@targets.repeats(lambda target, order: "host" in target and order != 3)
@pytest.mark.parametrize("order", [2, 3, 0.5, np.inf])
def test_the_gradient_of_a_long_norm_is_that_of_its_parts_at_any_scale(target, order):
    x = gaussian((40, 5), "float32") * np.float32([1, 0, 1e-42, 1e38, 1])
    x[:9, 4], x[9:11, 4] = 0, 7
    x = target.put(x).requires_grad_()

    def gradient():
        y = linalg.vector_norm(x, axis=0, ord=order)
        return torch.autograd.grad(y, x, torch.ones_like(y))[0], y.grad_fn.name()

    found, name = gradient()
    assert name == "XlaLinalgCompositeBackward"
    wide = x.detach().double().requires_grad_()
    (expected,) = torch.autograd.grad(torch.linalg.vector_norm(wide, order, 0).sum(), wide)
    torch.testing.assert_close(found, expected.nan_to_num().float(), rtol=1e-5, atol=0)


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


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [targets.parameter("torch-host-kernels", "float32", n) for n in (3, 17)]
    + [targets.parameter("torch-cpu-simd", "float32", 3)]
    + targets.collected(
        [
            targets.parameter("torch-cuda-kernels", x, n)
            for x in ("float32", "float64")
            for n in (12, 17, 32)
        ]
    ),
    indirect=["target"],
)
def test_each_entry_of_the_gradient_of_matrix_exp(target, dtype, n):
    a, weights, exact, peer_errors = digits.gradient_cases(dtype)
    x, weights = (target.put(np.pad(y, ((0, 0), (0, n - 3), (0, n - 3)))) for y in (a, weights))
    (gradient,) = torch.autograd.grad(linalg.matrix_exp(x.requires_grad_()), x, weights)
    assert launches(target)[-1] == "fused" + "_matrix_exp_backward" * (not target.is_simd)
    errors = digits.errors(target.get(gradient)[:, :3, :3], exact)
    digits.assert_within_a_digit(errors, peer_errors, dtype)


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [
        targets.parameter("torch-host-kernels", "float32", 17),
        *targets.collected([targets.parameter("torch-cuda-kernels", x, 32) for x in DTYPES]),
    ],
    indirect=["target"],
)
def test_the_gradient_of_a_large_logarithm(target, dtype, n):
    """The exponential undoes it. The second matrix fails, and the loss leaves it out."""
    a = well_conditioned((3, n, n), dtype) + invertible((3, n, n), dtype) / 16
    weights = gaussian(a.shape, dtype, 1)
    a[1] = weights[1] = 0
    x = target.put(a).requires_grad_()
    with errstate("nan"):
        y = linalg.logm(x)
    again = y.detach().nan_to_num().requires_grad_()
    (incoming,) = torch.autograd.grad(again.matrix_exp(), again, target.put(weights).to(y.dtype))
    (gradient,) = torch.autograd.grad(y, x, incoming)
    assert launches(target)[-1] == "fused_logm_backward"
    assert_close(target.get(gradient), weights)


THIN = {
    "pinv": (linalg.pinv, torch.linalg.pinv),
    "lstsq": (
        lambda a: linalg.lstsq(a, a[..., :1] ** 2)[0],
        lambda a: a.pinverse() @ a[..., :1] ** 2,
    ),
    "svdvals": (linalg.svdvals, torch.linalg.svdvals),
    "matrix_norm": (linalg.matrix_norm, torch.linalg.matrix_norm),
}


@pytest.mark.parametrize("name", THIN)
def test_the_backward_pass_of_a_thin_matrix_is_one_launch(planned, name):
    y = THIN[name][0](torch.ones(5, 100, 10, requires_grad=True))
    planned.launched.clear()
    y.backward(torch.ones_like(y))
    assert len(launches(planned)) == 1


@targets.only(["torch-cpu-simd", "torch-cuda-kernels"])
@pytest.mark.parametrize("shape", [(100, 10), (5, 70), (33, 31)], ids=str)
@pytest.mark.parametrize("name", THIN)
def test_the_gradient_of_a_thin_matrix(target, name, shape):
    x = target.put(gaussian((5, *shape), "float64")).requires_grad_()
    found, expected = (torch.autograd.grad(f(x).sin().sum(), x) for f in THIN[name])
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["svd", "eig", "lstsq"])
def test_a_heavy_backward_pass_keeps_its_loops_rolled(planned, name):
    (call,) = [x for x in CALLS if x.name == name][:1]
    arrays = [planned.put(x).requires_grad_() for x in call.arrays((5,), 32, "complex128")]
    results = [y for y in outputs(call.on(directly, arrays)) if y.requires_grad]
    torch.autograd.grad(results, arrays, [*map(torch.ones_like, results)])
    assert "ROLLED(chunk, 32) {" in planned.launched[-1].source.text("cuda")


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
            assert type(function(x).grad_fn).__name__ == "XlaLinalgCompositeBackward"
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


@pytest.mark.parametrize(
    ("target", "dtype", "n"),
    [
        targets.parameter("torch-host-kernels", "complex64", 35),
        *targets.collected([targets.parameter("torch-cuda-kernels", *x) for x in LARGE_PENCILS]),
    ],
    indirect=["target"],
)
def test_a_large_pencil_is_sorted_by_generated_code(target, dtype, n):
    """The second is in mixed units, and the upper triangles are not to be read."""
    a, b = (well_conditioned((3, n, n), dtype, seed) for seed in range(2))
    units = np.random.default_rng(0).permutation(np.geomspace(1e-3, 1e3, n))
    a[1] *= np.outer(units, units)
    order = np.tile(np.arange(n), (3, 1))
    order[1] = np.argsort(a[1].diagonal().real / b[1].diagonal().real)
    lower = [target.put(np.where(np.tri(n, dtype=bool), x, np.nan)) for x in (a, b)]
    *found, places = map(target.get, BACKEND.run(SORT_PENCIL, *lower)[0])
    assert launches(target) == ["fused_sort_pencil"] or n > 181
    np.testing.assert_array_equal(places, np.argsort(order))
    for y, x in zip(found, (a, b), strict=True):
        assert_close(y, np.stack([x[k][np.ix_(own, own)] for k, own in enumerate(order)]), ulps=1)


def test_a_new_batch_or_power_compiles_nothing(planned):
    for batch, power in [((5,), 0.3), ((2,), 0.7), ((7, 9), 0.45), ((1,), 0.6), ((), 0.2)]:
        x = torch.ones(*batch, 3, 3, requires_grad=True)
        linalg.powmh(x, power).backward(torch.ones_like(x))
    assert len(planned.launched) == 10
    assert len({launch.source for launch in planned.launched}) == 2


def test_a_batch_of_one_shares_an_operand_as_a_longer_one_does(planned):
    for count in (600, 1):
        a, b = (torch.ones(x, requires_grad=True) for x in ((4, 3), (count, 4, 2)))
        for y in (linalg.lstsq(a, b)[0], linalg.solve(a.mT @ a, b[:, 1:].clone())):
            y.backward(torch.ones_like(y))
    sources = [x.source for x in planned.launched if "fused" in x.source.entry]
    assert sources[: len(sources) // 2] == sources[len(sources) // 2 :]


def test_a_shared_matrix_is_not_factored_for_each_problem(planned):
    """In a short batch it is, since that takes less time than the launches of the parts."""
    for count in (9, 600):
        linalg.lstsq(torch.ones(2, 32, 32), torch.ones(count, 2, 32, 1), rtol=torch.ones(2))
        assert ("fused_lstsq" in launches(planned)) == (count == 9)


@on_kernels
def test_with_a_gradient_a_shared_matrix_is_factored_ahead_of_the_batch(target):
    shapes = (4, 3), (37, 4, 2)
    tensors = [target.put(gaussian(shape, "float64")).requires_grad_() for shape in shapes]

    def gradients():
        solution, residuals, _, values = linalg.lstsq(*tensors, rtol=0.6)
        return torch.autograd.grad(solution.sin().sum() + residuals.sum() + values.sum(), tensors)

    with errstate("nan"):
        found = gradients()
    expected = ["fused_lstsq_shared", "fused_lstsq", "fused_lstsq_backward", "batch_sum_float64"]
    assert launches(target) == expected
    with without_kernels():
        torch.testing.assert_close(found, gradients())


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


@targets.only(["torch-cpu-simd"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_gradient_of_pinv_may_meet_any_rank_in_one_batch(target, dtype):
    a = well_conditioned((40, 3, 3), dtype)
    a[1], a[2, :, 0], a[20, 2], a[21], a[22] = 0, 0, a[20, 1], a[21] * 1e-12, a[22] * 1e12
    a[39, 0] *= 1e-3
    x, cotangent = target.put(a).requires_grad_(), target.put(gaussian(a.shape, dtype))
    inverse = linalg.pinv(x)
    target.launched.clear()
    (found,) = torch.autograd.grad(inverse, x, cotangent)
    assert len(target.launched) == 1
    wide = x.to(torch.complex128 if x.is_complex() else torch.float64)
    (expected,) = torch.autograd.grad(torch.linalg.pinv(wide, rtol=1e-6), x, cotangent.to(wide))
    errors, sizes = (y.abs().amax((1, 2)) for y in (found - expected, expected))
    assert (errors <= 10_000 * torch.finfo(x.dtype).eps * sizes).all()
