"""Finds what a call runs, by making it on the stand-in arrays of `fusion`.

They have no values, so the trace holds every step that some values would need.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ...fusion.arrays import Traced
from ...fusion.backend import TracingBackend
from ...fusion.graph import Node, array_input
from ..backend import Backend
from ..operation import Composite, Decomposition, Operation
from ..shapes import Problem
from ..types import Array, Layout, Options, Outcome, Route, Runner, Shape, Summary
from .planner import Plan, Planner
from .runners import run_composite

_PREPARED: set[Hashable] = set()


class Step(NamedTuple):
    primitive: Any  # or, if routed, a composite that one generated kernel runs
    layouts: Sequence[Layout]
    options: Options
    route: Route | None


class Trace(NamedTuple):
    outputs: Sequence[Node]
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
    tracer = _Tracer(backend, layouts, routed)
    outputs, _ = tracer.run(operation, *tracer.operands, options=options)
    return Trace([y.node for y in outputs], tracer.steps)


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


def prepare_parts(backend: Backend, parts: Decomposition, layouts: Sequence[Layout]) -> None:
    """Bind the kernels of a decomposition's steps, so that a first call compiles them together."""
    key = backend, parts, *((x.shape[-2:], x.dtype, x.device) for x in layouts)
    if key not in _PREPARED and layouts[0].device != "cpu" and not backend.is_lazy:
        _PREPARED.add(key)  # Another batch would mostly find the same kernels.
        tracer = _Tracer(backend, layouts, routed=True)
        parts(tracer, *tracer.operands)
        for step in tracer.steps:
            assert step.route
            step.route.prepare()


def waits_for_device(backend: Backend, operation: Operation, x: Array) -> bool:
    """Say whether a call is known to wait, so that reading its results costs nothing more."""
    if backend.records or not backend.is_plain(x):
        return False
    return _waits(backend, operation, backend.describe(x), backend.planner.plan(operation, [x], ()))


@lru_cache(256)
def _waits(backend: Backend, operation: Operation, layout: Layout, plan: Plan) -> bool:
    """The plan is part of the key, so that the answer lasts only as long as the route does."""
    return summarize(backend, operation, [layout]).blocks_host


class _Tracer(TracingBackend):
    def __init__(self, target: Backend, layouts: Sequence[Layout], routed: bool) -> None:
        super().__init__(target, layouts[0].device)
        self.planner, self.routed, self.is_lazy = _TracingPlanner(self), routed, target.is_lazy
        self.steps: list[Step] = []
        self.operands = {self.unknown(x.shape, x.dtype): x for x in layouts}
        self._first = layouts[0]

    def unknown(self, shape: Shape, dtype: str) -> Traced:
        return self.wrap(array_input(0, shape, dtype))

    def describe(self, x: Array) -> Layout:
        return self.operands.get(x) or self._first.as_dense(x.shape, x.node.dtype)

    def strides(self, x: Array) -> Shape:
        return self.operands[x].strides if x in self.operands else super().strides(x)


class _TracingPlanner(Planner):
    _backend: _Tracer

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
        if primitive:
            kinds = [(problem.shape(y.core), y.dtype(layouts[0].dtype)) for y in primitive.outputs]
        else:  # A generated kernel runs it.
            whole = trace(tracer.target, operation, layouts, options)
            kinds = [(y.shape, y.dtype) for y in whole.outputs]
        step = Step(primitive or operation, layouts, options, chosen)

        def record(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            tracer.steps.append(step)
            codes = tracer.unknown(problem.batch, "int32") if step.primitive.can_fail else None
            return [tracer.unknown(*kind) for kind in kinds], codes

        return record
