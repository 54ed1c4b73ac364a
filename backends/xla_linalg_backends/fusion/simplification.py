"""Folds the steps of a graph that are trivial. No rule changes a value, even NaN or inf."""

from collections.abc import Sequence

from ..core.dtypes import real_of
from . import graph as ir
from .graph import Node

_INVOLUTIONS = ("conj", "negative", "logical_not")
_POWERS = {2: "square", -1: "reciprocal"}


def reapplied(node: Node, operands: Sequence[Node]) -> Node:
    """Return the same elementwise step on operands of other shapes."""
    if node.name == "astype":
        return ir.astype(operands[0], node.dtype)
    return ir.where(*operands) if node.name == "where" else ir.elementwise(node.name, *operands)


def filled(value: complex, like: Node) -> Node:
    return ir.broadcast(ir.constant(value, like.dtype), like.shape)


def value_of(node: Node) -> complex | None:
    """Return the number that all of its entries are known to be."""
    node = _unbroadcast(node)
    return node.params[0] if node.kind == "constant" and not node.name else None


def simplified(node: Node) -> Node:
    """Return an equal node, given that its operands are simplified. Derivatives are not kept."""
    if node.kind == "detach":
        return node.operands[0]
    if node.kind in ("input", "call"):
        return node
    if 0 in node.shape:
        return filled(0, node)
    if node.kind == "elementwise":
        return ir.broadcast(_elementwise(node), node.shape)
    if node.kind == "reduce" and 0 in node.operands[0].shape:
        return filled(node.name in ("all", "prod"), node)
    if node.kind == "concat":
        return ir.concat(node.operands, *node.params)
    if node.kind == "take" and not node.name and (value := value_of(node.operands[0])) is not None:
        return filled(value, node)
    if node.kind in ("reshape", "permute", "slice"):
        (x,) = node.operands
        if (value := value_of(x)) is not None:
            return filled(value, node)
        if node.kind == "slice":
            return _slice(x, *node.params)
        return ir.reshape(x, node.shape) if node.kind == "reshape" else ir.permute(x, *node.params)
    return node


def _unbroadcast(node: Node) -> Node:
    return node.operands[0] if node.kind == "broadcast" else node


def _elementwise(node: Node) -> Node:
    """The result may have to be broadcast, which is cheaper after the step than before."""
    operands, name = [*map(_unbroadcast, node.operands)], node.name
    x, y = operands[0], operands[-1]
    is_real = node.dtype == real_of(node.dtype)
    if name == "where" and (value_of(x) is not None or operands[1] is y):
        return operands[1] if value_of(x) else y
    if name in _INVOLUTIONS and x.name == name:
        return x.operands[0]
    if name in ("real", "imag", "conj") and x.name == "astype":
        (source,) = x.operands
        if source.dtype == real_of(x.dtype):
            return {"real": source, "imag": filled(0, node), "conj": x}[name]
    if name == "conj" and x.kind == "permute" and x.operands[0].name == "conj":
        return ir.permute(x.operands[0].operands[0], *x.params)
    if name in ("multiply", "divide", "pow") and value_of(y) == 1 and is_real:
        return x
    if name == "multiply" and value_of(x) == 1 and is_real:
        return y
    if name == "pow" and "int" not in node.dtype and value_of(y) in _POWERS:
        return ir.elementwise(_POWERS[int(y.params[0].real)], x)
    if name in ("add", "subtract", "equal") and None not in map(value_of, operands):
        return _of_constants(node, x.params[0], y.params[0]) or reapplied(node, operands)
    return reapplied(node, operands)


def _of_constants(node: Node, x: complex, y: complex) -> Node | None:
    """The derivative of a power makes these. Only numbers that every dtype holds are folded."""
    if "float" not in node.operands[0].dtype and "complex" not in node.operands[0].dtype:
        return None
    if not all(z.imag == 0 and abs(z) < 32 and (4 * z.real).is_integer() for z in (x, y)):
        return None
    value = {"add": x + y, "subtract": x - y, "equal": x == y}[node.name]
    return ir.constant(value, node.dtype)


def _slice(x: Node, axis: int, kept: range) -> Node:
    """Look through an earlier slice, and through a join of which one part is taken."""
    if x.kind == "slice" and x.params[0] == axis:
        earlier = x.params[1]
        first, step = earlier[kept[0]], earlier.step * kept.step
        return _slice(x.operands[0], axis, range(first, first + step * len(kept), step))
    if x.kind == "concat" and x.params[0] == axis:
        for part in x.operands:
            if kept[0] in range(part.shape[axis]) and kept[-1] in range(part.shape[axis]):
                return simplified(ir.slice_axis(part, axis, kept))
            shift = part.shape[axis]
            kept = range(kept.start - shift, kept.stop - shift, kept.step)
        kept = range(kept.start + x.shape[axis], kept.stop + x.shape[axis], kept.step)
    return ir.slice_axis(x, axis, kept)
