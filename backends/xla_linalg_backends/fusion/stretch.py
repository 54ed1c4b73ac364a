"""Turns a graph or a partition that was made for a long batch into one for a short batch.

An axis of extent 1 leaves no trace in a graph, and a short one may pass for a side of a matrix. So
long_batch.py has such a batch planned as a long one, whose kernels it can then share.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..core.types import Shape
from . import graph as ir
from .graph import Graph, Node
from .part import Access, Part
from .partition import Emitter, Kernel, Partition
from .scatter import ADD_AT

_NUMBER = re.compile(r"\d+")
_RIGHT_HAND_SIDES = "k"


class Stretch(NamedTuple):
    """The extents that contain the batch, and no others, are multiples of `old`."""

    old: int
    new: int

    def extent(self, n: int) -> int:
        """It may contain the batch twice, as the number of all pairs does."""
        return n if n == 0 or n % self.old else self.extent(n // self.old) * self.new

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
            elif node.kind == "call" and node.name not in ("matmul", "power_norm"):
                # The shapes of factors, and the rules of derivatives, depend on a matrix's sides.
                sizes = ir.problem_of(node).sizes
                extents = tuple(n for letter, n in sizes.items() if letter != _RIGHT_HAND_SIDES)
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


class Stretchable(NamedTuple):
    """An emitter whose kernels have the batch in no core, since that is fixed in their code."""

    emitter: Emitter
    stretch: Stretch

    @property
    def most_numbers(self) -> int:
        return self.emitter.most_numbers

    def why_not(self, node: Node) -> str:
        if any(self.stretch.shape(x.shape) != x.shape for x in (node, *node.operands)):
            return "the batch is a side of its matrices"
        return self.emitter.why_not(node)

    def emit(self, part: Part) -> Any:
        return self.emitter.emit(part)
