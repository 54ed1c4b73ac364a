"""From the graph of one problem to a C++ program, which kernels/launch/fused_kernel.hpp runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...core.ops.schur.form import LARGEST_IN_ONE_KERNEL
from ...core.plan.call import Call
from ...core.types import Shape
from ...fusion import graph as graphs
from ...fusion.graph import Graph, Node
from ...fusion.loops import LARGEST_MATRIX
from ...fusion.solves import cholesky_of, factored_matrix
from ..device import Device
from ..tuning import fused as tuning
from ..tuning.warp import LOW_OPTIMISATION_FROM
from . import direct, expressions, places, values
from .block_writer import BlockWriter
from .branch import Branch, branches_of
from .calls import Site
from .coverage import Routine, describe, routine_for, routine_name
from .demands import Demands
from .outlining import length, outline
from .places import Global, Shared
from .rolling import RollingWriter
from .summed_products import SummedProduct, with_factors
from .values import TYPES, ZERO, Indices, Value, item_bytes
from .writer import Writer

_HOPELESS = 1.25  # Once more lanes are so much slower than the best, still more are not tried.


class Emitted(NamedTuple):
    includes: tuple[str, ...]
    body: str  # defines `Program`, within the kernels' namespace
    lanes: int  # for each problem
    shared_bytes: int  # for each warp
    tiled: frozenset[int]  # the labels of the inputs that it copies to shared memory
    low_optimisation: bool
    block_warps: int  # of each problem, if it passes a block's barriers and so needs its own


class TooLarge(Exception):
    """The graph needs more than one kernel."""


def emit(
    graph: Graph, device: Device, repeated: frozenset[int], summed: frozenset[int], can_split: bool
) -> Emitted:
    """Neighbouring problems share the `repeated` inputs, and add up the `summed` outputs."""
    if not can_split and any(math.prod(x.shape) > LARGEST_MATRIX**2 for x in graph.inputs):
        program = Program(graph, repeated, {}, 32, BlockWriter)
        if excess := program.demands.excess(device):
            raise TooLarge(f"one kernel would need too {excess}")
        return program.emitted()
    if not can_split and _takes_large_schur_form(graph):
        raise TooLarge("its Schur forms are quicker in a kernel of their own")
    graph, products = with_factors(graph, summed)
    written = partial(Program, graph, repeated, products)
    fewest = max((routine.lanes(call) for call, routine in _routines(graph).values()), default=1)
    if tuning.FORCED_LANES:
        return written(max(fewest, tuning.FORCED_LANES)).emitted()
    largest = max((math.prod(x.shape) * item_bytes(x.dtype) for x in graph.outputs), default=0)
    fewest = max(fewest, min(32, math.ceil(largest / tuning.MOST_RESULT_BYTES)))
    choices = [lanes for lanes in (1, 2, 4, 8, 16, 32) if lanes >= fewest]
    program = _quickest(map(written, choices), device)
    if program.demands.may_roll or program.demands.excess(device, is_last_resort=not can_split):
        longest = max(math.prod(x.shape) for x in graph.nodes())
        choices = [
            x for x in choices if tuning.ROLLED_FROM_LANES <= x <= longest / tuning.LONG_VALUE
        ]
        others = (written(lanes, RollingWriter) for lanes in choices)
        rolled = _quickest(others, device) if choices else program
        if rolled.demands.replaces(program.demands, device, can_split):
            program = rolled
    if excess := program.demands.excess(device, is_last_resort=not can_split):
        raise TooLarge(f"one kernel would need too {excess}")
    return program.emitted()


def _takes_large_schur_form(graph: Graph) -> bool:
    """One in a branch does not count, since the branch's author has judged its cost."""
    calls = _routines(graph).items()
    large = {x for x, (y, _) in calls if y.routine == "schur" and y.columns > LARGEST_IN_ONE_KERNEL}
    return bool(large and large.difference(*(branch.inside for branch in branches_of(graph))))


def _quickest(programs: Iterable["Program"], device: Device) -> "Program":
    """They come by rising lanes. If none fits, return the last."""
    fitting: dict[Program, float] = {}
    for program in programs:
        if not program.demands.excess(device):
            fitting[program] = program.demands.cycles(device)
            if fitting[program] > _HOPELESS * min(fitting.values()):
                break
    return min(fitting, key=fitting.__getitem__, default=program)


def _routines(graph: Graph) -> dict[Node, tuple[Call, Routine]]:
    calls = {
        x: describe(x) for x in graph.nodes() if x.kind == "call" and routine_name(x) != "matmul"
    }
    return {x: (call, routine) for x, call in calls.items() if (routine := routine_for(call))}


class Program:
    """The statements of a graph, for a given number of lanes."""

    def __init__(
        self,
        graph: Graph,
        repeated: frozenset[int],
        products: Mapping[int, SummedProduct],
        lanes: int,
        kind: type[Writer] = Writer,
    ) -> None:
        self._writer, self._is_global, nodes = kind(lanes), kind is BlockWriter, graph.nodes()
        self._calls = _routines(graph)
        self._values: dict[Node, Value] = {}
        self._results: dict[Node, Sequence[Value]] = {}  # of each call, with the code last
        self._factors: dict[Node, Sequence[Value]] = {}  # of each matrix that has an LU
        self._tiled: set[int] = set()
        self._in_place: dict[int, Value] = {}  # the outputs that it writes without a tile
        self._added: set[Node] = set()
        self._outputs, self._products = graph.outputs, products
        self._uses = Counter([*graph.outputs, *(x for node in nodes for x in node.operands)])
        self._repeated, branches = repeated, branches_of(graph)
        self._branches = {choice: branch for branch in branches for choice in branch.choices}
        self._inside = {x for branch in branches for x in branch.inside}
        inputs = [x for x in nodes if x.kind in ("input", "scalar")]
        self._load([x for x in inputs if x not in self._inside])
        self._add_outside(nodes)
        self._statements = places.needed(self._writer.statements, set())
        self._routines = outline(self._statements)
        self._offsets = places.offsets(self._statements)
        moved = [x for x in nodes if x.kind == "input" and x.params[0] not in repeated]
        self.demands = Demands(
            lanes,
            places.most_words(self._statements),
            sum(x.work for x in self._statements),
            length(self._statements),
            sum(x.repeated_work for x in self._statements),
            places.total_bytes(self._offsets),
            sum(math.prod(x.shape) * item_bytes(x.dtype) for x in (*moved, *graph.outputs)),
            any(x.dtype in ("float64", "complex128") for x in nodes if x.kind == "call"),
        )

    def emitted(self) -> Emitted:
        lines = [
            *(
                f"auto& {x.name} = placed<{x.type}, {offset}, {x.bytes}>(shared);"
                for x, offset in self._offsets.items()
            ),
            "[[maybe_unused]] const int group = Lanes::index();",
            *(line for statement in self._statements for line in statement.lines),
        ]
        body = [
            *(f"struct {name} {{\n{x}\n}};" for x, name in self._writer.configs.items()),
            "struct Program {",
            f"  using Lanes = Group<{self._writer.lanes}>;",
            f"  struct Shared {{ alignas(16) char bytes[{self.demands.shared_bytes}]; }};",
            "",
            *(f"  {line}".rstrip() for line in self._routines),
            "  template <class Task>",
            "  static INLINE void compute(const Task& task, Shared& shared) {",
            *(f"    {line}" for line in lines),
            "  }",
            "};",
        ]
        calls = [call for call, _ in self._calls.values()]
        headers = self._writer.includes | {routine.header for _, routine in self._calls.values()}
        return Emitted(
            ("fused/program.hpp", *sorted(headers)),
            "\n".join(body) + "\n",
            self._writer.lanes,
            self.demands.shared_bytes,
            frozenset(self._tiled),
            any(x.dtype == "complex128" and x.columns >= LOW_OPTIMISATION_FROM for x in calls),
            self._writer.block_warps,
        )

    def _add(self, node: Node) -> None:
        if node in self._added:
            return
        self._added.add(node)
        if node.kind == "call":
            self._results[node] = self._call(node)
        else:
            value = self._value(node)
            self._keep(node, self._writer.lasting(value) if self._uses[node] > 1 else value)

    def _keep(self, node: Node, value: Value) -> None:
        self._values[node] = value
        for position, output in enumerate(self._outputs):
            if output is node:
                self._store(position, value)

    def _add_outside(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in self._branches and node not in self._added:
                self._branch(self._branches[node])
            elif node not in self._inside:
                self._add(node)

    def _branch(self, branch: Branch) -> None:
        choices, inside = branch
        self._add_outside(x for x in graphs.ordered(choices) if x not in choices)

        def if_marked() -> list[Value]:
            self._load([x for x in inside if x.kind in ("input", "scalar")])
            for node in inside:
                self._add(node)
            if self._writer.lanes == 32:  # The warp's only problem has the mark.
                return [values.broadcast(self._values[y.operands[1]], y.shape) for y in choices]
            return [values.where(*(self._values[x] for x in y.operands)) for y in choices]

        usual = [values.broadcast(self._values[y.operands[2]], y.shape) for y in choices]
        mark, targets = self._values[choices[0].operands[0]], [*map(self._target, choices)]
        results = self._writer.branched(mark, if_marked, usual, targets)
        self._added.update(choices)
        for node, value in zip(choices, results, strict=True):
            self._keep(node, value)

    def _target(self, node: Node) -> Value | None:
        """Return the place in memory for a value that is too long for registers."""
        if not self._writer.is_long(node.shape):
            return None
        if self._is_global and node in self._outputs and self._uses[node] == 1:
            return self._output(self._outputs.index(node))
        return self._writer.in_tile(node.shape, node.dtype)

    def _output(self, position: int) -> Value:
        y, place = self._outputs[position], Global(f"task.template output<{position}>()")
        return self._in_place.setdefault(position, self._writer.stored(y.shape, y.dtype, place))

    def _load_number(self, node: Node) -> None:
        (label,), kind = node.params, TYPES[node.dtype]
        x = self._values[node] = self._writer.in_registers(f"input{label}", node.shape, node.dtype)
        source = f"scalar<{label}, {kind}>()" if node.kind == "scalar" else f"input<{label}>()(0)"
        self._writer.write([f"const {kind} input{label} = task.template {source};"], x)

    def _load(self, inputs: Sequence[Node]) -> None:
        """Start every load before the first is waited for."""
        writer = self._writer
        for node in sorted(inputs, key=lambda x: x.params[0]):
            (label,) = node.params
            is_direct = (
                label in self._repeated and writer.lanes <= tuning.MOST_LANES_FOR_DIRECT_READS
            )
            if math.prod(node.shape) == 1:
                self._load_number(node)
                continue
            if is_direct or (self._is_global and writer.is_long(node.shape)):
                x = writer.stored(node.shape, node.dtype, Global(f"input{label}"))
                writer.write([f"const auto input{label} = task.template input<{label}>();"], x)
            else:
                x = writer.in_tile(node.shape, node.dtype)
                writer.write([f"task.template start_load<{label}>({writer.tile_of(x).name});"], x)
                self._tiled.add(label)
            self._values[node] = x
        if tiles := [x for x in inputs if isinstance(self._values[x].places[0], Shared)]:
            # Even a tile that nothing reads must keep its memory until its copy has arrived.
            writer.use(*(self._values[x].places[0] for x in tiles))
            writer.write(["warp::finish_copies();"])

    def _store(self, position: int, x: Value) -> None:
        if self._is_global and self._writer.is_long(x.shape):
            if x is not (target := self._output(position)):  # Else a branch has written it.
                self._writer.copied(x, target)
            return
        if position in self._products:
            return self._store_product(position, x, *self._products[position])
        if x.size == 1:
            line = f"store_scalar<{position}>({x.at((ZERO,) * len(x.shape))})"
        else:
            tile = self._writer.tile_of(x)
            self._writer.use(tile)
            line = f"store<{position}>({tile.name})"
        self._writer.write([f"task.template {line};"], work=10 + x.size // self._writer.lanes // 2)

    def _store_product(self, position: int, x: Value, width: int, is_transposed: bool) -> None:
        writer, (depth, both) = self._writer, x.shape
        writer.copied(x, factors := writer.in_tile(x.shape, x.dtype, split=1))
        writer.use(tile := writer.tile_of(factors))
        options = f"{position}, {depth}, {width}, {str(is_transposed).lower()}"
        step = width * (1 + direct.multiply_adds(x))
        writer.write(
            [f"task.template store_product<{options}>({tile.name});"],
            work=40 + 4 * step,
            repeated_work=step * depth * (both - width) // writer.lanes,
            scratch_words=2 * width * values.words(x.dtype),
        )

    def _value(self, node: Node) -> Value:
        if node.kind in ("input", "scalar"):
            return self._values[node]
        if node.kind in ("result", "codes"):
            return self._results[node.operands[0]][node.params[0] if node.kind == "result" else -1]
        return expressions.value_of(self._writer, node, [self._values[x] for x in node.operands])

    def _call(self, node: Node) -> Sequence[Value]:
        operands = [self._values[x] for x in node.operands]
        if routine_name(node) == "matmul":
            return [expressions.product(self._writer, *operands)]
        (call, routine), batch = self._calls[node], node.shape
        ranks, results = graphs.problem_of(node).core_ranks, graphs.results(node)
        batches = [x.shape[: len(x.shape) - rank] for x, rank in zip(operands, ranks, strict=True)]
        shapes, dtypes = [x.shape[len(batch) :] for x in results], [x.dtype for x in results]
        site = Site(self._writer, call, shapes, dtypes)
        if routine.on_factors and (found := cholesky_of(node)):
            source, upper = found
            operands.insert(1, self._results[source][-1])
            batches.insert(1, source.shape)
            write = partial(direct.with_cholesky_factor, site, upper)
            return self._each_matrix(write, batch, operands, batches)
        if routine.on_factors:
            factored = {x.operands[0] for x, (_, own) in self._calls.items() if own.on_factors}
            matrix, transposes, conjugates = factored_matrix(node, factored)
            if matrix not in self._factors:
                self._factors[matrix] = self._each_matrix(
                    lambda a: direct.factors(site, a),
                    batches[0],
                    [self._values[matrix]],
                    batches[:1],
                )
            factors = self._factors[matrix]
            operands[:1], batches[:1] = factors, batches[:1] * len(factors)
            site = replace(site, call=replace(call, options=(transposes, conjugates)))
        return self._each_matrix(lambda *x: routine.write(site, *x), batch, operands, batches)

    def _each_matrix(
        self,
        routine: Callable[..., Sequence[Value]],
        batch: Shape,
        operands: Sequence[Value],
        batches: Sequence[Shape],
    ) -> Sequence[Value]:
        """Run a routine on each of a problem's matrices. Several take a loop over shared memory."""
        writer = self._writer

        def matrix(x: Value, own: Shape, index: Indices) -> Value:
            pairs = zip(index[len(index) - len(own) :], own, strict=True)
            start = [i if extent > 1 else ZERO for i, extent in pairs]
            if not own:
                return x  # Unlike a view, it tells a routine where it lies.
            return values.view(x, x.shape[len(own) :], lambda rest: (*start, *rest))

        if math.prod(batch) == 1:
            first = (ZERO,) * len(batch)
            results = routine(
                *(matrix(x, own, first) for x, own in zip(operands, batches, strict=True))
            )
            return [values.reshaped(x, batch + x.shape) for x in results]
        tiles = [writer.stored(x.shape, x.dtype, writer.tile_of(x)) for x in operands]
        with writer.loop(batch) as index:
            results = routine(
                *(matrix(x, own, index) for x, own in zip(tiles, batches, strict=True))
            )
            stacks = [writer.in_tile(batch + x.shape, x.dtype) for x in results]
            for x, stack in zip(results, stacks, strict=True):
                writer.copied(x, stack, index)
        return stacks
