"""Lets torch record a product of CPU tensors as its own, where no kernel of ours is quicker."""

import math
from collections.abc import Callable, Sequence

import torch

from ..core.operation import Composite, Operation
from ..core.ops.matmul import MATMUL
from ..core.ops.products import TENSORDOT
from ..core.shapes import Problem
from ..core.types import Array, Layout, Options, Outcome, Route, Runner
from ..cpu import library_calls
from ..cpu.routing import CpuKernels
from ..cpu.tuning import LONGEST_BLAS_SUM
from . import BACKEND
from ._compat import saved_tensors_are_hooked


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

    A lone matrix's gradient is one product, whose sums run over the whole batch.
    """
    batches = [x.shape[:-2] for x in layouts]
    is_whole = all(batch in (problem.batch, ()) for batch in batches) and not problem.missing
    if not is_whole or any(0 in x.strides for x in layouts):
        return False
    route = BACKEND.planner.select(MATMUL, problem, layouts, ())
    is_blas = isinstance(route, Route) and route.name in ("lapack:matmul", "torch:matmul")
    sizes, count = problem.sizes, math.prod(problem.batch)
    sums = [count * sizes[side] for batch, side in zip(batches, "nm", strict=True) if not batch]
    return is_blas and max(*sizes.values(), *sums) <= LONGEST_BLAS_SUM


def by_torchs_function(function: Callable[..., Array], returns_view: bool, usual: Runner) -> Runner:
    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # A checkpoint may repeat the call under a mode, and needs the same graph.
        if saved_tensors_are_hooked():
            return usual(arrays, with_codes)
        with BACKEND.scope("cpu"):
            y = function(*arrays)
            return (y if returns_view else y.contiguous(),), None

    return run
