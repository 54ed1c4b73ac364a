"""Corrects the eigenvectors that a library's balancing has spoiled.

As in kernels/eig/refinement.hpp the values stay. Few matrices need it, so the correction is done by
NumPy on the host, where there is always double precision.
"""

import math
from contextlib import suppress

import numpy as np

from ..arrays import device_of, is_complex, power_of_two_below
from ..backend import Backend
from ..ops.matmul import exact_product
from ..types import Array
from .inverse_iteration import inverse_iteration

_LARGEST_RESIDUAL = 5  # in units of sqrt(n) eps |A|. Rounding alone seldom reaches it.
_ENTRIES_AT_ONCE = 2**19
_LARGEST_BY_SVD = 256  # Each vector costs an SVD, so that a larger matrix could take hours.


def refine(backend: Backend, a: Array, values: Array, vectors: Array) -> Array:
    """Return the vectors of finite matrices, with those of a large residual corrected."""
    xp, n, sizes = backend.xp, a.shape[-1], backend.xp.abs(a)
    row_sums, column_sums = xp.sum(sizes, axis=-1), xp.sum(sizes, axis=-2)
    # Balancing leaves a matrix alone if each row is within a factor of two of its column.
    if not xp.any((row_sums > 2 * column_sums) | (column_sums > 2 * row_sums)):
        return vectors
    limits = xp.finfo(a.dtype)
    scale = 1 / (xp.max(sizes, axis=(-2, -1))[..., None] + float(limits.smallest_normal))
    unit = xp.astype(a * scale[..., None], vectors.dtype, copy=False)
    residuals = exact_product(backend, unit, vectors) - vectors * (values * scale)[..., None, :]
    bound = backend.frobenius(unit)[..., None] * float(
        limits.eps * _LARGEST_RESIDUAL * math.sqrt(n)
    )
    spoiled = backend.frobenius(residuals.mT[..., None]) > bound
    if not xp.any(spoiled):
        return vectors
    stacks = (xp.reshape(y, (-1, *y.shape[a.ndim - 2 :])) for y in (a, values, vectors, spoiled))
    with np.errstate(all="ignore"):
        corrected = _corrected(*(np.array(backend.to_numpy(y)) for y in stacks))
    return xp.reshape(xp.asarray(corrected, device=device_of(a)), vectors.shape)


def _corrected(a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
    n, is_real = a.shape[-1], not is_complex(np, a)
    scale = 1 / power_of_two_below(np, abs(a).max(axis=(1, 2)))[:, None]
    a, values = a * scale[..., None], values * scale
    # The second vector of a conjugate pair is copied from the first, and so stays its conjugate.
    paired = is_real & (values[:, :-1].imag > 0) & (values[:, 1:] == values[:, :-1].conj())
    spoiled[:, :-1] |= paired & spoiled[:, 1:]
    spoiled[:, 1:] &= ~paired
    matrices, columns = np.nonzero(spoiled)
    shifts, old = values[matrices, columns], vectors[matrices, :, columns]
    x, done = old.astype(complex), np.zeros(len(old), bool)
    if n <= _LARGEST_BY_SVD:
        step = _ENTRIES_AT_ONCE // n**2
        for part in (slice(start, start + step) for start in range(0, len(x), step)):
            with suppress(np.linalg.LinAlgError):
                x[part], done[part] = _projected(a[matrices[part]], shifts[part], x[part]), True
    for k in np.unique(matrices[~done]):
        own = (matrices == k) & ~done
        x[own] = inverse_iteration(a[k], shifts[own], x[own].T).T
    x = np.where(is_real & (shifts.imag == 0)[:, None], x.real, x)
    peak = np.arange(len(x)), abs(x).argmax(axis=-1)
    height = abs(x[peak]) / np.linalg.norm(x, axis=-1)
    x *= (height / x[peak])[:, None]
    x[peak] = height
    vectors[matrices, :, columns] = np.where(np.isfinite(height)[:, None], x, old)
    k, j = np.nonzero(paired & spoiled[:, :-1])
    vectors[k, :, j + 1] = vectors[k, :, j].conj()
    return vectors


def _projected(a: Array, values: Array, vectors: Array) -> Array:
    """Remove the right singular vectors of A - value that make the residual large.

    A vector then moves by little more than its error, even where the values cluster.
    """
    shifted, x = a - values[:, None, None] * np.eye(a.shape[-1]), vectors[..., None]
    u, s, vh = np.linalg.svd(shifted)
    uh, s, v = u[..., :-1].conj().mT, s[..., :-1, None], vh[:, :-1].conj().mT
    least = s[:, :1] * (2 * np.finfo(a.dtype).eps)
    for _ in range(2):  # The second pass removes what cancellation left in the first.
        parts = uh @ (shifted @ x)
        x = x - v @ np.where((abs(parts) > least) & (s > least), parts / s, 0)
        x /= np.linalg.norm(x, axis=-2, keepdims=True)
    return x[..., 0]
