"""Finds what a call runs, by making it on abstract arrays.

They have no values, so the trace holds every step that some values would need.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ..backend import Backend, Routines
from ..operation import Composite, Operation
from ..shapes import Problem
from ..types import Array, Axes, Layout, Options, Outcome, Route, Runner, Shape, Summary
from . import abstract
from .abstract import AbstractArray
from .planner import Plan, Planner
from .runners import run_composite


class Step(NamedTuple):
    primitive: Any  # or, if routed, a composite that one generated kernel runs
    layouts: Sequence[Layout]
    options: Options
    route: Route | None


class Trace(NamedTuple):
    outputs: Sequence[AbstractArray]
    steps: Sequence[Step]


def trace(
    backend: Backend,
    operation: Operation,
    layouts: Sequence[Layout],
    options: Options = (),
    *,
    routed: bool = False,
) -> Trace:
    """Return a call's outputs and the primitives that it runs, in order.

    If `routed`, it follows the backend's choices for the device, which may fuse a composite or
    decompose a primitive. Otherwise it does not touch the device.
    """
    operands = {AbstractArray(x.shape, x.dtype): x for x in layouts}
    tracer = _Tracer(backend, operands, routed)
    return Trace(tracer.run(operation, *operands, options=options)[0], tracer.steps)


def summarize(
    backend: Backend, operation: Operation, layouts: Sequence[Layout], options: Options = ()
) -> Summary:
    steps = trace(backend, operation, layouts, options, routed=True).steps
    routes = [step.route for step in steps if step.route]
    return Summary(
        " + ".join(dict.fromkeys(route.name for route in routes)) or f"{backend.name}:elementwise",
        "; ".join(dict.fromkeys(route.reason for route in routes))
        or "it needs only views, elementwise functions and reductions",
        layouts[0].device == "cpu" or any(route.blocks_host for route in routes),
    )


def waits_for_device(backend: Backend, operation: Operation, x: Array) -> bool:
    """Say whether a call is known to wait, so that reading its results costs nothing more."""
    if backend.records or not backend.is_plain(x):
        return False
    return _waits(backend, operation, backend.describe(x), backend.planner.plan(operation, [x], ()))


@lru_cache(256)
def _waits(backend: Backend, operation: Operation, layout: Layout, plan: Plan) -> bool:
    """The plan is part of the key, so that the answer lasts only as long as the route does."""
    return summarize(backend, operation, [layout]).blocks_host


class _Tracer(Backend):
    xp = abstract

    def __init__(self, target: Backend, operands: dict[AbstractArray, Layout], routed: bool):
        self.name, self.routines, self.planner = target.name, Routines(self), _TracingPlanner(self)
        self.target, self.routed, self.is_lazy = target, routed, target.is_lazy
        self.steps: list[Step] = []
        self._operands, self._first = operands, next(iter(operands.values()))

    def describe(self, x: Array) -> Layout:
        return self._operands.get(x) or self._first.as_dense(x.shape, x.dtype)

    def strides(self, x: Array) -> Shape:
        return self._operands[x].strides if x in self._operands else super().strides(x)

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype)

    def sum(self, x: Array, axes: Axes, dtype: Any = None) -> Array:
        """The dtype is the user's, and so one of the target's."""
        name = None if dtype is None else self.target.dtype_name(dtype)
        return abstract.sum(x, axis=axes, dtype=name, keepdims=True)


class _TracingPlanner(Planner):
    _backend: _Tracer

    def check(
        self, operation: Operation, layouts: Sequence[Layout], options: Options
    ) -> tuple[Problem, str, str]:
        return self._backend.target.planner.check(operation, layouts, options)

    def _prepare(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        tracer = self._backend
        chosen = (
            tracer.target.planner.select(operation, problem, layouts, options)
            if tracer.routed
            else (operation.portable if isinstance(operation, Composite) else None)
        )
        if callable(chosen):
            return partial(run_composite, tracer, chosen, False, layouts[0].device, options)
        primitive = operation.fused if isinstance(operation, Composite) else operation
        outputs: Sequence[Array]
        if primitive:
            outputs = [
                AbstractArray(problem.shape(y.core), y.dtype(layouts[0].dtype))
                for y in primitive.outputs
            ]
        else:  # A generated kernel runs it.
            outputs = trace(tracer.target, operation, layouts, options).outputs

        def record(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            tracer.steps.append(Step(primitive or operation, layouts, options, chosen))
            codes = AbstractArray(problem.batch, "int32")
            fresh = [AbstractArray(y.shape, y.dtype) for y in outputs]
            return fresh, codes if (primitive or operation).can_fail else None

        return record
