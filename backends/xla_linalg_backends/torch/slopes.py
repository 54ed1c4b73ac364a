"""The divided differences of a user's elementwise function, from its derivative by autograd.

torch.compile reads this code, since it has to read the function.
"""

from collections.abc import Callable

import torch

from ..core.ops.hermitian_functions.funmh import table_of_slopes
from ..core.types import Array
from ._compat import transforms_are_active
from .tracing import expects_a_derivative, in_memory, is_watched

Function = Callable[[Array], Array]


def needs_a_derivative(x: Array) -> bool:
    if torch.compiler.is_compiling():
        return bool(x.requires_grad or transforms_are_active())
    return expects_a_derivative([x])


def is_eager(w: Array) -> bool:
    """Say whether plain autograd is all that watches it."""
    return not (torch.compiler.is_compiling() or is_watched(())) and in_memory(w)


def depends_only_on(values: Array, w: Array) -> bool:
    """Say whether autograd reaches no other tensor from these values."""
    pending, seen = [values.grad_fn], {w.grad_fn, None}
    while pending:
        if (node := pending.pop()) not in seen:
            if not node.next_functions:
                return False
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return values.grad_fn is not None


def divided_differences(f: Function, w: Array, values: Array, has_diagonal: bool) -> Array:
    """Return (f(w[j]) - f(w[i])) / (w[j] - w[i]) or its limit. The diagonal may be left zero."""
    halves = w * 0.5
    # The new axis leads, so that the tensors which f closes over broadcast as they did.
    middles = _slopes(f, halves.movedim(-1, 0)[..., None] + halves).movedim(0, -2)
    if hasattr(w, "device_mesh"):
        from .sharded import table_on_shards  # It is slow to import.

        return table_on_shards(_off_diagonal, w, values, middles)
    return (_table if has_diagonal else _off_diagonal)(w, values, middles)


def _table(w: Array, values: Array, middles: Array) -> Array:
    return table_of_slopes(torch, w, values, middles, middles.diagonal(0, -2, -1), w.abs().amax(-1))


def _off_diagonal(w: Array, values: Array, middles: Array) -> Array:
    diagonal = torch.eye(w.shape[-1], dtype=torch.bool, device=w.device)
    return _table(w, values, middles).masked_fill(diagonal, 0)


def _slopes(f: Function, points: Array) -> Array:
    if torch.compiler.is_compiling() or transforms_are_active():
        values, pull_back = torch.func.vjp(f, points)[:2]
        return pull_back(torch.ones_like(values))[0]
    # torch.func refuses to run within a checkpoint.
    recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        points = points if points.requires_grad else points.detach().requires_grad_()
        total = f(points).sum()
    if not total.requires_grad:
        return torch.zeros_like(points)
    return torch.autograd.grad(total, points, create_graph=recorded, materialize_grads=True)[0]
