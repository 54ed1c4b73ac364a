"""Validates a call, promotes it and picks its route, once for each kind of input."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import dtypes
from ..arrays import converted, without_repeats
from ..dtypes import Domain
from ..errors import blamed_on
from ..formula import Formula, ResultBatches
from ..operation import Composite, Decomposition, Operation, Primitive
from ..shapes import Cores, Problem
from ..types import Array, Layout, Options, Outcome, Route, Runner, Shape
from .runners import run_composite, run_primitive

if TYPE_CHECKING:
    from ..backend import Backend

_MOST_PLANS = 4096
_UNKNOWN: Any = object()


class Plan(NamedTuple):
    run: Runner
    device: str
    on_host: bool  # failure codes can be read without waiting
    batch: Shape
    columns: int  # the n that failure codes refer to
    reports: bool = False  # It follows `errstate` itself, in the steps that it records.


class Planner:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._signature = backend.signature
        self.plans: dict[Hashable, Any] = {}  # with what is `remembered`

    def plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        key = operation, options, self._signature(arrays)
        plan: Plan | None = self.plans.get(key)
        if plan is None:
            self.store(key, plan := self._new_plan(operation, arrays, options))
        return plan

    def remembered(
        self, name: Hashable, arrays: Sequence[Array], prepare: Callable[[], Runner | None]
    ) -> Runner | None:
        """Keep a runner that is not an operation's, or its absence, as long as a plan."""
        key = name, self._signature(arrays)
        run: Runner | None = self.plans.get(key, _UNKNOWN)
        if run is _UNKNOWN:
            self.store(key, run := prepare())
        return run

    def store(self, key: Hashable, value: object) -> None:
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[key] = value

    def _new_plan(self, operation: Operation, arrays: Sequence[Array], options: Options) -> Plan:
        layouts = self.describe(operation, arrays)
        problem, promoted, dtype = self.check(operation, layouts, options)
        device = layouts[0].device
        if layouts[0].dtype in dtypes.SINGLE_OF_HALF:
            options = operation.for_half(options, layouts[0].dtype)
        if conversions := _conversions(operation, layouts, dtype):
            half = promoted if promoted in dtypes.SINGLE_OF_HALF and promoted != dtype else None
            run = self._converting(operation, options, conversions, half, device)
        else:
            run = self._runner(operation, problem, layouts, options)
        run = self._backend.safe_in_graphs(run, device)
        return Plan(run, device, device == "cpu", problem.batch, problem.sizes.get("n", 0))

    def describe(self, operation: Operation, arrays: Sequence[Array]) -> list[Layout]:
        with blamed_on(operation.name):
            return [self._backend.describe(x) for x in arrays]

    def check(
        self, operation: Operation, layouts: Sequence[Layout], options: Options
    ) -> tuple[Problem, str, str]:
        """Return a valid call's sizes, its promoted dtype and the dtype that it is computed in."""
        backend = self._backend
        with blamed_on(operation.name):
            _require_one_device(layouts)
            problem = operation.shapes([layout.shape for layout in layouts], options)
            _require_dtypes(operation, names := [layout.dtype for layout in layouts])
            kinds = map(backend.dtype, set(names[: operation.promoted_operands]))
            promoted = backend.dtype_name(reduce(backend.xp.result_type, kinds))
            dtype = dtypes.computed_in(operation.domain, promoted, backend.default_float())
        return problem, promoted, dtype

    def _runner(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        """Return the runner for operands that need no conversion."""
        first = layouts[0]
        if (
            operation.skips_repeats
            and 0 not in first.shape
            and first.distinct_shape(2) != first.shape
        ):
            return self._skipping_repeats(operation, options, problem.batch, first.device)
        return self._prepare(operation, problem, layouts, options)

    def _prepare(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        chosen = self.select(operation, problem, layouts, options)
        if isinstance(chosen, Route):
            return chosen.prepare()
        if isinstance(operation, Composite) and operation.shortcut:  # Its kernels are long.
            from .tracing import prepare_parts

            prepare_parts(self._backend, chosen, layouts)
        is_view, device = operation.returns_view, layouts[0].device
        return partial(run_composite, self._backend, chosen, is_view, device, options)

    def select(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | Decomposition:
        """Choose a kernel, a library's routine or a decomposition. It runs and compiles nothing."""
        backend, first = self._backend, layouts[0]
        if isinstance(operation, Composite):
            fused = operation.fused
            if fused and _suits(fused, problem, layouts):
                found = self._own_route(fused, problem, layouts, options)
                if isinstance(found, Route):
                    return found
            shortcut = operation.shortcut
            if shortcut and (quicker := shortcut.planned(backend, operation, problem, layouts)):
                return quicker
            return (
                self.composite_route(operation, layouts, options)
                or self._generated(operation, problem, layouts, options)
                or operation.portable
            )
        assert isinstance(operation, Primitive)
        # A system with no right-hand sides is still factored, since it may fail.
        needed = layouts[:1] if operation.can_fail else layouts
        if empty := 0 in problem.batch or any(0 in layout.shape for layout in needed):
            reason = "there is nothing to compute"
        elif isinstance(own := self._own_route(operation, problem, layouts, options), str):
            reason = own
        else:
            return own
        blocks_host = first.device == "cpu" or (
            not empty and backend.routines.blocks_host(operation.routine, first.dtype)
        )
        run: Runner = partial(
            run_primitive, backend, operation, first.device, problem, empty, options
        )
        if first.device.startswith("cuda") and operation.routine != "matmul":
            run = backend.ordered_across_streams(run, first.device)
        return Route(f"{backend.name}:{operation.routine}", reason, blocks_host, lambda: run)

    def composite_route(
        self, composite: Composite, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        if layouts[0].device != "cpu":
            return None
        kernels = self._backend.kernels("cpu")
        if isinstance(kernels, str):
            return None
        return kernels.composite_route(self._backend, composite, layouts, options)

    def generated(
        self, formula: Formula, layouts: Sequence[Layout], batches: ResultBatches = ()
    ) -> Route | None:
        kernels = self._backend.kernels(layouts[0].device)
        if isinstance(kernels, str):
            return None
        return kernels.generated(self._backend, formula, layouts, batches)

    def _generated(
        self, operation: Composite, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        is_stacked = isinstance(operation.shapes, Cores) and not problem.missing
        any_size = operation.generated == "always"
        is_wanted = any_size or (operation.generated != "never" and not operation.returns_view)
        if not (is_stacked and is_wanted):
            return None
        return self.whole(operation, problem, layouts, options, any_size)

    def whole(
        self,
        operation: Operation,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
        any_size: bool = False,
    ) -> Route | None:
        """Return the route to generated kernels for all of a call, if the device has one."""
        formula = Formula(operation.name, _composite, (operation, options), problem.core_ranks)
        if isinstance(operation, Primitive):
            formula = formula._replace(least_steps=1)
        elif not operation.returns_view:
            formula = formula._replace(by_parts=_by_parts)
        route = self.generated(formula._replace(any_size=any_size), layouts)
        on_host = layouts[0].device == "cpu" and not self._backend.is_lazy

        def prepare() -> Runner:
            assert route
            run_kernel = route.prepare()

            def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
                *outputs, codes = run_kernel(arrays, False)[0]
                if on_host and codes is not None and not codes.any():
                    codes = None  # This spares the caller a closer look.
                return outputs, codes

            return run

        return route and route._replace(prepare=prepare)

    def _own_route(
        self, primitive: Primitive, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Route | Decomposition | str:
        """Return our way to run a primitive, or the reason that the library's routine runs."""
        backend, first = self._backend, layouts[0]
        if primitive.domain is Domain.PRODUCT and first.autocast:
            return "products follow the library's autocast"
        kernels = backend.kernels(first.device)
        if not isinstance(kernels, str):
            return kernels.route(backend, primitive, problem, layouts, options)
        if primitive.decomposition and not backend.routines.serves(primitive.routine, first):
            return primitive.decomposition
        return kernels

    def _skipping_repeats(
        self, operation: Operation, options: Options, batch: Shape, device: str
    ) -> Runner:
        backend = self._backend

        def repeated(y: Array) -> Array:
            return backend.finish(backend.xp.broadcast_to(y, (*batch, *y.shape[len(batch) :])))

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            with backend.scope(device):
                operands = without_repeats(backend, arrays[0], core_rank=2), *arrays[1:]
                outputs, codes = self.plan(operation, operands, options).run(operands, with_codes)
                return [*map(repeated, outputs)], None if codes is None else repeated(codes)

        return run

    def _converting(
        self,
        operation: Operation,
        options: Options,
        conversions: Mapping[int, str],
        half: str | None,
        device: str,
    ) -> Runner:
        backend, narrow = self._backend, dtypes.rounded_back(half) if half else {}

        def rounded(y: Array) -> Array:
            name = backend.dtype_name(y.dtype)
            return backend.finish(backend.convert(y, narrow.get(name, name)))

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            operands = list(arrays)
            with backend.scope(device):
                for position, dtype in conversions.items():
                    operands[position] = converted(backend, arrays[position], dtype)
                outputs, codes = self.plan(operation, operands, options).run(operands, with_codes)
                return [*map(rounded, outputs)] if half else outputs, codes

        return run


def _composite(
    backend: Backend, arrays: Sequence[Array], operation: Operation, options: Options
) -> Sequence[Array | None]:
    """The codes come last. One kernel serves the calls that look at them and those that do not."""
    outputs, codes = backend.run(operation, *arrays, options=options)
    if backend.speculates and codes is not None and not backend.may_hold(codes != 0):
        codes = None
    return *outputs, codes


def _by_parts(
    backend: Backend, arrays: Sequence[Array], operation: Operation, options: Options
) -> Sequence[Array | None]:
    outputs, codes = run_composite(backend, operation.portable, False, "cpu", options, arrays, True)
    return *outputs, codes


def _require_dtypes(operation: Operation, names: Sequence[str]) -> None:
    for name in names:
        if name not in dtypes.SUPPORTED:
            raise TypeError(
                "needs a boolean, integer, or floating dtype of up to double precision, "
                f"but got {name}."
            )
    for name in names[operation.promoted_operands :]:
        if operation.unpromoted == "pivots" and name not in dtypes.INTEGERS:
            raise TypeError(f"needs integer pivots, but got {name}.")
        if operation.unpromoted == "tolerance" and name.startswith("complex"):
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
    whole = not problem.missing and all(0 not in layout.shape for layout in layouts)
    return whole and len(layouts) == len(fused.cores)


def _require_one_device(layouts: Sequence[Layout]) -> None:
    devices = dict.fromkeys(layout.device for layout in layouts)
    if len(devices) > 1:
        raise ValueError(f"needs all arrays on one device, but got {' and '.join(devices)}.")
