"""A 2-norm of a CPU tensor as one node of autograd, with one pass each way."""

from collections.abc import Sequence
from typing import Any

import torch

from ..core.types import Array, Axes, Layout, Outcome, Runner, Shape
from ..cpu.routing import CpuKernels
from . import BACKEND
from ._compat import direct_apply, saved_tensors_are_hooked

# Within this factor of 1, a gradient that is divided by the norm stays in range.
_PLAIN_RANGE = 2.0**20


def norm_as_one_step(layout: Layout, axes: Axes, keepdims: bool, by_parts: Runner) -> Runner:
    """Norms of zero, and those near the ends of the range, are differentiated by their parts."""
    kernels = BACKEND.kernels("cpu") if layout.device == "cpu" else None
    if not isinstance(kernels, CpuKernels):
        return by_parts
    route = kernels.norm_route(BACKEND, layout, axes, keepdims, 1 / _PLAIN_RANGE)
    if not route:
        return by_parts
    compute = route.prepare()
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(layout.shape))
    # Leading axes broadcast without a view.
    view = None if sorted(axes) == [*range(len(axes))] or set(kept) <= {1} else kept

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # A checkpoint may repeat the call under a mode, and needs the same graph.
        if not saved_tensors_are_hooked() and (norms := compute(arrays, False)[0]):
            return (_apply(arrays[0], (norms[0], axes, view)),), None
        return by_parts(arrays, with_codes)

    return run


class XlaLinalgNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, call: tuple[Array, Axes, Shape | None]) -> Array:
        norm, ctx.axes, ctx.view = call
        ctx.save_for_backward(x, norm)
        ctx.save_for_forward(x, norm)
        return norm

    @staticmethod
    def backward(ctx: Any, gnorm: Array) -> tuple[Array, None]:
        x, norm = ctx.saved_tensors
        weights, view = gnorm / norm, ctx.view
        return x * (weights.view(*view) if view else weights), None

    @staticmethod
    def jvp(ctx: Any, dx: Array, _: None) -> Array:
        x, norm = ctx.saved_tensors
        along = (x.conj() * dx).real
        return (along.sum(ctx.axes) if ctx.axes else along).reshape(norm.shape) / norm


_apply = direct_apply(XlaLinalgNorm)
