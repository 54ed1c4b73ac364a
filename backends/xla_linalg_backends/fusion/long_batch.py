"""Finds the graph that a function has for a long batch, so that a short one compiles nothing.

The function runs once more, on stand-ins with a longer batch. That graph is taken only if it is the
true one once its batch is cut back, so a wrong guess of the batch can cost time, but no result.
"""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

from ..core.backend import Backend
from ..core.types import Shape
from . import graph as ir
from .derivative import vjp
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, Identification
from .lowering import lower
from .short_batch import short_batch
from .solves import with_columns_as_batch
from .stretch import Stretch

_TRIED = (37, 41, 43)  # primes, which are small since the function may loop over its batch
_LEAST_PLANNED = 500


class LongBatch(NamedTuple):
    graph: Graph
    stretch: Stretch  # back to the true batch

    def cut_back(self) -> Graph:
        """Return the graph for the true batch, as a trace would give it."""
        inputs, outputs = self.stretch.graph(self.graph)
        return Graph(inputs, ir.rewrite(outputs, _as_traced))


def long_batch(
    backend: Backend,
    graph: Graph,
    arguments: Container[int],
    wanted: list[int],
    traced_with: Callable[[Mapping[int, Shape]], Graph | None],
) -> LongBatch | None:
    """Inputs go by their labels. The gradients of those that are `wanted` must suit too."""

    def with_extent(batch: list[Node], extent: int) -> Graph | None:
        return traced_with({x.params[0]: (extent, *x.shape[1:]) for x in batch})

    for batch in _guesses(graph, arguments):
        long = lengthened(backend, graph, batch[0].shape[0], partial(with_extent, batch))
        if long and suits_gradients(backend, long, wanted):
            return long
    return None


def lengthened(
    backend: Backend, graph: Graph, short: int, with_extent: Callable[[int], Graph | None]
) -> LongBatch | None:
    """`with_extent` makes the graph again, with another extent for a batch that is `short`."""
    extents = {n for x in (*graph.inputs, *graph.nodes()) for n in x.shape}
    tried = next((p for p in _TRIED if all(n % p for n in extents)), None)
    if not (tried and (long := with_extent(tried))):
        return None
    if (constants := _constants(long, graph, Stretch(tried, short))) is None:
        return None
    # No extent that lowering or a derivative makes of the others is a multiple of this one.
    planned = _prime_from(max(_LEAST_PLANNED, 4 * max(extents)))
    long, stretch = Stretch(tried, planned).graph(long, constants), Stretch(planned, short)
    return LongBatch(long, stretch) if stretch.suits(lower(backend, long)) else None


def suits_gradients(backend: Backend, long: LongBatch, wanted: Sequence[int]) -> bool:
    graph, stretch = long
    used = [k for k, y in enumerate(graph.outputs) if y.dtype.startswith(("float", "complex"))]
    gradients = vjp(backend, graph, wanted, used).outputs if wanted else ()
    return stretch.suits(lower(backend, Graph((), gradients)))


def compiles(backend: Backend, device: str) -> bool:
    """Say whether a short batch has any reason to take the kernels of a long one."""
    kernels = backend.kernels(device)
    fused = kernels if isinstance(kernels, str) else kernels.fused()
    return not isinstance(fused, str) and fused.compiles


def _guesses(graph: Graph, arguments: Container[int]) -> Iterator[list[Node]]:
    """Yield the inputs whose first axis may be a short batch, the likelier ones first."""
    arrays = [x for x in graph.inputs if x.shape]
    passed = [x for x in arrays if x.params[0] in arguments]
    if not passed or not all(0 < x.shape[0] <= LARGEST_MATRIX for x in passed):
        return
    ones = [x for x in passed if x.shape[0] == 1]
    larger = [x for x in ones if math.prod(x.shape) > 1]  # A lone number may be a parameter.
    of_one = [own for own in (ones, larger * (larger != ones)) if own]
    if passed[0] in ones:
        yield from of_one
    axes = Identification(with_columns_as_batch(graph), lambda called: "")
    if factor := short_batch(axes):
        alike = [x for x in arrays if x.shape[0] == factor.extent and x in axes.loops]
        # An axis that meets the batch in some step is another axis. One that never does is not.
        met = {f for x in factor.nodes for f in axes.factors(x, range(len(axes.loops[x].axes)))}
        met.remove(factor)
        several = [x for x in alike if met.isdisjoint(axes.factors(x, [0]))]
        if several and (passed[0] in several or not ones):
            yield several
    if passed[0] not in ones:
        yield from of_one


def _constants(long: Graph, short: Graph, stretch: Stretch) -> dict[Node, Node] | None:
    """Return the true values of the constants that follow from the batch, if no more differs."""
    uses = [
        [x for node in graph.nodes() for x in node.operands if x.kind == "constant"]
        for graph in (long, short)
    ]
    pairs = dict(zip(*uses, strict=False))
    if not stretch.suits(long) or any(x.dtype != y.dtype for x, y in pairs.items()):
        return None
    inputs, outputs = stretch.graph(long, pairs)
    if (inputs, ir.rewrite(outputs, _as_traced)) != short:
        return None
    return {x: ir.variant(y, str(*x.params)) for x, y in pairs.items() if x is not y}


def _as_traced(node: Node) -> Node:
    """Drop what changes nothing in a short batch."""
    match node.kind:
        case "reshape":
            return ir.reshape(node.operands[0], node.shape)
        case "permute":
            return ir.permute(node.operands[0], *node.params)
        case "broadcast":
            return ir.broadcast(node.operands[0], node.shape)
        case "reduce":
            return ir.reduce(node.name, node.operands[0], *node.params)
    return node


def _prime_from(least: int) -> int:
    return next(n for n in count(least) if all(n % d for d in range(2, math.isqrt(n) + 1)))
