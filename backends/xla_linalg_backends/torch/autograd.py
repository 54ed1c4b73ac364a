"""Turns a `Derivative` into a `torch.autograd.Function`.

`torch.library.register_autograd` will not do: under `torch.func.jvp` it gives zeros.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch

from ..core.derivative import Derivatives, Point
from ..core.errstate import state
from ..core.operation import Operation
from ..core.ops.algebra import Algebra, PlainAlgebra
from ..core.ops.autodiff import pull_back, push_forward
from ..core.ops.generated_gradients import generated_gradients
from ..core.types import Array, Options, Outcome, Runner, Shape
from . import BACKEND
from ._compat import (
    direct_apply,
    forward_mode_on,
    traced_node,
    transforms_are_active,
    unpack_dual,
    values_are_fake,
)
from .guards import keep, recall
from .tracing import is_watched

_SILENT = nullcontext(Algebra(BACKEND))
_PLAIN = PlainAlgebra(BACKEND)


class Call(NamedTuple):
    """What a node of autograd's graph keeps of a call, beside the tensors."""

    operation: Operation
    options: Options
    caller: str
    shapes: tuple[Shape, ...]
    dtypes: tuple[torch.dtype, ...]

    def point(self, kept: Sequence[Array], wanted: Sequence[bool]) -> Point:
        operation, options, _, shapes, dtypes = self
        assert operation.derivative
        places = operation.derivative.saves_operands
        operands, results = dict(zip(places, kept, strict=False)), kept[len(places) :]
        return Point(operation, operands, results, options, shapes, dtypes, wanted[: len(shapes)])


def call_on(operation: Operation, arrays: Sequence[Array], options: Options, caller: str) -> Call:
    shapes, dtypes = zip(*[(x.shape, x.dtype) for x in arrays], strict=True)
    return Call(operation, options, caller, shapes, dtypes)


class Functions(NamedTuple):
    """Two ways to record an operation. Both return what its operator does."""

    of_arguments: Callable[..., tuple[Array, ...]]  # which are those of the operator
    # It takes the operands, the `Call`, and a function from the operands to the results. It is for
    # where only autograd is watching, and its failure codes may be None.
    planned: Callable[..., tuple[Array, ...]]


def differentiable(
    name: str, operation: Operation, compute: Callable[..., Any], mapped: Callable[..., Any]
) -> Functions:
    """Give `compute`, which takes the operator's arguments, the operation's derivatives."""
    rule, arity, count = operation.derivative, len(operation.cores), len(operation.outputs)
    assert rule
    saved_results = count if rule.saves_results is None else rule.saves_results
    derived, saved_operands, planner = count - rule.residuals, rule.saves_operands, BACKEND.planner

    def save(ctx: Any, call: Call, arrays: Sequence[Array], results: Sequence[Array]) -> None:
        kept = *map(arrays.__getitem__, saved_operands), *results[:saved_results]
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)
        ctx.set_materialize_grads(False)
        if derived < count:
            ctx.mark_non_differentiable(*results[derived:count])
        ctx.made = call, state.get()

    def forward(*args: Any) -> Any:
        return compute(*args)

    def setup_context(ctx: Any, args: Sequence[Any], results: Sequence[Array]) -> None:
        call = call_on(operation, args[:arity], tuple(args[arity:-1]), args[-1])
        save(ctx, call, args, results)

    def forward_and_setup(ctx: Any, *args: Any) -> Any:
        results = compute(*args)
        setup_context(ctx, args, results)
        return results

    def planned_forward(ctx: Any, *args: Any) -> Any:
        results = args[-1](args[:arity])
        save(ctx, args[-2], args, results)
        return results

    def backward(ctx: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        (call, errstate), kept, wanted = ctx.made, ctx.saved_tensors, ctx.needs_input_grad
        arrays = [*kept]
        given: tuple[bool, ...] = ()
        for g in cotangents[:derived]:
            given += (g is not None,)
            if g is not None:
                arrays.append(g)
        if True not in given:
            return (None,) * len(wanted)
        run = None
        if not (errstate.reports_in_backward and call.caller):
            name = call, wanted, given
            run = recall(planner, name, arrays) or _plain_backward(name, arrays)
        if run:
            gradients = run(arrays, False)[0]
        else:
            with _algebra(ctx) as algebra:
                gradients = pull_back(algebra, call.point(kept, wanted), cotangents[:derived])
        return *gradients, *[None] * (len(wanted) - len(gradients))

    def jvp(ctx: Any, *tangents: Array | None) -> tuple[Array | None, ...]:
        # torch switches forward mode off here, which would hide the rule from an outer jvp.
        # With it on, the saved tensors must shed the tangents of this level.
        with forward_mode_on(), _algebra(ctx) as algebra:
            kept = [unpack_dual(x).primal for x in ctx.saved_tensors]
            at = ctx.made[0].point(kept, [tangent is not None for tangent in tangents])
            pushed = push_forward(algebra, at, tangents[:arity])
        return *pushed, *[None] * (count + operation.can_fail - len(pushed))

    def vmap(info: object, axes: Sequence[int | None], *args: Any) -> tuple[Any, int]:
        return mapped(axes, *args), 0

    title = "XlaLinalg" + name.title().replace("_", "")  # as a result's `grad_fn` shows it
    declare = partial(_function, title, backward=backward, jvp=jvp)
    # torch.func needs `setup_context` apart, for which torch inspects a signature on every call.
    transformed = declare(forward=forward, setup_context=setup_context, vmap=vmap).apply
    plain = declare(forward=forward_and_setup).apply
    return Functions(
        lambda *args: (transformed if transforms_are_active() else plain)(*args),
        direct_apply(declare(forward=planned_forward)),
    )


def _function(name: str, **methods: Callable[..., Any]) -> Any:
    members = {key: staticmethod(method) for key, method in methods.items()}
    return type(name, (torch.autograd.Function,), members)


def _plain_backward(
    name: tuple[Call, tuple[bool, ...], tuple[bool, ...]], arrays: Sequence[Array]
) -> Runner | None:
    """Return a runner from the saved tensors and the gradients, if torch watches none of them."""
    if is_watched(arrays):
        return None
    call, wanted, given = name
    count = len(arrays) - sum(given)

    def by_parts(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        remaining = iter(arrays[count:])
        incoming: Derivatives = [next(remaining) if x else None for x in given]
        return pull_back(_PLAIN, call.point(arrays[:count], wanted), incoming), None

    def prepare() -> Runner:
        at = call.point(arrays[:count], wanted)
        return generated_gradients(BACKEND, at, given, arrays) or by_parts

    run = BACKEND.planner.remembered(name, arrays, prepare)
    keep(BACKEND.planner, name, arrays, run)
    return run


def _algebra(ctx: Any) -> AbstractContextManager[Algebra]:
    if values_are_fake():  # A compiled graph is shared by all modes, so it reports nothing.
        return nullcontext(Algebra(BACKEND, "", _may_depend))
    call, errstate = ctx.made
    return _reporting(ctx) if call.caller and errstate.reports_in_backward else _SILENT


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
    call, errstate = ctx.made
    with state.set_to(errstate):
        yield Algebra(BACKEND, f"derivative of {call.caller}")
