"""The graph of a fused function.

Nodes are immutable and equal ones are the same object, so `is` compares whole expressions. Make
them with the functions of this module, which work out shapes and drop steps that change nothing.
Axes are never negative, and dtypes go by the names of `core.dtypes`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from ..core import shapes
from ..core.dtypes import INTEGERS, real_of
from ..core.operation import Operation
from ..core.types import Axes, Options, Shape

# The function that makes a kind says what its `name` and `params` are.
Kind = Literal[
    "input",
    "scalar",
    "constant",
    "arange",
    "elementwise",
    "reshape",
    "permute",
    "broadcast",
    "slice",
    "concat",
    "take",
    "reduce",
    "scan",
    "sort",
    "detach",
    "call",
    "result",
    "codes",
]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNARY = names(
    "abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor imag "
    "isfinite isinf isnan log log10 log1p log2 logical_not negative real reciprocal round sign "
    "signbit sin sinh sqrt square tan tanh trunc"
)
SPECIAL = names("erf erfc")  # of one real operand. Only torch has them.
BINARY = names(
    "add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign "
    "divide equal floor_divide greater greater_equal hypot less less_equal logaddexp logical_and "
    "logical_or logical_xor maximum minimum multiply nextafter not_equal pow remainder subtract"
)
PREDICATES = names(
    "equal greater greater_equal isfinite isinf isnan less less_equal logical_and logical_not "
    "logical_or logical_xor not_equal signbit"
)
COUNT = "count"
REDUCTIONS = names("all any argmax argmin max min prod sum")
COMBINED_BY = {  # the elementwise function that a reduction repeats
    "all": "logical_and",
    "any": "logical_or",
    "max": "maximum",
    "min": "minimum",
    "prod": "multiply",
    "sum": "add",
}
# Complex numbers have no order, and these need one.
ORDERED = names(
    "argmax argmin argsort greater greater_equal less less_equal max maximum min minimum sort"
)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    kind: Kind
    name: str  # which function of its kind it is, if there are several
    operands: tuple[Node, ...]
    params: tuple[Any, ...]
    shape: Shape
    dtype: str

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<{self.name or self.kind} {_type(self)}>"


class Graph(NamedTuple):
    """A function of `inputs`, which are input and scalar nodes. Some may be unused."""

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        """Return what the outputs depend on, each after its operands."""
        return ordered(self.outputs)

    def __str__(self) -> str:
        numbers = {x: f"v{i}" for i, x in enumerate(dict.fromkeys((*self.inputs, *self.nodes())))}
        lines = []
        for node, number in numbers.items():
            params = node.params[1] if node.kind == "call" else node.params
            arguments = ", ".join([*(numbers[x] for x in node.operands), *map(repr, params)])
            lines.append(f"{number}: {_type(node)} = {node.name or node.kind}({arguments})")
        return "\n".join([*lines, "return " + ", ".join(numbers[y] for y in self.outputs)])


def _type(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_sharing = threading.Lock()


def _node(
    kind: Kind, name: str, operands: Sequence[Node], params: Options, shape: Shape, dtype: str
) -> Node:
    operands, shape = tuple(operands), tuple(shape)
    # As numbers, the two zeros are equal and no NaN is.
    key = kind, name, operands, repr(params) if kind == "constant" else params, shape, dtype
    with _sharing:
        return _nodes.setdefault(key, Node(kind, name, operands, params, shape, dtype))


# Walking and rewriting


def ordered(roots: Iterable[Node]) -> list[Node]:
    """Return the roots and all that they depend on, each after its operands."""
    done: dict[Node, None] = {}
    pending = [(x, False) for x in reversed([*roots])]  # A long loop is too deep for recursion.
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            pending += [(node, True), *((x, False) for x in reversed(node.operands))]
    return [*done]


def with_operands(node: Node, operands: Sequence[Node], shape: Shape | None = None) -> Node:
    """Return the same step on other operands of the same dtypes, by default of the same shapes."""
    return _node(node.kind, node.name, operands, node.params, shape or node.shape, node.dtype)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> tuple[Node, ...]:
    """Replace each node by `rule(node)`, which sees it with its operands already replaced."""
    new: dict[Node, Node] = {}
    for node in ordered(roots):
        new[node] = rule(with_operands(node, [new[x] for x in node.operands]))
    return tuple(new[x] for x in roots)


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> tuple[Node, ...]:
    """Put other nodes in the place of some, all at once."""
    new = dict(replacements)
    for node in ordered(roots):
        if node not in new:
            new[node] = with_operands(node, [new[x] for x in node.operands])
    return tuple(new[x] for x in roots)


# Leaves


def array_input(label: int, shape: Shape, dtype: str) -> Node:
    """An array that is passed at run time. Params: `(label,)`, its place in `Graph.inputs`."""
    return _node("input", "", (), (label,), shape, dtype)


def scalar(label: int, dtype: str) -> Node:
    """A Python number that is passed at run time, and rounded to the dtype. Params as an input."""
    return _node("scalar", "", (), (label,), (), dtype)


def constant(value: complex, dtype: str) -> Node:
    """A number, of shape (). Params: `(value,)`, of the Python type that suits the dtype."""
    kind: Any = complex if dtype.startswith("complex") else int if dtype in INTEGERS else float
    return _node("constant", "", (), (bool(value) if dtype == "bool" else kind(value),), (), dtype)


def count(problems: int, dtype: str) -> Node:
    """The constant named `COUNT`: a product of extents, which changes as they do."""
    return variant(constant(problems, dtype), COUNT)


def variant(number: Node, name: str) -> Node:
    """The same constant under a name. It follows from the batch, so no kernel may rely on it."""
    return _node("constant", name, (), number.params, (), number.dtype)


def arange(length: int) -> Node:
    """The int64 numbers from 0 up. Identities and triangles are made from it."""
    return _node("arange", "", (), (), (length,), "int64")


# Elementwise functions


def elementwise(name: str, *operands: Node) -> Node:
    """A function in `UNARY`, `SPECIAL` or `BINARY`, of operands of one dtype, which broadcast."""
    dtype = operands[0].dtype
    assert name in (UNARY | SPECIAL, BINARY)[len(operands) - 1], name
    assert dtype == operands[-1].dtype, (name, operands)
    if name in ("conj", "real", "imag") and dtype == real_of(dtype):
        return broadcast(constant(0, dtype), operands[0].shape) if name == "imag" else operands[0]
    if name in PREDICATES:
        dtype = "bool"
    elif name in ("abs", "real", "imag"):
        dtype = real_of(dtype)
    return _node("elementwise", name, operands, (), _common_shape(operands), dtype)


def where(condition: Node, x: Node, y: Node) -> Node:
    """The elementwise node named "where"."""
    assert (condition.dtype, x.dtype) == ("bool", y.dtype), (condition, x, y)
    operands = condition, x, y
    return _node("elementwise", "where", operands, (), _common_shape(operands), x.dtype)


def astype(x: Node, dtype: str) -> Node:
    """The elementwise node named "astype". It never takes a complex number to a real one."""
    if x.dtype.startswith("complex") and not dtype.startswith("complex"):
        x = elementwise("not_equal", x, constant(0, x.dtype)) if dtype == "bool" else real(x)
    return x if x.dtype == dtype else _node("elementwise", "astype", (x,), (), x.shape, dtype)


def real(x: Node) -> Node:
    return elementwise("real", x)


def _common_shape(operands: Sequence[Node]) -> Shape:
    given = [x.shape for x in operands]
    return shapes.broadcast(given, given)


# Moving entries


def reshape(x: Node, shape: Shape) -> Node:
    """The same entries in C order."""
    assert math.prod(shape) == math.prod(x.shape), (x, shape)
    if x.kind == "reshape":
        (x,) = x.operands
    return x if x.shape == tuple(shape) else _node("reshape", "", (x,), (), shape, x.dtype)


def permute(x: Node, axes: Axes) -> Node:
    """Params: `(axes,)`. Axis i of the result is axis `axes[i]` of the operand."""
    axes = tuple(axes)
    assert sorted(axes) == [*range(x.ndim)], (x, axes)
    if x.kind == "permute":
        x, axes = x.operands[0], tuple(x.params[0][axis] for axis in axes)
    if axes == tuple(range(x.ndim)):
        return x
    return _node("permute", "", (x,), (axes,), tuple(x.shape[axis] for axis in axes), x.dtype)


def transposed(x: Node) -> Node:
    return permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast(x: Node, shape: Shape) -> Node:
    """It may add leading axes, and stretch those of extent 1."""
    shape = tuple(shape)
    if shapes.broadcast([x.shape, shape], [x.shape, shape]) != shape:
        raise ValueError(f"shape {x.shape} does not broadcast to {shape}.")
    if x.kind == "broadcast":
        (x,) = x.operands
    return x if x.shape == shape else _node("broadcast", "", (x,), (), shape, x.dtype)


def slice_axis(x: Node, axis: int, kept: range) -> Node:
    """Params: `(axis, kept)`. The step may be negative, and the axis stays."""
    if kept == range(x.shape[axis]):
        return x
    if len(kept) < 2:
        kept = range(kept[0], kept[0] + 1) if kept else range(0)
    return _node("slice", "", (x,), (axis, kept), _resized(x.shape, axis, len(kept)), x.dtype)


def concat(parts: Sequence[Node], axis: int) -> Node:
    """Params: `(axis,)`. The parts have one dtype and the same other extents."""
    first = parts[0]
    assert all(x.dtype == first.dtype for x in parts), parts
    if any(x.ndim != first.ndim for x in parts) or (
        len({_resized(x.shape, axis, 0) for x in parts}) > 1
    ):
        listed = shapes.listed([x.shape for x in parts])
        raise ValueError(f"shapes {listed} cannot be joined along axis {axis}.")
    parts = [x for x in parts if x.shape[axis]] or [first]
    shape = _resized(first.shape, axis, sum(x.shape[axis] for x in parts))
    return parts[0] if len(parts) == 1 else _node("concat", "", parts, (axis,), shape, first.dtype)


def take(x: Node, indices: Node, axis: int, checked: bool = False) -> Node:
    """The standard's `take_along_axis`. Params: `(axis,)`.

    The indices are int64, of the operand's rank, and the other axes broadcast. None is negative.
    A kernel clamps one that is out of range, so a `checked` take is left to the library.
    """
    assert (indices.dtype, indices.ndim) == ("int64", x.ndim), (x, indices)
    shape = shapes.broadcast([_resized(x.shape, axis, 1), indices.shape], [x.shape, indices.shape])
    return _node("take", "checked_take" if checked else "", (x, indices), (axis,), shape, x.dtype)


def _resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


# Along axes


def reduce(name: str, x: Node, axes: Axes) -> Node:
    """One of `REDUCTIONS`. Params: `(axes,)`, ascending. They stay, with extent 1.

    "all" and "any" take bool. "argmax" and "argmin" take one axis, and give the first place as
    int64. NaN wins in them, and in "max" and "min".
    """
    assert name in REDUCTIONS, name
    assert x.dtype == "bool" or name not in ("all", "any"), (name, x)
    if name in ("argmax", "argmin", "max", "min") and any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{name} needs entries, but got shape {x.shape}.")
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    if name.startswith("arg"):
        assert len(axes) == 1, axes
        return _node("reduce", name, (x,), (tuple(axes),), shape, "int64")
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return _node("reduce", name, (x,), (axes,), shape, x.dtype) if axes else x


def scan(name: Literal["sum", "prod"], x: Node, axis: int) -> Node:
    """Running sums or products, each with its own entry. Params: `(axis,)`."""
    return _node("scan", name, (x,), (axis,), x.shape, x.dtype)


def sort(name: Literal["sort", "argsort"], x: Node, axis: int, descending: bool) -> Node:
    """Params: `(axis, descending)`. It is stable, NaN is the greatest, and places are int64."""
    dtype = x.dtype if name == "sort" else "int64"
    return _node("sort", name, (x,), (axis, descending), x.shape, dtype)


def detach(x: Node) -> Node:
    """The same values, with no derivative."""
    return x if x.kind == "detach" else _node("detach", "", (x,), (), x.shape, x.dtype)


# Operations


def call(operation: Operation, operands: Sequence[Node], options: Options = ()) -> Node:
    """Params: `(operation, options)`. Only `result` and `codes` nodes read it.

    Its shape is the batch, to which the operands' own broadcast. They have the dtype computed in,
    which is the node's, and none is a 1-D matrix.
    """
    problem = operation.shapes([x.shape for x in operands], options)
    assert operation.outputs, operation.name
    assert not problem.missing, (operation.name, operands)
    params = operation, tuple(options)
    return _node("call", operation.name, operands, params, problem.batch, operands[0].dtype)


def result(called: Node, position: int) -> Node:
    """One output of a call, which is NaN for a failed matrix. Params: `(position,)`."""
    output = called.params[0].outputs[position]
    shape = problem_of(called).shape(output.core)
    return _node("result", "", (called,), (position,), shape, output.dtype(called.dtype))


def results(called: Node) -> tuple[Node, ...]:
    return tuple(result(called, position) for position in range(len(called.params[0].outputs)))


def codes(called: Node) -> Node:
    """The failure code of each matrix of a call that can fail: see `core.errors`."""
    return _node("codes", "", (called,), (), called.shape, "int32")


def problem_of(called: Node) -> shapes.Problem:
    operation: Operation = called.params[0]
    return operation.shapes([x.shape for x in called.operands], called.params[1])
