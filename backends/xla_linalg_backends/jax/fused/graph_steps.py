"""The steps that run a fused graph, and its two passes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import jax

from ...core.derivative import Derivatives
from ...core.types import Array, Shape
from ...fusion import graph as ir
from ...fusion.evaluate import Evaluator
from ...fusion.graph import Graph, Node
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

_shards = lru_cache(256)(Shards)


@lru_cache(256)
def program(on: Executor, graph: Graph) -> Program:
    return Program(on, graph, on.device)


@lru_cache(256)
def _passes(on: Executor, graph: Graph, wanted: Places) -> Passes:
    return Passes(on, graph, on.device, wanted)


def evaluated(graph: Graph, arrays: Sequence[Array], expects: bool = False) -> Sequence[Array]:
    on = recorder_for(expects)
    return Evaluator(on, graph, on.device)(*arrays)


@dataclass(frozen=True, repr=False)
class _GraphStep(Step):
    title: str
    graph: Graph

    @property
    def name(self) -> str:
        return self.title

    @property
    def _whole(self) -> Graph:
        """All that must be mapped and divided alike. It starts with the outputs of `graph`."""
        return self.graph

    def _with_whole(self, whole: Graph) -> Self:
        return replace(self, graph=whole)

    def outputs(self, shapes: Sequence[Shape]) -> Sequence[tuple[Shape, str]]:
        return [(y.shape, y.dtype) for y in self.graph.outputs]

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        """Without 64 bits, JAX has narrowed any indices among the residuals."""
        pairs = zip(arrays, self.graph.inputs, strict=True)
        operands = [on.convert(x, node.dtype) for x, node in pairs]
        return program(on, self.graph)(*operands)

    def spread_out(self, *arrays: Array) -> Sequence[Array]:
        return evaluated(self.graph, arrays)

    def labels(self, shapes: Sequence[Shape]) -> Labels | None:
        """A long axis that ties the problems together may be the sharded one."""
        shards, (inputs, outputs) = _shards(self._whole), self.graph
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
        return self._with_whole(_shards(self._whole).share(counts))

    def _mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> tuple[Self, MappedAxes]:
        size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
        whole, count = self._whole, len(self.graph.outputs)
        inputs, found = mapped(whole, axes, size)
        places = [0 if any(found[k::count]) else None for k in range(count)]
        outputs = (
            y or (own if places[k % count] is None else ir.broadcast(own, (size, *own.shape)))
            for k, (y, own) in enumerate(zip(found, whole.outputs, strict=True))
        )
        return self._with_whole(Graph(inputs, tuple(outputs))), places


@dataclass(frozen=True, repr=False)
class Fused(_GraphStep):
    differentiable: tuple[Node, ...]  # the same outputs, by the forms that have derivatives

    @property
    def _whole(self) -> Graph:
        return Graph(self.graph.inputs, self.graph.outputs + self.differentiable)

    def _with_whole(self, whole: Graph) -> Self:
        count = len(whole.outputs) // 2
        graph = Graph(whole.inputs, whole.outputs[:count])
        return replace(self, graph=graph, differentiable=whole.outputs[count:])

    def pruned(self, used: Sequence[bool]) -> Self:
        inputs, outputs = self._whole
        pairs = zip(outputs, [*used, *used], strict=True)
        return self._with_whole(Graph(inputs, tuple(y for y, is_used in pairs if is_used)))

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
        passes, count = _passes(expected_executor(arrays), graph, wanted), len(graph.outputs)
        if not passes.forward.has_kernels:
            return super().jvp(arrays, tangents)
        forward: Step = self
        if passes.residuals:
            whole = passes.forward.graph
            forward = _Pass(f"{self.title}_forward", whole, _WithResiduals(self, whole))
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
        inputs, gradients = backward.graph
        # JAX's cotangents are the conjugates of our gradients.
        incoming = {g: ir.elementwise("conj", g) for g in inputs[count : count + len(used)]}
        outputs = tuple(ir.elementwise("conj", g) for g in ir.substitute(gradients, incoming))
        found = bind(
            _Pass(
                f"{step.title}_backward", Graph(inputs, outputs), _Cotangents(step, reached, used)
            ),
            [*saved[:count], *(g for g in cotangents if g is not None), *saved[count:]],
        )
        return [*map(dict(zip(reached, found, strict=True)).get, self.wanted)]
