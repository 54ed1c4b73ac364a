"""Validates a call, promotes it and picks its route, once for each kind of input."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

from .. import dtypes
from ..arrays import converted, without_repeats
from ..dtypes import Domain
from ..errors import blamed_on
from ..operation import Composed, Composite, Operation, Primitive
from ..shapes import Cores, Problem
from ..types import Array, Layout, Options, Outcome, Route, Runner, Shape
from .runners import run_composite, run_primitive

if TYPE_CHECKING:
    from ..backend import Backend

_MOST_PLANS = 4096


class Plan(NamedTuple):
    run: Runner
    device: str
    on_host: bool  # failure codes can be read without waiting
    batch: Shape
    columns: int  # the n that failure codes refer to


class Planner:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._signature = backend.signature
        self.plans: dict[Hashable, Plan] = {}

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        key = operation, options, self._signature(arrays)
        plan = self.plans.get(key)
        if plan is None:
            plan = self._new_plan(operation, arrays, options)
            if len(self.plans) >= _MOST_PLANS:
                self.plans.clear()
            self.plans[key] = plan
        return plan

    def _new_plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        route, problem, layout = self.choose(operation, arrays, options)
        columns = problem.sizes.get("n", 0)
        run = self._backend.safe_in_graphs(route.prepare(), layout.device)
        return Plan(run, layout.device, layout.device == "cpu", problem.batch, columns)

    def choose(
        self, operation: Operation, arrays: Sequence[Array], options: Options
    ) -> tuple[Route, Problem, Layout]:
        """Return the route of a call, its sizes and its first operand's layout. Runs nothing."""
        with blamed_on(operation.name):
            layouts = [self._backend.describe(x) for x in arrays]
        return self.choose_by_layout(operation, layouts, options)

    def check(
        self, operation: Operation, layouts: Sequence[Layout], options: Options
    ) -> tuple[Problem, str, str]:
        """Return a valid call's sizes, its promoted dtype and the dtype that it is computed in."""
        with blamed_on(operation.name):
            _require_one_device(layouts)
            problem = operation.shapes([layout.shape for layout in layouts], options)
            promoted = self._promoted(operation, layouts)
            dtype = dtypes.computed_in(operation.domain, promoted, self._backend.default_float())
        return problem, promoted, dtype

    def choose_by_layout(
        self, operation: Operation, layouts: list[Layout], options: Options
    ) -> tuple[Route, Problem, Layout]:
        problem, promoted, dtype = self.check(operation, layouts, options)
        if layouts[0].dtype in dtypes.SINGLE_OF_HALF:
            options = operation.for_half(options, layouts[0].dtype)
        conversions = _conversions(operation, layouts, dtype)
        for position, wanted in conversions.items():
            layouts[position] = layouts[position].as_dense(layouts[position].shape, wanted)
        route = self._route(operation, problem, layouts, options)
        if conversions:
            half = promoted if promoted in dtypes.SINGLE_OF_HALF and promoted != dtype else None
            device = layouts[0].device
            run = partial(self._run_converted, operation, options, conversions, half, device)
            route = route._replace(prepare=lambda: run)
        return route, problem, layouts[0]

    def _promoted(self, operation: Operation, layouts: Sequence[Layout]) -> str:
        backend = self._backend
        require_dtypes(operation, [layout.dtype for layout in layouts])
        names = {layout.dtype for layout in layouts[: operation.promoted_operands]}
        return backend.dtype_name(reduce(backend.xp.result_type, map(backend.dtype, names)))

    def _route(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route:
        first = layouts[0]
        if (
            operation.skips_repeats
            and (distinct := first.distinct_shape(2)) != first.shape
            and 0 not in first.shape
        ):
            once = [first._replace(shape=distinct), *layouts[1:]]
            run = partial(self._run_once_each, operation, options, problem.batch, first.device)
            return self.choose_by_layout(operation, once, options)[0]._replace(prepare=lambda: run)
        if isinstance(operation, Primitive):
            return self._primitive_route(operation, problem, layouts, options)
        assert isinstance(operation, Composite)
        if operation.fused and _suits(operation.fused, problem, layouts):
            found = self._own_route(operation.fused, problem, layouts, options)
            if isinstance(found, Route):
                return found
        return self._composite_route(operation, [x.shape for x in layouts], layouts, options)

    def _composite_route(
        self,
        composite: Composite | Composed,
        shapes: Sequence[Shape],
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route:
        first = layouts[0]
        routes = []
        for part in composite.parts(shapes, options):
            operands = [first.as_dense(shape, first.dtype) for shape in part.shapes]
            problem = part.primitive.shapes(part.shapes, part.options)
            routes.append(self._primitive_route(part.primitive, problem, operands, part.options))
        run = partial(run_composite, self._backend, composite, first.device, options)
        return Route(
            " + ".join(route.name for route in routes) or f"{self._backend.name}:elementwise",
            "; ".join(dict.fromkeys(route.reason for route in routes))
            or "it needs only views, elementwise functions and reductions",
            first.device == "cpu" or any(route.blocks_host for route in routes),
            lambda: run,
        )

    def _primitive_route(
        self, primitive: Primitive, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route:
        backend, first = self._backend, layouts[0]
        # A system with no right-hand sides is still factored, since it may fail.
        needed = layouts[:1] if primitive.can_fail else layouts
        empty = 0 in problem.batch or any(0 in layout.shape for layout in needed)
        found = (
            "there is nothing to compute"
            if empty
            else self._own_route(primitive, problem, layouts, options)
        )
        if isinstance(found, Route):
            return found
        if isinstance(found, Composed):
            shapes = [first.distinct_shape(2), *(layout.shape for layout in layouts[1:])]
            return self._composite_route(found, shapes, layouts, options)
        blocks_host = first.device == "cpu" or (
            not empty and backend.routines.blocks_host(primitive.routine, problem, first.dtype)
        )
        run: Runner = partial(
            run_primitive, backend, primitive, first.device, problem, empty, options
        )
        if first.device.startswith("cuda") and primitive.routine != "matmul":
            run = backend.ordered_across_streams(run, first.device)
        return Route(f"{backend.name}:{primitive.routine}", found, blocks_host, lambda: run)

    def _own_route(
        self, primitive: Primitive, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | Composed | str:
        """Return our way to run a primitive, or the reason that the library's routine runs."""
        backend, first = self._backend, layouts[0]
        if primitive.domain is Domain.PRODUCT and first.autocast:
            return "products follow the library's autocast"
        kernels = backend.kernels(first.device)
        if not isinstance(kernels, str):
            return kernels.route(backend, primitive, problem, layouts, options)
        if primitive.composed and not backend.routines.serves(primitive.routine, first):
            return primitive.composed
        return kernels

    def _run_once_each(
        self,
        operation: Operation,
        options: Options,
        batch: Shape,
        device: str,
        arrays: Sequence[Array],
        with_codes: bool,
    ) -> Outcome:
        backend = self._backend

        def repeated(y: Array) -> Array:
            return backend.finish(backend.xp.broadcast_to(y, (*batch, *y.shape[len(batch) :])))

        with backend.scope(device):
            operands = without_repeats(backend, arrays[0], core_rank=2), *arrays[1:]
            outputs, codes = self.plan(operation, operands, options).run(operands, with_codes)
            return [*map(repeated, outputs)], None if codes is None else repeated(codes)

    def _run_converted(
        self,
        operation: Operation,
        options: Options,
        conversions: Mapping[int, str],
        half: str | None,
        device: str,
        arrays: Sequence[Array],
        with_codes: bool,
    ) -> Outcome:
        backend = self._backend
        operands = list(arrays)
        with backend.scope(device):
            for position, dtype in conversions.items():
                operands[position] = converted(backend, arrays[position], dtype)
            outputs, codes = self.plan(operation, operands, options).run(operands, with_codes)
            if half:
                narrow = dtypes.rounded_back(half)
                names = [backend.dtype_name(y.dtype) for y in outputs]
                outputs = [
                    backend.finish(backend.convert(y, narrow.get(name, name)))
                    for y, name in zip(outputs, names, strict=True)
                ]
        return outputs, codes


def require_dtypes(operation: Operation, names: Sequence[str]) -> None:
    for name in names:
        if name not in dtypes.SUPPORTED:
            raise TypeError(
                "needs a boolean, integer, or floating dtype of up to double precision, "
                f"but got {name}."
            )
    for name in names[operation.promoted_operands :]:
        if operation.unpromoted == "pivots" and name not in dtypes.INTEGERS:
            raise TypeError(f"needs integer pivots, but got {name}.")
        if name.startswith("complex"):
            raise TypeError("needs a real tolerance, but got a complex array.")


def _conversions(operation: Operation, layouts: Sequence[Layout], dtype: str) -> dict[int, str]:
    """Return the dtype for each operand that cannot be used as it is, by position."""
    conversions = {}
    for position, layout in enumerate(layouts):
        if position < operation.promoted_operands:
            wanted = dtype
        else:
            wanted = "int32" if operation.unpromoted == "pivots" else layout.dtype
        if layout.dtype != wanted or not layout.addressable:
            conversions[position] = wanted
    return conversions


def _suits(fused: Primitive, problem: Problem, layouts: Sequence[Layout]) -> bool:
    assert isinstance(fused.shapes, Cores)
    whole = not problem.missing and all(0 not in layout.shape for layout in layouts)
    return whole and len(layouts) == len(fused.shapes.operands)


def _require_one_device(layouts: Sequence[Layout]) -> None:
    devices = dict.fromkeys(layout.device for layout in layouts)
    if len(devices) > 1:
        raise ValueError(f"needs all arrays on one device, but got {' and '.join(devices)}.")
