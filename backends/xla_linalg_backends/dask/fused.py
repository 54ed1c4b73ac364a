"""Maps the graph of a fused function over blocks: one task for a block gives all its outputs.

The function is traced once, on the shapes of the whole arrays. So a number that it takes from a
shape is the whole array's, and workers get the graph and none of the user's code.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from .. import registry
from ..core.backend import Backend
from ..core.errors import blamed_on
from ..core.errstate import state
from ..core.operation import DECLARED
from ..core.types import Array, Shape
from ..fusion.arrays import TraceError
from ..fusion.graph import Graph, Node, with_operands
from ..fusion.loops import LARGEST_MATRIX, Factor, Identification
from ..fusion.program import Program, Report
from ..fusion.trace import Trace
from .chunks import chunks_of, rechunked
from .failures import PERHAPS_MORE, Reporter
from .grid import common_chunks
from .request import backend_of_blocks, is_unknown
from .tasks import failures_of, unwrapped

# The factors of each axis: the extent in the whole array, and the label if blocks split it.
Pattern = tuple[tuple[tuple[int, int | None], ...], ...]


def over_blocks(
    find: Callable[..., tuple[Any, Sequence[Any]]],
    replaced: Callable[[Callable[[Any], Any]], Any],
    arrays: Sequence[Array],
) -> "tuple[Blocks, Sequence[Any]] | None":
    """Return what to call and with what, or None if Dask must see each step of the function.

    `find` traces it for some arguments, and `replaced` maps a function over those of this call.
    """
    if not any(isinstance(x, da.Array) for x in arrays):
        return None
    if state.get().mode == "defer" or any(is_unknown(x.shape) for x in arrays):
        return None
    with blamed_on("fuse"):
        backend = backend_of_blocks(arrays)
    originals: dict[int, Array] = {}

    def without_values(x: Any) -> Any:
        if not isinstance(x, da.Array):
            return x
        originals[
            id(y := backend.xp.broadcast_to(backend.xp.zeros((), dtype=x.dtype), x.shape))
        ] = x
        return y

    args, kwargs = replaced(without_values)
    if len(originals) != sum(isinstance(x, da.Array) for x in arrays):
        return None
    try:
        trace, values = find(args, kwargs)
    except TraceError:  # It may use Dask's own functions.
        return None
    if not isinstance(trace, Trace) or any(check.mode == "defer" for check in trace.checks):
        return None
    values = [originals.get(id(x), x) for x in values]
    blocks = Blocks(trace, values)
    return (blocks, values) if blocks.are_independent else None


@dataclass(frozen=True)
class _Job:
    """A graph for blocks of any size, in a form that pickles."""

    token: str
    # The fields of each node. Operands go by their places, and operations by their keys.
    nodes: tuple[tuple[Any, ...], ...] = field(compare=False)
    inputs: int = field(compare=False)  # so many nodes come first
    outputs: tuple[int, ...] = field(compare=False)
    # For each of the last outputs: its reporter, `finite_only`, and its axes.
    checks: tuple[tuple[Reporter, bool, Pattern], ...] = field(compare=False)

    def graph(self, extents: Shape) -> Graph:
        nodes: list[Node] = []
        for kind, name, operands, params, pattern, dtype in self.nodes:
            shape = tuple(math.prod(_in_block(axis, extents)) for axis in pattern)
            params = (DECLARED[params[0]], params[1]) if kind == "call" else params
            like = Node(kind, name, (), params, shape, dtype)
            nodes.append(with_operands(like, [nodes[k] for k in operands]))
        return Graph(tuple(nodes[: self.inputs]), tuple(nodes[k] for k in self.outputs))


class Blocks:
    """Adds a task for each block, unless the graph works along a long axis that is split."""

    def __init__(self, trace: Trace, values: Sequence[Any]) -> None:
        used = {*trace.graph.nodes()}
        self._given = {x: k for k, x in enumerate(trace.graph.inputs) if x in used}
        graph = self._graph = Graph((*self._given,), trace.graph.outputs)
        self._trace = trace
        self._returned = graph.outputs[: len(graph.outputs) - len(trace.checks)]
        self._axes = Identification(graph, lambda called: "")
        self._arrays = {x: values[k] for x, k in self._given.items() if x.kind == "input"}
        self.are_independent = bool(self._arrays)
        splits: dict[Factor, list[Shape]] = {}
        for x, array in self._arrays.items():
            for axis, sizes in enumerate(chunks_of(array)):
                factors = self._axes.factors(x, [axis])
                if len(sizes) > 1 and len(factors) == 1 and self._is_independent(*factors):
                    splits.setdefault(factors[0], []).append(sizes)
                elif len(sizes) > 1 and x.shape[axis] > LARGEST_MATRIX:
                    self.are_independent = False
        self._labels = [*splits]
        self._chunks = [common_chunks(sizes, ()) for sizes in splits.values()]

    def _is_independent(self, factor: Factor) -> bool:
        """Say whether no index along it affects another, and arrays have it as an axis."""
        axes = self._axes
        for node in factor.nodes:
            loops = axes.loops[node]
            if any(x in axes.refused for x in (node, *axes.users[node])):
                return False
            if factor in axes.factors(node, loops.core + loops.summed):
                return False
            if axes.factors(node).count(factor) > 1:
                return False
        ends = (*self._arrays, *self._returned)
        each_axis = (axes.factors(node, [axis]) for node in ends for axis in range(node.ndim))
        return all(factors == [factor] for factors in each_axis if factor in factors)

    def _pattern(self, node: Node) -> Pattern:
        if node.kind == "call" and node not in self._axes.loops:  # A product's result has its axes.
            (result,) = (x for x in self._axes.loops if x.operands == (node,))
            return self._pattern(result)[:-2]
        labels = {factor: label for label, factor in enumerate(self._labels)}
        return tuple(
            tuple((f.extent, labels.get(f)) for f in self._axes.factors(node, [axis]))
            or ((n, None),)
            for axis, n in enumerate(node.shape)
        )

    def _job(self) -> _Job:
        graph = self._graph
        places = {x: k for k, x in enumerate(dict.fromkeys((*graph.inputs, *graph.nodes())))}
        nodes = tuple(
            (
                x.kind,
                x.name,
                tuple(places[y] for y in x.operands),
                (x.params[0].key, x.params[1]) if x.kind == "call" else x.params,
                self._pattern(x),
                x.dtype,
            )
            for x in places
        )
        postscript = PERHAPS_MORE * bool(self._labels)
        reported = tuple(
            (
                Reporter(operation.name, operation.bad_pivot, plan.columns, postscript),
                (mode or state.get().mode) == "auto",
                self._pattern(codes),
            )
            for operation, plan, mode, codes in self._trace.checks
        )
        fields = nodes, len(graph.inputs), tuple(places[y] for y in graph.outputs), reported
        return _Job(tokenize(repr(fields)), *fields)

    def explain(self, values: Sequence[Any]) -> Report:
        """Describe the task of the largest block."""
        trace, graph = self._trace, self._job().graph(tuple(map(max, self._chunks)))
        report = Program(trace.backend, graph, trace.device).explain()
        return report._replace(route=f"dask:blocks of {report.route}", blocks_host=False)

    def __call__(self, values: Sequence[Any]) -> Any:
        """The mode of `errstate` is read now, and goes into the tasks."""
        grid, arguments = tuple(map(str, range(len(self._labels)))), list[Any]()
        for label, sizes in zip(grid, self._chunks, strict=True):
            spans = np.array([(0, *accumulate(sizes[:-1])), sizes]).T
            arguments += da.from_array(spans, (1, 2)), (label, f"span{label}")
        for x, k in self._given.items():
            labels, chunks = self._laid_out(x, f"input{k}_")
            arguments += (
                (rechunked(values[k], chunks), labels) if x in self._arrays else (values[k], None)
            )
        blocks = da.blockwise(
            _run_block,
            grid,
            *arguments,
            token="fused",
            align_arrays=False,
            adjust_chunks=dict.fromkeys(grid, 1),
            meta=np.empty((0,) * len(grid)),
            job=self._job(),
            rank=len(grid),
        )
        outputs = [self._output(blocks, grid, place, y) for place, y in enumerate(self._returned)]
        return self._trace.build(values, outputs)

    def _laid_out(self, node: Node, prefix: str) -> tuple[tuple[str, ...], list[Shape]]:
        """Return the labels and the chunks of its axes."""
        own = [(axis, factors[0][1]) for axis, factors in enumerate(self._pattern(node))]
        labels = tuple(f"{prefix}{axis}" if k is None else str(k) for axis, k in own)
        return labels, [(node.shape[axis],) if k is None else self._chunks[k] for axis, k in own]

    def _output(self, blocks: Array, grid: tuple[str, ...], place: int, node: Node) -> Array:
        labels, chunks = self._laid_out(node, "core")
        if not {*grid} <= {*labels}:  # Blocks along the other labels have equal copies of it.
            blocks = blocks.blocks[tuple(slice(None if x in labels else 1) for x in grid)]
        sizes, backend = dict(zip(labels, chunks, strict=True)), self._trace.backend
        return da.blockwise(
            _pick,
            labels,
            blocks,
            grid,
            token="fused-output",
            new_axes={x: own[0] for x, own in sizes.items() if x not in grid},
            adjust_chunks={x: own for x, own in sizes.items() if x in grid},
            align_arrays=False,
            meta=backend.xp.zeros((0,) * node.ndim, dtype=backend.dtype(node.dtype)),
            place=place,
        )


def _run_block(*blocks: Any, job: _Job, rank: int) -> tuple[Array, ...]:
    values = [*map(unwrapped, blocks)]
    starts, extents = ([int(span[0, k]) for span in values[:rank]] for k in (0, 1))
    kinds = (node[0] for node in job.nodes)
    arrays = [x for x, kind in zip(values[rank:], kinds, strict=False) if kind == "input"]
    backend = registry.common_library("fuse", arrays)
    assert isinstance(backend, Backend)
    program = _program(job, tuple(extents), backend, backend.describe(arrays[0]).device)
    outputs = program(*values[rank:])
    count = len(outputs) - len(job.checks)
    for (reporter, finite_only, pattern), codes in zip(job.checks, outputs[count:], strict=True):
        found = failures_of(backend.to_numpy(codes), reporter.columns, finite_only)
        place = partial(_in_whole, starts=starts, extents=extents)
        reporter.raise_for([(tuple(map(place, i, pattern)), code) for i, code in found])
    return tuple(outputs[:count])


def _in_block(axis: Sequence[tuple[int, int | None]], extents: Sequence[int]) -> list[int]:
    return [whole if label is None else extents[label] for whole, label in axis]


def _in_whole(
    index: int,
    axis: Sequence[tuple[int, int | None]],
    starts: Sequence[int],
    extents: Sequence[int],
) -> int:
    """Return where an index along a block's axis lies in the whole array."""
    place = 0
    for digit, (whole, label) in zip(
        np.unravel_index(index, _in_block(axis, extents)), axis, strict=True
    ):
        place = place * whole + int(digit) + (0 if label is None else starts[label])
    return place


@lru_cache(64)
def _program(job: _Job, extents: Shape, backend: Backend, device: str) -> Program:
    return Program(backend, job.graph(extents), device)


def _pick(block: Any, place: int) -> Array:
    return unwrapped(block)[place]
