"""A fused call as one node of torch's autograd, with one program forward and one backward.

The programs know first derivatives only. Anything more goes through the ordinary calls, whose
operators torch can differentiate again, map and compile.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch

from ..core.errstate import state
from ..core.types import Array, Runner
from ..fusion.evaluate import Evaluator
from ..fusion.graph import Graph
from ..fusion.matrix_functions import with_exact_rules
from ..fusion.passes import Passes, Places
from ..fusion.stretch import Stretch
from . import BACKEND
from ._compat import autocast_is_on, direct_apply, is_view, without_autocast
from .tracing import in_memory, is_watched, modes_are_on


def needs_plain_function(arrays: Sequence[Array]) -> bool:
    """Say whether torch must see each step of a call, or a backward pass must report on each."""
    if modes_are_on() or autocast_is_on():
        return True
    if not arrays:
        return False
    return not all(map(in_memory, arrays)) or (
        state.get().reports_in_backward and is_watched(arrays)
    )


def by_ordinary_calls(graph: Graph, device: str) -> Callable[..., Sequence[Array]]:
    """Return a function whose every step torch's autograd records."""
    return Evaluator(BACKEND, Graph(graph.inputs, with_exact_rules(BACKEND, graph.outputs)), device)


class _Call(NamedTuple):
    passes: Passes
    forward: Runner
    numbers: Sequence[int]  # the places of the values that are not tensors


class Differentiable:
    """Runs a graph on tensors of which some need a gradient, and on its scalars."""

    def __init__(self, graph: Graph, device: str, stretch: Stretch | None = None) -> None:
        self._graph, self._device, self._stretch = graph, device, stretch
        self._arrays = [place for place, x in enumerate(graph.inputs) if x.kind == "input"]
        self._passes: dict[Places, Passes] = {}

    def __call__(self, *values: Any) -> Sequence[Array]:
        return self.bind(values)(values, False)[0]

    def bind(self, values: Sequence[Any]) -> Runner:
        """Return the runner for all tensors that lie like these, and need the same gradients."""
        passes = self.passes(values)
        if not passes.forward.has_kernels:
            return lambda values, with_codes: (self._ordinary(*values), None)
        numbers = [place for place in range(len(values)) if place not in self._arrays]
        call = _Call(passes, passes.forward.bind(values), numbers)
        return lambda values, with_codes: (_apply(call, *values), None)

    @cached_property
    def _ordinary(self) -> Callable[..., Sequence[Array]]:
        return by_ordinary_calls(self._graph, self._device)

    def passes(self, values: Sequence[Any]) -> Passes:
        wanted = tuple([place for place in self._arrays if values[place].requires_grad])
        passes = self._passes.get(wanted)
        if passes is None:
            passes = Passes(BACKEND, self._graph, self._device, wanted, self._stretch)
            self._passes[wanted] = passes
        return passes


class XlaLinalgFused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *values: Any) -> tuple[Array, ...]:
        passes, run, numbers = call
        # Autograd forbids writing to a view that a custom function returns.
        results = [y.detach() if is_view(y) else y for y in run(values, False)[0]]
        ctx.passes, ctx.scalars = passes, None
        if numbers:
            ctx.scalars = [(place, values[place]) for place in numbers]
            values = tuple([None if place in numbers else x for place, x in enumerate(values)])
        if passes.residuals:
            values += tuple([results[place] for place in passes.residuals])
            del results[len(passes.graph.outputs) :]
        ctx.save_for_backward(*values)
        ctx.set_materialize_grads(False)
        if passes.constants:
            ctx.mark_non_differentiable(*[results[place] for place in passes.constants])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *incoming: Array | None) -> tuple[Any, ...]:
        passes, saved = ctx.passes, [*ctx.saved_tensors]
        for place, number in ctx.scalars or ():
            saved[place] = number
        count = len(passes.graph.inputs)
        used = tuple([place for place, g in enumerate(incoming) if g is not None])
        given = [incoming[place] for place in used]
        gradients: list[Array | None] = [None] * (1 + count)
        if not used:
            return tuple(gradients)
        if needs_autograd(given):
            wanted, (inputs, outputs) = passes.reached(used), passes.graph
            graph = Graph(inputs, tuple(outputs[place] for place in used))
            run = by_ordinary_calls(graph, passes.device)
            found = by_autograd(run, saved[:count], wanted, given)
        else:
            wanted, program = passes.backward(used)
            found = program(*saved[:count], *given, *saved[count:])
        for place, gradient in zip(wanted, found, strict=True):
            gradients[1 + place] = gradient
        return tuple(gradients)


_apply = direct_apply(XlaLinalgFused)


def needs_autograd(incoming: Sequence[Array]) -> bool:
    """Say whether torch must see each step of a backward pass."""
    return torch.is_grad_enabled() or is_watched(incoming) or autocast_is_on()


def by_autograd(
    run: Callable[..., Sequence[Array]],
    values: Sequence[Any],
    wanted: Places,
    given: Sequence[Array],
) -> Sequence[Array]:
    """Make a call again, and return the gradients of the values at the places `wanted`."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast():
        # An input may have been computed from another, so each gets a node of its own.
        values = [x.view_as(x) if place in wanted else x for place, x in enumerate(values)]
        results = run(*values)
    leaves = [values[place] for place in wanted]
    return torch.autograd.grad(results, leaves, given, create_graph=is_recorded, allow_unused=True)
