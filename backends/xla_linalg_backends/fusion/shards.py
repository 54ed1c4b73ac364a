"""Finds the axes along which a graph can be divided among devices, and the graph for one share."""

import math
from collections.abc import Mapping

from . import graph as ir
from .graph import Graph, Node
from .loops import VIEWS, Factor, Identification, is_product

_LINEAR = ("astype", "conj", "imag", "negative", "real", "add", "subtract")


class Shards(Identification):
    """Along each of the `free` axes the problems are independent, but for final sums."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, lambda called: "")
        self._graph, self._sums = graph, dict[Factor, set[Node]]()
        ends = [x for x in (*graph.inputs, *graph.outputs) if x in self.loops]
        axes = [self.factors(x, [axis]) for x in ends for axis in range(x.ndim)]
        merged = {factor for factors in axes if len(factors) > 1 for factor in factors}
        found = dict.fromkeys(factor for factors in axes for factor in factors)
        self.free = [factor for factor in found if factor not in merged and self._is_free(factor)]

    def labels(self, node: Node) -> tuple[int | None, ...]:
        """Return the place in `free` of each axis of an input or an output."""
        if node not in self.loops:
            return (None,) * node.ndim
        axes = (self.factors(node, [axis]) for axis in range(node.ndim))
        return tuple(self.free.index(x[0]) if x and x[0] in self.free else None for x in axes)

    def summed(self, output: Node) -> tuple[int, ...]:
        """Return those along which the shares of an output must still be added."""
        return tuple(k for k, factor in enumerate(self.free) if output in self._sums[factor])

    def share(self, counts: Mapping[int, int]) -> Graph:
        """Divide some of the free axes by these numbers."""
        divisors, new = {self.free[k]: count for k, count in counts.items()}, dict[Node, Node]()
        for node in self._graph.nodes():
            operands = [new[x] for x in node.operands]
            if node.kind == "call":
                new[node] = ir.call(node.params[0], operands, node.params[1])
                continue
            axes = (self.factors(node, [axis]) for axis in range(node.ndim))
            shape = tuple(math.prod(x.extent // divisors.get(x, 1) for x in own) for own in axes)
            new[node] = ir.with_operands(node, operands, shape if 0 not in node.shape else None)
        return Graph(*(tuple(new.get(x, x) for x in nodes) for nodes in self._graph))

    def _is_free(self, factor: Factor) -> bool:
        sums = self._sums[factor] = set()
        for node, loops in self.loops.items():
            count = self.factors(node, range(len(loops.axes))).count(factor)
            is_read = any(factor in self.factors(x) for x in loops.operands)
            if count > 1 or factor in self.factors(node, loops.core):
                return False
            if is_read and (node in self.refused or not (count or node.kind == "reshape")):
                return False
            if any(x in sums for x in loops.operands):
                if count or not _is_linear(node, [x in sums for x in loops.operands]):
                    return False
                sums.add(node)
            elif factor in self.factors(node, loops.summed):
                sums.add(node)
        return True


def _is_linear(node: Node, marks: list[bool]) -> bool:
    """Say whether it is linear in the marked operands, so that it may come before their sum."""
    if node.name == "multiply" or is_product(node):
        return sum(marks) == 1
    if node.name == "divide":
        return marks == [True, False] and "int" not in node.dtype
    is_sum = node.kind == "reduce" and node.name == "sum"
    is_exact = node.name != "astype" or node.dtype.startswith(("float", "complex"))
    is_step = node.kind in (*VIEWS, "concat") or is_sum or node.name in _LINEAR
    return all(marks) and is_step and is_exact
