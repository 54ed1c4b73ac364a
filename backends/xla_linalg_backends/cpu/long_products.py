"""NumPy's product of a matrix and a long vector, in blocks so that it does not drift."""

import numpy as np

from ..core.fallback.sums import blocked_sum
from ..core.types import Array
from .tuning import LONGEST_BLAS_SUM, LONGEST_VECTOR_SUM


def numpy_product(a: Array, b: Array) -> Array:
    """The BLAS keeps one running sum, unless the terms are adjacent or neither side is a vector."""
    if a.shape[-1] <= LONGEST_VECTOR_SUM or min(a.ndim, b.ndim) < 2:
        return np.matmul(a, b)
    is_single = a.dtype in (np.float32, np.complex64)
    is_adjacent = a.strides[-1] == b.strides[-2] == a.itemsize
    if is_adjacent or not is_single or 1 not in (a.shape[-2], b.shape[-1]):
        return np.matmul(a, b)
    blocks = a.shape[-1] // LONGEST_BLAS_SUM, LONGEST_BLAS_SUM
    end = blocks[0] * blocks[1]
    left = a[..., :end].reshape(*a.shape[:-1], *blocks).swapaxes(-2, -3)
    right = b[..., :end, :].reshape(*b.shape[:-2], *blocks, b.shape[-1])
    return blocked_sum(np, left @ right, (-3,))[..., 0, :, :] + a[..., end:] @ b[..., end:, :]
