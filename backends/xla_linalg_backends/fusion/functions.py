"""The standard's functions of stand-ins, other than the elementwise ones and the products.

Each takes the `TracingBackend` first, and its `xp` binds that. In here, sum, max and the like are
the standard's and not Python's.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import shapes
from ..core.dtypes import SINGLE_OF_HALF
from ..core.types import Axes, Shape
from . import elementwise, graph, indexing
from .arrays import Traced, View, leaves
from .elementwise import INTEGER, category
from .graph import Node

if TYPE_CHECKING:
    from .backend import TracingBackend as On

Array = Any  # a stand-in, or an array of the library that it stands for


def _integers(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given if isinstance(given, Sequence) else (given,)))


def _axes(axis: Any, shape: Shape) -> Axes:
    if axis is None:
        return tuple(range(len(shape)))
    return shapes.normalized_axes(_integers(axis), shape)


def _only_axis(axis: int | None, x: Array) -> int:
    if axis is None and x.ndim != 1:
        raise ValueError(f"needs an axis for an array of shape {x.shape}.")
    return _axes(axis or 0, x.shape)[0]


# Making arrays


def asarray(
    on: On, obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    on.require_device(device)
    if isinstance(obj, list | tuple) and builtins.any(hasattr(x, "backend") for x in leaves(obj)):
        entries = [on.array(x) for x in leaves(obj)]
        dtype = dtype or on.dtype(elementwise.common_dtype(on, entries))
        return stack(on, [asarray(on, x, dtype=dtype) for x in obj])
    x = on.array(obj, None if dtype is None else on.dtype_name(dtype))
    return on.finish(x) if copy else x


def astype(on: On, x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return asarray(on, x, dtype=dtype, device=device, copy=copy)


def full(on: On, shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    value = asarray(on, fill_value, dtype=dtype, device=device)
    return on.wrap(graph.broadcast(value.node, _integers(shape)))


def zeros(on: On, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return full(on, shape, 0.0, dtype=dtype, device=device)


def ones(on: On, shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    return full(on, shape, 1.0, dtype=dtype, device=device)


def full_like(
    on: On, x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Array:
    return full(on, x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)
empty, empty_like = zeros, zeros_like


def arange(
    on: On, start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    if stop is None:
        start, stop = 0, start
    x: Array = on.wrap(graph.arange(builtins.max(0, math.ceil((stop - start) / step))))
    if not isinstance(start + stop + step, int | np.integer):
        x, dtype = on.convert(x, "float64"), dtype or on.dtype(on.default_float())
    x = x if step == 1 else x * step
    return asarray(on, x if start == 0 else x + start, dtype=dtype, device=device)


def linspace(
    on: On, start: Any, stop: Any, /, num: int, *, endpoint: bool = True, **placement: Any
) -> Array:
    return asarray(on, np.linspace(start + 0.0, stop, num, endpoint).tolist(), **placement)


def _offsets(on: On, rows: int, columns: int) -> tuple[Array, Array]:
    return on.wrap(graph.reshape(graph.arange(rows), (rows, 1))), on.wrap(graph.arange(columns))


def eye(
    on: On,
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    row, column = _offsets(on, n_rows, n_rows if n_cols is None else n_cols)
    dtype = on.dtype(on.default_float()) if dtype is None else dtype
    return astype(on, (row + k if k else row) == column, dtype, device=device)


def _triangle(kept: str, on: On, x: Array, /, *, k: int = 0) -> Array:
    row, column = _offsets(on, *x.shape[-2:])
    return on.xp.where(on.operator(kept, column, row + k if k else row), x, False)


tril, triu = partial(_triangle, "less_equal"), partial(_triangle, "greater_equal")


def meshgrid(on: On, *arrays: Array, indexing: str = "xy") -> Sequence[Array]:
    places = [*range(len(arrays))]
    if indexing == "xy":
        places[:2] = places[1::-1]
    lines = [
        reshape(on, x, [-1 if axis == place else 1 for axis in range(len(arrays))])
        for x, place in zip(arrays, places, strict=True)
    ]
    return broadcast_arrays(on, *lines)


# Moving entries


def reshape(on: On, x: Array, /, shape: Any, *, copy: bool | None = None) -> Array:
    x, shape = on.array(x), _integers(shape)
    size, known = math.prod(x.shape), math.prod(n for n in shape if n != -1)
    filled = tuple(size // known if n == -1 and known else n for n in shape)
    if math.prod(filled) != size or shape.count(-1) > 1 or builtins.min(filled, default=0) < 0:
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
    axes = _axes(axes, x.shape)

    def write(y: Traced) -> None:
        x.overwrite(graph.permute(y.node, indexing.inverse(axes)))

    return x.sharing(graph.permute(x.node, axes), View(partial(permute_dims, on, x, axes), write))


def moveaxis(on: On, x: Array, source: Any, destination: Any, /) -> Array:
    sources, destinations = _axes(source, x.shape), _axes(destination, x.shape)
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(on, x, tuple(order))


def matrix_transpose(on: On, x: Array, /) -> Array:
    return moveaxis(on, x, -1, -2)


def expand_dims(on: On, x: Array, /, axis: Any = 0) -> Array:
    rank = x.ndim + len(_integers(axis))
    added, extents = _axes(axis, (1,) * rank), iter(x.shape)
    return reshape(on, x, [1 if i in added else next(extents) for i in range(rank)])


def squeeze(on: On, x: Array, /, axis: Any) -> Array:
    axes = _axes(axis, x.shape)
    if builtins.any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1.")
    return reshape(on, x, _without(x.shape, axes))


def _without(shape: Shape, axes: Axes) -> Shape:
    return tuple(n for i, n in enumerate(shape) if i not in axes)


def broadcast_to(on: On, x: Array, /, shape: Any) -> Array:
    x = on.array(x)
    return x.sharing(graph.broadcast(x.node, _integers(shape)))


def broadcast_shapes(on: On, *given: Shape) -> Shape:
    return shapes.broadcast(given, given)


def broadcast_arrays(on: On, *arrays: Array) -> Sequence[Array]:
    shape = broadcast_shapes(on, *(x.shape for x in arrays))
    return tuple(broadcast_to(on, x, shape) for x in arrays)


def concat(on: On, arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    parts = [on.array(x) if axis is not None else reshape(on, x, -1) for x in arrays]
    dtype, (axis,) = elementwise.common_dtype(on, parts), _axes(axis or 0, parts[0].shape)
    return on.wrap(graph.concat([on.node(x, dtype) for x in parts], axis))


def stack(on: On, arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    return concat(on, [expand_dims(on, on.array(x), axis) for x in arrays], axis=axis)


def _along(x: Array, axis: int, item: Any) -> Array:
    return x[(*[slice(None)] * _axes(axis, x.shape)[0], item, ...)]


def unstack(on: On, x: Array, /, *, axis: int = 0) -> Sequence[Array]:
    return tuple(_along(on.array(x), axis, i) for i in range(x.shape[axis]))


def flip(on: On, x: Array, /, *, axis: Any = None) -> Array:
    axes = _axes(axis, x.shape)
    flipped = on.array(x)[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]
    return on.finish(flipped) if on.name == "torch" else flipped


def roll(on: On, x: Array, /, shift: Any, *, axis: Any = None) -> Array:
    if axis is None:
        return reshape(on, roll(on, reshape(on, x, -1), shift, axis=0), x.shape)
    for count, i in np.broadcast(shift, axis):
        cut = -int(count) % builtins.max(1, x.shape[i])
        x = concat(on, [_along(x, i, slice(cut, None)), _along(x, i, slice(cut))], axis=i)
    return x


def _repeated(on: On, x: Array, axis: int, count: int, each: bool) -> Array:
    spread = expand_dims(on, x, axis + each)
    shape = [*spread.shape]
    shape[axis + each] = count
    merged = (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])
    return reshape(on, broadcast_to(on, spread, shape), merged, copy=True)


def repeat(on: On, x: Array, repeats: int, /, *, axis: int | None = None) -> Array:
    x = reshape(on, x, -1) if axis is None else x
    return _repeated(on, x, _only_axis(axis, x), operator.index(repeats), each=True)


def tile(on: On, x: Array, repetitions: Any, /) -> Array:
    counts = _integers(repetitions)
    x = reshape(on, x, (*[1] * (len(counts) - x.ndim), *x.shape), copy=True)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(on, x, axis, count, each=False)
    return x


def take(on: On, x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    return on.finish(_along(on.array(x), _only_axis(axis, x), indices))


def take_along_axis(on: On, x: Array, indices: Array, /, axis: int = -1) -> Array:
    axis = _only_axis(axis, x)
    if indices.ndim != x.ndim:
        raise ValueError(f"take_along_axis: shapes {x.shape} and {indices.shape} differ in rank.")
    places = indexing.from_start(on.array(indices), x.shape[axis])
    return on.wrap(indexing.taken(on.array(x).node, places, axis))


def diagonal(on: On, x: Array, /, *, offset: int = 0) -> Array:
    *batch, rows, columns = x.shape
    top, left = builtins.max(0, -offset), builtins.max(0, offset)
    count, start = builtins.min(rows - top, columns - left), top * columns + left
    kept = range(start, start + count * (columns + 1), columns + 1)
    entries = reshape(on, x, (*batch, rows * columns))

    def write(y: Traced) -> None:
        x[..., range(top, top + count), range(left, left + count)] = y

    view = View(partial(diagonal, on, x, offset=offset), write)
    return entries.sharing(graph.slice_axis(entries.node, len(batch), kept), view)


# Along axes


def _reduced(name: str, on: On, node: Node, axis: Any, keepdims: bool) -> Array:
    axes = _axes(axis, node.shape)
    node = graph.reduce(name, node, axes)
    return on.wrap(node if keepdims else graph.reshape(node, _without(node.shape, axes)))


def _accumulated(on: On, x: Array, dtype: Any) -> Node:
    node: Node = on.array(x).node
    if dtype is not None:
        return graph.astype(node, on.dtype_name(dtype))
    if category(node.dtype) > INTEGER:
        return node
    return graph.astype(node, "uint64" if node.dtype[0] == "u" and on.name != "torch" else "int64")


def _total(
    name: str, on: On, x: Array, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    node = _accumulated(on, x, dtype)
    name = name if node.dtype != "bool" else "any" if name == "sum" else "all"
    return _reduced(name, on, node, axis, keepdims)


def _extreme(name: str, on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    node = _ordered(name, on, x)
    name = name if node.dtype != "bool" else "any" if name == "max" else "all"
    return _reduced(name, on, node, axis, keepdims)


def _ordered(name: str, on: On, x: Array) -> Node:
    node: Node = on.array(x).node
    if category(node.dtype) == elementwise.COMPLEX:
        raise TypeError(f"{name}: complex numbers have no order. Take their abs or real part.")
    return node


def _test(name: str, on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    return _reduced(name, on, on.node(on.array(x), "bool"), axis, keepdims)


def _place(name: str, on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    if axis is not None:
        return _reduced(name, on, _ordered(name, on, x), operator.index(axis), keepdims)
    place = _place(name, on, reshape(on, x, -1), axis=0)
    return reshape(on, place, (1,) * x.ndim * keepdims)


sum, prod = partial(_total, "sum"), partial(_total, "prod")
max, min = partial(_extreme, "max"), partial(_extreme, "min")
all, any = partial(_test, "all"), partial(_test, "any")
argmax, argmin = partial(_place, "argmax"), partial(_place, "argmin")


def count_nonzero(on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    return sum(on, on.convert(x, "bool"), axis=axis, keepdims=keepdims)


def _floating(on: On, x: Array) -> Array:
    x = on.array(x)
    return x if category(x.node.dtype) > INTEGER else on.convert(x, on.default_float())


def _average(on: On, x: Array, axis: Any, keepdims: bool, correction: float) -> Array:
    count, dtype = math.prod(x.shape[i] for i in _axes(axis, x.shape)), x.node.dtype
    total = sum(on, on.convert(x, SINGLE_OF_HALF.get(dtype, dtype)), axis=axis, keepdims=keepdims)
    return on.convert(total / builtins.max(0, count - correction), dtype)


def mean(on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    return _average(on, _floating(on, x), axis, keepdims, 0)


def var(
    on: On, x: Array, /, *, axis: Any = None, correction: float = 0, keepdims: bool = False
) -> Array:
    deviation = _floating(on, x) - mean(on, x, axis=axis, keepdims=True)
    squares = on.xp.real(deviation * on.xp.conj(deviation))
    return _average(on, squares, axis, keepdims, correction)


def std(on: On, x: Array, /, **options: Any) -> Array:
    """Where it is zero, so is its derivative, as in torch."""
    variance = var(on, x, **options)
    vanishes = variance == 0
    return on.xp.where(vanishes, 0, on.xp.sqrt(on.xp.where(vanishes, 1, variance)))


def _running(
    name: Any,
    on: On,
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Array:
    axis = _only_axis(axis, x)
    node = graph.scan(name, _accumulated(on, x, dtype), axis)
    if include_initial:
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        initial = graph.broadcast(graph.constant(name == "prod", node.dtype), shape)
        node = graph.concat([initial, node], axis)
    return on.wrap(node)


cumulative_sum, cumulative_prod = partial(_running, "sum"), partial(_running, "prod")


def diff(
    on: On, x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array = None, append: Array = None
) -> Array:
    x = concat(on, [part for part in (prepend, x, append) if part is not None], axis=axis)
    name = "not_equal" if x.node.dtype == "bool" else "subtract"
    for _ in range(n):
        x = on.operator(name, _along(x, axis, slice(1, None)), _along(x, axis, slice(-1)))
    return x


def _sorted(
    name: Any, on: On, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    return on.wrap(graph.sort(name, _ordered(name, on, x), _only_axis(axis, x), bool(descending)))


sort, argsort = partial(_sorted, "sort"), partial(_sorted, "argsort")


def vecdot(on: On, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    products = on.xp.conj(x1) * x2
    return sum(on, products, axis=axis, dtype=products.dtype)


def vector_norm(on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The library's own 2-norm, which does not scale."""
    return on.xp.sqrt(sum(on, on.xp.real(x * on.xp.conj(x)), axis=axis, keepdims=keepdims))


# Dtypes


def result_type(on: On, *given: Any) -> Any:
    operands = [
        x if isinstance(x, Traced | complex | float | int) else zeros(on, 1, dtype=_dtype_of(x))
        for x in given
    ]
    return on.dtype(elementwise.common_dtype(on, operands))


def _dtype_of(x: Any) -> Any:
    return x if isinstance(x, type) else getattr(x, "dtype", x)


def finfo(on: On, dtype: Any, /) -> Any:
    return on.target.xp.finfo(_dtype_of(dtype))


def iinfo(on: On, dtype: Any, /) -> Any:
    return on.target.xp.iinfo(_dtype_of(dtype))


def can_cast(on: On, source: Any, to: Any, /) -> Any:
    return on.target.xp.can_cast(_dtype_of(source), to)


NAMES = graph.names(
    "all any arange argmax argmin argsort asarray astype broadcast_arrays broadcast_shapes "
    "broadcast_to can_cast concat count_nonzero cumulative_prod cumulative_sum diff empty "
    "empty_like expand_dims eye finfo flip full full_like iinfo linspace matrix_transpose max mean "
    "meshgrid min moveaxis ones ones_like permute_dims prod repeat reshape result_type roll sort "
    "squeeze stack std sum take take_along_axis tile tril triu unstack var vecdot zeros zeros_like"
)
