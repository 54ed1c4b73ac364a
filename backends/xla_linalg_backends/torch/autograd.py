"""Turns a `Derivative` into a `torch.autograd.Function`.

`torch.library.register_autograd` will not do: under `torch.func.jvp` it gives zeros.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from ..core.derivative import Point
from ..core.errstate import state
from ..core.operation import Operation
from ..core.ops.algebra import Algebra
from ..core.ops.autodiff import pull_back, push_forward
from ..core.ops.generated_gradients import generated_gradients
from ..core.types import Array
from . import BACKEND
from ._compat import (
    forward_mode_on,
    traced_node,
    transforms_are_active,
    unpack_dual,
    values_are_fake,
)

_SILENT = nullcontext(Algebra(BACKEND))


def _algebra(ctx: Any) -> AbstractContextManager[Algebra]:
    if values_are_fake():  # A compiled graph is shared by all modes, so it reports nothing.
        return nullcontext(Algebra(BACKEND, "", _may_depend))
    return _reporting(ctx) if _reports(ctx) else _SILENT


def _reports(ctx: Any) -> bool:
    return bool(ctx.caller and ctx.errstate.reports_in_backward)


def _may_depend(x: Array, source: Array) -> bool:
    """Say False only if the graph that is being traced computes `x` without this result."""
    node, wanted = traced_node(x), traced_node(source)
    if node is None or wanted is None:
        return True
    while wanted.target is not operator.getitem and len(wanted.all_input_nodes) == 1:
        (wanted,) = wanted.all_input_nodes  # It is a view of an operator's result.
    ancestors = {node}
    for earlier in reversed(node.graph.nodes):
        if earlier in ancestors:
            ancestors.update(earlier.all_input_nodes)
    return wanted in ancestors


@contextmanager
def _reporting(ctx: Any) -> Iterator[Algebra]:
    """Work under the `errstate` of the forward call, whose block and thread may have been left."""
    with state.set_to(ctx.errstate):
        yield Algebra(BACKEND, f"derivative of {ctx.caller}")


def differentiable(
    name: str, operation: Operation, compute: Callable[..., Any], mapped: Callable[..., Any]
) -> Callable[..., tuple[Array, ...]]:
    """Return `compute` with the operation's derivatives. It takes its operator's arguments."""
    rule, arity, count = operation.derivative, len(operation.cores), len(operation.outputs)
    assert rule
    saved_results = count if rule.saves_results is None else rule.saves_results
    derived = count - rule.residuals

    def forward(*args: Any) -> Any:
        return compute(*args)

    def setup_context(ctx: Any, args: Sequence[Any], results: Sequence[Array]) -> None:
        kept = [args[position] for position in rule.saves_operands]
        kept += results[:saved_results]
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        ctx.set_materialize_grads(False)
        if rule.residuals:
            ctx.mark_non_differentiable(*results[derived:count])
        ctx.options, ctx.caller, ctx.errstate = args[arity:-1], args[-1], state.get()
        ctx.shapes = [x.shape for x in args[:arity]]
        ctx.dtypes = [x.dtype for x in args[:arity]]

    def point(ctx: Any, kept: Sequence[Array], wanted: Sequence[bool]) -> Point:
        operands = dict(zip(rule.saves_operands, kept, strict=False))
        results = kept[len(rule.saves_operands) :]
        return Point(operation, operands, results, ctx.options, ctx.shapes, ctx.dtypes, wanted)

    def backward(ctx: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        at = point(ctx, ctx.saved_tensors, ctx.needs_input_grad[:arity])
        incoming = cotangents[:derived]
        gradients = None if _reports(ctx) else generated_gradients(BACKEND, at, incoming)
        if gradients is None:
            with _algebra(ctx) as algebra:
                gradients = pull_back(algebra, at, incoming)
        return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))

    def jvp(ctx: Any, *tangents: Array | None) -> tuple[Array | None, ...]:
        # torch switches forward mode off here, which would hide the rule from an outer jvp.
        # With it on, the saved tensors must shed the tangents of this level.
        with forward_mode_on(), _algebra(ctx) as algebra:
            kept = [unpack_dual(x).primal for x in ctx.saved_tensors]
            at = point(ctx, kept, [tangent is not None for tangent in tangents[:arity]])
            pushed = push_forward(algebra, at, tangents[:arity])
        return *pushed, *[None] * (count + operation.can_fail - len(pushed))

    def vmap(info: object, axes: Sequence[int | None], *args: Any) -> tuple[Any, int]:
        return mapped(axes, *args), 0

    def forward_and_setup(ctx: Any, *args: Any) -> Any:
        results = compute(*args)
        setup_context(ctx, args, results)
        return results

    title = "XlaLinalg" + name.title().replace("_", "")  # as a result's `grad_fn` shows it
    declare = partial(_apply_of, title, backward=backward, jvp=jvp)
    # torch.func needs `setup_context` apart, for which torch inspects a signature on every call.
    transformed = declare(forward=forward, setup_context=setup_context, vmap=vmap)
    plain = declare(forward=forward_and_setup)
    return lambda *args: (transformed if transforms_are_active() else plain)(*args)


def _apply_of(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (torch.autograd.Function,), members)
    return function.apply
