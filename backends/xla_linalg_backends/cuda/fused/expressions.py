"""The value of each node that is not a call, from the values of its operands."""

import math
from collections.abc import Sequence

import numpy as np

from ...core.types import Axes
from ...fusion.graph import COMBINED_BY, Node
from . import values
from .values import (
    TYPES,
    ZERO,
    Value,
    applied,
    compared,
    constant,
    literal,
    positions,
    where,
    words,
)
from .writer import Reduction, Writer

_LONGEST_EXPRESSION = 12  # A costlier one is stored, which keeps the lines short.
_FREE = ("conj", "imag", "negative", "real")
_COSTS = {
    **dict.fromkeys(("divide", "exp", "pow", "reciprocal", "sqrt"), 10),
    **dict.fromkeys(("expm1", "hypot", "log", "log10", "log1p", "log2", "nextafter", "tanh"), 25),
    **dict.fromkeys(("floor_divide", "logaddexp", "remainder"), 40),
}
_ORDERS = {name: name for name in ("greater", "greater_equal", "less", "less_equal")}
_ORDERS |= {"maximum": "greater", "minimum": "less"}


def value_of(writer: Writer, node: Node, operands: Sequence[Value]) -> Value:
    x = _expression(writer, node, operands)
    return writer.reusable(x) if x.cost > _LONGEST_EXPRESSION else x


def _expression(writer: Writer, node: Node, operands: Sequence[Value]) -> Value:
    if node.kind in ("elementwise", "broadcast"):
        size = math.prod(node.shape)
        operands = [writer.reusable(x) if x.size < size else x for x in operands]
    match node.kind, node.params:
        case "constant", (number,):
            return constant(number, node.dtype)
        case "arange", _:
            return positions(node.shape, 0, node.dtype)
        case "elementwise", _:
            return _elementwise(node, operands)
        case "reshape", _:
            return values.reshaped(operands[0], node.shape)
        case "permute", (axes,):
            return values.permuted(operands[0], axes)
        case "broadcast", _:
            return values.broadcast(operands[0], node.shape)
        case "slice", (axis, kept):
            return values.sliced(operands[0], axis, kept)
        case "concat", (axis,):
            return values.joined([writer.reusable(x) for x in operands], axis)
        case "take", (axis,):
            return values.taken(writer.reusable(operands[0]), writer.reusable(operands[1]), axis)
        case "reduce", (axes,) if node.name.startswith("arg"):
            return _widened(_place_of(writer, node.name.removeprefix("arg"), operands[0], axes[0]))
        case "reduce", (axes,):
            return reduced(writer, node.name, operands[0], axes)
        case "scan", (axis,):
            return _scanned(writer, node.name, operands[0], axis)
        case "sort", (axis, descending):
            x = writer.evaluated(operands[0])
            order = inverse_permutation(writer, _ranks(writer, x, axis, descending), axis)
            return values.taken(x, order, axis) if node.name == "sort" else _widened(order)
    assert node.kind == "detach", node
    return operands[0]


def _elementwise(node: Node, operands: Sequence[Value]) -> Value:
    function, dtype = f"xp::{node.name}", operands[-1].dtype
    cost = 0 if node.name in _FREE else _COSTS.get(node.name, 1)
    if values.is_complex(dtype):
        cost = {"abs": 25, "multiply": 4, "sign": 45}.get(node.name, 2 * cost)
    if node.name in _ORDERS and dtype.startswith("int") and not all(x.is_pattern for x in operands):
        keys = [applied("xp::order_key", "uint64", x) for x in operands]
        is_first = compared(_ORDERS[node.name], *keys)
        return is_first if node.dtype == "bool" else where(is_first, *operands)
    if node.name == "astype":
        function += f"<{TYPES[node.dtype]}>"
    elif node.name == "pow" and dtype.startswith("float"):
        base, exponent = node.operands
        if exponent.kind == "constant":
            function, cost = "xp::constant_power", 2 if exponent.params[0] in (2, 3, 4) else cost
        elif base.kind == "constant" and base.params == (2,):
            function, cost, operands = "xp::exp2", 4, operands[1:]
    return applied(function, node.dtype, *operands, cost=cost)


def _widened(places: Value) -> Value:
    return applied("Index", "int64", places, cost=0)


def _start(name: str, dtype: str) -> complex:
    if name not in ("max", "min"):
        return name in ("all", "prod")
    if dtype == "bool":
        return name == "min"
    if dtype.startswith("float"):
        return math.inf if name == "min" else -math.inf
    return np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min


def reduced(
    writer: Writer, name: str, x: Value, axes: Axes, only_where: Value | None = None
) -> Value:
    """The axes stay, with extent 1."""
    function, start = f"xp::{COMBINED_BY[name]}", literal(_start(name, x.dtype), x.dtype)
    return writer.computed(x, Reduction(axes, function, start, function, only_where))


def product(writer: Writer, a: Value, b: Value) -> Value:
    """The leading axes broadcast."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    steps = math.prod(batch) * m * k * n
    a = writer.reusable(a) if a.size < steps else a  # A lane that has a row reads it only once.
    b = writer.evaluated(b) if b.size < steps else b
    left = values.reshaped(a, (*a.shape, 1))
    right = values.reshaped(b, (*b.shape[:-2], 1, k, n))
    factors = Value(
        (*batch, m, k, n),
        a.dtype,
        lambda index: f"{values.stretched(left, index)}, {values.stretched(right, index)}",
        a.cost + b.cost + 3 * values.is_complex(a.dtype) + words(a.dtype) // 4,
    )
    terms = Reduction((len(batch) + 1,), "xp::add_product", literal(0, a.dtype), "xp::add")
    return values.reshaped(writer.computed(factors, terms), (*batch, m, n))


def _place_of(writer: Writer, name: str, x: Value, axis: int) -> Value:
    x = writer.reusable(x)
    is_it = applied("xp::isnan", "bool", x), compared("equal", x, reduced(writer, name, x, (axis,)))
    beyond = constant(x.shape[axis], "int32")
    places = where(compared("logical_or", *is_it), positions(x.shape, axis), beyond)
    return reduced(writer, "min", places, (axis,))


# The rest reduce a table that pairs each entry along an axis with every other, so they suit any
# layout. Within a lane, the compiler finds the sums that a scan's entries have in common.


def _pairs(x: Value, axis: int) -> tuple[Value, Value, Value, Value]:
    """Return an entry, its partner, and their places. The partners run along a new last axis."""
    shape = (*x.shape, x.shape[axis])
    own = values.view(x, shape, lambda index: index[:-1])
    other = values.view(x, shape, lambda index: values.replaced(index[:-1], axis, index[-1]))
    return own, other, positions(shape, axis), positions(shape, len(x.shape))


def _over_partners(
    writer: Writer, name: str, table: Value, only_where: Value | None = None
) -> Value:
    totals = reduced(writer, name, table, (len(table.shape) - 1,), only_where)
    return values.view(totals, table.shape[:-1], lambda index: (*index, ZERO))


def _scanned(writer: Writer, name: str, x: Value, axis: int) -> Value:
    _, other, i, j = _pairs(writer.evaluated(x), axis)
    return _over_partners(writer, name, other, compared("less_equal", j, i))


def _ranks(writer: Writer, x: Value, axis: int, descending: bool) -> Value:
    own, other, i, j = _pairs(x, axis)
    first, second = (own, other) if descending else (other, own)
    is_no_later = applied("xp::logical_not", "bool", compared("precedes", second, first))
    is_before = where(compared("less", j, i), is_no_later, compared("precedes", first, second))
    return _over_partners(writer, "sum", applied("int", "int32", is_before, cost=0))


def inverse_permutation(writer: Writer, places: Value, axis: int) -> Value:
    _, other, i, j = _pairs(places, axis)
    return _over_partners(
        writer, "sum", where(compared("equal", other, i), j, constant(0, "int32"))
    )
