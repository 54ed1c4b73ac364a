"""A composite as one node of torch's autograd, with one generated kernel each way.

As with a fused call, anything beyond a first derivative goes through the composite's parts.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ..core.errstate import state
from ..core.operation import Composite
from ..core.plan.runners import run_composite
from ..core.types import Array, Layout, Options, Outcome, Runner, Shape
from ..fusion.composites import CompositePasses, composite_passes
from ..fusion.passes import Places
from . import BACKEND
from ._compat import direct_apply, saved_tensors_are_hooked
from .fused import by_autograd, needs_autograd, needs_plain_function


class _Call(NamedTuple):
    passes: CompositePasses
    forward: Runner
    options: Options
    layouts: Sequence[Layout]
    batches: Sequence[Shape]  # of the operands


def as_one_step(operation: Composite, options: Options, device: str, by_parts: Runner) -> Runner:
    """Return a runner that takes the generated kernels where it can."""
    remembered = BACKEND.planner.remembered

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        mode = state.get().mode
        reports = operation.can_fail and mode != "nan" and (mode != "auto" or device == "cpu")
        # A checkpoint repeats its calls outside their `errstate`, and needs the same graph.
        if reports or needs_plain_function(arrays) or saved_tensors_are_hooked():
            return by_parts(arrays, with_codes)
        wanted = tuple([place for place, x in enumerate(arrays) if x.requires_grad])
        prepare = partial(_runner, operation, options, arrays, wanted)
        step = remembered((operation, options, wanted), arrays, prepare)
        return (step or by_parts)(arrays, with_codes)

    return run


def _runner(
    operation: Composite, options: Options, arrays: Sequence[Array], wanted: Places
) -> Runner | None:
    layouts = [*map(BACKEND.describe, arrays)]
    stacked = operation.one_problem([x.shape for x in layouts], options)
    if not (stacked and wanted):
        return None
    ranks, own_options = stacked
    splits = [(x, len(x.shape) - rank) for x, rank in zip(layouts, ranks, strict=True)]
    cores = tuple((x.shape[split:], x.dtype) for x, split in splits)
    batches = [x.shape[:split] for x, split in splits]
    passes = composite_passes(BACKEND, operation, own_options, cores, wanted)
    if not (forward := passes.forward_route(layouts, batches)):
        return None
    call = _Call(passes, forward.prepare(), options, layouts, batches)

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        *outputs, codes = _apply(call, *arrays)
        return outputs, codes

    return run


class XlaLinalgComposite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *arrays: Array) -> tuple[Array | None, ...]:
        passes, count = call.passes, len(call.passes.outputs)
        *results, codes = call.forward(arrays, False)[0]
        ctx.call = call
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
        if not needs_autograd(given):
            arrays = [*saved, *given]
            prepare = partial(_backward_runner, call, used, arrays)
            if run := BACKEND.planner.remembered(
                (call.passes, used, *call.batches), arrays, prepare
            ):
                return None, *run(arrays, False)[0]
        wanted = tuple(place for place, needs in enumerate(ctx.needs_input_grad[1:]) if needs)
        found = dict(zip(wanted, _by_parts(call, saved, wanted, used, given), strict=True))
        return None, *map(found.get, range(len(call.layouts)))


_apply = direct_apply(XlaLinalgComposite)


def _backward_runner(call: _Call, used: Places, arrays: Sequence[Array]) -> Runner | None:
    layouts = [*map(BACKEND.describe, arrays)]
    route = BACKEND.planner.generated(call.passes.backward(used), layouts, call.batches)
    return route.prepare() if route else None


def _by_parts(
    call: _Call, saved: Sequence[Array], wanted: Places, used: Places, given: Sequence[Array]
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
    parts, device = call.passes.operation.portable, call.layouts[0].device

    def run(*arrays: Array) -> Sequence[Array]:
        outputs, _ = run_composite(
            BACKEND.recorder(""), parts, False, device, call.options, arrays, False
        )
        return [outputs[place] for place in used]

    return by_autograd(run, operands, wanted, given)
