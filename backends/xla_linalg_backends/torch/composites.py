"""A composite as one node of torch's autograd, with one generated kernel each way.

As with a fused call, anything beyond a first derivative goes through the composite's parts.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from ..core.errstate import state
from ..core.operation import Composite
from ..core.ops.norms.norms import entrywise_reduction
from ..core.plan.runners import run_composite
from ..core.plan.tracing import prepare_parts
from ..core.types import Array, Layout, Options, Outcome, Runner, Shape
from ..fusion.composites import CompositePasses, composite_passes, shared_operands
from ..fusion.norms import NormPasses
from ..fusion.passes import Places
from . import BACKEND
from ._compat import (
    autocast_is_on,
    direct_apply,
    dispatch_mode_count,
    is_view,
    saved_tensors_are_hooked,
    without_dispatch_modes,
)
from .fused import by_autograd, needs_autograd, needs_plain_function
from .tracing import only_autograd_may_watch

_needs_gradient = attrgetter("requires_grad")


class _Call(NamedTuple):
    passes: CompositePasses | NormPasses
    forward: Runner
    options: Options
    layouts: Sequence[Layout]
    batches: Sequence[Shape]  # of the operands
    by_parts: Runner | None = (
        None  # In a checkpoint, it reports failures and shows a mode its steps.
    )


def as_one_step(
    operation: Composite, options: Options, device: str, by_parts: Runner, are_alike: bool
) -> Runner:
    """Return a runner that takes the generated kernels where it can.

    If its tensors `are_alike`, they differ at most in which of them need a gradient.
    """
    remembered: Any = BACKEND.planner.remembered
    declined: set[tuple[bool, ...]] = set()

    def planned(arrays: Sequence[Array]) -> _Call | None:
        wanted = tuple([place for place, x in enumerate(arrays) if x.requires_grad])
        prepare = partial(_plan, operation, options, arrays, wanted)
        call: _Call | None = remembered((operation, options, wanted), arrays, prepare)
        if call is None and are_alike:
            declined.add(tuple(map(_needs_gradient, arrays)))
        return call

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        if declined and tuple(map(_needs_gradient, arrays)) in declined:
            return by_parts(arrays, with_codes)
        if not (_reports(operation, device) or needs_plain_function(arrays)):
            call = planned(arrays)
        elif saved_tensors_are_hooked() and not autocast_is_on():
            # A checkpoint may repeat a call in another `errstate` or mode, with the same graph.
            with without_dispatch_modes():
                call = planned(arrays) if only_autograd_may_watch(arrays) else None
            call = call and call._replace(by_parts=by_parts)
        else:
            call = None
        if call is None:
            return by_parts(arrays, with_codes)
        *outputs, codes = _apply(call, *arrays)
        return outputs, codes

    return run


def _reports(operation: Composite, device: str) -> bool:
    mode = state.get().mode
    return operation.can_fail and mode != "nan" and (mode != "auto" or device == "cpu")


def _plan(
    operation: Composite, options: Options, arrays: Sequence[Array], wanted: Places
) -> _Call | None:
    if not wanted:
        return None
    layouts = [*map(BACKEND.describe, arrays)]
    shapes = [x.shape for x in layouts]
    reduction = entrywise_reduction(operation, shapes[0], options)
    for sums, stacking in (False, operation.one_problem), (True, operation.summing):
        if stacked := stacking and stacking(shapes, options):
            ranks, own_options = stacked
            splits = [(x, len(x.shape) - rank) for x, rank in zip(layouts, ranks, strict=True)]
            cores = tuple((x.shape[split:], x.dtype) for x, split in splits)
            batches = [x.shape[:split] for x, split in splits]
            for shared in dict.fromkeys([shared_operands(BACKEND, layouts, batches), ()]):
                passes = composite_passes(BACKEND, operation, own_options, cores, wanted, shared)
                if forward := passes.forward_route(layouts, batches, sums):
                    return _Call(passes, forward.prepare(), options, layouts, batches)
    if reduction and reduction[0] and reduction[2] != 0:
        norm = NormPasses(operation, layouts[0], *reduction)
        if forward := norm.forward_route(BACKEND):
            return _Call(norm, forward.prepare(), options, layouts, shapes)
    if operation.shortcut:
        prepare_parts(BACKEND, operation.portable, layouts)
    return None


def _observed(call: _Call, arrays: Sequence[Array]) -> Sequence[Array]:
    """The kernel gives the residuals. The parts run too, if they have anything to show."""
    assert call.by_parts
    with without_dispatch_modes():
        *results, codes = call.forward(arrays, False)[0]
        device = call.layouts[0].device
        may_fail = codes is not None and _reports(call.passes.operation, device)
        may_fail = may_fail and (device != "cpu" or bool(codes.any()))
    if may_fail or dispatch_mode_count():
        outputs, _ = call.by_parts(arrays, False)
        results[: len(outputs)] = outputs
    return *results, codes


class XlaLinalgComposite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Array) -> tuple[Array | None, ...]:
        passes, count = call.passes, call.passes.count
        *results, codes = (
            _observed(call, arrays) if call.by_parts else call.forward(arrays, False)[0]
        )
        # Autograd forbids writing to a view that a custom function returns.
        results[:count] = [y.detach() if is_view(y) else y for y in results[:count]]
        ctx.call, ctx.errstate = call, state.get()
        ctx.save_for_backward(*[arrays[place] for place in passes.saved], *results[count:])
        ctx.set_materialize_grads(False)
        if len(passes.live) < count:
            ctx.mark_non_differentiable(*[results[k] for k in range(count) if k not in passes.live])
        return *results[:count], codes

    @staticmethod
    def backward(ctx: Any, *incoming: Array | None) -> tuple[Array | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        used = tuple([place for place, g in enumerate(incoming) if g is not None])
        given = [incoming[place] for place in used]
        if not used:
            return (None,) * len(ctx.needs_input_grad)
        reports = call.by_parts and ctx.errstate.reports_in_backward
        if not (reports or needs_autograd(given)):
            arrays: list[Array] = [*saved, *given]
            if isinstance(call.passes, NormPasses):
                arrays[-1] = arrays[-1].view(call.passes.kept)
            prepare = partial(_backward_runner, call, used, arrays)
            if run := BACKEND.planner.remembered(
                (call.passes, used, *call.batches), arrays, prepare
            ):
                return None, *run(arrays, False)[0]
        wanted = tuple(place for place, needs in enumerate(ctx.needs_input_grad[1:]) if needs)
        with state.set_to(ctx.errstate) if reports else nullcontext():
            gradients = _by_parts(call, saved, wanted, used, given, bool(reports))
        found = dict(zip(wanted, gradients, strict=True))
        return None, *map(found.get, range(len(call.layouts)))


_apply = direct_apply(XlaLinalgComposite)


def _backward_runner(call: _Call, used: Places, arrays: Sequence[Array]) -> Runner | None:
    layouts = [*map(BACKEND.describe, arrays)]
    route = BACKEND.planner.generated(call.passes.backward(used), layouts, call.batches)
    return route.prepare() if route else None


def _by_parts(
    call: _Call,
    saved: Sequence[Array],
    wanted: Places,
    used: Places,
    given: Sequence[Array],
    reports: bool,
) -> Sequence[Array]:
    """Zeros stand in for an operand on which no gradient depends."""
    kept = dict(zip(call.passes.saved, saved, strict=False))
    operands = [
        kept[place]
        if place in kept
        else torch.zeros(
            x.shape, dtype=BACKEND.dtype(x.dtype), device=x.device, requires_grad=place in wanted
        )
        for place, x in enumerate(call.layouts)
    ]
    operation, device = call.passes.operation, call.layouts[0].device
    recorder = BACKEND.recorder(operation.name * reports)

    def run(*arrays: Array) -> Sequence[Array]:
        outputs, _ = run_composite(
            recorder, operation.portable, False, device, call.options, arrays, False
        )
        return [outputs[place] for place in used]

    return by_autograd(run, operands, wanted, given)
