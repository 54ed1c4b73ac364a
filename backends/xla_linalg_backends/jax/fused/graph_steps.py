"""The steps that run a fused graph, and its two passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import Self

import jax

from ...core.derivative import Derivatives
from ...core.types import Array, Shape
from ...fusion import graph as ir
from ...fusion.backpropagation import is_linear
from ...fusion.evaluate import Evaluator
from ...fusion.graph import Graph, Node
from ...fusion.long_batch import LongBatch, compiles, lengthened, suits_gradients
from ...fusion.loops import LARGEST_MATRIX
from ...fusion.mapping import mapped
from ...fusion.matrix_functions import with_exact_rules
from ...fusion.passes import Passes, Places
from ...fusion.program import Program
from ...fusion.shards import Shards
from ..executor import Executor, executor, expected_executor
from ..primitive import bind
from ..recorder import recorder_for
from ..steps import Function, Labels, Mapped, MappedAxes, Step, given, jvp_of, spread, vjp_of
from ..tangents import linear

_SHORT = range(1, LARGEST_MATRIX + 1)
_shards = lru_cache(256)(Shards)


@lru_cache(256)
def program(on: Executor, graph: Graph, long: LongBatch | None) -> Program:
    if not (long and compiles(on, on.device)):
        return Program(on, graph, on.device)
    (inputs, outputs), stretch = long
    return Program(on, Graph(inputs, outputs[: len(graph.outputs)]), on.device, stretch)


@lru_cache(256)
def _passes(on: Executor, graph: Graph, long: LongBatch | None, wanted: Places) -> Passes:
    if long and compiles(on, on.device):
        (inputs, outputs), stretch = long
        planned = Graph(inputs, outputs[-len(graph.outputs) :])
        if suits_gradients(on, LongBatch(planned, stretch), wanted):
            return Passes(on, planned, on.device, wanted, stretch)
    return Passes(on, graph, on.device, wanted)


def evaluated(graph: Graph, arrays: Sequence[Array], expects: bool = False) -> Sequence[Array]:
    on = recorder_for(expects)
    return Evaluator(on, graph, on.device)(*arrays)


@dataclass(frozen=True, repr=False)
class _GraphStep(Step):
    title: str
    graph: Graph
    long: LongBatch | None = field(default=None, kw_only=True)  # of the `whole`, if that is short

    @property
    def name(self) -> str:
        return self.title

    @property
    def whole(self) -> Graph:
        """All that must be mapped and divided alike. It starts with the outputs of `graph`."""
        return self.graph

    def _with_whole(self, whole: Graph) -> Self:
        return replace(self, graph=whole, long=None)

    def outputs(self, shapes: Sequence[Shape]) -> Sequence[tuple[Shape, str]]:
        return [(y.shape, y.dtype) for y in self.graph.outputs]

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        """Without 64 bits, JAX has narrowed any indices among the residuals."""
        pairs = zip(arrays, self.graph.inputs, strict=True)
        operands = [on.convert(x, node.dtype) for x, node in pairs]
        return program(on, self.graph, self.long)(*operands)

    def spread_out(self, *arrays: Array) -> Sequence[Array]:
        return evaluated(self.graph, arrays)

    def labels(self, shapes: Sequence[Shape]) -> Labels | None:
        """A long axis that ties the problems together may be the sharded one."""
        shards, (inputs, outputs) = _shards(self.whole), self.graph
        largest = max(inputs, key=lambda x: math.prod(x.shape) * (x in shards.loops))
        first = next((k for k, extent in enumerate(largest.shape) if extent > 1), None)
        if first is None or shards.labels(largest)[first] is None:
            return None
        return Labels(
            tuple(map(shards.labels, inputs)),
            tuple(map(shards.labels, outputs)),
            tuple(map(shards.summed, outputs)),
        )

    def share(self, counts: Mapping[int, int]) -> Step:
        return self._with_whole(_shards(self.whole).share(counts))

    def _mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> tuple[Self, MappedAxes]:
        size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
        whole, places = self._with_axis(axes, size)
        step, on = self._with_whole(whole), expected_executor(arrays)
        if all(n in _SHORT for x in arrays for n in x.shape) and compiles(on, on.device):
            long = lengthened(on, whole, size, lambda n: self._with_axis(axes, n)[0])
            step = replace(step, long=long)
        return step, places

    def _with_axis(self, axes: MappedAxes, size: int) -> tuple[Graph, MappedAxes]:
        whole, count = self.whole, len(self.graph.outputs)
        inputs, found = mapped(whole, axes, size)
        places = [0 if any(found[k::count]) else None for k in range(count)]
        outputs = (
            y or (own if places[k % count] is None else ir.broadcast(own, (size, *own.shape)))
            for k, (y, own) in enumerate(zip(found, whole.outputs, strict=True))
        )
        return Graph(inputs, tuple(outputs)), places


@dataclass(frozen=True, repr=False)
class Fused(_GraphStep):
    differentiable: tuple[Node, ...]  # the same outputs, by the forms that have derivatives

    @property
    def whole(self) -> Graph:
        return Graph(self.graph.inputs, self.graph.outputs + self.differentiable)

    def _with_whole(self, whole: Graph) -> Self:
        count = len(whole.outputs) // 2
        graph = Graph(whole.inputs, whole.outputs[:count])
        return replace(self, graph=graph, differentiable=whole.outputs[count:], long=None)

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        inputs, outputs = self.graph.inputs, self.differentiable
        return is_linear(executor("cpu"), [outputs[k] for k in used], [inputs[k] for k in places])

    def pruned(self, used: Sequence[bool]) -> Self:
        def kept(whole: Graph) -> Graph:
            return whole._replace(outputs=tuple(compress(whole.outputs, [*used, *used])))

        long = self.long and self.long._replace(graph=kept(self.long.graph))
        return replace(self._with_whole(kept(self.whole)), long=long)

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        exact = with_exact_rules(executor("cpu"), self.differentiable)
        return evaluated(Graph(self.graph.inputs, exact), arrays, expects=True)

    def mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
        step, places = self._mapped(arrays, axes)
        return bind(step, arrays), places

    def jvp(
        self, arrays: Sequence[Array], tangents: Derivatives
    ) -> tuple[Sequence[Array], Derivatives]:
        """The passes suit the likely platform, and any other can run them."""
        graph, wanted = Graph(self.graph.inputs, self.differentiable), given(tangents)
        passes = _passes(expected_executor(arrays), graph, self.long, wanted)
        count = len(graph.outputs)
        if not passes.forward.has_kernels:
            return super().jvp(arrays, tangents)
        forward: Step = self
        if passes.residuals:
            long = passes.forward.long
            whole = long.cut_back() if long else passes.forward.graph
            forward = _Pass(f"{self.title}_forward", whole, _WithResiduals(self, whole), long=long)
        found = bind(forward, arrays)
        live = tuple(place for place in range(count) if place not in passes.constants)
        if not live:
            return found[:count], ()
        pushed = linear(
            _Linearization(self, passes, wanted, live),
            [*arrays, *(found[place] for place in passes.residuals)],
            [tangents[place] for place in wanted],
            [found[place] for place in live],
        )
        return found[:count], spread(live, pushed, count)


@dataclass(frozen=True, repr=False)
class _Pass(_GraphStep):
    """Its graph knows first derivatives only. Any more come from the `reference`."""

    reference: Function
    cotangents: range = range(0)  # among the operands

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        return all(place in self.cotangents for place in places)

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        return self.reference(*arrays)

    def mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
        step, places = self._mapped(arrays, axes)
        reference = _MappedReference(self.reference, tuple(axes), tuple(places))
        return bind(replace(step, reference=reference), arrays), places


@dataclass(frozen=True)
class _MappedReference:
    reference: Function
    axes: tuple[int | None, ...]
    places: tuple[int | None, ...]

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        found = jax.vmap(lambda *xs: [*self.reference(*xs)], self.axes)(*arrays)
        return [y[0] if axis is None else y for y, axis in zip(found, self.places, strict=True)]


@dataclass(frozen=True)
class _WithResiduals:
    step: Fused
    whole: Graph

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        residuals = self.whole._replace(outputs=self.whole.outputs[len(self.step.differentiable) :])
        constants = evaluated(residuals, [*map(jax.lax.stop_gradient, arrays)])
        return *self.step.recorded(*arrays), *constants


@dataclass(frozen=True)
class _Cotangents:
    """It takes the operands, the cotangents of the outputs that are `used`, and the residuals."""

    step: Fused
    wanted: Places
    used: Places

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        count, outputs = map(len, self.step.graph)
        cotangents = spread(self.used, arrays[count : count + len(self.used)], outputs)
        return vjp_of(self.step.recorded, arrays[:count], self.wanted, cotangents)


@dataclass(frozen=True)
class _Linearization:
    """It saves the operands and the residuals."""

    step: Fused
    passes: Passes
    wanted: Places
    live: Places

    def __repr__(self) -> str:
        return self.step.name

    def push(self, saved: Sequence[Array], tangents: Sequence[Array]) -> Derivatives:
        count = len(self.step.graph.inputs)
        _, pushed = jvp_of(self.step.recorded, saved[:count], spread(self.wanted, tangents, count))
        return [pushed[place] for place in self.live]

    def pull(self, saved: Sequence[Array], cotangents: Derivatives) -> Derivatives:
        step, used = self.step, tuple(self.live[k] for k in given(cotangents))
        (reached, backward), count = self.passes.backward(used), len(step.graph.inputs)
        inputs, gradients = backward.long.graph if backward.long else backward.graph
        # JAX's cotangents are the conjugates of our gradients.
        incoming = {g: ir.elementwise("conj", g) for g in inputs[count : count + len(used)]}
        outputs = tuple(ir.elementwise("conj", g) for g in ir.substitute(gradients, incoming))
        long = backward.long and backward.long._replace(graph=Graph(inputs, outputs))
        graph = long.cut_back() if long else Graph(inputs, outputs)
        reference, places = _Cotangents(step, reached, used), range(count, count + len(used))
        found = bind(
            _Pass(f"{step.title}_backward", graph, reference, places, long=long),
            [*saved[:count], *(g for g in cotangents if g is not None), *saved[count:]],
        )
        return [*map(dict(zip(reached, found, strict=True)).get, self.wanted)]
