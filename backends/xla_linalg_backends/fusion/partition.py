"""Divides a graph among kernels, with ordinary calls between them for what does not fit.

A kernel computes some roots from whatever is in memory by then. It is formed only when no ordinary
call can go on without it, and then takes every root that is ready and has its batch.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.dtypes import SINGLE_OF_HALF
from ..core.shapes import listed
from .axes import AxisAnalysis
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, VIEWS, is_product, viewed
from .part import Part, Variable, build_part, lone_call, own_labels, stand_in, variables

# In arithmetic steps of one problem. A launch takes as long as this does for 100000 problems. The
# true count is left out of it, so that a new batch size compiles nothing.
_WORK_OF_A_LAUNCH = 1000
_WORK_OF_A_MARK = 32  # It may let a problem skip its own work, so each should only load it.
_CHEAP_WORK_PER_ENTRY = 3  # which a later kernel repeats, to spare a trip through memory
# How the names of such calls begin
ITERATIVE = ("eig", "svd", "pinv", "lstsq", "matrix_exp", "schur", "triangular_log")
_WORK_OF_ITERATING = 30  # relative to a direct factorisation
MOST_STEPS = 1000  # No emitter takes more, and it would take seconds to find that out.
_LONG_ARRAY = 2**18  # from which a library's kernel for a single step is quicker than ours
_LONGEST_STRIDE_IN_A_SUM = 16
_LEAST_THIN_MATRICES = 32
_GIVEN = ("input", "scalar", "constant")  # An ordinary call takes the last two as Python numbers.
_SUMMED = ("float32", "float64", "complex64", "complex128", "int32", "int64")


class Emitter(Protocol):
    """Writes the kernels of one device."""

    @property
    def most_numbers(self) -> int:
        """See `build_part`."""

    def why_not(self, node: Node) -> str:
        """Say why no kernel can hold this node of a single problem, or return ""."""

    def emit(self, part: Part) -> Any:
        """Return the code of a part, or as a string the reason that it is too large."""


class Kernel(NamedTuple):
    part: Part
    code: Any
    title: str = ""  # of the function that it computes, for profilers


class Partition(NamedTuple):
    # In order. A node stands for an ordinary call, with the views and constants that lead to it.
    steps: list[Kernel | Node]
    splits: list[str]  # what forced each step beyond one


def partition(graph: Graph, emitter: Emitter, longest: int = LARGEST_MATRIX) -> Partition:
    partitioner = _Partitioner(graph, emitter, longest)
    return Partition(partitioner.steps, [*dict.fromkeys(partitioner.splits)])


def in_one_pass(graph: Graph, emitter: Emitter, parts: Partition, longest: int) -> Partition:
    """Where a thin matrix's rows are problems, try it as one, if enough such fill the lanes."""
    kernels = [x for x in parts.steps if isinstance(x, Kernel)]
    rows = [x.part.batch[-1] for x in kernels if len(x.part.batch) > 1]
    if len(kernels) < 2 or not any(LARGEST_MATRIX < n <= longest for n in rows):
        return parts
    whole = partition(graph, emitter, longest)
    only, *others = (x for x in whole.steps if isinstance(x, Kernel) or not only_moves(x))
    is_full = isinstance(only, Kernel) and math.prod(only.part.batch) >= _LEAST_THIN_MATRICES
    return whole if is_full and not others else parts


def is_strided_view(node: Node) -> bool:
    """Say whether strides and an offset can show it, whatever the layout of its operand."""
    if node.kind in VIEWS and node.operands[0].kind in ("constant", "scalar"):
        return False  # A number has no memory.
    if node.kind == "reshape":
        before, after = ([n for n in x.shape if n != 1] for x in (node.operands[0], node))
        return before == after
    return node.kind in VIEWS


def behind_strides(node: Node) -> Node:
    while is_strided_view(node):
        (node,) = node.operands
    return node


class _Partitioner:
    def __init__(self, graph: Graph, emitter: Emitter, longest: int) -> None:
        self._emitter = emitter
        self._axes = AxisAnalysis(graph, lambda x: emitter.why_not(lone_call(x)), longest)
        self._order = {node: place for place, node in enumerate(self._axes.loops)}
        self.steps: list[Kernel | Node] = []
        self.splits: list[str] = []

        self._ordinary: dict[Node, str] = {}  # with the reason
        self._stored = {node for node in self._order if node.kind in _GIVEN}
        self._computed: set[Node] = set()  # by some step so far
        self._roots: set[Node] = set()  # that kernels have yet to store
        self._awaited: set[Node] = set()  # those that some later step cannot do without
        self._apart: set[Node] = set()  # those that no user may compute for itself
        self._windows: set[Node] = set()  # views that a kernel cannot take, but can load
        self._patterns: set[Node] = set()  # such as a triangle, which need no array and no call
        for node in self._order:
            if node.kind not in ("input", "call") and self._patterns.issuperset(node.operands):
                self._patterns.add(node)
            if reason := self._why_not(node):
                self._refuse(node, reason)
            elif self._axes.sums_batch(node):
                self._roots.add(node)
                self._apart.add(node)
        self._sums = {*self._apart}
        self._awaited |= {node for node in self._apart if self._axes.is_computed_on(node)}
        for node in self._order:
            self._hoist_shared_operands(node)
        for node in graph.outputs:
            self._add_output(node)
        while self._schedule_ordinary():
            self._add_kernel([node for node in self._ready() if node in self._roots])

    # What must be in memory

    def _why_not(self, node: Node) -> str:
        axes = self._axes
        if node.kind in _GIVEN:
            return ""
        if node in axes.refused:
            return axes.refused[node]
        if node.kind in ("result", "codes") and not is_product(node):
            return self._ordinary.get(node.operands[0], "")
        if axes.sums_batch(node):
            if node.dtype not in _SUMMED:
                return f"it sums a batch of {node.dtype}"
            last = axes.factors(axes.loops[node].operands[0])[-1:]
            kept = [factor.extent for factor in last if factor in axes.batch(node)]
            if node.kind == "reduce" and kept and kept[0] > _LONGEST_STRIDE_IN_A_SUM:
                return "it sums long rows, which the library reads in a better order"
        if node.dtype in SINGLE_OF_HALF:
            return f"generated kernels do not compute in {node.dtype}"
        core = stand_in(axes, node)
        while core.kind in ("reshape", "result") and node.kind != "reshape":
            (core,) = core.operands
        return "" if core.kind == "input" else self._emitter.why_not(core)

    def _refuse(self, node: Node, reason: str) -> None:
        self._roots.discard(node)
        if is_strided_view(node):
            self._windows.add(node)
            node = behind_strides(node)
            if node.kind not in VIEWS:
                return self._await(node, f"the next kernel takes a view across its batch: {reason}")
        self._ordinary[node] = reason
        self._roots.discard(node)
        for x in self._operands(node):
            self._await(viewed(x))
        if node.kind == "call":
            for result in self._axes.users[node]:
                self._ordinary[result] = reason
                self._roots.discard(result)
        return None

    def _await(self, node: Node, reason: str = "") -> None:
        if node in self._stored or node in self._ordinary:
            return
        self._roots.add(node)
        self._awaited.add(node)
        if reason:
            self.splits.append(f"{node!r} is stored, since {reason}")

    def _hoist_shared_operands(self, node: Node) -> None:
        if node in self._ordinary or node.kind in VIEWS:
            return
        for x in map(viewed, self._operands(node)):
            is_shared = len(self._batch(x)) < len(self._batch(node))
            is_shared &= x not in self._apart and x not in self._patterns
            limit = _WORK_OF_A_MARK if x.name in ("any", "all") else _WORK_OF_A_LAUNCH
            if is_shared and self._costs_more(x, limit):
                self._apart.add(x)
                self._await(x, "many problems share it, and it costs more than a launch")

    def _add_output(self, node: Node) -> None:
        """A kernel stores a view of what it computes, or of an input, as an array of its own."""
        base = node
        while base.kind in VIEWS and not self._is_loaded(base):
            (base,) = base.operands
        if not self._is_loaded(base) or (base.kind == "input" and node is not base):
            self._roots.add(node)

    # Looking at the graph

    def _operands(self, node: Node) -> Sequence[Node]:
        return self._axes.loops[node].operands

    def _batch(self, node: Node) -> list[Variable]:
        return variables(own_labels(self._axes, node))

    def _summed(self, node: Node) -> set[Variable]:
        return {*variables(own_labels(self._axes, node)[node.ndim :])}

    def _is_loaded(self, node: Node) -> bool:
        """Say whether its users take it from memory."""
        kinds = self._stored, self._ordinary, self._apart, self._windows
        return node.kind not in ("constant", "scalar") and any(node in kind for kind in kinds)

    def _members(self, roots: Iterable[Node]) -> Iterator[Node]:
        """Yield what a kernel for these roots would compute."""
        pending = [*roots]
        seen = {*pending}
        while pending:
            yield (node := pending.pop())
            for x in self._operands(node):
                if x not in seen and not self._is_loaded(x):
                    seen.add(x)
                    pending.append(x)

    def _work(self, node: Node) -> int:
        axes = self._axes
        if only_moves(node) or node in self._patterns:
            return 0
        if node.kind != "call":
            loops = axes.factors(node, range(len(axes.loops[node].axes)))
            joins = node.kind == "concat"
            return math.prod(
                f.extent for f in (axes.factors(node) if joins else loops) if f.is_core
            )
        entries = max(math.prod(axes.core_shape(x)) for x in node.operands)
        factor = _WORK_OF_ITERATING if node.name.startswith(ITERATIVE) else 1
        return entries * min(node.operands[0].shape[-2:], default=1) * factor

    def _costs_more(self, node: Node, limit: int) -> bool:
        if node in self._stored or node in self._ordinary:
            return False
        for member in self._members([node]):
            limit -= self._work(member)
            if limit < 0:
                return True
        return False

    def _is_cheap(self, node: Node) -> bool:
        entries = math.prod(self._axes.core_shape(node))
        return not self._costs_more(node, _CHEAP_WORK_PER_ENTRY * entries)

    def _ready(self) -> Iterator[Node]:
        """Yield, in order, the nodes for which all that they load is there."""
        ready = set()

        def can_use(x: Node) -> bool:
            if x in self._windows:
                return behind_strides(x) in self._stored
            return x in self._stored if self._is_loaded(x) else x in ready

        for node in self._order:
            if node in self._ordinary:
                is_ready = all(viewed(x) in self._stored for x in self._operands(node))
            else:
                is_ready = all(map(can_use, self._operands(node)))
            if is_ready:
                ready.add(node)
                yield node

    # Scheduling

    def _schedule_ordinary(self) -> bool:
        """Schedule the ordinary calls that are ready, and say whether any root remains."""
        for node in self._ready():
            if node in self._ordinary and node not in self._stored:
                self._stored.add(node)
                self._computed.add(node)
                self.steps.append(node)
                if not only_moves(node):
                    self.splits.append(
                        f"{_named(node)} is an ordinary call: {self._ordinary[node]}"
                    )
        self._roots -= {x for x in self._roots if x in self._stored or viewed(x) in self._ordinary}
        return bool(self._roots)

    def _add_kernel(self, ready: Sequence[Node]) -> None:
        roots, batch = self._group(ready)
        members = sorted(self._members(roots), key=self._order.__getitem__)
        work = [node for node in members if not only_moves(node)]
        if len(work) == 1 and self._is_lone_step(work[0]):
            return self._refuse(work[0], "there is nothing to fuse it with")
        outputs = [*dict.fromkeys([*roots, *self._needed_later(members)])]
        code: Any = "one kernel would need too many instructions"
        if len(work) <= MOST_STEPS:
            part = build_part(
                self._axes,
                outputs,
                batch,
                lambda x: x not in outputs and self._is_loaded(x),
                self._emitter.most_numbers,
            )
            code = self._emitter.emit(part)
        if not isinstance(code, str):
            self.steps.append(Kernel(part, code))
            self._stored.update(outputs)
            self._computed.update(members)
            self._roots.difference_update(outputs)
            sums = (x.node for x in part.inputs if x.node in self._sums)
            self.splits += [f"{x!r} is a sum over the batch, and used afterwards" for x in sums]
        elif len(work) > 1:
            self.splits.append(code)
            self._add_kernel(self._first_half(members, work))
        elif len(roots) > 1:
            self._add_kernel(roots[: len(roots) // 2])
        else:
            self._refuse(work[0] if work else roots[0], code)
        return None

    def _group(self, ready: Sequence[Node]) -> tuple[list[Node], list[Variable]]:
        """Return the roots of the next kernel, and its batch, which ends in the summed axes."""
        batches = {node: self._batch(node) for node in ready}

        def suits(node: Node, batch: Sequence[Variable]) -> bool:
            if {*batches[node]} < {*batch}:  # Each problem would repeat its work.
                return not self._summed(node) and not self._costs_more(node, _WORK_OF_A_LAUNCH)
            return {*batches[node]} == {*batch}

        first = min(ready, key=lambda node: node not in self._awaited)
        batch = max((x for x in batches.values() if suits(first, x)), key=len)
        roots: list[Node] = []
        sums: list[set[Variable]] = []
        for node in dict.fromkeys([first, *ready]):
            own = self._summed(node)
            if suits(node, batch) and all(own <= other or own >= other for other in sums):
                roots.append(node)
                sums.append(own)
        if len(roots) < len(ready):
            self.splits.append("some results have batches, or sums over them, that differ")
        return roots, sorted(batch, key=lambda variable: sum(variable in x for x in sums))

    def _needed_later(self, members: Sequence[Node]) -> list[Node]:
        """Return what later steps would take too long to compute again."""
        inside = {*members}
        needed = []
        for node in members:
            later = [x for x in self._axes.users[node] if x not in inside]
            later = [x for x in later if x not in self._computed]
            if node.kind == "call":
                needed += later
            elif later and not self._is_loaded(viewed(node)) and not self._is_cheap(viewed(node)):
                is_masked = len(later) == 1 and self._masks(later[0], node)
                needed.append(later[0] if is_masked else viewed(node))
        return needed

    def _masks(self, user: Node, node: Node) -> bool:
        """Say whether it keeps a node for the marked problems alone, so that others may skip it."""
        if user.name != "where" or user.operands[1] is not node or user.shape != node.shape:
            return False
        mark, _, other = map(viewed, user.operands)
        return mark in self._apart and mark in self._stored and other.kind == "constant"

    def _first_half(self, members: Sequence[Node], work: Sequence[Node]) -> list[Node]:
        """Make roots of what the first half of a kernel's work leaves for the second."""
        end = self._order[work[len(work) // 2]]
        first = [node for node in members if self._order[node] < end]
        last = work[len(work) // 2 - 1]
        roots = [*self._needed_later(first), *(node for node in first if node in self._roots)]
        roots += self._axes.users[last] if last.kind == "call" else [last] * (not roots)
        roots = [node for node in dict.fromkeys(roots) if node not in self._stored]
        self._roots.update(roots)
        return roots

    def _is_lone_step(self, node: Node) -> bool:
        count = math.prod(factor.extent for factor, _ in self._batch(node))
        return node.kind != "call" and self._work(node) == 1 and count >= _LONG_ARRAY


def only_moves(node: Node) -> bool:
    free = (*VIEWS, "constant", "scalar", "result", "codes")
    return node.kind in free and not is_product(node)


def _named(node: Node) -> str:
    called = node.operands[0] if is_product(node) else node
    return f"{called.name or called.kind} of {listed([x.shape for x in called.operands or [node]])}"
