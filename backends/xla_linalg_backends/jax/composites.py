"""The derivative of a composite, as one generated kernel each way.

Anything beyond a first derivative in reverse mode goes through the composite's parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from ..core.derivative import Derivatives
from ..core.formula import Formula
from ..core.operation import Composite
from ..core.types import Array, Shape
from ..fusion.arrays import Traced
from ..fusion.backend import TracingBackend
from ..fusion.composites import CompositePasses, composite_passes, shared_operands
from ..fusion.evaluate import Evaluator
from ..fusion.formulas import formula_graph
from ..fusion.graph import Node
from ..fusion.passes import Places
from .executor import Executor, expected_executor
from .primitive import bind
from .recorder import recorder_for
from .steps import Result, StackedStep, cores_of, given, jvp_of, spread, summed_axes, vjp_of
from .tangents import linear

if TYPE_CHECKING:
    from .calls import Call


def jvp(
    call: Call, arrays: Sequence[Array], tangents: Derivatives
) -> tuple[Sequence[Array], Derivatives] | None:
    """Return None unless kernels are likely to serve. Any platform can run their formulas."""
    on, operation, wanted = expected_executor(arrays), call.operation, given(tangents)
    assert isinstance(operation, Composite)
    layouts = [*map(on.describe, arrays)]
    batches = tuple(call.batches([x.shape for x in layouts]))
    cores = tuple((x.shape[len(y) :], x.dtype) for x, y in zip(layouts, batches, strict=True))
    for shared in () if call.caller else dict.fromkeys([shared_operands(on, layouts, batches), ()]):
        passes = composite_passes(on, operation, call.options, cores, wanted, shared)
        if passes.forward_route(layouts, batches):
            break
    else:
        return None
    kinds = tuple(Result(y.shape, y.dtype) for y in passes.residuals)
    hoisted: Sequence[Array] = ()
    own = len(kinds) - len(passes.hoisted)
    if passes.hoisted:
        step = _Hoisting(passes.hoisting, passes.hoisting.core_ranks, kinds[own:])
        hoisted = step.recorded(*(arrays[place] for place in shared))
    forward = _Forward(call, passes, passes.forward.core_ranks, (*call.results, *kinds[:own]))
    found = bind(forward, [*arrays, *hoisted])
    outputs, residuals = found[: len(call.results)], found[len(call.results) :]
    pushed = linear(
        _Linearization(call, passes, wanted, batches),
        [*arrays, *residuals, *hoisted],
        [tangents[place] for place in wanted],
        [outputs[place] for place in passes.live],
    )
    return outputs, spread(passes.live, pushed, len(outputs))


def _run(
    on: Executor, formula: Formula, arrays: Sequence[Array], whole: Shape, sums: Sequence[Shape]
) -> Sequence[Array | None]:
    """Run a formula of stand-ins as one kernel, or else map its graph over the batch."""
    if route := on.planner.generated(formula, [*map(on.describe, arrays)], sums):
        return route.prepare()(arrays, False)[0]
    cores = cores_of(arrays, formula.core_ranks)
    graph, places = formula_graph(on, formula, cores, False)
    run = Evaluator(recorder_for(False), graph, on.device)
    for _ in whole:
        run = jax.vmap(run)
    pairs = zip(arrays, cores, strict=True)
    found = run(*(jnp.broadcast_to(x, whole + core) for x, (core, _) in pairs))
    outputs = [None if place is None else found[place] for place in places]
    for k, batch in enumerate(sums):
        axes = [len(whole) + axis for axis in summed_axes(batch, whole)]
        outputs[k] = jnp.sum(outputs[k], axes, keepdims=True)
    return outputs


def _as_traced(on: Executor, arrays: Sequence[Array], nodes: Sequence[Node]) -> list[Array]:
    """Without 64 bits, JAX has narrowed any indices among the residuals."""
    return [on.convert(x, y.dtype) for x, y in zip(arrays, nodes, strict=False)]


@dataclass(frozen=True, repr=False)
class _Hoisting(StackedStep):
    """It factors a matrix that the batch shares. The factors are constants."""

    formula: Formula
    ranks: tuple[int, ...]
    results: tuple[Result, ...]

    @property
    def name(self) -> str:
        return self.formula.name

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        return _run(on, self.formula, arrays, self.batch([x.shape for x in arrays]), ())

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        return bind(self, [*map(jax.lax.stop_gradient, arrays)])


@dataclass(frozen=True, repr=False)
class _Forward(StackedStep):
    """It takes the operands and what was hoisted. It returns the call's results, and residuals."""

    call: Call
    passes: CompositePasses
    ranks: tuple[int, ...]
    results: tuple[Result, ...]

    @property
    def name(self) -> str:
        return f"{self.call.name}_forward"

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        whole, count = self.batch([x.shape for x in arrays]), len(self.passes.outputs)
        first = len(self.call.ranks)
        taken = [*arrays[:first], *_as_traced(on, arrays[first:], self.passes.hoisted)]
        *found, codes = _run(on, self.passes.forward, taken, whole, ())
        asked = [0 if codes is None else codes] * self.call.with_codes
        return *found[:count], *asked, *found[count:]

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        is_own = max(places) < len(self.call.ranks) and max(used) < len(self.call.results)
        return is_own and self.call.is_linear(arrays, places, used)

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        constants = bind(self, [*map(jax.lax.stop_gradient, arrays)])
        operands = arrays[: len(self.call.ranks)]
        return *self.call.recorded(*operands), *constants[len(self.call.results) :]


@dataclass(frozen=True)
class _Linearization:
    """It saves the operands and the residuals."""

    call: Call
    passes: CompositePasses
    wanted: Places
    batches: tuple[Shape, ...]

    def __repr__(self) -> str:
        return self.call.name

    def push(self, saved: Sequence[Array], tangents: Sequence[Array]) -> Derivatives:
        count = len(self.batches)
        _, pushed = jvp_of(self.call.recorded, saved[:count], spread(self.wanted, tangents, count))
        return [pushed[place] for place in self.passes.live]

    def pull(self, saved: Sequence[Array], cotangents: Derivatives) -> Derivatives:
        call, passes, operands = self.call, self.passes, saved[: len(self.batches)]
        whole = call.batch([x.shape for x in operands])
        used = tuple(passes.live[k] for k in given(cotangents))
        ranks = (
            *call.ranks,
            *(y.ndim for y in passes.residuals),
            *(passes.outputs[k].ndim for k in used),
        )
        results = tuple(
            Result(x.shape[len(batch) :], x.dtype.name, summed_axes(batch, whole))
            for x, batch in ((operands[k], self.batches[k]) for k in self.wanted)
        )
        step = _Backward(call, passes, self.wanted, used, ranks, results)
        return bind(step, [*saved, *(g for g in cotangents if g is not None)])


def _conjugated(
    on: TracingBackend, arrays: Sequence[Traced], backward: Formula, wanted: Places, count: int
) -> list[Array]:
    """JAX's cotangents, which are the last `count` arrays, are the conjugates of our gradients."""
    taken = [*arrays[:-count], *map(on.xp.conj, arrays[-count:])]
    found = backward.function(on, taken, *backward.options)
    return [on.xp.conj(found[place]) for place in wanted]


@dataclass(frozen=True, repr=False)
class _Backward(StackedStep):
    """It takes the operands, the residuals, and the cotangents of the outputs that are `used`."""

    call: Call
    passes: CompositePasses
    wanted: Places
    used: Places
    ranks: tuple[int, ...]
    results: tuple[Result, ...]

    @property
    def name(self) -> str:
        return f"{self.call.name}_backward"

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        passes, whole = self.passes, self.batch([x.shape for x in arrays])
        backward, first = passes.backward(self.used), len(self.call.ranks)
        options = backward, self.wanted, len(self.used)
        residuals = _as_traced(on, arrays[first:], passes.residuals)
        taken = [*(arrays[k] for k in passes.saved), *residuals, *arrays[-len(self.used) :]]
        formula = backward._replace(function=_conjugated, options=options)
        return _run(on, formula, taken, whole, [y.batch(whole) for y in self.results])

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        return min(places) >= len(arrays) - len(self.used)

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        call, whole = self.call, self.batch([x.shape for x in arrays])
        operands = [*arrays[: len(call.ranks)]]
        for place, y in zip(self.wanted, self.results, strict=True):
            operands[place] = jnp.broadcast_to(operands[place], y.batch(whole) + y.core)
        cotangents = spread(self.used, arrays[-len(self.used) :], len(call.results))
        return vjp_of(call.recorded, operands, self.wanted, cotangents)
