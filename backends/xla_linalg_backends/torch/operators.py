"""Registers each operation that has a rule as `torch.ops.xla_linalg.<name>`.

An operator takes its operands, its options, and the function to name in an error, or "" to report
none. It returns its outputs and, if it can fail, the failure codes.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from ..core.errstate import run_checked
from ..core.operation import Operation
from ..core.ops.derivatives.rule import Rule
from ..core.ops.derivatives.table import RULES
from ..core.types import Array
from ..cuda.registry import blocks_host_above
from . import BACKEND
from .autograd import differentiable, has_tangent
from .flops import count_as_product
from .tracing import (
    expects_a_derivative,
    is_batched_gradient,
    needs_the_dispatcher,
    transforms_are_active,
)

Results = tuple[Array, ...]

_LIBRARY = torch.library.Library("xla_linalg", "DEF")  # type: ignore[no-untyped-call]

_KEYS = torch._C.DispatchKey
_excluding = torch._C._SetExcludeDispatchKeyGuard

# Beyond these sizes they may wait for a GPU, so torch.compile must leave them out of its CUDA
# graphs. The tag that tells it so belongs to an overload.
_WAITS_BEYOND = {
    **dict.fromkeys(("eig", "eigvals"), blocks_host_above("eig")),
    **dict.fromkeys(
        (
            *("eigh", "eigvalsh", "svd", "full_svd", "svdvals", "pinv", "pinv_with_factors"),
            *("matrix_rank", "adjugate_derivative", "hermitian_function", "polar_factor"),
            *("eigh_generalized", "eigvalsh_generalized", "nuclear_norm"),
        ),
        blocks_host_above("svd"),
    ),
}


class Operator:
    def __init__(self, rule: Rule) -> None:
        self._rule, self._arity = rule, len(rule.cores)
        self._differentiable = differentiable(rule, self._below_autograd, self._mapped)
        self._limit = _WAITS_BEYOND.get(rule.name)
        self._is_product = rule.operation.name == "matmul"
        self.overload = self._register("")
        if self._limit:
            self._waiting = self._register("waiting", torch.Tag.cudagraph_unsafe)

    def _register(self, overload_name: str, *tags: torch.Tag) -> Any:
        name = ".".join(filter(None, (self._rule.name, overload_name)))
        schema = name + _signature(self._rule)
        _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag, *tags])  # type: ignore[no-untyped-call]
        overload = getattr(
            getattr(torch.ops.xla_linalg, self._rule.name), overload_name or "default"
        )
        for key, kernel in (
            ("CompositeExplicitAutograd", self._dispatched),
            ("Autograd", self._with_autograd),
        ):
            _LIBRARY.impl(name, _unpacking(kernel), key)  # type: ignore[no-untyped-call]
        torch.library.register_fake(overload, _unpacking(self._fake), lib=_LIBRARY)
        return overload

    def _through_dispatcher(self, *args: Any) -> Results:
        if self._is_product:
            count_as_product(self.overload.overloadpacket)
        waits = self._limit and any(size > self._limit for size in args[0].shape[-2:])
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

    def _with_autograd(self, *args: Any) -> Results:
        arrays = args[: self._arity]
        if expects_a_derivative(arrays) or any(map(has_tangent, arrays)):
            return self._differentiable(*args)
        return self._below_autograd(*args)

    def _below_autograd(self, *args: Any) -> Results:
        if not needs_the_dispatcher(args[: self._arity]):
            return self._compute(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return self._through_dispatcher(*args)

    def _dispatched(self, *args: Any) -> Results:
        # A dispatch mode or a subclass calls us with these keys off. A lazy conjugate or negative
        # that is made in here would then be read as if it were neither.
        with _excluding(_KEYS.Conjugate, False), _excluding(_KEYS.Negative, False):
            return self._compute(*args)

    def _compute(self, *args: Any) -> Results:
        operation, arrays = self._rule.operation, args[: self._arity]
        options, caller = args[self._arity : -1], args[-1]
        with torch._C._DisableAutocast() if torch._C._is_any_autocast_enabled() else nullcontext():
            plan = BACKEND.planner.plan(operation, arrays, options)
            if caller and operation.can_fail:
                outputs, codes = run_checked(BACKEND, _named(operation, caller), plan, arrays, True)
            else:
                outputs, codes = plan.run(arrays, operation.can_fail)
        if operation.can_fail:
            if codes is None:
                codes = torch.zeros(plan.batch, dtype=torch.int32, device=plan.device)
            outputs = [*outputs, codes.contiguous()]
        # Autograd forbids writing to a view that a custom function returns.
        return tuple(y.detach() if y._is_view() else y for y in outputs)

    def _fake(self, *args: Any) -> Results:
        operation, arrays = self._rule.operation, args[: self._arity]
        problem = operation.shapes([x.shape for x in arrays], args[self._arity : -1])
        first, dtype = arrays[0], BACKEND.dtype_name(arrays[0].dtype)
        outputs = [
            first.new_empty(problem.shape(y.core), dtype=BACKEND.dtype(y.dtype(dtype)))
            for y in self._rule.results
        ]
        if operation.can_fail:
            outputs.append(first.new_empty(problem.batch, dtype=torch.int32))
        return tuple(outputs)

    def _mapped(self, axes: Sequence[int | None], *args: Any) -> Results:
        """Make the axes that vmap maps into one more batch axis, ahead of all the others."""
        operands = list(zip(args, axes, self._rule.cores, strict=False))
        ranks = [x.ndim - len(core) - (axis is not None) for x, axis, core in operands]
        arrays = [
            x if axis is None else x.movedim(axis, 0)[(slice(None), *[None] * (max(ranks) - rank))]
            for (x, axis, _), rank in zip(operands, ranks, strict=True)
        ]
        return self.call(*arrays, *args[self._arity :])


def _signature(rule: Rule) -> str:
    operands = [f"Tensor x{position + 1}" for position in range(len(rule.cores))]
    arguments = [*operands, *(f"bool {flag}" for flag in rule.flags), *rule.parameters]
    arguments.append("str caller")
    results = ["Tensor"] * (len(rule.results) + rule.operation.can_fail)
    return f"({', '.join(arguments)}) -> ({', '.join(results)})"


def _packed(returned: Any) -> Results:
    return returned if isinstance(returned, tuple) else (returned,)


def _unpacking(kernel: Any) -> Any:
    """Adapt a kernel to the dispatcher, which takes a lone result without its tuple."""

    def adapted(*args: Any) -> Any:
        results = kernel(*args)
        return results if len(results) > 1 else results[0]

    return adapted


@cache
def _named(operation: Operation, name: str) -> Operation:
    return replace(operation, name=name)


OPERATORS = {rule.name: Operator(rule) for rule in dict.fromkeys(RULES.values())}
