"""A fused call as one node of torch's autograd, with one program forward and one backward.

The programs know first derivatives only. Anything more goes through the ordinary calls, whose
operators torch can differentiate again, map and compile.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..core.errstate import state
from ..core.types import Array
from ..fusion.backpropagation import varying
from ..fusion.derivative import vjp
from ..fusion.evaluate import Evaluator
from ..fusion.graph import Graph
from ..fusion.lowering import lower
from ..fusion.matrix_functions import with_exact_rules
from ..fusion.program import Program
from . import BACKEND, _compat
from ._compat import autocast_is_on, is_view
from .tracing import in_memory, is_watched

Places = tuple[int, ...]


def needs_plain_function(arrays: Sequence[Array]) -> bool:
    """Say whether torch must see each step of a call, or a backward pass must report on each."""
    if is_watched(()) or autocast_is_on() or not all(map(in_memory, arrays)):
        return True
    return state.get().reports_in_backward and is_watched(arrays)


class Differentiable:
    """Runs a graph on tensors of which some need a gradient, and on its scalars."""

    def __init__(self, graph: Graph, device: str) -> None:
        self._graph, self._device = graph, device
        self._arrays = [place for place, x in enumerate(graph.inputs) if x.kind == "input"]
        self._passes: dict[Places, _Passes] = {}

    def __call__(self, *values: Any) -> Sequence[Array]:
        wanted = tuple([place for place in self._arrays if values[place].requires_grad])
        passes = self._passes.get(wanted)
        if passes is None:
            passes = self._passes[wanted] = _Passes(self._graph, self._device, wanted)
        outputs: Sequence[Array] = _apply(passes, *values)
        return outputs


def by_ordinary_calls(graph: Graph, device: str) -> Callable[..., Sequence[Array]]:
    """Return a function whose every step torch's autograd records."""
    return Evaluator(BACKEND, Graph(graph.inputs, with_exact_rules(BACKEND, graph.outputs)), device)


class _Passes:
    """The programs of a graph, for one choice of the inputs that need a gradient."""

    def __init__(self, graph: Graph, device: str, wanted: Places) -> None:
        self._graph, self._device, self._wanted = graph, device, wanted
        live = varying(graph.outputs, [graph.inputs[place] for place in wanted])
        self.constants = [place for place, y in enumerate(graph.outputs) if y not in live]
        self.scalars = [place for place, x in enumerate(graph.inputs) if x.kind == "scalar"]
        self.forward = Program(BACKEND, lower(BACKEND, graph), device)
        self._backward: dict[Places, tuple[Places, Program]] = {}

    def backward(self, values: Sequence[Any], incoming: Sequence[Array | None]) -> list[Any]:
        """Return the gradients of the arguments of `_apply`."""
        used = tuple([place for place, g in enumerate(incoming) if g is not None])
        given = [incoming[place] for place in used]
        if torch.is_grad_enabled() or is_watched(given) or autocast_is_on():
            wanted = self._reached(used)
            found = self._by_autograd(values, given, wanted, used) if wanted else ()
        else:
            wanted, program = self._backward.get(used) or self._new_backward(used)
            found = program(*values, *given)
        gradients = [None] * (1 + len(values))
        for place, gradient in zip(wanted, found, strict=True):
            gradients[1 + place] = gradient
        return gradients

    def _reached(self, used: Places) -> Places:
        """The other inputs get no gradient at all, which an optimiser tells from one of zeros."""
        inputs, outputs = self._graph.inputs, [self._graph.outputs[place] for place in used]
        return tuple(
            place
            for place in self._wanted
            if not varying(outputs, [inputs[place]]).isdisjoint(outputs)
        )

    def _new_backward(self, used: Places) -> tuple[Places, Program]:
        wanted = self._reached(used)
        graph = lower(BACKEND, vjp(BACKEND, self._graph, wanted, used))
        found = self._backward[used] = wanted, Program(BACKEND, graph, self._device)
        return found

    def _by_autograd(
        self, values: Sequence[Any], given: Sequence[Array], wanted: Places, used: Places
    ) -> Sequence[Array]:
        graph = Graph(self._graph.inputs, tuple(self._graph.outputs[place] for place in used))
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad(), _compat.without_autocast():
            # An input may have been computed from another, so each gets a node of its own.
            values = [x.view_as(x) if place in wanted else x for place, x in enumerate(values)]
            outputs = by_ordinary_calls(graph, self._device)(*values)
        inputs = [values[place] for place in wanted]
        return torch.autograd.grad(
            outputs, inputs, [*given], create_graph=is_recorded, allow_unused=True
        )


class XlaLinalgFused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *values: Any) -> tuple[Array, ...]:
        # Autograd forbids writing to a view that a custom function returns.
        outputs = tuple([_own(y, values) if is_view(y) else y for y in passes.forward(*values)])
        ctx.passes = passes
        if passes.scalars:
            ctx.scalars = [values[place] for place in passes.scalars]
            values = tuple([None if i in passes.scalars else x for i, x in enumerate(values)])
        ctx.save_for_backward(*values)
        ctx.set_materialize_grads(False)
        if passes.constants:
            ctx.mark_non_differentiable(*[outputs[place] for place in passes.constants])
        return outputs

    @staticmethod
    def backward(ctx: Any, *incoming: Array | None) -> tuple[Any, ...]:
        passes, values = ctx.passes, [*ctx.saved_tensors]
        for i, place in enumerate(passes.scalars):
            values[place] = ctx.scalars[i]
        return tuple(passes.backward(values, incoming))


def _own(view: Array, values: Sequence[Any]) -> Array:
    """Return a result that may be written to, which a view of an input may not."""
    pointer = view.untyped_storage().data_ptr()
    arrays = (x for x in values if isinstance(x, torch.Tensor))
    is_shared = any(x.untyped_storage().data_ptr() == pointer for x in arrays)
    return view.clone() if is_shared else view.detach()


_apply = _compat.direct_apply(XlaLinalgFused)
