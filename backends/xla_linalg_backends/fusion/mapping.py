"""Gives a graph one more batch axis, as vmap does."""

from collections.abc import Sequence

from ..core.types import Shape
from . import graph as ir
from .graph import Graph, Node
from .simplification import reapplied


def mapped(
    graph: Graph, axes: Sequence[int | None], size: int
) -> tuple[tuple[Node, ...], list[Node | None]]:
    """Return the inputs with the new axis at these places, and the outputs with it first.

    None stands for an output that depends on no input with the axis.
    """
    inputs, new = [*graph.inputs], dict[Node, Node]()
    for place, (x, axis) in enumerate(zip(graph.inputs, axes, strict=True)):
        if axis is not None:
            inputs[place] = ir.array_input(place, (*x.shape[:axis], size, *x.shape[axis:]), x.dtype)
            order = axis, *range(axis), *range(axis + 1, x.ndim + 1)
            new[x] = ir.permute(inputs[place], order)
    for node in graph.nodes():
        if any(x in new for x in node.operands):
            new[node] = _with_axis(node, [new.get(x) for x in node.operands], size)
    return tuple(inputs), [*map(new.get, graph.outputs)]


def _with_axis(node: Node, found: Sequence[Node | None], size: int) -> Node:
    pairs = [*zip(node.operands, found, strict=True)]
    x = next(y for y in found if y)

    def aligned(ranks: Sequence[int]) -> list[Node]:
        """Keep the new axis ahead of those that broadcasting adds, up to these ranks."""
        return [
            ir.reshape(y, _padded(y.shape, rank)) if y else own
            for (own, y), rank in zip(pairs, ranks, strict=True)
        ]

    match node.kind:
        case "elementwise":
            return reapplied(node, aligned([node.ndim] * len(pairs)))
        case "broadcast":
            return ir.broadcast(*aligned([node.ndim]), (size, *node.shape))
        case "call":
            cores = ir.problem_of(node).core_ranks
            return ir.call(node.params[0], aligned([node.ndim + k for k in cores]), node.params[1])
        case "result":
            return ir.result(x, *node.params)
        case "codes":
            return ir.codes(x)
        case "detach":
            return ir.detach(x)
        case "reshape":
            return ir.reshape(x, (size, *node.shape))
        case "permute":
            return ir.permute(x, (0, *(axis + 1 for axis in node.params[0])))
        case "reduce":
            return ir.reduce(node.name, x, tuple(axis + 1 for axis in node.params[0]))
    axis = node.params[0] + 1
    match node.kind:
        case "slice":
            return ir.slice_axis(x, axis, node.params[1])
        case "concat":
            return ir.concat([y or ir.broadcast(own, (size, *own.shape)) for own, y in pairs], axis)
        case "take":
            table, indices = (y or ir.reshape(own, (1, *own.shape)) for own, y in pairs)
            return ir.take(table, indices, axis, checked=bool(node.name))
        case "scan":
            return ir.scan("sum" if node.name == "sum" else "prod", x, axis)
    return ir.sort("sort" if node.name == "sort" else "argsort", x, axis, node.params[1])


def _padded(shape: Shape, rank: int) -> Shape:
    return shape[0], *[1] * (rank + 1 - len(shape)), *shape[1:]
