"""Reduces, accumulates and sorts along axes. Here sum, max and the like are the standard's."""

from __future__ import annotations

import builtins
import math
import operator
from functools import partial
from typing import TYPE_CHECKING, Any

from ...core.dtypes import SINGLE_OF_HALF
from ...core.types import Array
from .. import elementwise, graph
from ..elementwise import INTEGER, category
from ..graph import Node
from .axes import along, normalized, only_axis, without_axes
from .manipulation import concat, reshape

if TYPE_CHECKING:
    from ..backend import TracingBackend as On


def _reduced(name: str, on: On, node: Node, axis: Any, keepdims: bool) -> Array:
    axes = normalized(axis, node.shape)
    node = graph.reduce(name, node, axes)
    return on.wrap(node if keepdims else graph.reshape(node, without_axes(node.shape, axes)))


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
    count, dtype = math.prod(x.shape[i] for i in normalized(axis, x.shape)), x.node.dtype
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
    axis = only_axis(axis, x)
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
        x = on.operator(name, along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x


def _sorted(
    name: Any, on: On, x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    return on.wrap(graph.sort(name, _ordered(name, on, x), only_axis(axis, x), bool(descending)))


sort, argsort = partial(_sorted, "sort"), partial(_sorted, "argsort")


def vecdot(on: On, x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    products = on.xp.conj(x1) * x2
    return sum(on, products, axis=axis, dtype=products.dtype)


def vector_norm(on: On, x: Array, /, *, axis: Any = None, keepdims: bool = False) -> Array:
    """The library's own 2-norm, which does not scale."""
    return on.xp.sqrt(sum(on, on.xp.real(x * on.xp.conj(x)), axis=axis, keepdims=keepdims))
