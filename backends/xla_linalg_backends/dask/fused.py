"""Maps the graph of a fused function over blocks: one task for a block gives all its outputs.

The function is traced once, on the shapes of the whole arrays. So a number that it takes from a
shape is the whole array's, and workers get the graph and none of the user's code.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize

from .. import registry
from ..core.backend import Backend
from ..core.errors import not_finite
from ..core.operation import DECLARED, Operation
from ..core.types import Array, Shape
from ..fusion.axes import LARGEST_MATRIX
from ..fusion.graph import Graph, Node, with_operands
from ..fusion.loops import Factor, Identification
from ..fusion.program import Program
from .chunks import chunks_of, rechunked
from .failures import PERHAPS_MORE, Reporter
from .grid import common_chunks
from .tasks import unwrapped

# An axis is a fixed extent times the block's extents along some of the labels.
Pattern = tuple[tuple[int, tuple[int, ...]], ...]


class Check(NamedTuple):
    """Says how to report an output of failure codes."""

    operation: Operation
    columns: int
    finite_only: bool


@dataclass(frozen=True)
class _Job:
    """A graph for blocks of any size, in a form that pickles."""

    token: str
    # The fields of each node. Operands go by their places, and operations by their keys.
    nodes: tuple[tuple[Any, ...], ...] = field(compare=False)
    inputs: int = field(compare=False)  # so many nodes come first
    outputs: tuple[int, ...] = field(compare=False)
    # For each of the last outputs: its reporter, `finite_only`, and the label of each axis.
    checks: tuple[tuple[Reporter, bool, tuple[int | None, ...]], ...] = field(compare=False)

    def graph(self, extents: Shape) -> Graph:
        nodes: list[Node] = []
        for kind, name, operands, params, pattern, dtype in self.nodes:
            shape = tuple(n * math.prod(extents[k] for k in labels) for n, labels in pattern)
            params = (DECLARED[params[0]], params[1]) if kind == "call" else params
            like = Node(kind, name, (), params, shape, dtype)
            nodes.append(with_operands(like, [nodes[k] for k in operands]))
        return Graph(tuple(nodes[: self.inputs]), tuple(nodes[k] for k in self.outputs))


class Blocks:
    """How a graph runs on the blocks of its inputs. If it cannot, `why_not` says so."""

    def __init__(self, graph: Graph, values: Sequence[Any]) -> None:
        self._graph, self._values = graph, values
        self._axes = Identification(graph, lambda called: "")
        self._arrays = {
            x: y for x, y in zip(graph.inputs, values, strict=True) if x.kind == "input"
        }
        self._arrays = {x: y for x, y in self._arrays.items() if x in self._axes.loops}
        self.why_not = ""
        splits: dict[Factor, list[Shape]] = {}
        for x, array in self._arrays.items():
            for axis, sizes in enumerate(chunks_of(array)):
                factors = self._axes.factors(x, [axis])
                if len(sizes) > 1 and len(factors) == 1 and self._is_independent(*factors):
                    splits.setdefault(factors[0], []).append(sizes)
                elif len(sizes) > 1 and x.shape[axis] > LARGEST_MATRIX:
                    self.why_not = f"it works along axis {axis} of shape {x.shape}, which is split"
        self._labels = [*splits]
        self.chunks = [common_chunks(sizes, ()) for sizes in splits.values()]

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
        ends = (node for node in (*self._arrays, *self._graph.outputs))
        each_axis = (axes.factors(node, [axis]) for node in ends for axis in range(node.ndim))
        return all(factors == [factor] for factors in each_axis if factor in factors)

    def _pattern(self, node: Node) -> Pattern:
        if node.kind == "call" and node not in self._axes.loops:  # A product's result has its axes.
            (result,) = (x for x in self._axes.loops if x.operands == (node,))
            return self._pattern(result)[:-2]
        pattern = []
        for axis, extent in enumerate(node.shape):
            factors = self._axes.factors(node, [axis]) if node in self._axes.loops else []
            split = [factor for factor in factors if factor in self._labels]
            fixed = extent // math.prod(factor.extent for factor in split)
            pattern.append((fixed, tuple(map(self._labels.index, split))))
        return tuple(pattern)

    def _axis_labels(self, node: Node) -> tuple[int | None, ...]:
        return tuple(labels[0] if labels else None for _, labels in self._pattern(node))

    def job(self, checks: Sequence[Check] = ()) -> _Job:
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
                Reporter(x.operation.name, x.operation.bad_pivot, x.columns, postscript),
                x.finite_only,
                self._axis_labels(codes),
            )
            for x, codes in zip(
                checks, graph.outputs[len(graph.outputs) - len(checks) :], strict=True
            )
        )
        fields = nodes, len(graph.inputs), tuple(places[y] for y in graph.outputs), reported
        return _Job(tokenize(repr(fields)), *fields)

    def outputs(self, backend: Backend, checks: Sequence[Check]) -> list[Array]:
        """The graph's last outputs are the codes of `checks`, and are not returned."""
        grid, arguments = tuple(map(str, range(len(self._labels)))), []
        for label, sizes in zip(grid, self.chunks, strict=True):
            spans = np.array([(0, *accumulate(sizes[:-1])), sizes]).T
            arguments += da.from_array(spans, (1, 2)), (label, f"span{label}")
        for k, (x, value) in enumerate(zip(self._graph.inputs, self._values, strict=True)):
            if x in self._arrays:
                labels, chunks = self._laid_out(x, f"input{k}_")
                arguments += rechunked(value, chunks), labels
            else:
                arguments += (None if x.kind == "input" else value), None
        blocks = da.blockwise(
            _run_block,
            grid,
            *arguments,
            token="fused",
            align_arrays=False,
            adjust_chunks=dict.fromkeys(grid, 1),
            meta=np.empty((0,) * len(grid)),
            job=self.job(checks),
            rank=len(grid),
        )
        returned = self._graph.outputs[: len(self._graph.outputs) - len(checks)]
        return [self._output(backend, blocks, grid, k, y) for k, y in enumerate(returned)]

    def _laid_out(self, node: Node, prefix: str) -> tuple[tuple[str, ...], list[Shape]]:
        """Return the labels and the chunks of its axes."""
        own = [*enumerate(self._axis_labels(node))]
        labels = tuple(f"{prefix}{axis}" if k is None else str(k) for axis, k in own)
        return labels, [(node.shape[axis],) if k is None else self.chunks[k] for axis, k in own]

    def _output(
        self, backend: Backend, blocks: Array, grid: tuple[str, ...], place: int, node: Node
    ) -> Array:
        labels, chunks = self._laid_out(node, "core")
        if not {*grid} <= {*labels}:  # Blocks along the other labels have equal copies of it.
            blocks = blocks.blocks[tuple(slice(None if x in labels else 1) for x in grid)]
        sizes = dict(zip(labels, chunks, strict=True))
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
    arrays = [x for x in arrays if x is not None]
    backend = registry.common_library("fuse", arrays)
    assert isinstance(backend, Backend)
    program = _program(job, tuple(extents), backend, backend.describe(arrays[0]).device)
    outputs = program(*(arrays[0] if x is None else x for x in values[rank:]))
    count = len(outputs) - len(job.checks)
    for (reporter, finite_only, labels), codes in zip(job.checks, outputs[count:], strict=True):
        codes = backend.to_numpy(codes)
        failed = (codes != 0) & ~(finite_only & (codes == not_finite(reporter.columns)))
        start = [0 if k is None else starts[k] for k in labels]
        indices = map(tuple, np.argwhere(failed).tolist())
        reporter.raise_for([(tuple(map(add, start, i)), int(codes[i])) for i in indices])
    return tuple(outputs[:count])


@lru_cache(64)
def _program(job: _Job, extents: Shape, backend: Backend, device: str) -> Program:
    return Program(backend, job.graph(extents), device)


def _pick(block: Any, place: int) -> Array:
    return unwrapped(block)[place]
