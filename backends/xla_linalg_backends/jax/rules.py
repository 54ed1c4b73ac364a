"""Gives JAX the `Derivative` of an operation.

Our gradients are defined as torch's, and JAX's cotangents are their conjugates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp

from ..core.backend import Backend
from ..core.derivative import Derivative, Derivatives, Point
from ..core.errstate import run_checked, state
from ..core.formula import Formula
from ..core.operation import Operation, renamed
from ..core.ops.algebra import Algebra, PlainAlgebra
from ..core.ops.autodiff import pull_back, push_forward
from ..core.ops.norms.entrywise import POWER_NORM
from ..core.shapes import broadcast
from ..core.types import Array, Options, Shape
from ..fusion.backend import TracingBackend
from ..fusion.graph import array_input
from ..fusion.loops import LARGEST_MATRIX
from .arrays import default_promotion, is_traced
from .executor import Executor, executor
from .primitive import bind
from .recorder import recorder_for
from .steps import (
    Mapped,
    MappedAxes,
    Result,
    StackedStep,
    cores_of,
    given,
    spread,
    summed_axes,
    vmap_of,
)
from .tangents import linear

if TYPE_CHECKING:
    from .calls import Call

Places = tuple[int, ...]


def jvp(
    call: Call, arrays: Sequence[Array], tangents: Derivatives
) -> tuple[Sequence[Array], Derivatives]:
    derivative, outputs, wanted = call.operation.derivative, bind(call, arrays), given(tangents)
    assert derivative
    count = len(outputs) - call.with_codes
    derived = outputs[: count - derivative.residuals]
    live = tuple(k for k, y in enumerate(derived) if jnp.issubdtype(y.dtype, jnp.inexact))
    if not live:
        return outputs, ()
    saved = [arrays[k] for k in derivative.saves_operands]
    saved += outputs[:count][: derivative.saves_results]
    shapes = [x.shape for x in arrays]
    cores = tuple(
        shape[len(shape) - rank :] for shape, rank in zip(shapes, call.ranks, strict=True)
    )
    rule = _Rule(call.operation, call.options, cores, tuple(x.dtype for x in arrays), wanted)
    linearization = _Linearization(rule, tuple(call.batches(shapes)), live, call.caller)
    pushed = linear(linearization, saved, [tangents[k] for k in wanted], [outputs[k] for k in live])
    return outputs, spread(live, pushed, count)


@dataclass(frozen=True)
class _Rule:
    """An operation's derivative, for any batch."""

    operation: Operation
    options: Options
    cores: tuple[Shape, ...]
    dtypes: tuple[object, ...]
    wanted: Places

    @property
    def derivative(self) -> Derivative:
        assert self.operation.derivative
        return self.operation.derivative

    def point(self, saved: Sequence[Array], batches: Sequence[Shape]) -> Point:
        places = self.derivative.saves_operands
        return Point(
            self.operation,
            dict(zip(places, saved, strict=False)),
            saved[len(places) :],
            self.options,
            [batch + core for batch, core in zip(batches, self.cores, strict=True)],
            self.dtypes,
            [place in self.wanted for place in range(len(self.cores))],
        )


class _Recording(Algebra):
    def summed_product(self, *arguments: Any) -> Array:
        """This one stays XLA's, which can divide the sum over a sharded batch."""
        return Algebra(recorder_for(False)).summed_product(*arguments)


class _Reporting(Algebra):
    """It reports as `errstate` says wherever it has values, as in `grad` without `jit`."""

    def __init__(self, expects: bool, caller: str) -> None:
        super().__init__(recorder_for(expects), f"derivative of {caller}")

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Sequence[Array]:
        plan = self._backend.planner.plan(operation, arrays, options)
        outcome = outputs, codes = plan.run(arrays, operation.can_fail)
        if codes is not None and not is_traced(codes):
            finished = plan._replace(run=lambda arrays, with_codes: outcome)
            run_checked(self._backend, renamed(operation, self._caller), finished, arrays)
        return outputs


@dataclass(frozen=True)
class _Linearization:
    rule: _Rule
    batches: tuple[Shape, ...]  # of the operands
    live: Places  # the results that have a derivative
    caller: str

    def __repr__(self) -> str:
        return self.rule.operation.name

    def push(self, saved: Sequence[Array], tangents: Sequence[Array]) -> Derivatives:
        rule, at = self.rule, self.rule.point(saved, self.batches)
        on = _Reporting(True, self.caller) if self._reports() else Algebra(recorder_for(True))
        pushed = push_forward(on, at, spread(rule.wanted, tangents, len(rule.cores)))
        return [pushed[place] if place < len(pushed) else None for place in self.live]

    def pull(self, saved: Sequence[Array], cotangents: Derivatives) -> Derivatives:
        rule, operation = self.rule, self.rule.operation
        used = tuple(self.live[k] for k in given(cotangents))
        arrays = [*saved, *(g for g in cotangents if g is not None)]
        result_ranks = [len(y.core) for y in operation.outputs]
        ranks = [len(rule.cores[place]) for place in rule.derivative.saves_operands]
        ranks += result_ranks[: len(saved) - len(ranks)] + [result_ranks[k] for k in used]
        reached = _reached(rule, used, cores_of(arrays, ranks))
        whole = broadcast(self.batches, self.batches)
        if not reached:
            return [None] * len(rule.wanted)
        results = tuple(
            Result(rule.cores[k], str(rule.dtypes[k]), summed_axes(self.batches[k], whole))
            for k in reached
        )
        step = _Gradient(replace(rule, wanted=reached), used, tuple(ranks), results)
        if self._reports() and not is_traced(*arrays):
            found = step.by_parts(_Reporting(False, self.caller), arrays)
        else:
            found = bind(step, arrays)
        return [*map(dict(zip(reached, found, strict=True)).get, rule.wanted)]

    def _reports(self) -> bool:
        return bool(self.caller) and state.get().reports_in_backward


@lru_cache(1024)
def _reached(rule: _Rule, used: Places, cores: tuple[tuple[Shape, str], ...]) -> Places:
    """Return the operands that get a gradient. To an earlier rule, none differs from zeros."""
    on = TracingBackend(executor("cpu"), records=True)
    arrays = [on.wrap(array_input(k, *core)) for k, core in enumerate(cores)]
    return given(_pulled(Algebra(on), arrays, rule, used, [()] * len(rule.cores)))


def _pulled(
    on: Algebra, arrays: Sequence[Array], rule: _Rule, used: Places, batches: Sequence[Shape]
) -> Derivatives:
    """Take the saved arrays, and then the cotangents of the results that are `used`."""
    xp, split = on.xp, len(arrays) - len(used)
    count = len(rule.operation.outputs) - rule.derivative.residuals
    incoming = spread(used, [*map(xp.conj, arrays[split:])], count)
    found = pull_back(on, rule.point(arrays[:split], batches), incoming)
    return [None if g is None else xp.conj(g) for g in found]


def _of_one_problem(
    backend: Backend, arrays: Sequence[Array], rule: _Rule, used: Places
) -> Sequence[Array]:
    xp, found = backend.xp, _pulled(Algebra(backend), arrays, rule, used, [()] * len(rule.cores))
    return [
        xp.broadcast_to(xp.astype(found[k], rule.dtypes[k]), rule.cores[k]) for k in rule.wanted
    ]


@dataclass(frozen=True, repr=False)
class _Gradient(StackedStep):
    """It takes what `_pulled` does, and returns the cotangents of the wanted operands."""

    rule: _Rule
    used: Places
    ranks: tuple[int, ...]
    results: tuple[Result, ...]

    @property
    def name(self) -> str:
        return f"{self.rule.operation.name}_backward"

    @property
    def is_a_reduction(self) -> bool:
        return self.rule.operation is POWER_NORM

    def compute(self, on: Executor, arrays: Sequence[Array]) -> Sequence[Array]:
        whole, route = self.batch([x.shape for x in arrays]), None
        if not any(0 in core for core in self.rule.cores):
            formula = Formula(self.name, _of_one_problem, (self.rule, self.used), self.ranks)
            batches = [y.batch(whole) for y in self.results]
            route = on.planner.generated(formula, [*map(on.describe, arrays)], batches)
        return (
            route.prepare()(arrays, False)[0] if route else self.by_parts(PlainAlgebra(on), arrays)
        )

    def recorded(self, *arrays: Array) -> Sequence[Array]:
        return self.by_parts(_Recording(recorder_for(True)), arrays)

    def is_linear(
        self, arrays: Sequence[Array], places: Sequence[int], used: Sequence[int]
    ) -> bool:
        return min(places) >= len(arrays) - len(self.used)

    def by_parts(self, on: Algebra, arrays: Sequence[Array]) -> Sequence[Array]:
        """After a vmap, an array may lack batch axes that the formulas expect it to have."""
        rule, shapes = self.rule, [x.shape for x in arrays]
        whole, saves = self.batch(shapes), rule.derivative.saves_operands
        known = dict(zip(saves, self.batches(shapes), strict=False))
        known |= {k: y.batch(whole) for k, y in zip(rule.wanted, self.results, strict=True)}
        batches = [known.get(place, whole) for place in range(len(rule.cores))]
        needed = [batches[place] for place in saves] + [whole] * (len(arrays) - len(saves))
        arrays = [
            jnp.broadcast_to(x, batch + x.shape[x.ndim - rank :])
            for x, batch, rank in zip(arrays, needed, self.ranks, strict=True)
        ]
        with default_promotion():
            found = _pulled(on, arrays, rule, self.used, batches)
        return [
            jnp.broadcast_to(jnp.astype(found[k], rule.dtypes[k]), batches[k] + rule.cores[k])
            for k in rule.wanted
        ]

    def mapped(self, arrays: Sequence[Array], axes: MappedAxes) -> Mapped:
        """The rows of a Jacobian share all that a formula derives from a large matrix."""
        is_large = any(extent > LARGEST_MATRIX for core in self.rule.cores for extent in core)
        if is_large and all(axis is None for axis in axes[: -len(self.used)]):
            return vmap_of(self.recorded, arrays, axes)
        return super().mapped(arrays, axes)
