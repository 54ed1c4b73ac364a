"""Finds which axes of a graph are batch axes, and which are core axes.

Axes that a node runs along together are identified. A reshape that merges or splits axes cuts them
into factors, so it is really each factor that belongs to the batch or to the core. A kernel gives
each index of the batch factors to other threads, and fixes the core factors at compile time.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..core.shapes import Cores
from ..core.types import Axes, Shape
from .graph import Graph, Node, problem_of

VIEWS = ("reshape", "permute", "broadcast", "slice", "detach")

LARGEST_MATRIX = 32  # rows or columns
# Other axes join the core only within these limits.
_LARGEST_EXTENT = 64
_LARGEST_UNNEEDED_EXTENT = 16  # where batch would serve too
_MOST_ENTRIES = 1024  # of a node, in one problem
_MOST_MATRICES = 8  # that a call factors in one problem
_MOST_PRODUCT_STEPS = 256  # in one problem, if the rows of a tall matrix are the batch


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


class AxisAnalysis:
    """`refused` says why a node cannot run in a kernel, as far as its axes tell."""

    def __init__(self, graph: Graph, why_not_call: Callable[[Node], str]) -> None:
        self._graph = graph
        self.loops: dict[Node, Loops] = {}
        self.refused: dict[Node, str] = {}
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes():
            if node.kind != "call" or node.name != "matmul":
                self._add(node, why_not_call)
        for node, loops in self.loops.items():
            for factor in dict.fromkeys(self.factors(node, range(len(loops.axes)))):
                factor.nodes.append(node)
        self._factors = [*dict.fromkeys(f for x in self.loops for f in self.factors(x))]
        self._choose_core()
        for node in self.loops:
            if node not in self.refused and (reason := self._why_not(node)):
                self.refused[node] = reason
        self._share_loops()

    def factors(self, node: Node, axes: Iterable[int] | None = None) -> list[Factor]:
        """Return those of some of a node's loops, by default of its shape."""
        own = self.loops[node].axes
        return [
            f for axis in (range(node.ndim) if axes is None else axes) for f in own[axis].leaves()
        ]

    def batch(self, node: Node, axes: Iterable[int] | None = None) -> list[Factor]:
        return [factor for factor in self.factors(node, axes) if not factor.is_core]

    def core_shape(self, node: Node) -> Shape:
        """Return the shape for one problem. It has the node's rank, with 1 for a batch axis."""
        return tuple(
            math.prod(f.extent for f in self.factors(node, [axis]) if f.is_core)
            for axis in range(node.ndim)
        )

    def sums_batch(self, node: Node) -> bool:
        return bool(self.batch(node, self.loops[node].summed))

    # Identifying axes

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

    # Choosing the core

    def _choose_core(self) -> None:
        nodes = [node for node in self.loops if node not in self.refused]
        for node in nodes:
            if node.kind == "call" or is_product(node):
                for factor in self.factors(node, range(node.ndim - 2 * is_product(node))):
                    factor.leads_call = True
        for node in nodes:
            for factor in self._matrix_factors(node):
                factor.is_core = True
        wanted = [pair for node in nodes for pair in self._wanted(node)]
        for factor, node in sorted(wanted, key=lambda pair: pair[0].extent):
            factor.is_core = factor.is_core or self._admits(factor, node)
        for factor in sorted(self._factors, key=lambda factor: factor.extent):
            factor.is_core = factor.is_core or (self._only_trails(factor) and self._fits(factor))

    def _matrix_factors(self, node: Node) -> list[Factor]:
        loops = self.loops[node]
        if is_product(node) and node.ndim > 2:
            factors = self.factors(node, [node.ndim - 2, node.ndim - 1, *loops.summed])
            return [f for f in factors if f.extent <= LARGEST_MATRIX and not f.leads_call]
        is_matrix = node.kind == "call" or (node.kind == "result" and not is_product(node))
        return self.factors(node, loops.core) if is_matrix else []

    def _wanted(self, node: Node) -> Iterator[tuple[Factor, Node]]:
        """Yield the factors that would keep a node within one problem."""
        loops = self.loops[node]
        factors = self.factors(node, loops.core)
        if node.kind == "slice" and viewed(node).kind == "input":  # A kernel can load just that.
            small = node.operands[0].shape[node.params[0]] <= _LARGEST_UNNEEDED_EXTENT
            factors = factors if small else []
        summed = self.factors(node, loops.summed)
        if is_product(node):
            factors = self.factors(node, [node.ndim - 2, node.ndim - 1]) + summed
            factors = [f for f in factors if f.extent <= LARGEST_MATRIX and not f.leads_call]
        # Matrices that are summed at the end, or all into one, can as well have threads apart.
        keeps_batch = any(f.leads_call for f in self.factors(node))
        if summed and keeps_batch and self.is_computed_on(node):
            factors += summed
        elif not is_product(node):
            factors += [factor for factor in summed if not factor.leads_call]
        return ((factor, node) for factor in factors)

    def is_computed_on(self, node: Node) -> bool:
        """Say whether it is used for more than to be returned."""
        return any(x.kind not in VIEWS or self.is_computed_on(x) for x in self.users[node])

    def _admits(self, factor: Factor, node: Node) -> bool:
        """A leading axis that is the longest of the batch stays there, however short it is."""
        leads = any(self.factors(x)[:1] == [factor] for x in (node, *self.loops[node].operands))
        is_longest = all(f.extent <= factor.extent or f.is_core for f in self._factors)
        if leads and is_longest and (factor.leads_call or factor.extent > 4):
            return False
        return factor.extent <= _LARGEST_EXTENT and self._fits(factor)

    def _only_trails(self, factor: Factor) -> bool:
        """Say whether it is short, and comes neither first in an argument nor before a matrix."""
        if factor.leads_call or factor.extent > _LARGEST_UNNEEDED_EXTENT:
            return False
        return any(factor in self.factors(x)[1:] for x in factor.nodes if x.kind == "input")

    def _fits(self, factor: Factor) -> bool:
        for node in factor.nodes:
            factors = self.factors(node)
            before = math.prod(f.extent for f in factors if f.is_core)
            most = _MOST_MATRICES if node.kind == "call" else _MOST_ENTRIES
            if before <= most < before * factor.extent ** factors.count(factor):
                return False
        return True

    def _why_not(self, node: Node) -> str:
        loops = self.loops[node]
        if node.kind in ("result", "codes") and loops.operands[0].kind == "call":
            return self.refused.get(loops.operands[0], "")
        if self.batch(node, loops.core):
            return "it works along a batch axis, or one that is too long for a thread group"
        if is_product(node):
            matrix: Axes = (node.ndim - 2, node.ndim - 1, *loops.summed)
            long = [x for x in matrix if any(not f.leads_call for f in self.batch(node, [x]))]
            steps = math.prod(f.extent for f in self.factors(node, matrix) if f.is_core)
            if len(long) > 1 or (long and steps > _MOST_PRODUCT_STEPS):
                return "its matrices are large"
        return ""

    def _share_loops(self) -> None:
        """Identify batch factors of one extent that never meet, so that one kernel runs both."""
        kept: dict[int, list[tuple[Factor, set[Node]]]] = defaultdict(list)
        for factor in (factor for factor in self._factors if not factor.is_core):
            for other, nodes in kept[factor.extent]:
                if nodes.isdisjoint(factor.nodes):
                    factor.parts = [other]
                    nodes.update(factor.nodes)
                    break
            else:
                kept[factor.extent].append((factor, {*factor.nodes}))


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
