"""Rewrites the linear systems of a graph in which many right-hand sides share a matrix."""

import math
from collections.abc import Container

from ..core.ops.cholesky import CHOLESKY, CHOLESKY_SOLVE
from ..core.ops.lu.factors import LU_FACTOR, LU_SOLVE
from ..core.ops.lu.solve import SOLVE
from ..core.ops.triangular import SOLVE_TRIANGULAR
from . import graph as ir
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, Identification, viewed
from .short_batch import short_batch

_SOLVES = (SOLVE, SOLVE_TRIANGULAR, LU_SOLVE, CHOLESKY_SOLVE)
_LARGEST_REFACTORED = 16  # A larger matrix is factored once, although that takes another launch.
# Up to this order each column is a problem of its own. Beyond it, reading the matrix for each
# column would cost more than the ordinary call does.
_LARGEST_BY_COLUMNS = 8


def with_shared_solves(graph: Graph) -> Graph:
    """Return a graph of the same values."""

    def rule(node: Node) -> Node:
        if not _is_of_solve(node):
            return node
        (called,) = node.operands
        a, b = called.operands[:2]
        is_shared = math.prod(a.shape[:-2]) < math.prod(called.shape)
        if called.params[0] is SOLVE and is_shared and b.shape[-2] > _LARGEST_REFACTORED:
            lu, pivots = ir.results(ir.call(LU_FACTOR, [a]))
            solved = ir.call(LU_SOLVE, [lu, b, pivots], (False,))
            return ir.result(solved, 0) if node.kind == "result" else _codes(called)
        return node

    return graph._replace(outputs=ir.rewrite(with_columns_as_batch(graph).outputs, rule))


def with_columns_as_batch(graph: Graph) -> Graph:
    """Return a graph of the same values and derivatives."""
    returned, new = {*map(viewed, graph.outputs)}, dict[Node, Node]()
    has_batch = _with_a_batch_of_columns(graph)
    for node in graph.nodes():
        new[node] = ir.with_operands(node, [new[x] for x in node.operands])
        if _is_of_solve(node) and (old := node.operands[0]) in has_batch:
            stands_alone = ir.result(old, 0) in returned and viewed(old.operands[1]).kind == "input"
            if not stands_alone:
                new[node] = (_by_columns if node.kind == "result" else _codes)(new[old])
    return graph._replace(outputs=tuple(new[y] for y in graph.outputs))


def _with_a_batch_of_columns(graph: Graph) -> set[Node]:
    """Return the small systems whose right-hand sides are many, or are the graph's batch."""
    calls = {x.operands[0] for x in graph.nodes() if _is_of_solve(x)}
    calls = {x for x in calls if x.operands[1].shape[-2] <= _LARGEST_BY_COLUMNS}
    found = {x for x in calls if x.operands[1].shape[-1] > LARGEST_MATRIX}
    if any(1 < x.operands[1].shape[-1] <= LARGEST_MATRIX for x in calls):
        axes = Identification(graph, lambda called: "")
        if batch := short_batch(axes, calls.__contains__):
            rhs = {x: x.operands[1] for x in calls}
            found |= {x for x, b in rhs.items() if batch in axes.factors(b, [b.ndim - 1])}
    return found


def factored_matrix(called: Node, factored: Container[Node]) -> tuple[Node, bool, bool]:
    """Return a matrix whose LU serves a call, and whether to transpose and to conjugate it."""
    matrix = called.operands[0]
    found, transposes, conjugates = (matrix, False, False), False, False
    swap = (*range(matrix.ndim - 2), matrix.ndim - 1, matrix.ndim - 2)
    while called.params[0].routine in ("solve", "inv"):
        if matrix.kind == "permute" and matrix.params == (swap,):
            transposes = not transposes
        elif matrix.name == "conj":
            conjugates = not conjugates
        elif matrix.kind != "detach":
            break
        (matrix,) = matrix.operands
        if matrix in factored:
            found = matrix, transposes, conjugates
    return found


def cholesky_of(called: Node) -> tuple[Node, bool] | None:
    """If a call solves with a Cholesky factor, return its call, and whether the system is upper."""
    factors = {x for x in ir.ordered(called.operands[:1]) if _is_cholesky_factor(x)}
    matrix, transposes, _ = factored_matrix(called, factors)
    if called.params[0].routine not in ("solve", "inv") or matrix not in factors:
        return None
    (source,) = matrix.operands
    return source, bool(source.params[1][0]) != transposes


def _is_cholesky_factor(node: Node) -> bool:
    return node.kind == "result" and node.operands[0].params[0] is CHOLESKY


def _is_of_solve(node: Node) -> bool:
    return node.kind in ("result", "codes") and node.operands[0].params[0] in _SOLVES


def _by_columns(called: Node) -> Node:
    """Make the columns a batch axis, as the samples of a mixture model are."""
    operands = [
        ir.reshape(x, (*x.shape[:-rank], 1, *x.shape[-rank:]))
        for x, rank in zip(called.operands, ir.problem_of(called).core_ranks, strict=True)
    ]
    rows = ir.transposed(called.operands[1])
    operands[1] = ir.reshape(rows, (*rows.shape, 1))
    solved = ir.result(ir.call(called.params[0], operands, called.params[1]), 0)
    return ir.transposed(ir.reshape(solved, solved.shape[:-1]))


def _codes(called: Node) -> Node:
    """A failure depends on the matrix alone, so one column of zeros shows it."""
    a, b, *others = called.operands
    zeros = ir.broadcast(ir.constant(0, b.dtype), (b.shape[-2], 1))
    codes = ir.codes(ir.call(called.params[0], [a, zeros, *others], called.params[1]))
    return ir.broadcast(codes, called.shape)
