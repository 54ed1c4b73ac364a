"""Copies LAPACK's column-major results to C order on the CPU."""

import torch

from ..core.types import Array
from .tracing import is_watched

_LEAST_ENTRIES = 2**16  # Below this, the views cost more than they save.
_LEAST_SIDE = 16


def c_ordered(x: Array) -> Array:
    """Return `x.contiguous()`, for a CPU tensor.

    torch's copy moves one entry at a time. Its shuffle of channels is a transposition too, and
    works in SIMD registers if the channels are adjacent.
    """
    if x.dtype is not torch.float32 or is_watched((x,)) or x.numel() < _LEAST_ENTRIES:
        return x.contiguous()
    if x.ndim < 2 or min(x.shape[-2:]) < _LEAST_SIDE or not x.mT.is_contiguous():
        return x.contiguous()
    rows, columns = x.shape[-2:]
    pixels = x.mT.view(1, -1, 1, rows * columns).permute(0, 3, 1, 2)
    shuffled = torch.channel_shuffle(pixels, columns).permute(0, 2, 3, 1)
    return shuffled.contiguous().view(x.shape).detach()  # A result is not a view.
