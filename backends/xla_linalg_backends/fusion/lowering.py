"""Prepares a graph for kernels: it leaves the calls that they have a routine for.

A composite turns into its parts, unless its matrices are so large that it would be an ordinary call
anyway. Equal nodes are one object, so parts that two calls have in common are computed once.
"""

from collections.abc import Sequence

from ..core.backend import Backend
from ..core.operation import DECLARED, Composite, Operation
from ..core.ops.least_squares.any_rank import SOLUTION
from ..core.ops.lu.determinant import DET
from ..core.ops.lu.factors import LARGEST_FUSED
from ..core.ops.lu.inverse import INV, INV_SLOGDET, SLOGDET
from ..core.ops.lu.solve import SOLVE, SOLVE_WITH_FACTORS
from ..core.ops.norms.entrywise import POWER_NORM
from ..core.ops.spectral.eig import EIG, EIGVALS
from ..core.ops.spectral.eigh import EIGH, EIGVALSH
from ..core.ops.spectral.gap_weights import COMPLEX_GAP_WEIGHTS, GAP_WEIGHTS
from ..core.ops.spectral.svd import FULL_SVD, REDUCED_SVD, SVDVALS
from ..core.shapes import Cores
from . import graph as ir
from .backend import TracingBackend
from .batch_sums import with_sum_last
from .graph import Graph, Node
from .simplification import filled, simplified
from .whole_calls import is_one_routine

# The decompositions that also give an operation's values, with the place of those.
WITH_VECTORS: dict[Operation, Sequence[tuple[Operation, int]]] = {
    EIGVALSH: [(EIGH, 0)],
    EIGVALS: [(EIG, 0)],
    SVDVALS: [(REDUCED_SVD, 1), (FULL_SVD, 1)],
}
# They only give their parts a derivative, and so turn into those at any size.
INLINED = (SOLVE_WITH_FACTORS, SOLUTION, POWER_NORM)
_BY_LU = (SOLVE, INV, INV_SLOGDET, DET, SLOGDET)


def lower(backend: Backend, graph: Graph, has_batch: bool = True) -> Graph:
    """Return a graph of the same values, which can no longer be differentiated."""
    on, parts = TracingBackend(backend), dict[Node, Sequence[Node]]()

    def lowered(node: Node) -> Node:
        if node.kind == "call":
            return _without_variant(node)
        if node.kind in ("result", "codes") and _decomposes(called := node.operands[0], has_batch):
            if called not in parts:
                parts[called] = _parts(on, called)
            return parts[called][node.params[0] if node.kind == "result" else -1]
        return node

    outputs = ir.rewrite(ir.rewrite(graph.outputs, lowered), simplified)
    if has_batch:
        outputs = tuple(map(with_sum_last, outputs))
    return Graph(graph.inputs, _with_shared_decompositions(outputs))


def _without_variant(called: Node) -> Node:
    """A function whose name ends in _ex differs from the other only in how it reports."""
    operation, options = called.params
    if not operation.name.endswith("_ex"):
        return called
    other = next(x for x in DECLARED.values() if x.derivative is operation.derivative)
    return ir.call(other, called.operands, options)


def _is_large(called: Node) -> bool:
    sizes = ir.problem_of(called).sizes
    if called.params[0] in (GAP_WEIGHTS, COMPLEX_GAP_WEIGHTS):  # Its rows are those of a table.
        return sizes["n"] > LARGEST_FUSED
    return max(sizes.values(), default=0) > LARGEST_FUSED


def _decomposes(called: Node, has_batch: bool) -> bool:
    """A lone problem is for one kernel, which has no use for an ordinary call."""
    operation = called.params[0]
    if any(0 in x.shape for x in called.operands):
        return False
    if is_one_routine(operation, ir.problem_of(called)):
        return False
    if operation in _BY_LU:  # A kernel shares the factors of small matrices by itself.
        return called.operands[0].shape[-1] > LARGEST_FUSED
    is_composite = isinstance(operation, Composite) and isinstance(operation.shapes, Cores)
    return is_composite and (operation in INLINED or not (has_batch and _is_large(called)))


def _parts(on: TracingBackend, called: Node) -> Sequence[Node]:
    """Return a call's results and its failure codes."""
    operation, options = called.params
    operands = map(on.wrap, called.operands)
    if operation in _BY_LU:
        outputs, codes = operation.decomposition(on, *operands)
    else:
        outputs, codes = on.run(operation, *operands, options=options)
    wanted = [*ir.results(called), ir.codes(called)]
    found = [*(y.node for y in outputs), filled(0, wanted[-1]) if codes is None else codes.node]
    pairs = zip(found, wanted, strict=True)
    return [ir.broadcast(ir.astype(y, like.dtype), like.shape) for y, like in pairs]


def _with_shared_decompositions(roots: Sequence[Node]) -> tuple[Node, ...]:
    """Take a matrix's values from its whole decomposition, if the graph has that too."""
    nodes = ir.ordered(roots)
    calls = {(x.params[0], x.operands) for x in nodes if x.kind == "call"}
    shared = {
        x: (whole, place)
        for x in nodes
        if x.kind == "call"
        for whole, place in WITH_VECTORS.get(x.params[0], ())
        if (whole, x.operands) in calls
    }
    new: dict[Node, Node] = {}
    for node in nodes if shared else ():
        operands = [new[x] for x in node.operands]
        if node in shared:
            new[node] = ir.call(shared[node][0], operands)
        elif node.kind == "result" and node.operands[0] in shared:
            new[node] = ir.result(operands[0], shared[node.operands[0]][1])
        else:
            new[node] = ir.with_operands(node, operands)
    return tuple(new.get(x, x) for x in roots)
