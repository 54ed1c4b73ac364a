"""What the CPU fuses, which is all that a GPU does, and where it declines to."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from xla_linalg import errstate, explain, fuse, linalg
from xla_linalg_backends.core.operation import DECLARED, only_as_kernel
from xla_linalg_backends.core.shapes import Cores
from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cpu.fused import coverage as cpu_coverage
from xla_linalg_backends.cuda.fused import coverage as gpu_coverage
from xla_linalg_backends.fusion import graph as ir
from xla_linalg_backends.fusion.evaluate import Evaluator

from ..fusion.reference import without_kernels
from ..support import targets
from ..support.calls import outputs
from ..support.families import gaussian, well_conditioned
from .passes import EACH_SET, on_one_set, on_torch, passes

TARGETS = EACH_SET
GENERATES = True
ONLY_ABOVE_32 = (
    "lu_inverse",
    "lu_det",
    "lu_slogdet",
)  # No device lowers a smaller matrix to these.


@on_one_set
@pytest.mark.parametrize("shape", [(2, 40, 36), (3, 200, 5)])
def test_a_large_composite_stays_one_call(target, shape):
    def function(a):
        others = (linalg.pinv(a), linalg.matrix_rank(a)) if min(shape[1:]) > 32 else ()
        return *linalg.lstsq(a, a[..., :2]), *others

    a, fused = gaussian(shape, "float64"), fuse(function)
    for found, expected in zip(fused(a), function(a), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert "fused" not in explain(fused, a).route
    a[1, 0, 0] = np.nan
    with errstate("nan"):
        for found, expected in zip(fused(a), function(a), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda a: linalg.eigvalsh(a @ a) * 2, (1, 32, 32), "lanes idle"),
        (lambda a: linalg.eigvalsh(a + a) * 2, (3, 200, 200), "large matrices"),
        (lambda a: linalg.matrix_norm(linalg.inv(a)), (40, 40), "large matrices"),
        (lambda a: linalg.inv(a), (9000, 4, 4), "too little"),
        (lambda a: linalg.inv(a) * 2, (9000, 4, 4), "too little"),
        (lambda a: linalg.eigvalsh(a @ a) * 2, (64, 32, 32), ""),
        (lambda a: linalg.eigvalsh(a @ a) * 2, (4, 4), ""),
    ],
)
def test_it_declines_where_the_ordinary_calls_are_quicker(function, shape, reason):
    a = well_conditioned(shape, "float32")
    plan = explain(fuse(function), a)
    assert (plan.route == f"{extension.instruction_sets()[0]}:fused") == (not reason)
    assert reason in plan.reason
    x = torch.tensor(a, requires_grad=True)
    found, expected = (
        (y := f(x), *torch.autograd.grad(y.sum(), x)) for f in (fuse(function), function)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@dataclass
class Parts:
    view: object
    named: dict


def test_a_declined_function_runs_as_written_and_its_results_are_their_own(monkeypatch):
    def function(a):
        y = np.linalg.inv(a) * 1e38
        return Parts(a[:1], {"same": a, "twice": [y, y], "transposed": y.mT}), 3

    a, fused = np.eye(40, dtype="float32") / 8, fuse(function)
    with monkeypatch.context() as patch:
        patch.setattr(Evaluator, "__call__", None)
        for _ in range(2):
            parts, number = fused(a)
            arrays = [a, parts.view, *parts.named["twice"], parts.named["transposed"]]
            assert (parts.named["same"] is a, number) == (True, 3)
            assert all(x.flags.c_contiguous for x in arrays)
            assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    a[0] = 0
    with pytest.raises(np.linalg.LinAlgError):
        fused(a)
    with errstate("nan"):
        assert np.isnan(fused(a)[0].named["transposed"]).all()


def test_a_declined_function_keeps_the_exact_rule_for_repeated_values():
    def exponential(a):
        values, vectors = linalg.eigh(a)
        return (vectors * values.exp()[..., None, :]) @ vectors.mT

    x, fused = torch.zeros(2, 90, 90, dtype=torch.float64, requires_grad=True), fuse(exponential)
    assert "ordinary call" in explain(fused, x).reason
    torch.testing.assert_close(torch.autograd.grad(fused(x).sum(), x)[0], torch.ones_like(x))


@on_one_set
def test_it_fuses_the_shapes_and_dtypes_that_a_gpu_does(target):
    def function(a, b, counts):
        wide = linalg.solve(a, b), linalg.solve_triangular(a, b, upper=True)
        return *wide, linalg.svdvals(b), np.reciprocal(counts)

    a, b = well_conditioned((20, 12, 12), "float64"), gaussian((20, 12, 100), "float64")
    arrays = a + 9 * np.eye(12), b, np.arange(-19, 21, 2)
    found = fuse(function)(*arrays)
    assert len(passes(target)) == 1
    for y, expected in zip(found, function(*arrays), strict=True):
        np.testing.assert_allclose(y, expected, 1e-12, 1e-13, strict=True)


@pytest.mark.parametrize(("shape", "is_generated"), [((70, 3, 3), True), ((2, 17, 17), False)])
@pytest.mark.parametrize("function", [linalg.sqrtmh, linalg.matrix_exp])
def test_a_composite_of_small_matrices_is_one_pass_each_way(
    monkeypatch, function, shape, is_generated
):
    def results():
        y = function(x)
        return y, *torch.autograd.grad((y * y.detach()).sum(), x)

    x, launched = torch.tensor(well_conditioned(shape, "float64"), requires_grad=True), []
    with without_kernels():
        expected = results()
    targets.record_simd_calls(monkeypatch, launched)
    torch.testing.assert_close(results(), expected)
    kinds = [isinstance(x, targets.Pass) for x in launched]
    assert kinds == [True, True] if is_generated else not any(kinds)


@on_torch
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (linalg.qr, [(70, 40, 3)]),
        (linalg.qr_pivoted, [(70, 3, 40)]),
        (fuse(lambda x: linalg.cond(x).log()), [(70, 40, 3)]),
        (linalg.ormqr, [(4, 3), (3,), (5000, 4, 2)]),
        (linalg.ormqr, [(70, 1, 4, 3), (70, 1, 3), (70, 130, 4, 2)]),
    ],
    ids=["thin", "pivoted", "fused", "shared", "shared-by-rows"],
)
def test_a_backward_pass_with_a_thin_or_a_shared_matrix_is_one_pass(target, function, shapes):
    def gradients():
        y = outputs(function(*tensors))[0]
        target.launched.clear()
        return torch.autograd.grad(y, tensors, y.detach().sin())

    tensors = [torch.tensor(gaussian(x, "float64") / 2, requires_grad=True) for x in shapes]
    found = gradients()
    assert len(passes(target)) == 1
    with without_kernels():
        torch.testing.assert_close(found, gradients())


@on_one_set
@pytest.mark.parametrize("batch", [(70,), ()], ids=["batched", "shared"])
def test_many_small_least_squares_are_one_pass(target, batch):
    a, b = gaussian((*batch, 5, 3), "float64"), gaussian((70, 5, 2), "float64")
    found = linalg.lstsq(a, b)[0]
    assert len(passes(target)) == 1
    np.testing.assert_allclose(found, np.linalg.pinv(a) @ b, 0, 1e-12, strict=True)


def calls_on_one_problem(m, n, k, dtype):
    """Yield a node for each operation that may be a routine, and takes these sizes."""
    sizes = {"m": m, "n": n, "k": k, "e": n - 1, "t": min(m, n)}
    for operation in [*DECLARED.values()]:
        is_traced = operation.outputs and operation.portable is not only_as_kernel
        if is_traced and isinstance(operation.shapes, Cores):
            cores = (getattr(operation, "fused", None) or operation).cores  # with no tolerance
            shapes = [tuple(sizes.get(axis, n) for axis in core) for core in cores]
            operands = [ir.array_input(place, x, dtype) for place, x in enumerate(shapes)]
            with suppress(ValueError):
                yield ir.call(operation, operands, (True,) * 3)


def test_the_cpu_has_each_routine_that_a_gpu_has():
    """A graph is divided by what its device refuses, so the CPU needs no more passes for it."""
    sizes = [(3, 3, 1), (16, 16, 130), (32, 32, 32), (128, 32, 2), (7, 200, 2)]
    routines = {*ONLY_ABOVE_32}
    for own, dtype in itertools.product(sizes, ("float32", "complex128")):
        for node in calls_on_one_problem(*own, dtype):
            if not (gpu_coverage.why_not(node) or node.name in ONLY_ABOVE_32):
                assert not cpu_coverage.why_not(node), (node.name, own)
                routines.add(gpu_coverage.routine_name(node))
    assert routines == {"matmul", *gpu_coverage._IN_REGISTERS, *gpu_coverage._IN_MEMORY}
