"""Turns a graph or a partition that was made for a long batch into one for a short batch.

An axis of extent 1 leaves no trace in a graph, and a short one may pass for a side of a matrix. So
long_batch.py has such a batch planned as a long one, whose kernels it can then share.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..core.types import Shape
from . import graph as ir
from .graph import Graph, Node
from .part import Access
from .partition import Kernel, Partition
from .scatter import ADD_AT

_NUMBER = re.compile(r"\d+")


class Stretch(NamedTuple):
    """The extents that contain the batch, and no others, are multiples of `old`."""

    old: int
    new: int

    def extent(self, n: int) -> int:
        return n if n % self.old else n // self.old * self.new

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.extent, shape))

    def suits(self, graph: Graph) -> bool:
        """Say whether no step depends on the places within the batch."""
        for node in graph.nodes():
            extents: Shape = ()
            if node.kind in ("slice", "concat", "take", "scan", "sort"):
                extents = tuple(x.shape[node.params[0]] for x in node.operands)
                extents = extents[:1] if node.kind == "take" else extents
            elif node.kind == "arange":
                extents = node.shape
            elif node.kind == "call" and node.params[0] is ADD_AT:
                return False
            if self.shape(extents) != extents:
                return False
        return True

    def graph(self, graph: Graph, constants: Mapping[Node, Node] | None = None) -> Graph:
        """Each node stays, even one that now changes nothing."""
        new = self._nodes([*graph.inputs, *graph.outputs], constants or {})
        return Graph(*(tuple(new[x] for x in nodes) for nodes in graph))

    def partition(self, graph: Graph, parts: Partition) -> Partition:
        """The kernels keep their code, and a batch of one its axis."""
        new = self._nodes([*graph.inputs, *graph.outputs], {})

        def access(x: Access) -> Access:
            axes = (tuple((self.extent(n), at) for n, at in factors) for factors in x.axes)
            return x._replace(node=new[x.node], axes=tuple(axes))

        def kernel(step: Kernel) -> Kernel:
            part = step.part._replace(
                batch=self.shape(step.part.batch),
                inputs=tuple(map(access, step.part.inputs)),
                scalars=tuple(new[x] for x in step.part.scalars),
                outputs=tuple(map(access, step.part.outputs)),
            )
            return step._replace(part=part)

        steps = [kernel(x) if isinstance(x, Kernel) else new[x] for x in parts.steps]
        # A split shows the shapes of its nodes.
        splits = [_NUMBER.sub(lambda x: str(self.extent(int(x[0]))), x) for x in parts.splits]
        return Partition(steps, splits)

    def _nodes(self, roots: Sequence[Node], constants: Mapping[Node, Node]) -> dict[Node, Node]:
        new = dict(constants)
        for node in ir.ordered(roots):
            if node.name == ir.COUNT:
                new[node] = ir.count(self.extent(int(node.params[0].real)), node.dtype)
            elif node not in new:
                operands = [new[x] for x in node.operands]
                new[node] = ir.with_operands(node, operands, self.shape(node.shape))
        return new
