"""Finds which axes of a graph's nodes are the same axis.

Axes that a node runs along together are identified. A reshape that merges or splits axes cuts them
into factors, so that every axis is a product of factors.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ..core.shapes import Cores
from .graph import Graph, Node, problem_of

LARGEST_MATRIX = 32  # rows or columns
VIEWS = ("reshape", "permute", "broadcast", "slice", "detach")


@dataclass(eq=False)
class Factor:
    """An axis, or part of one. With `parts` it has been identified with the product of those."""

    extent: int
    parts: Sequence["Factor"] = ()
    is_core: bool = False
    leads_call: bool = False  # It counts the matrices of some call.
    nodes: list[Node] = field(default_factory=list)  # that have it

    def leaves(self) -> list["Factor"]:
        found, pending = [], [self]
        while pending:
            factor = pending.pop()
            pending += reversed(factor.parts)
            if not factor.parts and factor.extent > 1:
                found.append(factor)
        if self.parts:
            self.parts = found
        return [*found]


@dataclass
class Loops:
    """The axes that a node runs along: first those of its shape, then any of its operands alone."""

    axes: list[Factor]
    operands: Sequence[Node]
    # For each axis of each operand, its place in `axes`, or None where it is broadcast.
    reads: list[list[int | None]] = field(default_factory=list)
    core: list[int] = field(default_factory=list)  # the axes that a kernel needs in its core
    summed: list[int] = field(default_factory=list)

    def follow(self, x: Node, places: Iterable[int | None]) -> None:
        """Read the next operand along these axes, or along a new one for each None."""
        read: list[int | None] = []
        for extent, place in zip(x.shape, places, strict=False):
            if place is None:
                place = len(self.axes)
                self.axes.append(Factor(extent))
            read.append(place if extent == self.axes[place].extent else None)
        self.reads.append(read)


def is_product(node: Node) -> bool:
    """Say whether it is the result of a matmul, whose rows and columns may be batch axes."""
    return node.kind == "result" and node.operands[0].name == "matmul"


def viewed(node: Node) -> Node:
    """Return the node whose entries a chain of views shows."""
    while node.kind in VIEWS:
        (node,) = node.operands
    return node


class Identification:
    """`refused` has the nodes whose axes it cannot follow, with the reason."""

    def __init__(self, graph: Graph, why_not_call: Callable[[Node], str]) -> None:
        self.loops: dict[Node, Loops] = {}
        self.refused: dict[Node, str] = {}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes():
            if node.kind != "call" or node.name != "matmul":
                self._add(node, why_not_call)
        for node, loops in self.loops.items():
            for factor in dict.fromkeys(self.factors(node, range(len(loops.axes)))):
                factor.nodes.append(node)

    def factors(self, node: Node, axes: Iterable[int] | None = None) -> list[Factor]:
        """Return those of some of a node's loops, by default of its shape."""
        own = self.loops[node].axes
        return [
            f for axis in (range(node.ndim) if axes is None else axes) for f in own[axis].leaves()
        ]

    def _add(self, node: Node, why_not_call: Callable[[Node], str]) -> None:
        operands = node.operands[0].operands if is_product(node) else node.operands
        loops = self.loops[node] = Loops([*map(Factor, node.shape)], operands)
        for x in operands:
            self.users[x].append(node)
        if any(0 in x.shape for x in (node, *operands)):
            self.refused[node] = "it has no entries"
        elif (
            node.kind in ("result", "codes")
            and operands[0] in self.refused
            and not is_product(node)
        ):
            self.refused[node] = self.refused[operands[0]]
        elif node.kind == "call" and (reason := _why_not_call(node, why_not_call)):
            self.refused[node] = reason
        elif node.kind == "reshape":
            (x,) = operands
            if not _identify(loops.axes, self.loops[x].axes[: x.ndim]):
                same = [*map(operator.eq, x.shape, node.shape)].index(False)
                loops.follow(x, [*range(same), *[None] * (x.ndim - same)])
                loops.core += range(same, len(loops.axes))
        else:
            _connect(node, loops)
        for x, read in zip(operands, loops.reads, strict=False):
            for axis, place in zip(self.loops[x].axes, read, strict=False):
                if place is not None and not _identify([axis], [loops.axes[place]]):
                    self.refused[node] = "its operands' axes were reshaped in ways that disagree"


def _why_not_call(node: Node, why_not_call: Callable[[Node], str]) -> str:
    if not isinstance(node.params[0].shapes, Cores):
        return "it does not work on stacked matrices"
    return why_not_call(node)


def _connect(node: Node, loops: Loops) -> None:
    """Say which loops each operand follows, and which of them the node needs or sums."""
    rank = node.ndim

    def last(count: int, end: int = rank) -> list[int | None]:
        return [*range(end - count, end)]

    if is_product(node):
        a, b = loops.operands
        loops.follow(a, [*last(a.ndim - 1, rank - 1), None])
        loops.follow(b, [*last(b.ndim - 2, rank - 2), rank, rank - 1])
        loops.summed.append(rank)
    elif node.kind == "call":
        for x, core_rank in zip(node.operands, problem_of(node).core_ranks, strict=True):
            loops.follow(x, last(x.ndim - core_rank) + [None] * core_rank)
        loops.core += range(rank, len(loops.axes))
    elif node.kind in ("result", "codes"):
        (called,) = node.operands
        loops.follow(called, range(called.ndim))
        loops.core += range(called.ndim, rank)
    elif node.kind == "permute":
        loops.follow(node.operands[0], map(node.params[0].index, range(rank)))
    elif node.kind == "reduce":
        loops.follow(node.operands[0], [None if x in node.params[0] else x for x in range(rank)])
        (loops.summed if node.name == "sum" else loops.core).extend(range(rank, len(loops.axes)))
    elif node.kind in ("slice", "concat", "take"):
        for position, x in enumerate(node.operands):
            apart = None if node.kind == "take" and position == 1 else node.params[0]
            loops.follow(x, [None if axis == apart else axis for axis in range(rank)])
        loops.core += [*[node.params[0]] * (node.kind != "take"), *range(rank, len(loops.axes))]
    else:
        for x in node.operands:
            loops.follow(x, last(x.ndim))
        if node.kind in ("scan", "sort", "arange"):
            loops.core.append(node.params[0] if node.params else 0)


def _identify(first: Sequence[Factor], second: Sequence[Factor]) -> bool:
    """Make two products of axes the same product of factors, or return False if they cannot be."""
    left, right = [*reversed(first)], [*reversed(second)]
    while True:
        for side in (left, right):
            while side and (side[-1].parts or side[-1].extent == 1):
                side += reversed(side.pop().leaves())
        if not left:
            return True
        if left[-1].extent < right[-1].extent:
            left, right = right, left
        long, short = left.pop(), right.pop()
        if long.extent % short.extent:
            return False
        if long is not short:
            rest = Factor(long.extent // short.extent)
            long.parts = [short, rest]
            left.append(rest)
