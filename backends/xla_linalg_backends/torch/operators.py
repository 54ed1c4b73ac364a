"""Registers each operation that has a `Derivative` as `torch.ops.xla_linalg.<name>`.

An operator takes its operands, its options, and the function to name in an error, or "" to report
none. It returns its outputs and, if it can fail, the failure codes.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from ..core.backend import NO_SCOPE
from ..core.derivative import Derivative
from ..core.errstate import run_checked
from ..core.operation import DECLARED, Operation, renamed
from ..core.ops import declare_all
from ..core.ops.matmul import EXACT_MATMUL, MATMUL
from ..core.plan.planner import Plan
from ..core.plan.tracing import trace
from ..core.types import Array, Layout, Options, Outcome, Runner, dense_strides
from ..cuda.registry import blocks_host_above
from . import BACKEND, _compat
from ._compat import autocast_is_on, is_batched_gradient, is_view, transforms_are_active
from .autograd import Call, call_on, differentiable
from .tracing import expects_a_derivative, needs_the_dispatcher

Results = tuple[Array, ...]

_LIBRARY = torch.library.Library("xla_linalg", "DEF")  # type: ignore[no-untyped-call]


_SCHEMA_TYPES: dict[object, str] = {
    bool: "bool",
    int: "int",
    str: "str",
    float: "float",
    float | None: "float?",
}


class Operator:
    def __init__(self, operation: Operation, derivative: Derivative) -> None:
        self.name, self.operation = derivative.name or operation.name, operation
        self._arity, self._is_product = len(operation.cores), operation in (MATMUL, EXACT_MATMUL)
        self._differentiable, self._planned = differentiable(
            self.name, operation, self._below_autograd, self._mapped
        )
        signature = _signature(operation, derivative)
        self.overload = self._register("", signature)
        # torch.compile must leave a call that waits for the GPU out of its CUDA graphs. The tag
        # that tells it so belongs to an overload.
        self._waiting = self._register("waiting", signature, torch.Tag.cudagraph_unsafe)

    def _register(self, overload_name: str, signature: str, *tags: torch.Tag) -> Any:
        name = ".".join(filter(None, (self.name, overload_name)))
        _LIBRARY.define(name + signature, tags=[torch.Tag.pt2_compliant_tag, *tags])  # type: ignore[no-untyped-call]
        overload = getattr(getattr(torch.ops.xla_linalg, self.name), overload_name or "default")
        for key, kernel in (
            ("CompositeExplicitAutograd", self._dispatched),
            ("Autograd", self._with_autograd),
        ):
            _LIBRARY.impl(name, _unpacking(kernel), key)  # type: ignore[no-untyped-call]
        torch.library.register_fake(overload, _unpacking(self._fake), lib=_LIBRARY)
        return overload

    def _through_dispatcher(self, *args: Any) -> Results:
        if self._is_product:
            _count_as_product(self.overload.overloadpacket)
        limit = _blocks_host_above(self.operation, args[self._arity : -1])
        waits = limit and any(size > limit for size in args[0].shape[-2:])
        return _packed((self._waiting if waits else self.overload)(*args))

    def call(self, *args: Any) -> Results:
        arrays = args[: self._arity]
        # torch.func cannot see a derivative that is registered with the dispatcher, and the older
        # vmap of batched gradients loses one that is not.
        if transforms_are_active() or (
            expects_a_derivative(arrays) and not any(map(is_batched_gradient, arrays))
        ):
            return self._differentiable(*args)
        return self._through_dispatcher(*args)

    def planned(self, options: Options, caller: str) -> Runner:
        """Return a runner for tensors of one signature, which only autograd is watching.

        It passes the dispatcher by, and its first call finds the plan for all.
        """
        operation, apply, can_fail = self.operation, self._planned, self.operation.can_fail
        reported = renamed(operation, caller) if caller and can_fail else None
        call: Call | None = None
        plan: Plan | None = None
        computes: list[Callable[[Sequence[Array]], Results]] = []

        def under_autocast(arrays: Sequence[Array]) -> Results:
            return self._compute(*arrays, *options, caller)

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            nonlocal call, plan, computes
            if call is None:
                if autocast_is_on():
                    computes = [under_autocast] * 2
                else:
                    plan = BACKEND.planner.plan(operation, arrays, options)
                    computes = [partial(self._results, plan, reported, x) for x in (False, True)]
                call = call_on(operation, arrays, options, caller)
            results = apply(*arrays, call, computes[with_codes])
            if not can_fail:
                return results, None
            codes = results[-1]
            # A checkpoint may repeat the call under a mode, and needs the same graph.
            if with_codes and codes is None and _compat.saved_tensors_are_hooked():
                assert plan
                codes = no_failures(plan)
            return results[:-1], codes

        return run

    def recorded(self, arrays: Sequence[Array], options: Options, outputs: Results) -> Results:
        """Record a call on plain tensors, whose outputs the caller has computed already."""
        call, codes = call_on(self.operation, arrays, options, ""), [None] * self.operation.can_fail
        return self._planned(*arrays, call, lambda _: (*outputs, *codes))[: len(outputs)]

    def _with_autograd(self, *args: Any) -> Results:
        arrays = args[: self._arity]
        if expects_a_derivative(arrays) or any(
            _compat.unpack_dual(x).tangent is not None for x in arrays
        ):
            return self._differentiable(*args)
        return self._below_autograd(*args)

    def _below_autograd(self, *args: Any) -> Results:
        if not needs_the_dispatcher(args[: self._arity]):
            return self._compute(*args)
        with _compat.below_autograd():
            return self._through_dispatcher(*args)

    def _dispatched(self, *args: Any) -> Results:
        # A dispatch mode or a subclass calls us with lazy views off. A lazy conjugate or negative
        # that is made in here would then be read as if it were neither.
        with _compat.with_lazy_views():
            return self._compute(*args)

    def _compute(self, *args: Any) -> Results:
        operation, arrays = self.operation, args[: self._arity]
        options, caller = args[self._arity : -1], args[-1]
        reported = renamed(operation, caller) if caller and operation.can_fail else None
        with _compat.without_autocast() if autocast_is_on() else NO_SCOPE:
            plan = BACKEND.planner.plan(operation, arrays, options)
            results = self._results(plan, reported, True, arrays)
        return (*results[:-1], no_failures(plan)) if results[-1] is None else results

    def _results(
        self, plan: Plan, reported: Operation | None, with_codes: bool, arrays: Sequence[Array]
    ) -> Results:
        """The failure codes may be None."""
        can_fail = self.operation.can_fail
        if reported:
            outputs, codes = run_checked(BACKEND, reported, plan, arrays, with_codes)
        else:
            outputs, codes = plan.run(arrays, can_fail and with_codes)
        results: Results = ()
        for y in outputs:  # Autograd forbids writing to a view that a custom function returns.
            results += (y.detach() if is_view(y) else y,)
        if not can_fail:
            return results
        if codes is not None:
            codes = codes.contiguous()
            codes = codes.detach() if is_view(codes) else codes
        return *results, codes

    def _fake(self, *args: Any) -> Results:
        operation, arrays = self.operation, args[: self._arity]
        problem = operation.shapes([x.shape for x in arrays], args[self._arity : -1])
        first, dtype = arrays[0], BACKEND.dtype_name(arrays[0].dtype)
        outputs = [
            first.new_empty(problem.shape(y.core), dtype=BACKEND.dtype(y.dtype(dtype)))
            for y in operation.outputs
        ]
        if operation.can_fail:
            outputs.append(first.new_empty(problem.batch, dtype=torch.int32))
        return tuple(outputs)

    def _mapped(self, axes: Sequence[int | None], *args: Any) -> Results:
        """Make the axes that vmap maps into one more batch axis, ahead of all the others."""
        operands = list(zip(args, axes, self.operation.cores, strict=False))
        ranks = [x.ndim - len(core) - (axis is not None) for x, axis, core in operands]
        arrays = [
            x if axis is None else x.movedim(axis, 0)[(slice(None), *[None] * (max(ranks) - rank))]
            for (x, axis, _), rank in zip(operands, ranks, strict=True)
        ]
        return self.call(*arrays, *args[self._arity :])


def no_failures(plan: Plan) -> Array:
    return torch.zeros(plan.batch, dtype=torch.int32, device=plan.device)


def _signature(operation: Operation, derivative: Derivative) -> str:
    operands = [f"Tensor x{position + 1}" for position in range(len(operation.cores))]
    options = [f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in derivative.options.items()]
    results = ["Tensor"] * (len(operation.outputs) + operation.can_fail)
    return f"({', '.join([*operands, *options, 'str caller'])}) -> ({', '.join(results)})"


@lru_cache(256)
def _blocks_host_above(operation: Operation, options: Options) -> int | None:
    """Return the size beyond which a primitive that it runs may wait for a GPU."""
    layouts = []
    for position, core in enumerate(operation.cores):
        is_pivots = position >= operation.promoted_operands and operation.unpromoted == "pivots"
        shape = tuple(1 if axis == "e" else 2 for axis in core)
        layouts.append(
            Layout(shape, dense_strides(shape), "int32" if is_pivots else "float64", "cpu")
        )
    routines = (
        step.primitive.routine for step in trace(BACKEND, operation, layouts, options).steps
    )
    return min(filter(None, map(blocks_host_above, routines)), default=None)


def _count_as_product(operator: Any) -> None:
    """Tell each `FlopCounterMode`, which may have copied torch's registry before our first call."""
    for mode in _compat.dispatch_modes():
        if formulas := getattr(getattr(mode, "counter", None), "flop_registry", None):
            formulas.setdefault(operator, _product_flops)


def _product_flops(a: Array, *others: Sequence[object], out_val: Array) -> int:
    return int(2 * math.prod(out_val.shape) * a.shape[-1])


def _packed(returned: Any) -> Results:
    return returned if isinstance(returned, tuple) else (returned,)


def _unpacking(kernel: Any) -> Any:
    """Adapt a kernel to the dispatcher, which takes a lone result without its tuple."""

    def adapted(*args: Any) -> Any:
        results = kernel(*args)
        return results if len(results) > 1 else results[0]

    return adapted


def _register_all() -> dict[Derivative | None, Operator]:
    """Variants such as inv_ex share a derivative, and so the operator of the first."""
    declare_all()
    operators: dict[Derivative | None, Operator] = {}
    for operation in list(DECLARED.values()):
        if operation.derivative and operation.derivative not in operators:
            operators[operation.derivative] = Operator(operation, operation.derivative)
    return operators


OPERATORS = _register_all()
