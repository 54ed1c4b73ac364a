"""Corrects the eigenvectors that a library's balancing has spoiled.

As in kernels/eig/refinement.hpp the values stay. Few matrices need it, so the correction is done by
NumPy on the host, where there is always double precision. jax/eigenvectors.py has JAX's loops.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..arrays import device_of, is_complex, power_of_two_below
from ..backend import Backend
from ..ops.matmul import exact_product
from ..types import Array
from .inverse_iteration import inverse_iteration

_LARGEST_RESIDUAL = 5  # in units of sqrt(n) eps |A|. Rounding alone seldom reaches it.
_ENTRIES_AT_ONCE = 2**19
LARGEST_BY_SVD = 256  # Each vector costs an SVD, so that a larger matrix could take hours.


def refine(backend: Backend, a: Array, values: Array, vectors: Array) -> Array:
    """Return the vectors of finite matrices, with those of a large residual corrected."""
    xp, n, sizes = backend.xp, a.shape[-1], backend.xp.abs(a)
    row_sums, column_sums = xp.sum(sizes, axis=-1), xp.sum(sizes, axis=-2)
    # Balancing leaves a matrix alone if each row is within a factor of two of its column.
    unequal = (row_sums > 2 * column_sums) | (column_sums > 2 * row_sums)
    was_balanced = xp.any(unequal, axis=-1, keepdims=True)
    if not (backend.is_lazy or xp.any(was_balanced)):
        return vectors
    limits = xp.finfo(a.dtype)
    scale = 1 / (xp.max(sizes, axis=(-2, -1))[..., None] + float(limits.smallest_normal))
    unit = xp.astype(a * scale[..., None], vectors.dtype, copy=False)
    residuals = exact_product(backend, unit, vectors) - vectors * (values * scale)[..., None, :]
    bound = backend.frobenius(unit)[..., None] * float(
        limits.eps * _LARGEST_RESIDUAL * math.sqrt(n)
    )
    spoiled = was_balanced & (backend.frobenius(residuals.mT[..., None]) > bound)
    return backend.routines.corrected_vectors(a, values, vectors, spoiled)


def on_host(backend: Backend, a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
    if not backend.xp.any(spoiled):
        return vectors
    *arrays, found, marks = (np.array(backend.to_numpy(y)) for y in (a, values, vectors, spoiled))
    chosen = marks.any(axis=-1)
    with np.errstate(all="ignore"):
        found[chosen] = corrected(np, _improved, *(y[chosen] for y in (*arrays, found, marks)))
    return backend.xp.asarray(found, device=device_of(a))


def corrected(
    xp: Any, improved: Callable[..., Array], a: Array, values: Array, vectors: Array, spoiled: Array
) -> Array:
    """`improved` takes the same arrays, with entries near 1, and returns better directions."""
    n, is_real = a.shape[-1], not is_complex(xp, a)
    scale = 1 / power_of_two_below(xp, abs(a).max(axis=(-2, -1)))[..., None]
    a, values, places = a * scale[..., None], values * scale, xp.arange(n)
    # The second vector of a conjugate pair is copied from the first, and so stays its conjugate.
    is_first = (values.imag > 0) & (xp.roll(values, -1, -1) == values.conj())
    is_first &= is_real & (places < n - 1)
    spoiled = (spoiled | is_first & xp.roll(spoiled, -1, -1)) & ~xp.roll(is_first, 1, -1)
    x = improved(a, values, vectors, spoiled)
    x = xp.where(is_real & (values.imag == 0)[..., None, :], x.real, x)
    rows = abs(x).argmax(axis=-2, keepdims=True)
    peak = xp.take_along_axis(x, rows, axis=-2)
    height = abs(peak) / xp.linalg.norm(x, axis=-2, keepdims=True)
    x = xp.where(places[:, None] == rows, height, x * (height / peak)).astype(vectors.dtype)
    x = xp.where(spoiled[..., None, :] & xp.isfinite(height), x, vectors)
    return xp.where(xp.roll(is_first & spoiled, 1, -1)[..., None, :], xp.roll(x, 1, -1).conj(), x)


def _improved(a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
    n, (matrices, columns), found = a.shape[-1], np.nonzero(spoiled), vectors.astype(complex)
    shifts, x = values[matrices, columns], found[matrices, :, columns]
    done = np.zeros(len(x), bool)
    if n <= LARGEST_BY_SVD:
        step = _ENTRIES_AT_ONCE // n**2
        for part in (slice(start, start + step) for start in range(0, len(x), step)):
            with suppress(np.linalg.LinAlgError):
                x[part], done[part] = projected(np, a[matrices[part]], shifts[part], x[part]), True
    for k in np.unique(matrices[~done]):
        own = (matrices == k) & ~done
        x[own] = inverse_iteration(a[k], shifts[own], x[own].T).T
    found[matrices, :, columns] = x
    return found


def projected(xp: Any, a: Array, values: Array, vectors: Array) -> Array:
    """Remove the right singular vectors of A - value that make the residual large.

    A vector then moves by little more than its error, even where the values cluster.
    """
    shifted = a - values[..., None, None] * xp.eye(a.shape[-1], dtype=vectors.dtype)
    (u, s, vh), x = xp.linalg.svd(shifted), vectors[..., None]
    uh, s, v = u[..., :-1].conj().mT, s[..., :-1, None], vh[..., :-1, :].conj().mT
    least = s[..., :1, :] * float(2 * xp.finfo(a.dtype).eps)
    for _ in range(2):  # The second pass removes what cancellation left in the first.
        parts = uh @ (shifted @ x)
        x = x - v @ xp.where((abs(parts) > least) & (s > least), parts / s, 0)
        x /= xp.linalg.norm(x, axis=-2, keepdims=True)
    return x[..., 0]
