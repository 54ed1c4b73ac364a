"""The strides of a call's operands, over as few batch axes as will do."""

from collections.abc import Sequence
from typing import NamedTuple

from ..operation import Primitive
from ..shapes import Problem
from ..types import Layout, Shape


class Operand(NamedTuple):
    batch_strides: Shape
    shape: Shape  # of one matrix
    strides: Shape


def batched(
    primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
) -> tuple[Shape, list[Operand]]:
    """Return the extents of the batch axes, and each operand as a matrix over them."""
    cores = zip(layouts, primitive.cores, strict=True)
    return merge_axes(problem.batch, [_operand(layout, core, problem) for layout, core in cores])


def _operand(layout: Layout, core: str, problem: Problem) -> Operand:
    strides = [
        stride * (extent != 1) for extent, stride in zip(layout.shape, layout.strides, strict=True)
    ]
    shape = tuple(problem.sizes[axis] for axis in core)
    if len(core) == 1:  # A batch of vectors, which kernels read as rows.
        strides.insert(-1, 0)
        shape = (1, *shape)
    elif len(strides) == 1:
        strides.insert(core[1] in problem.missing, 0)
    padding = (0,) * (len(problem.batch) + 2 - len(strides))
    return Operand(padding + tuple(strides[:-2]), shape, tuple(strides[-2:]))


def merge_axes(batch: Shape, operands: Sequence[Operand]) -> tuple[Shape, list[Operand]]:
    """Each batch axis costs a kernel a division, and each number of them a kernel of its own."""
    axes: list[tuple[int, Shape]] = []
    for extent, *strides in zip(batch, *(x.batch_strides for x in operands), strict=True):
        if extent == 1:
            continue
        continues_last = bool(axes) and axes[-1][1] == tuple(stride * extent for stride in strides)
        axes.append((extent * (axes.pop()[0] if continues_last else 1), tuple(strides)))
    axes = axes or [(1, (0,) * len(operands))]
    return tuple(extent for extent, _ in axes), [
        x._replace(batch_strides=tuple(strides[position] for _, strides in axes))
        for position, x in enumerate(operands)
    ]
