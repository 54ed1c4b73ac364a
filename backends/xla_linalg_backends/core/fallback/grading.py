"""Finds and sorts the rows of a Hermitian matrix that differ in scale, as in mixed units.

spectral/grading.hpp has much the same rules, and their reasons. These need only the
standard's functions, and read no value. `sizes` is the moduli of a whole matrix, in both triangles.
"""

from typing import Any

from ..arrays import device_of, largest_part
from ..types import Array


def tolerated_ratio(n: int) -> float:
    """Return how far the scales of the rows may differ before the matrix counts as graded."""
    return 2.0 * min(max(n, 16), 512)


def grading_threshold(n: int, bits: int) -> float:
    """A large matrix in double counts only if it would lose half its digits: its cure is slow."""
    return 2.0**26 if n > 64 and bits == 64 else tolerated_ratio(n)


def row_scales(xp: Any, sizes: Array) -> Array:
    """Estimate d^2 for a matrix D A D. For a definite one it is the diagonal."""
    rows = xp.max(sizes, axis=-1)
    largest = xp.max(rows, axis=-1, keepdims=True)
    ratios = rows / xp.where(largest > 0, largest, 1)
    return xp.maximum(xp.linalg.diagonal(sizes), rows * ratios * 0.5)


def is_graded(xp: Any, x: Array, ratio: float) -> Array:
    """Mark the matrices whose rows differ in scale by this ratio, from the lower triangle."""
    sizes = xp.tril(largest_part(xp, x))
    rows = xp.maximum(xp.max(sizes, axis=-1), xp.max(sizes, axis=-2))
    largest = xp.max(rows, axis=-1, keepdims=True)
    small = (xp.linalg.diagonal(sizes) < largest / ratio) & (rows < largest / ratio**0.5)
    return xp.any(small & (rows > 0), axis=-1)


def order_for_reflections(xp: Any, sizes: Array) -> Array:
    """Return the order of the rows in which LAPACK keeps the most digits: by falling scale.

    It loses none between diagonal blocks, so they stay apart. A tridiagonal matrix stays as it is.
    """
    n = sizes.shape[-1]
    steps = xp.arange(n, device=device_of(sizes))
    starts = xp.min(xp.where(sizes > 0, steps, steps[:, None]), axis=-1)  # of each row's entries
    joined = xp.any((starts[..., None, :] < steps[:, None]) & (steps >= steps[:, None]), axis=-1)
    blocks = xp.cumulative_sum(xp.astype(~joined, steps.dtype), axis=-1)
    by_scale = xp.argsort(-row_scales(xp, sizes), axis=-1, stable=True)
    by_block = xp.argsort(xp.take_along_axis(blocks, by_scale, axis=-1), axis=-1, stable=True)
    tridiagonal = xp.all(starts >= steps - 1, axis=-1, keepdims=True)
    return xp.where(tridiagonal, steps, xp.take_along_axis(by_scale, by_block, axis=-1))


def scales_of_pencil(xp: Any, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the scale of each row of `a` in the units of `b`, and whether the pencil is graded."""
    diagonal = xp.real(xp.linalg.diagonal(b))
    units = xp.where(diagonal > 0, diagonal, xp.nan) ** -0.5
    sizes = xp.abs(a) * units[..., None] * units[..., None, :]
    scales, largest = row_scales(xp, sizes), xp.max(sizes, axis=(-2, -1))[..., None]
    small = xp.isfinite(largest) & (scales < largest / tolerated_ratio(a.shape[-1]))
    return scales, xp.any(small, axis=-1, keepdims=True)


def permuted(xp: Any, x: Array, order: Array) -> Array:
    """Take the rows and the columns in this order."""
    return taken_rows(xp, taken_rows(xp, x, order).mT, order).mT


def taken_rows(xp: Any, x: Array, order: Array) -> Array:
    return xp.take_along_axis(x, xp.broadcast_to(order[..., None], x.shape), axis=-2)


def restored_rows(xp: Any, x: Array, order: Array) -> Array:
    """Undo `taken_rows`."""
    return taken_rows(xp, x, xp.argsort(order, axis=-1))
