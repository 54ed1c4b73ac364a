"""The strides by which a kernel reaches an array."""

from collections.abc import Sequence
from typing import NamedTuple

from ..core.types import Layout, Shape, dense_strides
from .part import Access


class Strided(NamedTuple):
    """An array as a kernel sees it. Strides count elements."""

    layout: Layout
    batch_strides: Shape
    core: Shape
    core_strides: Shape


def strided(access: Access, layout: Layout, batch_rank: int) -> Strided:
    batch_strides = [0] * batch_rank
    core, core_strides = [], []
    for factors, stride in zip(access.axes, layout.strides, strict=True):
        steps = dense_strides(tuple(extent for extent, _ in factors))
        for (extent, batch_axis), step in zip(factors, steps, strict=True):
            if batch_axis is None:
                core.append(extent)
                core_strides.append(step * stride)
            else:
                batch_strides[batch_axis] = step * stride
    extents, (strides,) = merged(core, [core_strides])
    return Strided(layout, tuple(batch_strides), extents, strides)


def merged(extents: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Shape, list[Shape]]:
    """Merge the axes along which every array continues evenly. At least one axis remains."""
    axes: list[tuple[int, Shape]] = []
    for extent, *own in zip(extents, *strides, strict=True):
        continues = bool(axes) and axes[-1][1] == tuple(stride * extent for stride in own)
        axes.append((extent * (axes.pop()[0] if continues else 1), tuple(own)))
    axes = axes or [(1, (1,) * len(strides))]
    return tuple(extent for extent, _ in axes), [*zip(*(own for _, own in axes), strict=True)]
