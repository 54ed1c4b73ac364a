"""JAX's gathers and scatters within one small problem, as nodes of a graph.

Each takes `known`, which gives a node's values if they are constants.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.types import Shape
from ...fusion import graph as ir
from ...fusion.graph import Node
from ...fusion.indexing import inverse
from ...fusion.loops import LARGEST_MATRIX
from .primitives import Rule, apply, require, with_axes_last

Known = Callable[[Node], NDArray[Any] | None]

_MOST_RUNS = 64


def _picked(x: Node, places: Sequence[int]) -> Node:
    """Take constant places along the last axis, as few slices."""
    runs = [range(places[0], places[0] + 1)]
    for place in places[1:]:
        last = runs[-1]
        step = place - last[-1]
        if step and (len(last) == 1 or step == last.step):
            runs[-1] = range(last.start, place + step, step)
        else:
            runs.append(range(place, place + 1))
    require(len(runs) <= _MOST_RUNS)
    return ir.concat([ir.slice_axis(x, x.ndim - 1, run) for run in runs], x.ndim - 1)


def _places(
    shape: Shape, window: Shape, indexed: Sequence[int], starts: NDArray[Any] | None
) -> tuple[list[int], list[int]]:
    """Return the axes that windows do not span, and the entries among those of each in turn."""
    require(starts is not None)
    assert starts is not None
    axes = [k for k, extent in enumerate(shape) if k in indexed or window[k] != extent]
    corners = np.zeros((math.prod(starts.shape[:-1]), len(shape)), int)
    corners[:, [*indexed]] = starts.reshape(len(corners), -1)
    require(axes and (corners >= 0).all() and (corners + window <= shape).all())
    require(len(corners) * math.prod(window[k] for k in axes) <= LARGEST_MATRIX**2)
    offsets = np.indices([window[k] for k in axes]).reshape(len(axes), 1, -1)
    entries = corners.T[axes, :, None] + offsets
    return axes, np.ravel_multi_index(tuple(entries), [shape[k] for k in axes]).ravel().tolist()


def _window_order(
    rank: int, window_places: Sequence[int], window_axes: Sequence[int], axes: Sequence[int]
) -> tuple[int, ...]:
    """Order the axes of an array of windows: those spanned, those that count windows, the rest."""
    own = dict(zip(window_places, window_axes, strict=True))
    counting = [k for k in range(rank) if k not in own]
    return (*(k for k in own if own[k] not in axes), *counting, *(k for k in own if own[k] in axes))


def _gather(
    known: Known, x: Node, starts: Node, *, dimension_numbers: Any, slice_sizes: Shape, **mode: Any
) -> Node:
    numbers, values = dimension_numbers, known(starts)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(x.ndim) if axis not in dropped]
    extents, counts = dict(zip(numbers.offset_dims, kept, strict=True)), iter(starts.shape[:-1])
    rank = len(kept) + starts.ndim - 1
    shape = [slice_sizes[extents[k]] if k in extents else next(counts) for k in range(rank)]
    if values is None or numbers.operand_batching_dims:
        found, order = _taken(
            x, starts, numbers, slice_sizes, rank, mode["mode"], mode["fill_value"]
        )
    else:
        axes, places = _places(x.shape, slice_sizes, numbers.start_index_map, values)
        found = _picked(with_axes_last(x, axes)[0], places)
        order = _window_order(rank, numbers.offset_dims, kept, axes)
    return ir.permute(ir.reshape(found, tuple(shape[k] for k in order)), inverse(order))


def _taken(
    x: Node, starts: Node, numbers: Any, window: Shape, rank: int, mode: Any, fill: Any
) -> tuple[Node, tuple[int, ...]]:
    """Take along one short axis. Also return the places of the result's axes."""
    require(
        len(numbers.start_index_map) == 1
        and numbers.start_index_map == numbers.collapsed_slice_dims
    )
    (axis,), shared = numbers.start_index_map, numbers.operand_batching_dims
    spanned = [k for k in range(x.ndim) if k not in (axis, *shared)]
    own = numbers.start_indices_batching_dims
    others = [k for k in range(starts.ndim - 1) if k not in own]
    # Many indices into one table are a batch that shares it.
    is_batch = math.prod(starts.shape[k] for k in others) > LARGEST_MATRIX
    leading, others = ((*own, *others), []) if is_batch else (own, others)
    extent, batch = x.shape[axis], [starts.shape[k] for k in leading]
    require(extent <= LARGEST_MATRIX and all(window[k] == x.shape[k] for k in spanned))
    indices = ir.permute(ir.astype(starts, "int64"), (*leading, *others, starts.ndim - 1))
    count = math.prod(starts.shape[k] for k in others)
    indices = ir.reshape(indices, (*batch, *[1] * len(spanned), count))
    inside = apply("minimum", apply("maximum", indices, 0), extent - 1)
    table, ones = ir.permute(x, (*shared, *spanned, axis)), [1] * (len(leading) - len(own))
    table = ir.reshape(table, (*table.shape[: len(own)], *ones, *table.shape[len(own) :]))
    found = ir.take(table, inside, table.ndim - 1)
    if mode.name == "FILL_OR_DROP":
        require(fill is not None)
        found = ir.where(apply("equal", inside, indices), found, ir.constant(fill, x.dtype))
    counting = [k for k in range(rank) if k not in numbers.offset_dims]
    return found, (
        *(counting[k] for k in leading),
        *numbers.offset_dims,
        *(counting[k] for k in others),
    )


def _scatter(
    name: str,
    known: Known,
    x: Node,
    starts: Node,
    updates: Node,
    *,
    dimension_numbers: Any,
    **_: Any,
) -> Node:
    numbers = dimension_numbers
    require(not numbers.operand_batching_dims and (not name or x.dtype != "bool"))
    kept = [axis for axis in range(x.ndim) if axis not in numbers.inserted_window_dims]
    extents = {
        axis: updates.shape[k] for axis, k in zip(kept, numbers.update_window_dims, strict=True)
    }
    window = tuple(extents.get(axis, 1) for axis in range(x.ndim))
    axes, places = _places(x.shape, window, numbers.scatter_dims_to_operand_dims, known(starts))
    flat, restored = with_axes_last(x, axes)
    count = flat.shape[-1]
    require(count <= LARGEST_MATRIX**2 and len({*places}) == len(places))
    order = _window_order(updates.ndim, numbers.update_window_dims, kept, axes)
    new = ir.reshape(ir.permute(updates, order), (*flat.shape[:-1], len(places)))
    new = ir.elementwise(name, _picked(flat, places), new) if name else new
    sources = {place: count + k for k, place in enumerate(places)}
    both = ir.concat([flat, new], flat.ndim - 1)
    return restored(_picked(both, [sources.get(place, place) for place in range(count)]))


def _dynamic_slice(known: Known, x: Node, *starts: Node, slice_sizes: Shape) -> Node:
    for axis, (start, size) in enumerate(zip(map(known, starts), slice_sizes, strict=True)):
        require(start is not None or size == x.shape[axis])
        first = int(np.clip(start or 0, 0, x.shape[axis] - size))
        x = ir.slice_axis(x, axis, range(first, first + size))
    return x


RULES: dict[str, Rule] = {
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "scatter": partial(_scatter, ""),
    "scatter-add": partial(_scatter, "add"),
    "scatter-sub": partial(_scatter, "subtract"),
    "scatter-mul": partial(_scatter, "multiply"),
}
