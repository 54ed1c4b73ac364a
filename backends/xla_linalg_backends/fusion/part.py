"""What one kernel runs: the graph of a single problem, and where the batch of them lies."""

import cmath
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ..core.dtypes import INTEGERS
from ..core.types import Shape
from . import graph
from .axes import AxisAnalysis
from .graph import Graph, Node
from .loops import LARGEST_MATRIX, Factor, is_product
from .simplification import value_of

# A batch axis of a kernel. A node may have a factor twice, as the distances between all pairs do.
Variable: TypeAlias = tuple[Factor, int]
# The variables of the batch factors of each axis.
Labels: TypeAlias = tuple[tuple[Variable, ...], ...]

# Other constants are passed at run time, since they may hold a batch extent, as a mean's does.
_LITERALS = (0, 0.5, 1)
_EXPONENTS = (-2, -1, -0.5, 2, 3, 4)  # for which products or a root can stand in


class Access(NamedTuple):
    """How a kernel reads or writes the array of a node."""

    node: Node
    # Each axis as a product of factors: the extent, and the batch axis or None for the core.
    axes: tuple[tuple[tuple[int, int | None], ...], ...]
    summed: int = 0  # over so many of the last batch axes

    @property
    def size(self) -> int:
        return math.prod(extent for axis in self.axes for extent, at in axis if at is None)

    def follows(self, batch_axis: int) -> bool:
        return any(at == batch_axis for axis in self.axes for _, at in axis)


class Part(NamedTuple):
    body: Graph  # of one problem. Its inputs are those of `inputs`, then those of `scalars`.
    batch: Shape
    inputs: tuple[Access, ...]
    scalars: tuple[Node, ...]  # scalar and constant nodes
    outputs: tuple[Access, ...]
    can_split: bool = True  # Otherwise, if it is too large, each of its steps takes a launch.

    @property
    def repeated(self) -> frozenset[int]:
        """The inputs that neighbouring problems share."""
        last = len(self.batch) - 1
        return frozenset(k for k, x in enumerate(self.inputs) if last >= 0 and not x.follows(last))


def own_labels(axes: AxisAnalysis, node: Node) -> Labels:
    """Label all of a node's loops, as those of a kernel that stores it."""
    seen: Counter[Factor] = Counter()

    def variable(factor: Factor) -> Variable:
        seen[factor] += 1
        return factor, seen[factor] - 1

    places = range(len(axes.loops[node].axes))
    return tuple(tuple(map(variable, axes.batch(node, [place]))) for place in places)


def variables(labels: Iterable[Iterable[Variable]]) -> list[Variable]:
    return [variable for axis in labels for variable in axis]


def build_part(
    axes: AxisAnalysis,
    roots: Sequence[Node],
    batch: Sequence[Variable],
    is_loaded: Callable[[Node], bool],
    most_numbers: int = 0,
) -> Part:
    """Return the part that computes the roots from the nodes that are loaded.

    Up to `most_numbers`, each constant divisor is passed on its own. The part is then the same if
    the count of a mean happens to equal another number.
    """
    cores: dict[tuple[Node, Labels], Node] = {}
    inputs: dict[Node, Access] = {}
    scalars: dict[Node, Node] = {}

    def access(node: Node, labels: Labels) -> Access:
        places = map(batch.index, variables(labels))
        factors = tuple(
            tuple((f.extent, None if f.is_core else next(places)) for f in axes.factors(node, [x]))
            for x in range(node.ndim)
        )
        return Access(node, factors, len([*places]))

    def number(node: Node) -> Node:
        scalars[core := graph.scalar(len(scalars), node.dtype)] = node
        return core

    def operand(goal: tuple[Node, Labels], user: Node) -> Node:
        if _is_exponent(x := goal[0], user):
            return x
        is_divisor = x.kind == "constant" and user.name == "divide" and x is user.operands[1]
        is_passed = cores[goal] in scalars and len(scalars) < most_numbers
        return number(x) if is_divisor and is_passed else cores[goal]

    goals = [(root, own_labels(axes, root)) for root in roots]
    pending = goals[::-1]
    while pending:
        node, labels = goal = pending[-1]
        if goal in cores:
            pending.pop()
        elif node.kind == "constant" and _is_literal(node):
            cores[goal] = node
        elif node.kind in ("scalar", "constant"):
            cores[goal] = number(node)
        elif is_loaded(node):
            shape = _squeezed(axes.core_shape(node))
            cores[goal] = graph.array_input(len(inputs), shape, node.dtype)
            inputs[cores[goal]] = access(node, labels[: node.ndim])
        else:
            needed = _operand_goals(axes, node, labels)
            if missing := [x for x in needed if x not in cores and not _is_exponent(x[0], node)]:
                pending += reversed(missing)
            else:
                cores[goal] = core_node(axes, node, [operand(x, node) for x in needed])

    outputs = tuple(cores[goal] for goal in goals)
    if most_numbers:  # They are numbered in the order of their use, and some may have none.
        scalars = {x: scalars[x] for x in graph.ordered(outputs) if x in scalars}
    relabelled = {x: graph.scalar(len(inputs) + k, x.dtype) for k, x in enumerate(scalars)}
    outputs = graph.substitute(outputs, relabelled)
    return Part(
        Graph((*inputs, *relabelled.values()), outputs),
        tuple(factor.extent for factor, _ in batch),
        tuple(inputs.values()),
        tuple(scalars.values()),
        tuple(access(*goal) for goal in goals),
    )


def _is_literal(constant: Node) -> bool:
    if (value := value_of(constant)) is None:
        return False
    if constant.dtype in INTEGERS:
        return abs(value) <= LARGEST_MATRIX
    return abs(value) in _LITERALS or not cmath.isfinite(value)


def _is_exponent(x: Node, user: Node) -> bool:
    is_constant = x.kind == "constant" and user.name == "pow" and x is user.operands[1]
    return is_constant and value_of(x) in _EXPONENTS


def _operand_goals(axes: AxisAnalysis, node: Node, labels: Labels) -> list[tuple[Node, Labels]]:
    loops = axes.loops[node]
    if node.kind == "reshape":  # It keeps the order of the factors.
        (x,), flat = loops.operands, iter(variables(labels))
        return [(x, tuple(tuple(next(flat) for _ in axes.batch(x, [k])) for k in range(x.ndim)))]
    return [
        (x, tuple(() if place is None or place >= len(labels) else labels[place] for place in read))
        for x, read in zip(loops.operands, loops.reads, strict=True)
    ]


def stand_in(axes: AxisAnalysis, node: Node) -> Node:
    """Return a node's step in one problem, on inputs of its operands' shapes there."""
    operands = [
        stand_in(axes, x)
        if x.kind == "call"
        else graph.array_input(k, _squeezed(axes.core_shape(x)), x.dtype)
        for k, x in enumerate(axes.loops[node].operands)
    ]
    return core_node(axes, node, operands)


def lone_call(called: Node) -> Node:
    """Return a call on one matrix of each operand."""
    ranks = graph.problem_of(called).core_ranks
    operands = [
        graph.array_input(k, x.shape[x.ndim - rank :], x.dtype)
        for k, (x, rank) in enumerate(zip(called.operands, ranks, strict=True))
    ]
    return graph.call(called.params[0], operands, called.params[1])


def core_node(axes: AxisAnalysis, node: Node, operands: Sequence[Node]) -> Node:
    """Return a node's step in one problem. Between steps, no axis has extent 1."""
    shape = axes.core_shape(node)
    shapes = [axes.core_shape(x) for x in axes.loops[node].operands]
    if node.kind == "call":
        return _core_call(node, shape, shapes, operands)
    if is_product(node):
        core = graph.result(_core_call(node.operands[0], shape[:-2], shapes, operands), 0)
    elif node.kind == "result":
        core = graph.result(operands[0], *node.params)
    elif node.kind == "codes":
        core = graph.codes(operands[0])
    elif node.kind in ("reshape", "detach"):
        (core,) = operands
    elif node.kind == "permute":
        kept = [axis for axis, extent in enumerate(shapes[0]) if extent != 1]
        core = graph.permute(operands[0], tuple(kept.index(x) for x in node.params[0] if x in kept))
    elif not operands:
        core = node
    else:
        core = _along_axes(node, shape, shapes, operands)
    return graph.reshape(core, _squeezed(shape))


def _core_call(
    called: Node, leading: Shape, shapes: Sequence[Shape], operands: Sequence[Node]
) -> Node:
    kept = [axis for axis, extent in enumerate(leading) if extent != 1]
    matrices = []
    for x, shape, rank in zip(operands, shapes, graph.problem_of(called).core_ranks, strict=True):
        own, core = shape[: len(shape) - rank], shape[len(shape) - rank :]
        own = _picked(own, len(leading), kept) if _squeezed(own) else ()
        matrices.append(graph.reshape(x, own + core))
    return graph.call(called.params[0], matrices, called.params[1])


def _along_axes(
    node: Node, shape: Shape, shapes: Sequence[Shape], operands: Sequence[Node]
) -> Node:
    named = [] if not node.params else node.params[0] if node.kind == "reduce" else node.params[:1]
    kept = [axis for axis, extent in enumerate(shape) if extent != 1 or axis in named]
    places = tuple(kept.index(axis) for axis in named)
    xs = [
        graph.reshape(x, _picked(own, node.ndim, kept)) if x.shape or named else x
        for x, own in zip(operands, shapes, strict=True)
    ]
    if node.kind == "broadcast":
        return graph.broadcast(xs[0], _squeezed(shape))
    if node.kind == "slice":
        return graph.slice_axis(xs[0], places[0], node.params[1])
    if node.kind == "concat":
        return graph.concat(xs, places[0])
    if node.kind == "take":
        return graph.take(xs[0], xs[1], places[0])
    if node.kind == "reduce":
        return graph.reduce(node.name, xs[0], places)
    if node.kind == "scan":
        return graph.scan("sum" if node.name == "sum" else "prod", xs[0], places[0])
    if node.kind == "sort":
        name, descending = node.name, node.params[1]
        return graph.sort("sort" if name == "sort" else "argsort", xs[0], places[0], descending)
    if node.name == "astype":
        return graph.astype(xs[0], node.dtype)
    return graph.where(*xs) if node.name == "where" else graph.elementwise(node.name, *xs)


def _picked(shape: Shape, rank: int, kept: Sequence[int]) -> Shape:
    padded = (1,) * (rank - len(shape)) + shape
    return tuple(padded[axis] for axis in kept)


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
