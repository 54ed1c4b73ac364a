"""The 2-norms of CPU tensors in one pass, with no array of squares."""

import math
from functools import lru_cache

import torch

from ..core.fallback.sums import LONGEST_RUNNING_SUM
from ..core.types import Array, Axes

# Over adjacent entries, torch's norm keeps a running sum in each of four lanes or more.
_LONGEST_BLOCK = 2 * LONGEST_RUNNING_SUM
_FEW_ENTRIES = 2**15  # Their squares stay in the cache, and take fewer calls than blocks do.


def unscaled_norm(x: Array, axes: Axes) -> Array | None:
    """Take the norms of blocks, and add their squares in pairs."""
    shape = x.shape
    length = math.prod([shape[axis] for axis in axes])
    if length <= LONGEST_RUNNING_SUM:
        return torch.linalg.vector_norm(x, 2, axes, True)
    if x.numel() <= _FEW_ENTRIES and not x.is_complex():
        return (x * x).sum(axes, True).sqrt_()
    kept = x.ndim - len(axes)
    if not x.is_contiguous() or any(axis % x.ndim < kept for axis in axes):
        return None
    if x.is_complex():
        x, length = torch.view_as_real(x.conj() if x.is_conj() else x), 2 * length
    block, outer = _block(length), (*shape[:kept], *[1] * (len(axes) - 1))
    left_over = length % block
    if left_over:
        x, rest = x.view(*outer, length).split([length - left_over, left_over], -1)
    norms = torch.linalg.vector_norm(x.view(*outer, -1, block), 2, -1)
    total = norms.mul_(norms).sum(-1, True)
    if left_over:
        total += (rest * rest).sum(-1, True)
    return total.sqrt_()


@lru_cache(256)
def _block(length: int) -> int:
    """Prefer one that leaves nothing over."""
    sizes = range(_LONGEST_BLOCK, LONGEST_RUNNING_SUM // 2, -1)
    return next((size for size in sizes if length % size == 0), min(length, sizes[0]))
