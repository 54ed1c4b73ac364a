"""Which axes of its operands a call treats independently, and where they stand in its results."""

from collections.abc import Sequence
from typing import Any

from ..operation import Operation
from ..ops.einsum import EINSUM, labelled
from ..ops.norms.norms import FALLIBLE_NORM, NORM, VECTOR_NORM
from ..ops.products import CROSS, OUTER, TENSORDOT, VECDOT, contracted_axes
from ..shapes import Problem, normalized_axes
from ..types import Axes, Shape

BatchAxes = dict[int, int]  # from an axis of one operand to that of the results


def batch_axes(
    operation: Operation, problem: Problem, shapes: Sequence[Shape], options: tuple[Any, ...]
) -> list[BatchAxes]:
    rank = len(problem.batch)
    if operation in (VECTOR_NORM, NORM, FALLIBLE_NORM):
        (shape,), (axes, keepdims, _) = shapes, options
        kept = [] if axes is None else _others(shape, normalized_axes(axes, shape))
        return [{axis: axis for axis in kept} if keepdims else _placed(kept, 0)]
    if operation in (TENSORDOT, OUTER):
        contracted = contracted_axes(shapes, options[0] if operation is TENSORDOT else 0)
        left, right = map(_others, shapes, contracted)
        return [_placed(left, 0), _placed(right, len(left))]
    if operation in (VECDOT, CROSS):
        free = [_others(shape, normalized_axes(options, shape)) for shape in shapes]
        if operation is VECDOT:
            return [_placed(axes, rank - len(axes)) for axes in free]
        return [{axis: axis + rank - len(axes) for axis in axes} for axes in free]
    if operation is EINSUM:
        terms, result = labelled(options[0], [*map(len, shapes)])
        free_labels = [x for x in result if all(term.count(x) < 2 for term in terms)]
        return [{t.index(x): result.index(x) for x in free_labels if x in t} for t in terms]
    counts = (len(shape) - core for shape, core in zip(shapes, problem.core_ranks, strict=True))
    return [_placed(range(count), rank - count) for count in counts]


def _others(shape: Shape, axes: Axes) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in axes]


def _placed(axes: Sequence[int], first: int) -> BatchAxes:
    return {axis: place for place, axis in enumerate(axes, first)}
