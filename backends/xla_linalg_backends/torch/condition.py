"""The ratio of a few CPU matrices' extreme singular values, as one node of autograd."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..core.ops.spectral.svd import REDUCED_SVD
from ..core.types import Array, Layout, Outcome, Runner
from ..cpu.routing import CpuKernels
from . import BACKEND
from ._compat import direct_apply, saved_tensors_are_hooked
from .fused import by_autograd, needs_autograd

_PLAIN_RANGE = 2.0**30  # Within it, one value over the square of another stays in range.
_MOST_MATRICES, _MOST_ENTRIES = 4, 2**16  # Beyond these, the Python of the parts is nothing.


def cond_as_one_step(x: Layout, order: object, by_parts: Runner) -> Runner:
    """Matrices that fail, or have a value near the ends of the range, take the parts."""
    is_few = math.prod(x.shape[:-2]) <= _MOST_MATRICES and 0 < math.prod(x.shape) <= _MOST_ENTRIES
    step = min(x.shape[-2:]) - 1
    suits = x.device == "cpu" and order in (2, -2) and is_few and step > 0
    if not (suits and isinstance(BACKEND.kernels("cpu"), CpuKernels)):
        return by_parts

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        # A checkpoint may repeat the call under a mode, and needs the same graph.
        if not saved_tensors_are_hooked():
            plain = (arrays[0].detach(),)
            (u, s, vh), _ = BACKEND.plan(REDUCED_SVD, plain, (), "").run(plain, False)
            low, high = BACKEND.bounds(s)
            if 1 / _PLAIN_RANGE < low <= high < _PLAIN_RANGE:
                ends = u[..., ::step], s[..., ::step], vh[..., ::step, :]
                return (_apply(arrays[0], (*ends, order == 2, by_parts)),), None
        return by_parts(arrays, with_codes)

    return run


class XlaLinalgCond(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Array, call: tuple[Array, Array, Array, bool, Runner]) -> Array:
        u, s, vh, ctx.largest_above, ctx.by_parts = call
        ctx.save_for_backward(x, u, s, vh)
        largest, least = s.unbind(-1)
        return largest / least if ctx.largest_above else least / largest

    @staticmethod
    def backward(ctx: Any, g: Array) -> tuple[Array, None]:
        x, u, s, vh = ctx.saved_tensors
        if needs_autograd([g]):
            return by_autograd(lambda x: ctx.by_parts((x,), False)[0], [x], (0,), [g])[0], None
        # Each value's own gradient is the outer product of its vectors.
        terms = (u.mT.unsqueeze(-1) * vh.unsqueeze(-2)).unbind(-3)
        values, way = s[..., None, None].unbind(-3), 1 if ctx.largest_above else -1
        (of_above, of_below), (above, below) = terms[::way], values[::way]
        return (of_above - of_below * (above / below)) * (g[..., None, None] / below), None


_apply = direct_apply(XlaLinalgCond)
