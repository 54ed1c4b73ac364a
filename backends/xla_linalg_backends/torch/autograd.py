"""Turns a rule into a `torch.autograd.Function`.

`torch.library.register_autograd` will not do: under `torch.func.jvp` it gives zeros.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from ..core.errstate import state
from ..core.ops.derivatives.algebra import Algebra
from ..core.ops.derivatives.flow import pull_back, push_forward
from ..core.ops.derivatives.rule import Point, Rule
from ..core.types import Array
from . import BACKEND
from .traceable import XP
from .tracing import transforms_are_active, values_are_fake

_SILENT = nullcontext(Algebra(BACKEND, xp=XP))
# Dual levels do not nest, and compiled code does not say which one it is in.
_DUAL_LEVEL = 0


def has_tangent(x: Array) -> bool:
    return torch._unpack_dual(x, _DUAL_LEVEL).tangent is not None


def _algebra(ctx: Any) -> AbstractContextManager[Algebra]:
    # A compiled graph is shared by all modes.
    reports = ctx.caller and ctx.errstate.reports_in_backward and not values_are_fake()
    return _reporting(ctx) if reports else _SILENT


@contextmanager
def _reporting(ctx: Any) -> Iterator[Algebra]:
    """Work under the `errstate` of the forward call, whose block and thread may have been left."""
    token = state.set(ctx.errstate)
    try:
        yield Algebra(BACKEND, f"derivative of {ctx.caller}", XP)
    finally:
        state.reset(token)


def differentiable(
    rule: Rule, compute: Callable[..., Any], mapped: Callable[..., Any]
) -> Callable[..., tuple[Array, ...]]:
    """Return `compute` with the rule's derivatives. It takes the arguments of its operator."""
    arity, count = len(rule.cores), len(rule.results)
    derived = count - rule.by_products

    def forward(*args: Any) -> Any:
        return compute(*args)

    def setup_context(ctx: Any, args: Sequence[Any], results: Sequence[Array]) -> None:
        kept = [args[position] for position in rule.keeps]
        kept += results[: count - rule.unread_results] if rule.keeps_results else ()
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        ctx.set_materialize_grads(False)
        if rule.by_products:
            ctx.mark_non_differentiable(*results[derived:count])
        ctx.options, ctx.caller, ctx.errstate = args[arity:-1], args[-1], state.get()
        ctx.shapes = [x.shape for x in args[:arity]]
        ctx.dtypes = [x.dtype for x in args[:arity]]

    def point(ctx: Any, kept: Sequence[Array], wanted: Sequence[bool]) -> Point:
        operands = dict(zip(rule.keeps, kept, strict=False))
        results = kept[len(rule.keeps) :]
        return Point(operands, results, ctx.options, ctx.shapes, ctx.dtypes, wanted)

    def backward(ctx: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        at = point(ctx, ctx.saved_tensors, ctx.needs_input_grad[:arity])
        with _algebra(ctx) as algebra:
            gradients = pull_back(algebra, rule, at, cotangents[:derived])
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))

    def jvp(ctx: Any, *tangents: Array | None) -> tuple[Array | None, ...]:
        # torch switches forward mode off here, which would hide the rule from an outer jvp.
        # With it on, the saved tensors must shed the tangents of this level.
        with forward_ad._set_fwd_grad_enabled(True), _algebra(ctx) as algebra:
            kept = [torch._unpack_dual(x, _DUAL_LEVEL).primal for x in ctx.saved_tensors]
            at = point(ctx, kept, [tangent is not None for tangent in tangents[:arity]])
            pushed = push_forward(algebra, rule, at, tangents[:arity])
        return *pushed, *[None] * (count + rule.operation.can_fail - len(pushed))

    def vmap(info: object, axes: Sequence[int | None], *args: Any) -> tuple[Any, int]:
        return mapped(axes, *args), 0

    def forward_and_setup(ctx: Any, *args: Any) -> Any:
        results = compute(*args)
        setup_context(ctx, args, results)
        return results

    name = "XlaLinalg" + rule.name.title().replace("_", "")  # as a result's `grad_fn` shows it
    declare = partial(_apply_of, name, backward=backward, jvp=jvp)
    # torch.func needs `setup_context` apart, for which torch inspects a signature on every call.
    transformed = declare(forward=forward, setup_context=setup_context, vmap=vmap)
    plain = declare(forward=forward_and_setup)
    return lambda *args: (transformed if transforms_are_active() else plain)(*args)


def _apply_of(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (torch.autograd.Function,), members)
    return function.apply
