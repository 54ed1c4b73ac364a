"""JAX's primitives as nodes of a graph.

A rule takes the equation's operands as nodes, and its parameters. It raises `Untranslated` for a
form that JAX must run itself. Derivatives at kinks follow JAX, where ours would differ.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ...core.dtypes import ITEM_BYTES
from ...core.ops.matmul import MATMUL
from ...core.shapes import broadcast
from ...core.types import Axes, Shape
from ...fusion import graph as ir
from ...fusion.graph import Node
from ...fusion.indexing import inverse
from ...fusion.loops import LARGEST_MATRIX
from ...fusion.simplification import filled, value_of

Rule = Callable[..., Node | Sequence[Node]]

_LARGEST_POWER = 8  # that is taken by products


class Untranslated(Exception):
    """It is caught before it reaches the user."""


def require(condition: object) -> None:
    if not condition:
        raise Untranslated


def _is_real(x: Node) -> bool:
    return x.dtype.startswith("float")


def _base(x: Node) -> Node:
    return x.operands[0] if x.kind == "broadcast" else x


def lifted(step: Callable[..., Node], *operands: Node) -> Node:
    """JAX broadcasts before an elementwise step. Afterwards, it is far less work."""
    shapes = [x.shape for x in operands]
    return ir.broadcast(step(*map(_base, operands)), broadcast(shapes, shapes))


def apply(name: str, *operands: Node | float) -> Node:
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    nodes = (x if isinstance(x, Node) else ir.constant(x, dtype) for x in operands)
    return ir.elementwise(name, *nodes)


def _elementwise(step: Callable[..., Node], *dtypes: str) -> Rule:
    def rule(*operands: Node, **parameters: Any) -> Node:
        require(all(x.dtype.startswith(dtypes) and x.dtype == operands[0].dtype for x in operands))
        require(parameters.get("out_dtype") is None)
        return lifted(step, *operands)

    return rule


def _compared(name: str, x: Node, y: Node) -> Node:
    """The indices of an identity or a triangle keep the form that later stages know."""
    if x.name == y.name == "astype" and all(_is_index(z.operands[0]) for z in (x, y)):
        x, y = x.operands[0], y.operands[0]
    return ir.elementwise(name, x, y)


def _is_index(x: Node) -> bool:
    return (x.operands[0] if x.kind == "reshape" else x).kind == "arange"


def _add(x: Node, y: Node) -> Node:
    return x if "int" in x.dtype and value_of(y) == 0 else ir.elementwise("add", x, y)


def _abs(x: Node) -> Node:
    """Its slope at zero is 1. Adding zero clears the sign of a negative one."""
    if not _is_real(x):
        return ir.elementwise("abs", x)
    return ir.where(apply("less", x, 0), apply("negative", x), apply("add", x, 0))


def _complex(real: Node, imag: Node) -> Node:
    """A product with an infinite part would spoil the other, so one of them must be zero."""
    require(value_of(imag) == 0)
    return ir.astype(real, "complex64" if real.dtype == "float32" else "complex128")


def _integer_pow(x: Node, *, y: int) -> Node:
    require(y > 0 or x.dtype in ITEM_BYTES)
    if y == 0:
        return filled(1, x)
    if abs(y) > _LARGEST_POWER:
        require(_is_real(x))
        return lifted(lambda x: apply("pow", x, y), x)
    power = lifted(lambda x: reduce(partial(apply, "multiply"), [x] * abs(y)), x)
    return power if y > 0 else lifted(partial(apply, "reciprocal"), power)


def _pow(x: Node, y: Node) -> Node:
    require(x.dtype in ITEM_BYTES)
    return lifted(lambda x, y: ir.elementwise("pow", x, ir.astype(y, x.dtype)), x, y)


def _convert(x: Node, *, new_dtype: Any, **_: Any) -> Node:
    """Only JAX knows what it makes of a number that an integer cannot hold."""
    dtype, value = new_dtype.name, value_of(x)
    require(x.dtype not in ITEM_BYTES or "int" not in dtype)
    if isinstance(value, int) and abs(value) < 2**31:
        return ir.broadcast(ir.constant(value, dtype), x.shape)
    return lifted(lambda x: ir.astype(x, dtype), x)


def _select(which: Node, *cases: Node) -> Node:
    require(which.dtype == "bool" and len(cases) == 2)
    return lifted(ir.where, which, cases[1], cases[0])


def _round(x: Node, *, rounding_method: Any) -> Node:
    require(rounding_method.name == "TO_NEAREST_EVEN")
    return lifted(partial(ir.elementwise, "round"), x)


def _logistic(x: Node) -> Node:
    """Neither it nor its derivative overflows."""
    is_low = apply("less", x, 0)
    small = apply("exp", ir.where(is_low, x, apply("negative", x)))
    return apply("divide", ir.where(is_low, small, ir.constant(1, x.dtype)), apply("add", small, 1))


# Moving entries


def _without_leading_ones(shape: Shape) -> Shape:
    return shape[next((k for k, extent in enumerate(shape) if extent != 1), len(shape)) :]


def _broadcast_in_dim(x: Node, *, shape: Shape, broadcast_dimensions: Axes, **_: Any) -> Node:
    require([*broadcast_dimensions] == sorted(broadcast_dimensions))
    base = _base(x)
    extents = dict(zip(broadcast_dimensions[::-1], base.shape[::-1], strict=False))
    own = tuple(extents.get(axis, 1) for axis in range(len(shape)))
    if own == tuple(shape):
        return ir.reshape(base, own)
    return ir.broadcast(ir.reshape(base, _without_leading_ones(own)), shape)


def _iota(*, dtype: Any, shape: Shape, dimension: int, **_: Any) -> Node:
    places = ir.reshape(
        ir.arange(shape[dimension]), (shape[dimension], *[1] * len(shape[dimension + 1 :]))
    )
    return ir.broadcast(ir.astype(places, dtype.name), shape)


def _reshape(x: Node, *, new_sizes: Shape, dimensions: Axes | None, **_: Any) -> Node:
    return ir.reshape(x if dimensions is None else ir.permute(x, dimensions), new_sizes)


def _squeeze(x: Node, *, dimensions: Axes) -> Node:
    return ir.reshape(x, tuple(n for axis, n in enumerate(x.shape) if axis not in dimensions))


def _slice(x: Node, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None) -> Node:
    for axis, kept in enumerate(map(range, start_indices, limit_indices, strides or [1] * x.ndim)):
        x = ir.slice_axis(x, axis, kept)
    return x


def _rev(x: Node, *, dimensions: Axes) -> Node:
    return reduce(lambda x, axis: ir.slice_axis(x, axis, range(x.shape[axis])[::-1]), dimensions, x)


def _split(x: Node, *, sizes: Shape, axis: int) -> list[Node]:
    starts = (sum(sizes[:k]) for k in range(len(sizes)))
    return [ir.slice_axis(x, axis, range(k, k + n)) for k, n in zip(starts, sizes, strict=True)]


def _stack(*parts: Node, axis: int) -> Node:
    return ir.concat([ir.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _unstack(x: Node, *, axis: int) -> list[Node]:
    return [
        _squeeze(y, dimensions=(axis,)) for y in _split(x, sizes=(1,) * x.shape[axis], axis=axis)
    ]


def _tile(x: Node, *, reps: Shape) -> Node:
    pairs = [*zip(reps, x.shape, strict=True)]
    spaced = ir.reshape(x, tuple(k for extent in x.shape for k in (1, extent)))
    wide = ir.broadcast(spaced, tuple(k for pair in pairs for k in pair))
    return ir.reshape(wide, tuple(map(math.prod, pairs)))


def _pad(x: Node, value: Node, *, padding_config: Sequence[tuple[int, int, int]]) -> Node:
    for axis, (low, high, between) in enumerate(padding_config):
        require(between == 0 and min(low, high) >= 0)
        shapes = ((*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in (low, high))
        before, after = (ir.broadcast(value, shape) for shape in shapes)
        x = ir.concat([before, x, after], axis)
    return x


# Along axes


def _reduce(name: str, *dtypes: str) -> Rule:
    def rule(x: Node, *, axes: Axes, index_dtype: Any = None, **_: Any) -> Node:
        require(x.dtype.startswith(dtypes))
        found = _squeeze(ir.reduce(name, x, axes), dimensions=axes)
        return found if index_dtype is None else ir.astype(found, index_dtype.name)

    return rule


def _scan(name: Any, x: Node, *, axis: int, reverse: bool) -> Node:
    require(x.dtype in ITEM_BYTES)
    turned = partial(_rev, dimensions=(axis,) * reverse)
    return turned(ir.scan(name, turned(x), axis))


def _sort(keys: Node, *others: Node, dimension: int, num_keys: int, **_: Any) -> list[Node]:
    require(num_keys == 1 and _is_real(keys) and keys.shape[dimension] <= LARGEST_MATRIX)
    order = ir.sort("argsort", keys, dimension, False)
    return [
        ir.sort("sort", keys, dimension, False),
        *(ir.take(x, order, dimension) for x in others),
    ]


def _dot_general(
    a: Node, b: Node, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Node:
    """The last free axis of each side is that of a matrix. The others join the batch."""
    require(a.dtype == b.dtype and a.dtype in ITEM_BYTES)
    require(preferred_element_type is None or preferred_element_type == a.dtype)
    sides = [*zip((a, b), *dimension_numbers, strict=True)]
    free = [[k for k in range(x.ndim) if k not in (*summed, *own)] for x, summed, own in sides]
    left, right = ([x.shape[k] for k in axes] for x, axes in zip((a, b), free, strict=True))
    batch, depth = [a.shape[k] for k in sides[0][2]], math.prod(a.shape[k] for k in sides[0][1])
    *rows, m = left or [1]
    *columns, n = right or [1]
    require(sorted((m, depth, n))[1] <= LARGEST_MATRIX)  # XLA's has the user's precision.
    (_, a_summed, a_batch), (_, b_summed, b_batch) = sides
    a = ir.permute(a, (*a_batch, *free[0], *a_summed))
    b = ir.permute(b, (*b_batch, *free[1][:-1], *b_summed, *free[1][-1:]))
    a = ir.reshape(a, (*_without_leading_ones((*batch, *rows, *[1] * len(columns))), m, depth))
    b = ir.reshape(b, (*_without_leading_ones((*batch, *[1] * len(rows), *columns)), depth, n))
    product = (
        ir.elementwise("multiply", a, b) if depth == 1 else ir.result(ir.call(MATMUL, (a, b)), 0)
    )
    product, first = ir.reshape(product, (*batch, *rows, *columns, m, n)), len(batch) + len(rows)
    last = product.ndim - 1
    order = (*range(first), last - 1, *range(first, last - 1), last)
    return ir.reshape(ir.permute(product, order), (*batch, *left, *right))


def with_axes_last(x: Node, axes: Sequence[int]) -> tuple[Node, Callable[[Node], Node]]:
    """Merge some axes into a last one. Also return the way back."""
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved, split = ir.permute(x, order), x.ndim - len(axes)
    flat = ir.reshape(moved, (*moved.shape[:split], math.prod(moved.shape[split:])))
    return flat, lambda y: ir.permute(ir.reshape(y, moved.shape), inverse(order))


def _named(names: str, *dtypes: str) -> dict[str, Rule]:
    """Each is JAX's name, and after a colon ours if that differs."""
    pairs = (name.partition(":") for name in names.split())
    return {x: _elementwise(partial(ir.elementwise, ours or x), *dtypes) for x, _, ours in pairs}


_FLOATING, _ORDERED = ("float", "complex"), ("float", "int")
_NUMBERS = (*_FLOATING, "int")

RULES: dict[str, Rule] = {
    **_named("acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2", *_FLOATING),
    **_named("conj imag real sin sinh sqrt tan tanh div:divide", *_FLOATING),
    **_named("atan2 ceil erf erfc floor is_finite:isfinite", "float"),
    **_named("mul:multiply neg:negative square sub:subtract add_any:add", *_NUMBERS),
    **_named("max:maximum min:minimum", *_ORDERED),
    **_named("and:logical_and not:logical_not or:logical_or xor:logical_xor", "bool"),
    **{
        name: _elementwise(partial(_compared, ours), *dtypes)
        for name, ours, dtypes in (
            ("eq", "equal", ("",)),
            ("ne", "not_equal", ("",)),
            ("lt", "less", _ORDERED),
            ("le", "less_equal", _ORDERED),
            ("gt", "greater", _ORDERED),
            ("ge", "greater_equal", _ORDERED),
        )
    },
    "abs": _elementwise(_abs, *_NUMBERS),
    "add": _elementwise(_add, *_NUMBERS),
    "complex": _elementwise(_complex, "float"),
    "exp2": _elementwise(lambda x: apply("exp", apply("multiply", x, math.log(2))), *_FLOATING),
    "logistic": _elementwise(_logistic, "float"),
    "one_minus_square": _elementwise(
        lambda x: apply("multiply", apply("add", 1, x), apply("subtract", 1, x)), *_NUMBERS
    ),
    "rsqrt": _elementwise(lambda x: apply("reciprocal", apply("sqrt", x)), *_FLOATING),
    "sign": _elementwise(lambda x: ir.detach(apply("sign", x)), *_NUMBERS),
    "convert_element_type": _convert,
    "integer_pow": _integer_pow,
    "pow": _pow,
    "round": _round,
    "select_n": _select,
    "stop_gradient": ir.detach,
    **dict.fromkeys(("copy", "name", "pvary"), lambda x, **_: x),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *parts, dimension: ir.concat(parts, dimension),
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "squeeze": _squeeze,
    "stack": _stack,
    "tile": _tile,
    "transpose": lambda x, *, permutation: ir.permute(x, permutation),
    "unstack": _unstack,
    **{f"reduce_{name}": _reduce(name, *_NUMBERS) for name in ("sum", "prod")},
    **{f"reduce_{name}": _reduce(name, *_ORDERED) for name in ("max", "min")},
    **{name: _reduce(name, *_ORDERED) for name in ("argmax", "argmin")},
    "reduce_and": _reduce("all", "bool"),
    "reduce_or": _reduce("any", "bool"),
    "cumsum": partial(_scan, "sum"),
    "cumprod": partial(_scan, "prod"),
    "sort": _sort,
    "dot_general": _dot_general,
}

# JAX's own functions with a custom derivative, whose definitions would not give that.
FUNCTIONS: dict[str, Rule] = {
    "logaddexp": _elementwise(partial(ir.elementwise, "logaddexp"), "float"),
    "relu": _elementwise(
        lambda x: ir.where(apply("less_equal", x, 0), ir.constant(0, x.dtype), x), "float"
    ),
}
