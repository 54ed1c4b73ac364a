"""Long sums that do not drift, for any library.

The error of a running sum grows with its length, and NumPy, CuPy and the BLAS keep one along some
axes. Adding in blocks, and then the blocks' totals in the same way, makes it grow with the
logarithm.
"""

import math
from collections.abc import Callable
from typing import Any

from ..types import Array, Axes

LONGEST_RUNNING_SUM = 128
_BLOCK = 64


def blocked_sum(xp: Any, x: Array, axes: Axes, dtype: Any = None) -> Array:
    """Sum over the axes, and keep them."""
    if math.prod(x.shape[axis] for axis in axes) <= LONGEST_RUNNING_SUM:
        return xp.sum(x, axis=axes, dtype=dtype, keepdims=True)
    for axis in sorted((axis % x.ndim for axis in axes), key=lambda axis: -x.shape[axis]):
        x = _along(xp, x, axis, dtype)
    return x


def _along(xp: Any, x: Array, axis: int, dtype: Any) -> Array:
    length, before = x.shape[axis], (slice(None),) * axis
    if length <= LONGEST_RUNNING_SUM:
        return xp.sum(x, axis=axis, dtype=dtype, keepdims=True)
    count, left_over = divmod(length, _BLOCK)
    # The longer of the two new axes goes last, where a library's inner loop runs.
    split, inner = ((_BLOCK, count), 0) if count > _BLOCK else ((count, _BLOCK), 1)
    whole = x[(*before, slice(0, count * _BLOCK), ...)]
    blocks = xp.reshape(whole, (*x.shape[:axis], *split, *x.shape[axis + 1 :]))
    total = _along(xp, xp.sum(blocks, axis=axis + inner, dtype=dtype), axis, dtype)
    if left_over:
        total = total + _along(xp, x[(*before, slice(count * _BLOCK, None), ...)], axis, dtype)
    return total


def blocked_vecdot(
    xp: Any, vecdot: Callable[[Array, Array], Array], a: Array, b: Array, block: float
) -> Array:
    """Contract the last axes with a library's routine, `block` entries at a time."""
    if math.isinf(block) or a.shape[-1] <= block:
        return vecdot(a, b)
    count, left_over = divmod(a.shape[-1], int(block))
    end = count * int(block)
    parts = vecdot(*(xp.reshape(x[..., :end], (*x.shape[:-1], count, int(block))) for x in (a, b)))
    total = blocked_sum(xp, parts, (-1,))[..., 0]
    return total + vecdot(a[..., end:], b[..., end:]) if left_over else total
