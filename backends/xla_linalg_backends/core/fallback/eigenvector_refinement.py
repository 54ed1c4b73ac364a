"""Corrects the eigenvectors that a library's balancing has spoiled.

As in kernels/eig/refinement.hpp the values stay, and a vector moves by little more than its error.
"""

import math

from ..arrays import adjoint, identity_like, power_of_two_below
from ..backend import Backend
from ..ops.matmul import exact_product
from ..types import Array
from .retrying import with_retries

_LARGEST_RESIDUAL = 5  # of sqrt(n) eps |A|. Rounding alone seldom reaches it.
_ENTRIES_AT_ONCE = 2**19
# Each vector costs an SVD, so that a larger matrix could take minutes.
_LARGEST_ORDER = 256


def refine(backend: Backend, a: Array, values: Array, vectors: Array) -> Array:
    """Return the vectors, which it may overwrite. The matrices are finite."""
    xp, n = backend.xp, a.shape[-1]
    if n > _LARGEST_ORDER:
        return vectors
    sizes = abs(a)
    row_sums, column_sums = sizes.sum(-1), sizes.sum(-2)
    # Balancing leaves a matrix alone if each row is within a factor of two of its column.
    if not ((row_sums > 2 * column_sums) | (column_sums > 2 * row_sums)).any():
        return vectors
    limits, size = xp.finfo(a.dtype), xp.max(sizes, axis=(-2, -1))[..., None]
    scale = 1 / (size + float(limits.smallest_normal))
    unit = xp.astype(a * scale[..., None], vectors.dtype, copy=False)
    residuals = exact_product(backend, unit, vectors) - vectors * (values * scale)[..., None, :]
    rounding = backend.frobenius(unit) * float(limits.eps)
    bound = rounding[..., None] * (_LARGEST_RESIDUAL * math.sqrt(n))
    spoiled = backend.frobenius(residuals.mT[..., None]) > bound
    if not spoiled.any():
        return vectors
    a, values = xp.reshape(a, (-1, n, n)), xp.reshape(values, (-1, n))
    flat = xp.reshape(vectors, (-1, n, n))
    matrices, columns = xp.nonzero(xp.reshape(spoiled, (-1, n)))
    step = _ENTRIES_AT_ONCE // n**2
    for start in range(0, len(columns), step):
        k, j = matrices[start : start + step], columns[start : start + step]
        flat[k, :, j] = _corrected(backend, a[k], values[k, j], flat[k, :, j])
    return xp.reshape(flat, vectors.shape)


def _corrected(backend: Backend, a: Array, value: Array, vector: Array) -> Array:
    """Remove the right singular vectors of A - value that make the residual large."""
    xp, dtype, eps = backend.xp, vector.dtype, float(backend.xp.finfo(a.dtype).eps)
    value, x = (xp.astype(y, xp.complex128) for y in (value[:, None, None], vector[..., None]))
    is_real = a.dtype != dtype
    a = xp.astype(a, xp.complex128)
    # Both of a conjugate pair solve the same problem, and so stay conjugate.
    mirrored = (xp.imag(value) < 0) & is_real
    value, x = (xp.where(mirrored, xp.conj(y), y) for y in (value, x))
    size = power_of_two_below(xp, xp.max(xp.abs(a), axis=(-2, -1), keepdims=True))
    shifted = (a - value * identity_like(xp, a)) / size
    u, singular_values, vh = with_retries(backend, "svd", shifted, full_matrices=False)
    singular_values = singular_values[..., :-1, None]
    u, vh = u[..., :-1], vh[..., :-1, :]
    least = singular_values[:, :1] * (2 * eps)
    for _ in range(2):  # The second pass removes what cancellation left in the first.
        parts = adjoint(xp, u) @ (shifted @ x)
        large = (xp.abs(parts) > least) & (singular_values > least)
        x = x - adjoint(xp, vh) @ xp.where(large, parts / xp.maximum(singular_values, least), 0)
        x = xp.where((xp.imag(value) == 0) & is_real, xp.real(x) + 0j, x)
        x = x / backend.frobenius(x)[:, None, None]
    x = xp.where(mirrored, xp.conj(x), x)[..., 0]
    peak = xp.arange(len(x), device=x.device), xp.argmax(xp.abs(x), axis=-1)
    height = xp.abs(x[peak]) + 0j
    x = x * (height / x[peak])[:, None]
    x[peak] = height
    return xp.where(xp.isfinite(height)[:, None], xp.astype(x, dtype), vector)
