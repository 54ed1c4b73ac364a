"""Where a part is elementwise, each entry can be a problem, and nothing need be transposed."""

from ...core.dtypes import ITEM_BYTES
from ...fusion import graph as ir
from ...fusion.graph import Graph, Node
from ...fusion.simplification import reapplied


def of_one_entry(body: Graph) -> Graph | None:
    """Return the graph of one entry, or None unless the entries are independent.

    A result may be the sum of all of them. It then has the terms in its place.
    """
    shapes = {x.shape for x in body.inputs} - {()}
    if len(shapes) != 1:
        return None
    (shape,), new = shapes, dict[Node, Node]()
    terms = [_terms(y) or y for y in body.outputs]
    for node in ir.ordered(terms):
        if node.shape not in ((), shape):
            return None
        if node.kind == "input":
            new[node] = ir.array_input(node.params[0], (), node.dtype)
        elif node.kind == "elementwise":
            new[node] = reapplied(node, [new[x] for x in node.operands])
        elif node.kind in ("scalar", "constant", "broadcast"):
            new[node] = new[node.operands[0]] if node.operands else node
        else:
            return None
    if any(y.shape != shape for y in terms):
        return None
    return Graph(tuple(new.get(x, x) for x in body.inputs), tuple(new[y] for y in terms))


def _terms(y: Node) -> Node | None:
    total = y.operands[0] if y.kind == "reshape" else y
    if y.dtype not in ITEM_BYTES:
        return None
    return (
        total.operands[0] if not y.shape and (total.kind, total.name) == ("reduce", "sum") else None
    )
