"""Lets torch record a product of CPU tensors as its own, where no kernel of ours is quicker."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..core.operation import Composite, Operation
from ..core.ops.matmul import MATMUL
from ..core.ops.products import TENSORDOT, as_product
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Route, Runner, Shape
from ..cpu import library_calls
from ..cpu.routing import CpuKernels
from ..cpu.tuning import LONGEST_BLAS_SUM, LONGEST_TINY_SIDE
from . import BACKEND
from ._compat import direct_apply, saved_tensors_are_hooked
from .routines import LONGEST_THIN_SIDE


def torchs_function(
    operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
) -> Callable[..., Array] | None:
    if layouts[0].device != "cpu":
        return None
    if operation is MATMUL:
        return torch.matmul if _suits_torchs_product(problem, layouts) else None
    if not isinstance(operation, Composite) or not isinstance(BACKEND.kernels("cpu"), CpuKernels):
        return None
    function = library_calls.library_function("torch", operation, layouts, options)
    if function is None or operation.returns_view:
        return function
    # The backward pass sums along the other axes.
    drifts = operation is TENSORDOT and max(map(problem.sizes.__getitem__, "mn")) > LONGEST_BLAS_SUM
    is_slower = library_calls.kernels_are_quicker(operation, [x.shape for x in layouts], options)
    return None if drifts or is_slower else function


def _suits_torchs_product(problem: Problem, layouts: Sequence[Layout]) -> bool:
    """Its backward pass would copy a broadcast batch for each repeat, and let long sums drift.

    A lone matrix's gradient is one product, whose sums run over the whole batch. Unless that is
    thin, the BLAS adds them in blocks.
    """
    batches = [x.shape[:-2] for x in layouts]
    is_whole = all(batch in (problem.batch, ()) for batch in batches) and not problem.missing
    if not is_whole or any(0 in x.strides for x in layouts):
        return False
    route = BACKEND.planner.select(MATMUL, problem, layouts, ())
    is_blas = isinstance(route, Route) and route.name in ("lapack:matmul", "torch:matmul")
    sizes, count = problem.sizes, math.prod(problem.batch)
    sides = zip(layouts, "nm", strict=True)
    thin = [side for x, side in sides if len(x.shape) == 2 and min(x.shape) <= LONGEST_THIN_SIDE]
    sums = [count * sizes[side] for side in thin]
    return is_blas and max(*sizes.values(), *sums) <= LONGEST_BLAS_SUM


def is_quicker_by_parts(operation: Operation, problem: Problem, device: str) -> bool:
    """The BLAS multiplies long rows by one vector sooner than a program can load them."""
    if operation is not TENSORDOT or device != "cpu":
        return False
    suits = problem.sizes["n"] == 1 and problem.sizes["k"] > LONGEST_TINY_SIDE
    return suits and isinstance(BACKEND.kernels("cpu"), CpuKernels)


def tensordot_as_one_step(layouts: Sequence[Layout], axes: Any, usual: Runner) -> Runner:
    """Only its forward pass has a sum that could drift."""
    route = layouts[0].device == "cpu" and library_calls.long_tensordot(BACKEND, layouts, axes)
    if not route:
        return usual
    call = route.prepare(), as_product([x.shape for x in layouts], axes).matrices

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        if saved_tensors_are_hooked():
            return usual(arrays, with_codes)
        return (_apply(*arrays, call),), None

    return run


class XlaLinalgTensordot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Array, b: Array, call: tuple[Runner, tuple[Shape, Shape]]) -> Array:
        multiply, ctx.matrices = call
        ctx.save_for_backward(a, b)
        return multiply((a, b), False)[0][0].detach()  # Autograd forbids writing to a view.

    @staticmethod
    def backward(ctx: Any, g: Array) -> tuple[Array | None, ...]:
        (a, b), ((m, k), (_, n)) = ctx.saved_tensors, ctx.matrices
        g, ga, gb = g.reshape(m, n), None, None
        product = torch.mul if m == n == 1 else torch.mm
        if ctx.needs_input_grad[0]:
            ga = product(g, b.view(k, n).mH).view(a.shape)
        if ctx.needs_input_grad[1]:
            gb = product(g.mT, a.view(m, k).conj()).mT.reshape(b.shape)
        return ga, gb, None


_apply = direct_apply(XlaLinalgTensordot)


def by_torchs_function(function: Callable[..., Array], returns_view: bool, usual: Runner) -> Runner:
    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # A checkpoint may repeat the call under a mode, and needs the same graph.
        if saved_tensors_are_hooked():
            return usual(arrays, with_codes)
        with BACKEND.scope("cpu"):
            y = function(*arrays)
            return (y if returns_view else BACKEND.finish(y),), None

    return run
