"""Reads and writes by NumPy's rules for indices."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.shapes import broadcast
from . import elementwise, graph
from .arrays import Traced, TraceError
from .graph import Node

_MOST_SLICES = 64  # Up to so many known indices become slices, which a kernel gets for free.
_WHOLE = slice(None)


def read(x: Traced, key: Any) -> Traced:
    items = _items(x, key)
    if not any(map(_is_array, items)):
        return x.sharing(_sliced(x.node, items), tuple(items))
    if x.backend.name == "torch":  # It applies integers first, where NumPy takes them for arrays.
        x = read(x, tuple(_WHOLE if _is_array(i) else i for i in items))
        items = [i if _is_array(i) else _WHOLE for i in items if not isinstance(i, int)]
    places = [k for k, i in enumerate(items) if _is_array(i) or isinstance(i, int)]
    node = _sliced(x.node, [_WHOLE if k in places else i for k, i in enumerate(items)])
    first, indices = places[0], [items[k] for k in places]
    if places != [*range(first, first + len(places))] or _is_split_by_nothing(key):
        others = [axis for axis in range(node.ndim) if axis not in places]
        node, first = graph.permute(node, (*places, *others)), 0
    return x.backend.wrap(_gathered(x, node, first, indices))


def written(x: Traced, key: Any, value: Any) -> Node:
    """Return the values that `x` has after `x[key] = value`."""
    backend = x.backend
    new = backend.node(backend.operand(value), x.node.dtype)
    if isinstance(key, Traced) and key.node.dtype == "bool" and not new.ndim:
        if key.shape != x.shape[: key.ndim]:
            raise IndexError(f"a mask of shape {key.shape} does not fit shape {x.shape}.")
        marks = graph.reshape(key.node, key.shape + (1,) * (x.ndim - key.ndim))
        return graph.where(marks, new, x.node)
    items = _items(x, key)
    if any(_is_array(i) or (isinstance(i, slice) and i.step not in (None, 1)) for i in items):
        raise TraceError(
            "it writes to entries chosen by an array or a stride. Use xp.where, or build the "
            "array with xp.stack or xp.concat."
        )
    shape = _sliced(x.node, items).shape
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = graph.reshape(new, new.shape[1:])
    ranges = _ranges(x.shape, items)
    new = graph.reshape(graph.broadcast(new, shape), tuple(map(len, ranges)))
    return _replaced(x.node, ranges, new, 0) if all(ranges) else x.node


def _replaced(old: Node, ranges: Sequence[range], new: Node, axis: int) -> Node:
    if axis == old.ndim:
        return new
    kept = ranges[axis]
    parts = range(kept.start), kept, range(kept.stop, old.shape[axis])
    before, inside, after = (graph.slice_axis(old, axis, part) for part in parts)
    return graph.concat([before, _replaced(inside, ranges, new, axis + 1), after], axis)


def _is_array(item: Any) -> bool:
    return isinstance(item, Traced | np.ndarray)


def _is_split_by_nothing(key: Any) -> bool:
    """For NumPy, an ellipsis separates two indices even if it stands for no axis."""
    items = key if isinstance(key, tuple) else ()
    picks = [not (i is None or i is ... or isinstance(i, slice)) for i in items]
    return any(i is ... and any(picks[:k]) and any(picks[k:]) for k, i in enumerate(items))


def _items(x: Traced, key: Any) -> list[Any]:
    """Return None for each new axis, and an integer, a slice or an array for each old one."""
    items = [part for i in (key if isinstance(key, tuple) else (key,)) for part in _item(x, i)]
    dots = [k for k, i in enumerate(items) if i is ...] or [len(items)]
    spare = x.ndim - sum(i is not None and i is not ... for i in items)
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of shape {x.shape}.")
    items[dots[0] : dots[0] + 1] = [_WHOLE] * spare
    return items


def _item(x: Traced, item: Any) -> Sequence[Any]:
    if item is None or item is ... or isinstance(item, slice):
        return [item]
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return [operator.index(item)]
    known = x.backend.known_values(item)
    index = x.backend.array(item) if known is None else known
    dtype = index.node.dtype if known is None else known.dtype.name
    if dtype == "bool" and known is not None and known.ndim:
        return np.nonzero(known)
    if dtype == "bool":
        raise TraceError(
            "it selects by a mask, so the shape would depend on values. Keep the shape, as "
            "xp.where(mask, x, 0) does, or select outside the fused function."
        )
    if "int" not in dtype and 0 not in index.shape:
        raise IndexError(f"indices must be integers, but got {dtype}.")
    return [index]


def _ranges(shape: Sequence[int], items: Sequence[Any]) -> list[range]:
    ranges = []
    for extent, item in zip(shape, (i for i in items if i is not None), strict=True):
        if isinstance(item, int):
            item = slice(start := int(_checked(item, extent)), start + 1)
        ranges.append(range(extent)[item])
    return ranges


def _checked(indices: Any, extent: int) -> Any:
    """Count known indices from the start."""
    indices = np.asarray(indices, np.int64)
    if ((indices < -extent) | (indices >= extent)).any():
        raise IndexError(f"index {indices} is out of range for an axis of length {extent}.")
    return np.where(indices < 0, indices + extent, indices)


def _sliced(node: Node, items: Sequence[Any]) -> Node:
    for axis, kept in enumerate(_ranges(node.shape, items)):
        node = graph.slice_axis(node, axis, kept)
    extents = iter(node.shape)
    shape = [(i, 1 if i is None else next(extents)) for i in items]
    return graph.reshape(node, tuple(extent for i, extent in shape if not isinstance(i, int)))


def _gathered(x: Traced, node: Node, first: int, indices: Sequence[Any]) -> Node:
    """Index adjacent axes, as one that has all their entries."""
    last = first + len(indices)
    before, extents, after = node.shape[:first], node.shape[first:last], node.shape[last:]
    shapes = [getattr(i, "shape", ()) for i in indices]
    shape, flat = broadcast(shapes, shapes), None
    for index, extent in zip(indices, extents, strict=True):
        index = from_start(index, extent) if isinstance(index, Traced) else _checked(index, extent)
        flat = index if flat is None else flat * extent + index
    node = graph.reshape(node, (*before, math.prod(extents), *after))
    count = math.prod(shape)
    if not isinstance(flat, Traced) and count <= _MOST_SLICES:
        runs = _runs(np.ravel(flat).tolist())
        node = graph.concat([graph.slice_axis(node, first, run) for run in runs], first)
    else:
        places = (*[1] * first, count, *[1] * len(after))
        node = graph.take(node, graph.reshape(x.backend.array(flat).node, places), first)
    return graph.reshape(node, (*before, *shape, *after))


def _runs(indices: Sequence[int]) -> list[range]:
    runs = [range(0)]
    for index in indices:
        start = runs.pop().start if runs[-1].stop == index else index
        runs.append(range(start, index + 1))
    return runs


def from_start(indices: Traced, extent: int) -> Traced:
    """Return int64 indices, of which none is negative."""
    node = indices.node
    if elementwise.category(node.dtype) != elementwise.INTEGER:
        raise IndexError(f"indices must be integers, but got {node.dtype}.")
    wide = indices.backend.wrap(graph.astype(node, "int64"))
    while node.kind in ("reshape", "permute", "slice", "broadcast"):
        (node,) = node.operands
    if node.kind == "arange" or node.name in ("argmax", "argmin", "argsort"):
        return wide
    signed: Any = wide
    return elementwise.where(indices.backend, signed < 0, signed + extent, wide)
