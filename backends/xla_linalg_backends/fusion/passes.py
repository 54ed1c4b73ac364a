"""The forward and the backward program of a graph, and what the first keeps for the second.

Within a kernel, computing a value again is cheaper than a trip through memory. But a value that
lies in memory anyway, between two steps, is free to keep, and may have cost an ordinary call.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ..core.backend import Backend
from . import graph as ir
from .backpropagation import varying
from .derivative import vjp
from .graph import Graph, Node
from .loops import VIEWS
from .lowering import WITH_VECTORS, lower
from .program import Program
from .solves import with_shared_solves
from .stretch import Stretch

Places = tuple[int, ...]


class Passes:
    """`forward` returns the graph's outputs, and then any other `residuals`.

    Those are the places, among all that it returns, of what a backward program takes.
    """

    def __init__(
        self,
        backend: Backend,
        graph: Graph,
        device: str,
        wanted: Places,
        stretch: Stretch | None = None,
    ) -> None:
        self._planned, self.device, self._backend, self._wanted = graph, device, backend, wanted
        self._program = partial(Program, backend, device=device, stretch=stretch)
        live = varying(graph.outputs, [graph.inputs[place] for place in wanted])
        self.constants = [place for place, y in enumerate(graph.outputs) if y not in live]
        self.forward = self._program(graph)
        self.graph = self.forward.graph
        self._has_branches = self.forward.has_branches
        self.residuals: Places = ()
        self._kept: Sequence[Node] = ()
        self._context: Sequence[Node] = ()
        self._backward: dict[Places, tuple[Places, Program]] = {}
        if stored := self.forward.intermediates():
            # A step without a derivative raises only in a backward pass that reaches it.
            with suppress(NotImplementedError):
                self._keep(stored)

    def reached(self, used: Places) -> Places:
        """Return the wanted inputs on which the outputs at these places depend."""
        inputs, outputs = self.graph.inputs, [self.graph.outputs[place] for place in used]
        return tuple(
            place
            for place in self._wanted
            if not varying(outputs, [inputs[place]]).isdisjoint(outputs)
        )

    def backward(self, used: Places) -> tuple[Places, Program]:
        """Return the inputs that get a gradient from the outputs at these places, and the program.

        It takes the graph's inputs, the gradients of those outputs, and the residuals.
        """
        if used not in self._backward:
            wanted = self.reached(used)
            inputs, gradients = vjp(self._backend, self._planned, wanted, used, self._has_branches)
            kept = {
                x: ir.array_input(len(inputs) + i, x.shape, x.dtype)
                for i, x in enumerate(self._kept)
            }
            if kept:
                gradients = ir.substitute(self._lowered(gradients), kept)
            graph = Graph((*inputs, *kept.values()), gradients)
            self._backward[used] = wanted, self._program(graph)
        return self._backward[used]

    def _keep(self, stored: Sequence[Node]) -> None:
        backend, (inputs, outputs) = self._backend, self._planned
        live = [place for place in range(len(outputs)) if place not in self.constants]
        gradients = vjp(backend, self._planned, self._wanted, live, self._has_branches).outputs
        if any(x.kind == "call" and x.params[0] in WITH_VECTORS for x in stored):
            self._context = gradients  # The forward pass then finds the vectors that these need.
            stored = self._program(Graph(inputs, self._lowered(outputs))).intermediates()
        candidates = {x for x in stored if x.operands and x.kind not in (*VIEWS, "call")}
        candidates.update(y for x in stored if x.kind == "call" for y in ir.results(x))
        if kept := first_reached(self._lowered(gradients), candidates):
            outputs = self._lowered(outputs)
            outputs += tuple(x for x in kept if x not in outputs)
            self._kept, self.residuals = kept, tuple(map(outputs.index, kept))
            self.forward = self._program(Graph(inputs, outputs))

    def _lowered(self, roots: Sequence[Node]) -> tuple[Node, ...]:
        graph = lower(self._backend, Graph((), (*roots, *self._context)))
        return with_shared_solves(graph).outputs[: len(roots)]


def first_reached(roots: Sequence[Node], candidates: set[Node]) -> list[Node]:
    """Return the candidates that the roots need, if nothing is computed that only those read."""
    needed, found = {*roots}, []
    for node in reversed(ir.ordered(roots)):
        if node in needed:
            if node in candidates:
                found.append(node)
            else:
                needed.update(node.operands)
    return found
