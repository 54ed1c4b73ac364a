"""Hands gradients back through the nodes of a graph.

The gradient of an operand that the batch shares is a sum over the batch, and any work after such a
sum costs another kernel. So a gradient keeps those axes, unsummed, through the cheap steps that it
meets, and is summed only at an input or where a step needs it.
"""

import cmath
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise

from ..core.backend import Backend
from ..core.derivative import Point
from ..core.operation import Operation
from ..core.ops.algebra import Algebra, broadcast_axes
from ..core.ops.autodiff import pull_back
from ..core.ops.lu.factors import LARGEST_FUSED, LU_FACTOR
from ..core.ops.lu.solve import SOLVE, SOLVE_WITH_FACTORS
from ..core.ops.matmul import EXACT_MATMUL
from ..core.ops.norms.entrywise import POWER_NORM
from ..core.types import Array, Shape
from . import derivative_rules as rules
from . import graph as ir
from .backend import TracingBackend
from .graph import Node
from .loops import Identification
from .scatter import ADD_AT, added_along
from .short_batch import short_batch


def gradients(
    backend: Backend,
    outputs: Sequence[Node],
    incoming: Sequence[Node],
    inputs: Sequence[Node],
    has_branches: bool = False,
) -> tuple[Node, ...]:
    """Return the gradient of each input, given that of each output."""
    on = TracingBackend(backend, has_branches=has_branches)
    sweep = _Sweep(on, outputs, varying(outputs, inputs))
    for y, g in zip(outputs, incoming, strict=True):
        sweep.add(y, g)
    for node in reversed(ir.ordered(outputs)):
        sweep.visit(node)
    return tuple(sweep.total(x) or _zeros(x.shape, x.dtype) for x in inputs)


def is_linear(backend: Backend, outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    """Say whether their gradients exist, and depend on these inputs only to handle failures."""
    incoming = [ir.array_input(-1 - k, y.shape, y.dtype) for k, y in enumerate(outputs)]
    found, reached = gradients(backend, outputs, incoming, inputs), {*inputs}
    for x in (nodes := ir.ordered(found)):
        if not _looks_for_a_failure(x) and not reached.isdisjoint(x.operands):
            reached.add(x)
    return reached.isdisjoint(found) and not {*incoming}.isdisjoint(nodes)


def _looks_for_a_failure(node: Node) -> bool:
    ends = (x.kind == "constant" and cmath.isinf(x.params[0]) for x in node.operands)
    return (
        node.kind == "codes"
        or node.name in ("isnan", "isinf")
        or (node.name == "equal" and any(ends))
    )


def varying(outputs: Sequence[Node], inputs: Sequence[Node]) -> set[Node]:
    """Return the nodes, up to the outputs, that have a derivative with respect to the inputs."""
    found = set(inputs)
    for node in ir.ordered(outputs):
        if _has_derivative(node) and not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _has_derivative(node: Node) -> bool:
    if node.kind == "result":
        operation: Operation = node.operands[0].params[0]
        residuals = operation.derivative.residuals if operation.derivative else 0
        if node.params[0] >= len(operation.outputs) - residuals:
            return False
    return node.kind != "detach" and node.dtype.startswith(("float", "bfloat", "complex"))


class _Algebra(Algebra):
    def summed_product(
        self, a: Array, b: Array, shape: Shape, matmul: Operation = EXACT_MATMUL
    ) -> Array:
        """Small products are left for the kernel to sum, since it stores none of them."""
        if max(*a.shape[-2:], b.shape[-1]) > LARGEST_FUSED:
            return super().summed_product(a, b, shape, matmul)
        return self.run(matmul, a, b)[0]


class _Sweep:
    """Visits each node after all that read it, and hands its gradient on to its operands."""

    def __init__(
        self, backend: TracingBackend, outputs: Sequence[Node], varying: set[Node]
    ) -> None:
        self._wrap, self._outputs = backend.wrap, tuple(outputs)
        self._xp, self._algebra, self._varying = backend.xp, _Algebra(backend), varying
        # On a CPU a slice costs nothing. The lanes of a GPU would have to pass its rows round.
        self._skips_padding = backend.has_branches
        self._terms: dict[Node, dict[Shape, Node]] = {}  # of each gradient, by their shapes

    def add(self, node: Node, term: Node) -> None:
        if node not in self._varying:
            return
        term = ir.broadcast(term, self._xp.broadcast_shapes(term.shape, node.shape))
        axes = broadcast_axes(term.shape, node.shape)
        if axes and axes[0] >= max(1, term.ndim - 2):  # These are the axes of a matrix.
            term = _summed(term, node.shape)
        terms = self._terms.setdefault(node, {})
        terms[term.shape] = _plus(terms[term.shape], term) if term.shape in terms else term

    def total(self, node: Node) -> Node | None:
        """Return a node's gradient in its own shape, from as few sums over the batch as can be."""
        by_batch: dict[Shape, list[Node]] = {}
        for term in self._terms.get(node, {}).values():
            by_batch.setdefault(term.shape[: term.ndim - node.ndim][:1], []).append(term)
        sums = [_summed_together(terms, node.shape) for terms in by_batch.values()]
        return reduce(_plus, sums) if sums else None

    def visit(self, node: Node) -> None:
        if node.kind == "call":
            for incoming in self._incoming(node):
                self._visit_call(node, incoming)
        elif node.kind not in ("input", "result"):
            terms = [*self._terms.get(node, {}).values()]
            terms = [g if _passes_unsummed(node, g) else _matrix_summed(g, node) for g in terms]
            if not all(_passes_unsummed(node, g) and not self._meets_batch(node, g) for g in terms):
                terms = [self.total(node) or node]
            for g in terms:
                for operand, term in self._pulled(node, g):
                    self.add(operand, term)

    def _meets_batch(self, node: Node, g: Node) -> bool:
        """Say whether it leads back to the batch that g is not yet summed over, as a mean does."""
        if node.kind not in ("reduce", "slice"):
            return False
        (x,), unsummed = node.operands, g.shape[: g.ndim - node.ndim]
        lost = [axis for axis, n in enumerate(x.shape) if n != node.shape[axis] and n in unsummed]
        if not lost or any(x.shape[axis] > LARGEST_FUSED for axis in lost):
            return bool(lost)
        return short_batch(self._axes) in self._axes.factors(x, lost)

    @cached_property
    def _axes(self) -> Identification:
        return Identification(ir.Graph((), self._outputs), lambda called: "")

    def _incoming(self, called: Node) -> list[list[Node | None]]:
        """Return the gradients of the results. A small norm takes its terms, as a sum does."""
        results = ir.results(called)
        if called.params[0] is POWER_NORM and max(called.operands[0].shape[-2:]) <= LARGEST_FUSED:
            return [[g, None, None] for g in self._terms.get(results[0], {}).values()]
        return [[self.total(y) for y in results]]

    def _visit_call(self, node: Node, totals: Sequence[Node | None]) -> None:
        (operation, options), results = node.params, ir.results(node)
        if not any(totals):
            return
        nodes = node.operands
        if operation is ADD_AT and totals[0]:
            terms, places = nodes
            taken = ir.take(_flat(totals[0]), _flat(places), 0)
            self.add(terms, ir.reshape(taken, terms.shape))
            return
        if node.name == "matmul" and totals[0] and (span := self._unpadded(totals[0])):
            self._visit_part_of_product(node, totals[0], *span)
            return
        if operation.derivative is SOLVE.derivative and nodes[0].shape[-1] > LARGEST_FUSED:
            operation, options = SOLVE_WITH_FACTORS, (False,)  # It does not factor A^H afresh.
            nodes += ir.results(ir.call(LU_FACTOR, nodes[:1]))
        rule, operands = operation.derivative, [self._wrap(x) for x in nodes]
        at = Point(
            operation,
            {place: operands[place] for place in rule.saves_operands},
            [self._wrap(y) for y in results[: rule.saves_results]],
            options,
            [x.shape for x in operands],
            [x.dtype for x in operands],
            [x in self._varying for x in nodes],
        )
        incoming = [g and self._wrap(g) for g in totals[: len(totals) - rule.residuals]]
        for x, g in zip(node.operands, pull_back(self._algebra, at, incoming, False), strict=False):
            if g is not None:
                self.add(x, ir.astype(g.node, x.dtype))

    def _unpadded(self, g: Node) -> tuple[int, range] | None:
        """Return the axis and the span of the rows or columns of a gradient between its zeros."""
        if not self._skips_padding or g.kind != "concat" or (axis := g.params[0]) < g.ndim - 2:
            return None
        ends = pairwise(accumulate((part.shape[axis] for part in g.operands), initial=0))
        spans = [span for span, part in zip(ends, g.operands, strict=True) if not _is_zero(part)]
        kept = range(spans[0][0], spans[-1][1]) if spans else range(0)
        return (axis, kept) if 0 < len(kept) < g.shape[axis] else None

    def _visit_part_of_product(self, node: Node, g: Node, axis: int, kept: range) -> None:
        """Only some rows of the first factor matter, or some columns of the second."""
        (operation, _), side, on = node.params, axis - (g.ndim - 2), self._algebra
        factors = [*node.operands]
        factors[side] = ir.slice_axis(factors[side], factors[side].ndim - 2 + side, kept)
        a, b, part = map(self._wrap, (*factors, ir.slice_axis(g, axis, kept)))
        for place, pair in enumerate([(part, on.adjoint(b)), (on.adjoint(a), part)]):
            x, term = (
                node.operands[place],
                on.summed_product(*pair, factors[place].shape, operation),
            )
            if place == side:
                self.add(x, _padded(term.node, term.ndim - 2 + side, kept, g.shape[axis]))
            else:
                self.add(x, term.node)

    def _pulled(self, node: Node, g: Node) -> Iterator[tuple[Node, Node]]:
        """Yield each varying operand with its term, unless that is zero."""
        for place, x in enumerate(node.operands):
            if x in self._varying:
                if node.kind in ("elementwise", "reduce", "scan"):
                    found = self._by_formula(node, place, self._wrap(g))
                    if found is not None:
                        yield x, found.node
                else:
                    yield x, _moved_back(node, place, g)

    def _by_formula(self, node: Node, place: int, g: Array) -> Array | None:
        xp, name, z = self._xp, node.name, self._wrap(node)
        operands = [self._wrap(x) for x in node.operands]
        if node.kind == "reduce":
            axes = tuple(axis - node.ndim for axis in node.params[0])
            return rules.of_reduction(xp, name, axes, g, z, *operands)
        if node.kind == "scan":
            return rules.of_scan(xp, name, node.params[0] - node.ndim, g, *operands)
        if name == "where":
            return xp.where(operands[0], *((g, 0) if place == 1 else (0, g)))
        if len(operands) == 1:
            return rules.of_unary(xp, name, g, z, *operands)
        return rules.of_binary(xp, name, place == 0, g, z, *operands)


def _passes_unsummed(node: Node, g: Node) -> bool:
    """Say whether a node's rule takes a gradient that is wider than the node."""
    extents = g.shape[g.ndim - node.ndim :]
    match node.kind:
        case "elementwise" | "permute" | "broadcast":
            return True
        case "reshape" | "reduce":
            return extents == node.shape and _is_small(node.operands[0])
        case "slice" | "concat":
            axis: int = node.params[0]
            return extents[axis] == node.shape[axis] and _is_small(node.operands[0])
    return False


def _matrix_summed(g: Node, node: Node) -> Node:
    """Sum over those of the last two axes that broadcasting has stretched."""
    first = max(1, g.ndim - 2, g.ndim - node.ndim)
    return ir.reduce("sum", g, tuple(x for x in broadcast_axes(g.shape, node.shape) if x >= first))


def _is_small(node: Node) -> bool:
    return math.prod(node.shape) <= LARGEST_FUSED**2


def _moved_back(node: Node, place: int, g: Node) -> Node:
    """The rules of the nodes that only move entries."""
    x, added = node.operands[place], g.ndim - node.ndim
    match node.kind, node.params:
        case "reshape", _:
            return ir.reshape(g, g.shape[:added] + x.shape)
        case "permute", (axes,):
            return ir.permute(g, (*range(added), *(added + axes.index(i) for i in range(x.ndim))))
        case "slice", (axis, kept):
            return _padded(g, added + axis, kept, x.shape[axis])
        case "concat", (axis,):
            start = sum(part.shape[axis] for part in node.operands[:place])
            return ir.slice_axis(g, added + axis, range(start, start + x.shape[axis]))
        case "take", (axis,):
            return added_along(g, node.operands[1], axis, x.shape, is_gradient=True)
        case "sort", (axis, descending):
            places = ir.sort("argsort", ir.sort("argsort", x, axis, descending), axis, False)
            return ir.take(g, places, axis)
    assert node.kind == "broadcast", node
    return g


def _padded(g: Node, axis: int, kept: range, extent: int) -> Node:
    """Put the entries at the places `kept` of an axis, and zeros at the others."""
    before, after = g.shape[:axis], g.shape[axis + 1 :]

    def zeros(*extents: int) -> Node:
        return _zeros((*before, *extents, *after), g.dtype)

    if not kept:
        return zeros(extent)
    if kept.step < 0:
        g, kept = ir.slice_axis(g, axis, range(len(kept))[::-1]), kept[::-1]
    if kept.step > 1:
        column = ir.reshape(g, (*before, len(kept), 1, *after))
        rows = ir.concat([column, zeros(len(kept), kept.step - 1)], axis + 1)
        g = ir.reshape(rows, (*before, len(kept) * kept.step, *after))
        g = ir.slice_axis(g, axis, range(kept[-1] + 1 - kept[0]))
    return ir.concat([zeros(kept[0]), g, zeros(extent - 1 - kept[-1])], axis)


def _summed(g: Node, shape: Shape) -> Node:
    return ir.reshape(ir.reduce("sum", g, broadcast_axes(g.shape, shape)), shape)


def _summed_together(terms: Sequence[Node], shape: Shape) -> Node:
    """Add terms before the sum over the leading axes that all of them have."""
    leads = [g.shape[: g.ndim - len(shape)] for g in terms]
    count = min(map(len, leads))
    while len({lead[:count] for lead in leads}) > 1:
        count -= 1
    if len(terms) > 1:
        common = leads[0][:count]
        terms = [
            ir.reshape(_summed(g, (*common, *[1] * (len(lead) - count), *shape)), common + shape)
            for g, lead in zip(terms, leads, strict=True)
        ]
    return _summed(reduce(_plus, terms), shape)


def _flat(x: Node) -> Node:
    return ir.reshape(x, (math.prod(x.shape),))


def _zeros(shape: Shape, dtype: str) -> Node:
    return ir.broadcast(ir.constant(0, dtype), shape)


def _is_zero(x: Node) -> bool:
    return (x.operands[0] if x.kind == "broadcast" else x) is ir.constant(0, x.dtype)


def _plus(x: Node, y: Node) -> Node:
    """Add joined arrays part by part, so that the gradients of n slices do not cost n^2."""
    if x.shape == y.shape and (_is_zero(x) or _is_zero(y)):
        return y if _is_zero(x) else x
    if x.kind == y.kind == "concat" and (x.shape, x.params) == (y.shape, y.params):
        (axis,) = x.params
        cuts = {0}.union(*(accumulate(part.shape[axis] for part in z.operands) for z in (x, y)))
        spans = [range(*ends) for ends in pairwise(sorted(cuts))]
        return ir.concat([_plus(_part(x, span), _part(y, span)) for span in spans], axis)
    return ir.elementwise("add", x, y)


def _part(joined: Node, span: range) -> Node:
    """Return a span of a "concat" that lies within one of its operands."""
    (axis,), start = joined.params, span.start
    for x in joined.operands:
        if start < x.shape[axis]:
            break
        start -= x.shape[axis]
    part = ir.slice_axis(x, axis, range(start, start + len(span)))
    return _zeros(part.shape, part.dtype) if _is_zero(x) else part
