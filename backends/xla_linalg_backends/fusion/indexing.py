"""Reads and writes by NumPy's rules for indices."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..core.shapes import broadcast
from . import elementwise, graph
from .arrays import Traced, TraceError, View
from .graph import Node
from .scatter import added_along, hits, positions
from .selection import BY_MASK, Selection, marks_for, select

_MOST_SLICES = 64  # Up to so many known indices become slices, which a kernel gets for free.
_MOST_COMPARISONS = 2**20  # of each index with each place, in a write
_WHOLE = slice(None)
_MANY_WRITES = (
    "it writes to many entries chosen by an array. Use xp.where, or write outside the fused "
    "function."
)


def read(x: Traced, key: Any) -> Any:
    if _is_mask(key):
        return select(x, key)
    items = _items(x, key)
    if not any(map(_is_array, items)):
        node, whole = _sliced(x.node, items), (*items, ...)
        has_dots = any(i is ... for i in (key if isinstance(key, tuple) else (key,)))
        if x.backend.name == "numpy" and not (node.ndim or has_dots):  # a scalar, and so a copy
            return x.backend.wrap(node)
        return x.sharing(node, View(partial(read, x, whole), partial(x.__setitem__, whole)))
    if x.backend.name == "torch":  # It applies integers first, where NumPy takes them for arrays.
        x = read(x, tuple(_WHOLE if _is_array(i) else i for i in items))
        items = [i if _is_array(i) else _WHOLE for i in items if not isinstance(i, int)]
    places = _picked_axes(items)
    node = _sliced(x.node, [_WHOLE if k in places else i for k, i in enumerate(items)])
    order, first = _together(places, node.ndim, key)
    node = graph.permute(node, order)
    last = first + len(places)
    flat, shape = _flat([items[k] for k in places], node.shape[first:last])
    before, after = node.shape[:first], node.shape[last:]
    node = graph.reshape(node, (*before, math.prod(node.shape[first:last]), *after))
    return x.backend.wrap(graph.reshape(_gathered(x, node, first, flat), (*before, *shape, *after)))


def written(x: Traced, key: Any, value: Any) -> Node:
    """Return the values that `x` has after `x[key] = value`."""
    backend = x.backend
    is_selection = _is_mask(key) and isinstance(value, Selection)
    value = value.written_under(key, x.ndim) if is_selection else value
    new = backend.node(backend.operand(value), x.node.dtype)
    if _is_mask(key) and (is_selection or new.ndim <= x.ndim - key.ndim):
        return graph.where(marks_for(x, key), graph.broadcast(new, x.shape), x.node)
    items, shape = _items(x, key), read(x, key).node.shape
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = graph.reshape(new, new.shape[1:])
    new = graph.broadcast(new, shape)
    if 0 in shape:
        return x.node
    if not any(map(_is_array, items)):
        ranges = _ranges(x.node.shape, items)
        return _replaced(x, x.node, ranges, graph.reshape(new, tuple(map(len, ranges))), 0)
    # Write into the part that the other indices select, and then put that back.
    is_picked = _is_array if backend.name == "torch" else _is_pick
    outer = tuple(_WHOLE if is_picked(i) else i for i in items)
    items = [i if is_picked(i) else _WHOLE for i in items if is_picked(i) or not _is_pick(i)]
    places, old = _picked_axes(items), _sliced(x.node, outer)
    order, first = _together(places, old.ndim, key)
    old, last = graph.permute(old, order), first + len(places)
    flat, picked = _flat([items[k] for k in places], old.shape[first:last])
    before, after = old.shape[:first], old.shape[last:]
    new = graph.reshape(new, (*before, math.prod(picked), *after))
    merged = graph.reshape(old, (*before, math.prod(old.shape[first:last]), *after))
    part = graph.reshape(_scattered(x, merged, first, flat, new), old.shape)
    return written(x, outer, backend.wrap(graph.permute(part, inverse(order))))


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))


def _replaced(x: Traced, old: Node, ranges: Sequence[range], new: Node, axis: int) -> Node:
    if axis == old.ndim:
        return new
    kept = ranges[axis]
    inside = _replaced(x, graph.slice_axis(old, axis, kept), ranges, new, axis + 1)
    if kept.step != 1:
        return _scattered(x, old, axis, np.array(kept), inside)
    ends = range(kept.start), range(kept.stop, old.shape[axis])
    before, after = (graph.slice_axis(old, axis, end) for end in ends)
    return graph.concat([before, inside, after], axis)


def _is_array(item: Any) -> bool:
    return isinstance(item, Traced | np.ndarray)


def _is_mask(key: Any) -> bool:
    return isinstance(key, Traced) and key.node.dtype == "bool"


def _is_pick(item: Any) -> bool:
    return _is_array(item) or isinstance(item, int)


def _picked_axes(items: Sequence[Any]) -> list[int]:
    return [axis for axis, item in enumerate(items) if _is_pick(item)]


def _together(places: list[int], rank: int, key: Any) -> tuple[tuple[int, ...], int]:
    """Return an order of the axes in which the picked ones are adjacent, and the first of those."""
    if places[-1] - places[0] < len(places) and not _is_split_by_nothing(key):
        return tuple(range(rank)), places[0]
    return (*places, *(axis for axis in range(rank) if axis not in places)), 0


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
        raise TraceError(BY_MASK)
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


def _flat(indices: Sequence[Any], extents: Sequence[int]) -> tuple[Any, tuple[int, ...]]:
    """Return the indices into one axis that has the entries of all these, and their shape."""
    shapes = [tuple(getattr(i, "shape", ())) for i in indices]
    shape = broadcast(shapes, shapes)
    flat: Any = None
    for given, extent in zip(indices, extents, strict=True):
        index: Any = (from_start if isinstance(given, Traced) else _checked)(given, extent)
        flat = index if flat is None else flat * extent + index
        if len(indices) > 1 and isinstance(given, Traced) and _may_be_outside(index, extent):
            flat = elementwise.where(given.backend, index < extent, flat, math.prod(extents))
    return flat, shape


def _gathered(x: Traced, node: Node, axis: int, flat: Any, is_inside: bool = False) -> Node:
    count = math.prod(flat.shape)
    if not isinstance(flat, Traced) and count <= _MOST_SLICES:
        runs = _runs(np.ravel(flat).tolist())
        return graph.concat([graph.slice_axis(node, axis, run) for run in runs], axis)
    shape = tuple(count if k == axis else 1 for k in range(node.ndim))
    places = x.backend.wrap(graph.reshape(x.backend.array(flat).node, shape))
    if is_inside or not isinstance(flat, Traced):
        return graph.take(node, places.node, axis)
    return taken(node, places, axis)


def taken(node: Node, places: Any, axis: int) -> Node:
    """An index beyond the end raises on a CPU. A kernel cannot raise, and so gives NaN."""
    found, extent = graph.take(node, places.node, axis), node.shape[axis]
    if not _may_be_outside(places, extent):
        return found
    if elementwise.category(node.dtype) < elementwise.REAL:
        return graph.take(node, places.node, axis, checked=True)
    return graph.where((places < extent).node, found, graph.constant(math.nan, node.dtype))


def _scattered(x: Traced, old: Node, axis: int, flat: Any, new: Node) -> Node:
    """Take each entry from the new ones or the old. Of equal indices, the last wins."""
    extent, count, xp = old.shape[axis], new.shape[axis], x.backend.xp
    is_inside = not (isinstance(flat, Traced) and _may_be_outside(flat, extent))
    if not isinstance(flat, Traced):
        sources = np.arange(extent)
        sources[np.ravel(flat)] = extent + np.arange(count)
    elif extent * count <= _MOST_COMPARISONS:
        own = xp.arange(extent)
        hits = own[:, None] == xp.reshape(flat, -1)
        sources = xp.max(xp.where(hits, extent + xp.arange(count), own[:, None]), axis=-1)
        if not is_inside:  # A write beyond the end then fails as a read does.
            sources = xp.where(xp.any(xp.greater_equal(flat, extent)), extent + count, sources)
    else:
        raise TraceError(_MANY_WRITES)
    return _gathered(x, graph.concat([old, new], axis), axis, sources, is_inside)


def added_along_axis(x: Traced, indices: Traced, terms: Traced, axis: int) -> Node:
    """Return x, with each term added at its index. Along the other axes, those broadcast."""
    indices, dtype = from_start(indices, x.shape[axis]), x.node.dtype
    shape = (*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :])
    new = graph.broadcast(graph.astype(terms.node, dtype), shape)
    if 0 in shape:
        return x.node
    sums = added_along(new, indices.node, axis, tuple(x.shape), is_gradient=False)
    total = graph.elementwise("add", x.node, sums)
    return total if sums.kind == "result" else _checked_write(total, indices, axis)


def put_along_axis(x: Traced, indices: Traced, values: Traced, axis: int) -> Node:
    """Return x, with each value written at its index. Of equal indices, the last wins."""
    extent, count = x.shape[axis], indices.shape[axis]
    if extent * count > _MOST_COMPARISONS:
        raise TraceError(_MANY_WRITES)
    indices, shape = from_start(indices, extent), (*x.shape[:axis], count, *x.shape[axis + 1 :])
    new = graph.broadcast(graph.astype(values.node, x.node.dtype), shape)
    if 0 in shape:
        return x.node
    marks, none = hits(indices.node, axis, extent), graph.constant(-1, "int64")
    last = graph.reduce("max", graph.where(marks, positions(marks.shape, axis), none), (axis,))
    last = graph.reshape(last, last.shape[:axis] + last.shape[axis + 1 :])
    found = graph.take(new, graph.elementwise("maximum", last, graph.constant(0, "int64")), axis)
    result = graph.where(graph.elementwise("equal", last, none), x.node, found)
    return _checked_write(result, indices, axis)


def _checked_write(result: Node, indices: Traced, axis: int) -> Node:
    """Let a write beyond the end fail as a read does."""
    extent = result.shape[axis]
    if not _may_be_outside(indices, extent):
        return result
    # A read from a constant would be folded away, and a CPU could then not raise.
    zeros = graph.reshape(graph.astype(graph.arange(1), result.dtype), (1,) * result.ndim)
    greatest: Any = indices.backend.wrap(graph.reduce("max", indices.node, (axis,)))
    greatest = elementwise.where(indices.backend, greatest < extent, 0, greatest)
    name = "logical_or" if result.dtype == "bool" else "subtract"  # It keeps the sign of zero.
    return graph.elementwise(name, result, taken(zeros, greatest, axis))


def _runs(indices: Sequence[int]) -> list[range]:
    runs = [range(0)]
    for index in indices:
        start = runs.pop().start if runs[-1].stop == index else index
        runs.append(range(start, index + 1))
    return runs


def from_start(indices: Traced, extent: int) -> Traced:
    """Return int64 indices, of which none is negative. One before the start goes beyond the end."""
    on, dtype = indices.backend, indices.node.dtype
    if elementwise.category(dtype) != elementwise.INTEGER:
        raise IndexError(f"indices must be integers, but got {dtype}.")
    wide: Any = on.wrap(graph.astype(indices.node, "int64"))
    if _bound(indices.node) < math.inf:
        return on.array(wide)
    if on.checks_indices:
        wide = elementwise.where(on, wide < -extent, extent, wide)
    return elementwise.where(on, wide < 0, wide + extent, wide)


def _may_be_outside(indices: Traced, extent: int) -> bool:
    return indices.backend.checks_indices and _bound(indices.node) > extent


def _bound(node: Node) -> float:
    """Return an n for which the indices surely lie in range(n), or else infinity."""
    while node.kind in ("reshape", "permute", "slice", "broadcast", "detach"):
        (node,) = node.operands
    if node.name in ("argmax", "argmin", "argsort"):
        axis = node.params[0] if node.kind == "sort" else node.params[0][0]
        return int(node.operands[0].shape[axis])
    if node.name == "remainder" and node.operands[1].kind == "constant":
        divisor: int = node.operands[1].params[0]
        return divisor if divisor > 0 else math.inf
    return node.shape[0] if node.kind == "arange" else math.inf
