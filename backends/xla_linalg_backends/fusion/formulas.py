"""Runs our own composites and backward rules as one generated kernel each.

Their batch axes are known, so one problem is traced, and a new batch only plans another launch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from ..core import shapes
from ..core.backend import Backend
from ..core.formula import Formula, ResultBatches
from ..core.types import Array, Layout, Outcome, Route, Runner, Shape
from . import graph as ir
from .axes import AxisAnalysis
from .backend import TracingBackend
from .graph import Graph, Node
from .loops import LARGEST_MATRIX
from .lowering import lower
from .part import Access, Part, build_part
from .partition import MOST_STEPS, Kernel, only_moves, partition
from .program import with_distinct_outputs
from .schedule import Binding, Kernels, Schedule

# A block works on such a matrix where it lies, if it calls no routine. That is the table of gaps
# of an SVD of order 128. Larger ones are too few to fill a GPU so.
_LONGEST_SIDE, _MOST_ENTRIES = 257, 257 * 128


class _Traced(NamedTuple):
    part: Part  # with no batch
    places: Sequence[int | None]  # of each result among the part's outputs
    steps: int  # each of which would be a launch
    calls: set[tuple[str, frozenset[int]]]  # each one's name, and the operands that it depends on


class _OneProblem(AxisAnalysis):
    def _choose_core(self) -> None:
        for factor in self._factors:
            factor.is_core = True


def generated_route(
    backend: Backend,
    kernels: Kernels,
    formula: Formula,
    layouts: Sequence[Layout],
    result_batches: ResultBatches,
) -> Route | None:
    if any(0 in x.shape or not x.addressable for x in layouts):
        return None
    route = _one_kernel(backend, kernels, formula, layouts, result_batches)
    if route or not formula.any_size:
        return route

    def prepare() -> Runner:
        graph, places = formula_graph(
            backend, formula, [(x.shape, x.dtype) for x in layouts], kernels.has_branches
        )
        schedule = Schedule(backend, graph, layouts[0].device, kernels, partition(graph, kernels))
        return _placing(schedule.runner(dict(zip(graph.inputs, layouts, strict=True))), places)

    return Route(f"{kernels.name}:fused", "generated kernels join its steps", False, prepare)


def _one_kernel(
    backend: Backend,
    kernels: Kernels,
    formula: Formula,
    layouts: Sequence[Layout],
    result_batches: ResultBatches,
) -> Route | None:
    """Return None unless one kernel can do it all, and spares a launch."""
    splits = [len(x.shape) - rank for x, rank in zip(layouts, formula.core_ranks, strict=True)]
    batches = [x.shape[:split] for x, split in zip(layouts, splits, strict=True)]
    cores = tuple((x.shape[split:], x.dtype) for x, split in zip(layouts, splits, strict=True))
    entries = max(math.prod(shape) for shape, _ in cores)
    longest = max(max(shape, default=1) for shape, _ in cores)
    if is_large := entries > LARGEST_MATRIX**2:
        if not formula.any_size or entries > _MOST_ENTRIES or longest > _LONGEST_SIDE:
            return None
    elif longest > kernels.longest_side:
        return None
    why_not = _why_not_when_large if is_large else kernels.why_not
    traced = _trace(backend, formula, cores, why_not, kernels.has_branches)
    if traced is None or traced.steps < formula.least_steps:
        return None
    is_thin = longest > LARGEST_MATRIX and not is_large
    if is_thin and any(y.size > LARGEST_MATRIX**2 for y in traced.part.outputs):
        return None
    work = math.prod(shapes.broadcast(batches, batches)) * entries * longest
    if not all(kernels.may_repeat(name, work, run) for name, run in _repeats(traced, batches)):
        return None
    part = _over_batch(traced, batches, result_batches, kernels.compiles)
    if part is None or isinstance(code := kernels.emit(part), str):
        return None

    def prepare() -> Runner:
        slots = [x.node.params[0] for x in part.inputs]
        allocated = [y.node.shape for y in part.outputs]
        binding = Binding(slots, [0] * len(slots), [layouts[k] for k in slots], (), allocated)
        run = kernels.runner(backend, layouts[0].device, Kernel(part, code, formula.name), binding)
        return _placing(run, traced.places) if None in traced.places else run

    return Route(f"{kernels.name}:fused", "one generated kernel does it all", False, prepare)


def _why_not_when_large(node: Node) -> str:
    return "it needs a whole matrix at once" * (node.kind in ("call", "scan"))


def _placing(run: Runner, places: Sequence[int | None]) -> Runner:
    def placed(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        outputs, _ = run(arrays, False)
        return [None if place is None else outputs[place] for place in places], None

    return placed


def formula_graph(
    backend: Backend, formula: Formula, operands: Sequence[tuple[Shape, str]], has_branches: bool
) -> tuple[Graph, list[int | None]]:
    """Also return the place of each result among the graph's outputs."""
    on = TracingBackend(backend, has_branches=has_branches)
    inputs = tuple(ir.array_input(k, *operand) for k, operand in enumerate(operands))
    results = formula.function(on, [*map(on.wrap, inputs)], *formula.options)
    given = [k for k, y in enumerate(results) if y is not None]
    graph = Graph(inputs, tuple(y.node for y in results if y is not None))
    places = [given.index(k) if k in given else None for k in range(len(results))]
    return with_distinct_outputs(lower(backend, graph, has_batch=False)), places


@lru_cache(1024)
def _trace(
    backend: Backend,
    formula: Formula,
    cores: tuple[tuple[Shape, str], ...],
    why_not: Callable[[Node], str],
    has_branches: bool,
) -> _Traced | None:
    graph, places = formula_graph(backend, formula, cores, has_branches)
    nodes = graph.nodes()
    steps = sum(x.kind != "input" and not only_moves(x) for x in nodes)
    if steps > MOST_STEPS or (axes := _OneProblem(graph, lambda called: "")).refused:
        return None
    part = build_part(axes, graph.outputs, (), lambda x: x.kind == "input")
    if any(map(why_not, part.body.nodes())):
        return None
    sources: dict[Node, frozenset[int]] = {x: frozenset(x.params) for x in graph.inputs}
    for node in nodes:
        sources.setdefault(node, frozenset().union(*(sources[x] for x in node.operands)))
    return _Traced(part, places, steps, {(x.name, sources[x]) for x in nodes if x.kind == "call"})


def _repeats(traced: _Traced, batches: Sequence[Shape]) -> Iterator[tuple[str, float]]:
    """Name the calls on operands that problems share, with how many in a row do, or inf for all."""
    whole = shapes.broadcast(batches, batches)
    for name, operands in traced.calls:
        own = shapes.broadcast(*[[batches[k] for k in operands]] * 2)
        if math.prod(own) < math.prod(whole):
            shared = len([*takewhile(lambda extent: extent == 1, own[::-1])])
            yield name, math.inf if shared == len(own) else math.prod(whole[::-1][:shared])


def _over_batch(
    traced: _Traced, batches: Sequence[Shape], results: ResultBatches, compiles: bool
) -> Part | None:
    """Return None if the sums do not nest."""
    whole = shapes.broadcast(batches, batches)
    targets = [*results, *[whole] * (len(traced.places) - len(results))]
    targets = [x for x, place in zip(targets, traced.places, strict=True) if place is not None]
    # A batch of one keeps its axis if anything lacks that, and so takes a longer one's kernel.
    keeps_one = compiles and whole == (1,) and () in (*batches, *targets)

    def followed(batch: Shape) -> set[int]:
        return {axis for axis, n in enumerate(batch, -len(batch)) if n != 1 or keeps_one}

    sums = [followed(whole) - followed(batch) for batch in targets]
    if not all(first <= second or first >= second for first in sums for second in sums):
        return None
    order = sorted(followed(whole), key=lambda axis: (sum(axis in x for x in sums), axis))

    def access(core: Access, label: int, batch: Shape, summed: int = 0) -> Access:
        leading = tuple(
            ((extent, order.index(axis)),) if axis in followed(batch) else ()
            for axis, extent in enumerate(batch, -len(batch))
        )
        node = ir.array_input(label, batch + core.node.shape, core.node.dtype)
        return Access(node, leading + core.axes, summed)

    part = traced.part
    return part._replace(
        can_split=False,
        batch=tuple(whole[axis] for axis in order),
        inputs=tuple(access(x, k := x.node.params[0], batches[k]) for x in part.inputs),
        outputs=tuple(access(y, k, targets[k], len(sums[k])) for k, y in enumerate(part.outputs)),
    )
