"""Finds at which pivot a factorisation failed, for a stack of matrices that are known to fail.

These repeat LAPACK's elimination, but round differently. Where that hides the failure, they name
the pivot that came closest.
"""

import numpy as np

from ..core.types import Array


def first_zero_pivot(a: Array) -> Array:
    """Return the 1-based pivots. Overwrites `a`."""
    matrices = np.arange(len(a))
    sizes = np.empty(a.shape[:2])
    for k in range(a.shape[-1]):
        chosen = k + np.argmax(abs(a[:, k:, k]), axis=1)
        pivot_row = a[matrices, chosen, k:]
        a[matrices, chosen, k:] = a[:, k, k:]
        sizes[:, k] = abs(pivot_row[:, 0])
        multipliers = a[:, k + 1 :, k] / pivot_row[:, :1]
        a[:, k + 1 :, k + 1 :] -= multipliers[:, :, None] * pivot_row[:, None, 1:]
    return np.argmin(np.nan_to_num(sizes, nan=np.inf), axis=1) + 1


def first_nonpositive_pivot(a: Array) -> Array:
    """Return the 1-based pivots, from the lower triangles. Overwrites `a`."""
    original = abs(np.diagonal(a, 0, 1, 2).real)
    for k in range(a.shape[-1]):
        column = a[:, k + 1 :, k] / np.sqrt(a[:, k, k, None].real)
        a[:, k + 1 :, k + 1 :] -= column[:, :, None] * column[:, None, :].conj()
    pivots = np.diagonal(a, 0, 1, 2).real
    return np.argmin(np.where(pivots > 0, pivots / original, 0), axis=1) + 1
