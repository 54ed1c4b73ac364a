"""Composites that a graph keeps as one call, since the whole has a routine or is quicker.

They have no derivative of their own, so a graph that needs one has their parts instead.
"""

from ..core.operation import Composite, Operation
from ..core.ops.exponential import FRECHET
from ..core.ops.lu.factors import LARGEST_FUSED
from ..core.ops.schur.functions import LOGARITHM_ALONG
from ..core.ops.spectral.subset import SubsetCores
from ..core.shapes import Problem

_ROUTINES = ("lstsq", "lstsq_factors")
_BY_SVD = ("pinv", "matrix_rank")
_LONGEST = 128  # rows or columns, if the other side is short


def _is_least_squares(operation: Operation, problem: Problem) -> bool:
    fused = operation.fused if isinstance(operation, Composite) else None
    if fused is None or fused.routine not in _ROUTINES or problem.missing:
        return False
    return len(problem.core_ranks) == len(fused.cores)


def is_quicker_whole(operation: Operation, problem: Problem, device: str) -> bool:
    """On a CPU an ordinary call skips the care that no matrix needs, and its parts could not."""
    if isinstance(operation.shapes, SubsetCores):  # Its parts would find all the eigenvalues.
        return problem.sizes["n"] > LARGEST_FUSED and bool(operation.outputs)
    if device != "cpu":
        return False
    sizes = problem.sizes.values()
    if isinstance(operation, Composite) and operation.shortcut and operation.outputs:
        return min(sizes) > 0 and max(sizes) > LARGEST_FUSED
    if _is_least_squares(operation, problem):
        return min(sizes) > 0 and max(sizes) > LARGEST_FUSED
    is_plain = isinstance(operation, Composite) and operation.outputs and problem.core_ranks == (2,)
    return bool(is_plain) and operation.name in _BY_SVD and min(sizes) > LARGEST_FUSED


def is_one_routine(operation: Operation, problem: Problem) -> bool:
    if operation is FRECHET:
        return 0 < problem.sizes["n"] <= LARGEST_FUSED
    if operation is LOGARITHM_ALONG:  # Its parts have twice the order.
        return LARGEST_FUSED // 2 < problem.sizes["n"] <= LARGEST_FUSED
    if not _is_least_squares(operation, problem):
        return False
    shorter, longer = sorted(problem.sizes[letter] for letter in "mn")
    fits = 0 < shorter <= LARGEST_FUSED and longer <= _LONGEST
    return fits and 0 < problem.sizes.get("k", 1) <= LARGEST_FUSED
