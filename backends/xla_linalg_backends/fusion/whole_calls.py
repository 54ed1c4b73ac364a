"""Composites that a graph keeps as one call, because a kernel has a routine for the whole.

They have no derivative of their own, so a graph that needs one has their parts instead.
"""

from ..core.operation import Composite, Operation
from ..core.ops.lu.factors import LARGEST_FUSED
from ..core.shapes import Problem

_ROUTINES = ("lstsq", "lstsq_factors")
_LONGEST = 128  # rows or columns, if the other side is short


def is_one_routine(operation: Operation, problem: Problem) -> bool:
    fused = operation.fused if isinstance(operation, Composite) else None
    if fused is None or fused.routine not in _ROUTINES or problem.missing:
        return False
    shorter, longer = sorted(problem.sizes[letter] for letter in "mn")
    fits = 0 < shorter <= LARGEST_FUSED and longer <= _LONGEST
    return (
        fits
        and 0 < problem.sizes.get("k", 1) <= LARGEST_FUSED
        and len(problem.core_ranks) == len(fused.cores)
    )
