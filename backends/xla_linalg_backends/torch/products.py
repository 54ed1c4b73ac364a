"""Lets torch record a product of CPU tensors as its own, where no kernel of ours would serve."""

from collections.abc import Sequence

import torch

from ..core.ops.matmul import MATMUL
from ..core.shapes import Problem
from ..core.types import Array, Layout, Outcome, Route, Runner
from . import BACKEND
from ._compat import saved_tensors_are_hooked

_LONGEST_SUM = 8192


def suits_torchs_product(problem: Problem, layouts: Sequence[Layout]) -> bool:
    """Its backward pass would copy a broadcast operand for each repeat, and let long sums drift."""
    is_whole = all(x.shape[:-2] == problem.batch and len(x.shape) > 1 for x in layouts)
    if layouts[0].device != "cpu" or not is_whole or any(0 in x.strides for x in layouts):
        return False
    route = BACKEND.planner.select(MATMUL, problem, layouts, ())
    is_blas = isinstance(route, Route) and route.name in ("lapack:matmul", "torch:matmul")
    return is_blas and max(problem.sizes.values()) <= _LONGEST_SUM


def by_torchs_product(usual: Runner) -> Runner:
    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # A checkpoint may repeat the call under a mode, and needs the same graph.
        if saved_tensors_are_hooked():
            return usual(arrays, with_codes)
        with BACKEND.scope("cpu"):
            return (torch.matmul(*arrays).contiguous(),), None

    return run
