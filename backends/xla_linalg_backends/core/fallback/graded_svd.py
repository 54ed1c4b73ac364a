"""Restores the small singular values that LAPACK loses when it also finds the vectors.

Above a certain order it then divides and conquers, which raises any value to about eps times the
largest, even in a diagonal matrix. Without vectors it runs dqds, which keeps their digits.
"""

from collections.abc import Sequence
from typing import Any

from ..arrays import largest_part
from ..backend import Backend
from ..types import Array
from .retrying import with_retries

LARGEST_BY_QR_ITERATION = 25


def with_small_values(backend: Backend, x: Array, results: Sequence[Array]) -> list[Array]:
    """Take finite matrices in a safe range, and the library's SVD of them."""
    xp, (u, values, vh) = backend.xp, results
    if values.shape[-1] > LARGEST_BY_QR_ITERATION and backend.can_read(x):
        least = xp.finfo(values.dtype).eps ** 0.5
        marks = values[..., -1] < least * values[..., 0]
        if xp.any(marks) and xp.any(marks := marks & _determines_small_values(xp, x, least)):
            (alone,) = with_retries(backend, "svdvals", x)
            values = xp.where(marks[..., None], xp.astype(alone, values.dtype), values)
    return [u, values, vh]


def _determines_small_values(xp: Any, x: Array, least: float) -> Array:
    """Mark a matrix that is upper bidiagonal, or whose rows or columns differ in scale."""
    sizes = largest_part(xp, x)
    marks = xp.all(xp.tril(sizes, k=-1) + xp.triu(sizes, k=2) == 0, axis=(-2, -1))
    for axis in (-1, -2):
        lines = xp.max(sizes, axis=axis)
        is_small = (lines > 0) & (lines < least * xp.max(lines, axis=-1, keepdims=True))
        marks = marks | xp.any(is_small, axis=-1)
    return marks
