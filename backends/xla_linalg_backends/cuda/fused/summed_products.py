"""Finds the summed outputs that are products of thin factors, as a shared matrix's gradient is.

A problem then stores only its factors, and the warp multiplies them as it sums. So many more
problems fit in a warp, and share one update of its partial sums.
"""

import math
from typing import NamedTuple

from ...core.dtypes import ITEM_BYTES
from ...fusion import graph as ir
from ...fusion.graph import Graph, Node
from ...fusion.loops import LARGEST_MATRIX, is_product
from ..tuning import fused as tuning


class SummedProduct(NamedTuple):
    """The output is U^T V or its transpose, and the graph returns [U, V] in its place."""

    width: int  # of U, which is no wider than V
    is_transposed: bool


def with_factors(graph: Graph, summed: frozenset[int]) -> tuple[Graph, dict[int, SummedProduct]]:
    outputs, products = [*graph.outputs], {}
    for place in sorted(summed):
        y = outputs[place]
        is_large = math.prod(y.shape) >= tuning.LEAST_SUMMED_PRODUCT
        if not (pair := is_large and y.dtype in ITEM_BYTES and _factors(y)):
            continue
        u, v = sorted(pair, key=lambda x: x.shape)
        (depth, m), (_, n) = u.shape, v.shape
        if depth * (m + n) < m * n and m <= LARGEST_MATRIX:
            outputs[place] = ir.concat([u, v], 1)
            products[place] = SummedProduct(m, u is not pair[0])
    return Graph(graph.inputs, tuple(outputs)), products


def _factors(y: Node) -> tuple[Node, Node] | None:
    """Return U and V such that y has the entries of U^T V, in their order."""
    if y.kind == "reshape":
        return _factors(y.operands[0])
    if y.ndim != 2:
        return None
    if y.kind == "permute":
        pair = _factors(y.operands[0])
        return (pair[1], pair[0]) if pair and pair[1].shape[1] == y.shape[0] else None
    if is_product(y):
        a, b = y.operands[0].operands
        return ir.permute(a, (1, 0)), b
    if y.name == "multiply":
        (m, n), by_shape = y.shape, {(1, 1, *x.shape)[-2:]: x for x in y.operands}
        if by_shape.keys() == {(m, 1), (1, n)}:
            return ir.reshape(by_shape[m, 1], (1, m)), ir.reshape(by_shape[1, n], (1, n))
    return None
