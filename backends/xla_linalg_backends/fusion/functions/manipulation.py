"""Moves entries, often as a view through which the original can be written."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import shapes
from ...core.types import Array, Axes, Shape
from .. import elementwise, graph, indexing
from ..arrays import Traced, View
from .axes import along, integers, normalized, only_axis, without_axes

if TYPE_CHECKING:
    from ..backend import TracingBackend as On


def reshape(on: On, x: Array, /, shape: Any, *, copy: bool | None = None) -> Array:
    x, shape = on.array(x), integers(shape)
    size, known = math.prod(x.shape), math.prod(n for n in shape if n != -1)
    filled = tuple(size // known if n == -1 and known else n for n in shape)
    if math.prod(filled) != size or shape.count(-1) > 1 or min(filled, default=0) < 0:
        raise ValueError(f"reshape: cannot give shape {shape} to an array of shape {x.shape}.")
    if copy:
        return on.wrap(graph.reshape(x.node, filled))
    view = View(
        partial(reshape, on, x, filled), lambda y: x.overwrite(graph.reshape(y.node, x.shape))
    )
    # Whether any other reshape is a view depends on the strides.
    is_view = [n for n in filled if n != 1] == [n for n in x.shape if n != 1]
    return x.sharing(graph.reshape(x.node, filled), view if is_view else None)


def permute_dims(on: On, x: Array, /, axes: Axes) -> Array:
    x = on.array(x)
    if len(axes) != x.ndim:
        raise ValueError(f"permute_dims: axes {axes} do not fit shape {x.shape}.")
    axes = normalized(axes, x.shape)

    def write(y: Traced) -> None:
        x.overwrite(graph.permute(y.node, indexing.inverse(axes)))

    return x.sharing(graph.permute(x.node, axes), View(partial(permute_dims, on, x, axes), write))


def moveaxis(on: On, x: Array, source: Any, destination: Any, /) -> Array:
    sources, destinations = normalized(source, x.shape), normalized(destination, x.shape)
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(on, x, tuple(order))


def matrix_transpose(on: On, x: Array, /) -> Array:
    return moveaxis(on, x, -1, -2)


def expand_dims(on: On, x: Array, /, axis: Any = 0) -> Array:
    rank = x.ndim + len(integers(axis))
    added, extents = normalized(axis, (1,) * rank), iter(x.shape)
    return reshape(on, x, [1 if i in added else next(extents) for i in range(rank)])


def squeeze(on: On, x: Array, /, axis: Any) -> Array:
    axes = normalized(axis, x.shape)
    if any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1.")
    return reshape(on, x, without_axes(x.shape, axes))


def broadcast_to(on: On, x: Array, /, shape: Any) -> Array:
    x = on.array(x)
    return x.sharing(graph.broadcast(x.node, integers(shape)))


def broadcast_shapes(on: On, *given: Shape) -> Shape:
    return shapes.broadcast(given, given)


def broadcast_arrays(on: On, *arrays: Array) -> Sequence[Array]:
    shape = broadcast_shapes(on, *(x.shape for x in arrays))
    return tuple(broadcast_to(on, x, shape) for x in arrays)


def concat(on: On, arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    parts = [on.array(x) if axis is not None else reshape(on, x, -1) for x in arrays]
    dtype, (axis,) = elementwise.common_dtype(on, parts), normalized(axis or 0, parts[0].shape)
    return on.wrap(graph.concat([on.node(x, dtype) for x in parts], axis))


def stack(on: On, arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    return concat(on, [expand_dims(on, on.array(x), axis) for x in arrays], axis=axis)


def unstack(on: On, x: Array, /, *, axis: int = 0) -> Sequence[Array]:
    return tuple(along(on.array(x), axis, i) for i in range(x.shape[axis]))


def flip(on: On, x: Array, /, *, axis: Any = None) -> Array:
    axes = normalized(axis, x.shape)
    flipped = on.array(x)[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]
    return on.finish(flipped) if on.name == "torch" else flipped


def roll(on: On, x: Array, /, shift: Any, *, axis: Any = None) -> Array:
    if axis is None:
        return reshape(on, roll(on, reshape(on, x, -1), shift, axis=0), x.shape)
    for count, i in np.broadcast(shift, axis):
        cut = -int(count) % max(1, x.shape[i])
        x = concat(on, [along(x, i, slice(cut, None)), along(x, i, slice(cut))], axis=i)
    return x


def _repeated(on: On, x: Array, axis: int, count: int, each: bool) -> Array:
    spread = expand_dims(on, x, axis + each)
    shape = [*spread.shape]
    shape[axis + each] = count
    merged = (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])
    return reshape(on, broadcast_to(on, spread, shape), merged, copy=True)


def repeat(on: On, x: Array, repeats: int, /, *, axis: int | None = None) -> Array:
    x = reshape(on, x, -1) if axis is None else x
    return _repeated(on, x, only_axis(axis, x), operator.index(repeats), each=True)


def tile(on: On, x: Array, repetitions: Any, /) -> Array:
    counts = integers(repetitions)
    x = reshape(on, x, (*[1] * (len(counts) - x.ndim), *x.shape), copy=True)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(on, x, axis, count, each=False)
    return x


def take(on: On, x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    return on.finish(along(on.array(x), only_axis(axis, x), indices))


def take_along_axis(on: On, x: Array, indices: Array, /, axis: int = -1) -> Array:
    axis = only_axis(axis, x)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {indices.shape} differ in rank.")
    places = indexing.from_start(on.array(indices), x.shape[axis])
    return on.wrap(indexing.taken(on.array(x).node, places, axis))


def diagonal(on: On, x: Array, /, *, offset: int = 0) -> Array:
    *batch, rows, columns = x.shape
    top, left = max(0, -offset), max(0, offset)
    count, start = min(rows - top, columns - left), top * columns + left
    kept = range(start, start + count * (columns + 1), columns + 1)
    entries = reshape(on, x, (*batch, rows * columns))

    def write(y: Traced) -> None:
        x[..., range(top, top + count), range(left, left + count)] = y

    view = View(partial(diagonal, on, x, offset=offset), write)
    return entries.sharing(graph.slice_axis(entries.node, len(batch), kept), view)
