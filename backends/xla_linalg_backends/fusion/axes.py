"""Chooses which factors of a graph's axes belong to the batch, and which to the core.

A kernel gives each index of the batch to other threads, and fixes the core at compile time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from ..core.types import Axes, Shape
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, VIEWS, Factor, Identification, is_product, viewed
from .short_batch import MOST_PRODUCT_STEPS, short_batch

# Other axes join the core only within these limits.
_LARGEST_EXTENT = 128
_LARGEST_UNNEEDED_EXTENT = 16  # where batch would serve too
_MOST_ENTRIES = 1024  # of a node, in one problem
_MOST_JOINED_ENTRIES = 4096  # the same, along an axis that is made of core axes
_MOST_MATRICES = 16  # that a call factors in one problem
_SHORT = 4  # Such an axis may join the core even if it is the only one.


class AxisAnalysis(Identification):
    """`refused` says why a node cannot run in a kernel, as far as its axes tell."""

    def __init__(
        self, graph: Graph, why_not_call: Callable[[Node], str], longest: int = LARGEST_MATRIX
    ) -> None:
        """The axes of stacked products are core axes up to the `longest`."""
        super().__init__(graph, why_not_call)
        self._longest = longest
        self._factors = [*dict.fromkeys(f for x in self.loops for f in self.factors(x))]
        self._core_shapes: dict[Node, Shape] = {}
        self._short_batch = short_batch(self)
        self._choose_core()
        for node in self.loops:
            if node not in self.refused and (reason := self._why_not(node)):
                self.refused[node] = reason
        self._share_loops()

    def batch(self, node: Node, axes: Iterable[int] | None = None) -> list[Factor]:
        return [factor for factor in self.factors(node, axes) if not factor.is_core]

    def core_shape(self, node: Node) -> Shape:
        """Return the shape for one problem. It has the node's rank, with 1 for a batch axis."""
        if node not in self._core_shapes:
            self._core_shapes[node] = tuple(
                math.prod(f.extent for f in self.factors(node, [axis]) if f.is_core)
                for axis in range(node.ndim)
            )
        return self._core_shapes[node]

    def sums_batch(self, node: Node) -> bool:
        return bool(self.batch(node, self.loops[node].summed))

    def _length(self, *factors: Factor) -> float:
        """Return the product of their extents, for which a short batch counts as endless."""
        return math.prod(math.inf if x is self._short_batch else x.extent for x in factors)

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
        for node in nodes:
            for factor in self._made_of_core(node):
                factor.is_core = factor.is_core or self._fits(factor, _MOST_JOINED_ENTRIES)
        for factor in sorted(self._factors, key=lambda factor: factor.extent):
            factor.is_core = factor.is_core or (self._only_trails(factor) and self._fits(factor))

    def _matrix_factors(self, node: Node) -> list[Factor]:
        loops = self.loops[node]
        if is_product(node) and node.ndim > 2:
            factors = self.factors(node, [node.ndim - 2, node.ndim - 1, *loops.summed])
            return [f for f in factors if f.extent <= self._longest and not f.leads_call]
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
        if node.kind == "reduce":
            leading = [*takewhile(summed.__contains__, self.factors(loops.operands[0]))]
            summed = summed[len(leading) :] if self._is_main_batch(leading) else summed
        if is_product(node):
            # The rows of a tall matrix may be a flattened batch, however short its factors are.
            matrix = [node.ndim - 2, node.ndim - 1, *loops.summed]
            longest = max(matrix, key=lambda axis: self._length(*self.factors(node, [axis])))
            if self._length(*self.factors(node, [longest])) > LARGEST_MATRIX:
                matrix.remove(longest)
            factors = self.factors(node, matrix)
            factors = [f for f in factors if f.extent <= LARGEST_MATRIX and not f.leads_call]
        # Matrices that are summed at the end, or all into one, can as well have threads apart.
        keeps_batch = any(f.leads_call for f in self.factors(node))
        if summed and keeps_batch and self.is_computed_on(node):
            factors += summed
        elif not is_product(node):
            factors += [factor for factor in summed if not factor.leads_call]
        return ((factor, node) for factor in factors)

    def _made_of_core(self, node: Node) -> list[Factor]:
        """Return the factors of the axes that a node cuts, joins or reshapes from core axes."""
        if node.kind not in ("slice", "concat", "reshape"):
            return []
        core = self.loops[node].core
        sources = self.factors(node, [axis for axis in core if axis >= node.ndim])
        is_made = sources and all(factor.is_core for factor in sources)
        return self.factors(node, core) if is_made else []

    def is_computed_on(self, node: Node) -> bool:
        """Say whether it is used for more than to be returned."""
        return any(x.kind not in VIEWS or self.is_computed_on(x) for x in self.users[node])

    def _admits(self, factor: Factor, node: Node) -> bool:
        leads = any(self.factors(x)[:1] == [factor] for x in (node, *self.loops[node].operands))
        if self._length(factor) > _LARGEST_EXTENT or (leads and self._is_main_batch([factor])):
            return False
        return self._fits(factor)

    def _is_main_batch(self, leading: Sequence[Factor]) -> bool:
        """Leading axes stay in the batch, however short they are, unless it has a longer one."""
        count = self._length(*(factor for factor in leading if not factor.is_core))
        others = (f for f in self._factors if not f.is_core and f not in leading)
        is_short = count <= _SHORT and not any(factor.leads_call for factor in leading)
        return not is_short and all(self._length(factor) <= count for factor in others)

    def _only_trails(self, factor: Factor) -> bool:
        """Say whether it is short, and comes neither first in an argument nor before a matrix."""
        if factor.leads_call or factor.extent > _LARGEST_UNNEEDED_EXTENT:
            return False
        return any(factor in self.factors(x)[1:] for x in factor.nodes if x.kind == "input")

    def _fits(self, factor: Factor, most_entries: int = _MOST_ENTRIES) -> bool:
        for node in factor.nodes:
            factors = self.factors(node)
            before = math.prod(f.extent for f in factors if f.is_core)
            most = _MOST_MATRICES if node.kind == "call" else most_entries
            if before <= most < before * factor.extent ** factors.count(factor):
                return False
        return True

    def _why_not(self, node: Node) -> str:
        loops = self.loops[node]
        if node.kind in ("result", "codes") and loops.operands[0].kind == "call":
            return self.refused.get(loops.operands[0], "")
        if node.name == "checked_take":
            return "a kernel has no NaN among integers, to show an index that is out of range"
        if self.batch(node, loops.core):
            return "it works along a batch axis, or one that is too long for a thread group"
        if is_product(node):
            matrix: Axes = (node.ndim - 2, node.ndim - 1, *loops.summed)
            long = [x for x in matrix if any(not f.leads_call for f in self.batch(node, [x]))]
            short = self.factors(node, [x for x in matrix if x not in long])
            steps = math.prod(f.extent for f in short if f.is_core)
            if len(long) > 1 or (long and steps > MOST_PRODUCT_STEPS):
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
