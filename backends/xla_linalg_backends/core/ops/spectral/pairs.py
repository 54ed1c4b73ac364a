"""Tables with an entry for each pair of values.

The columns of a table stand for the values w, and its rows for as many of (w, -w, 0) as it has room
for: the derivatives of the SVD divide by the sums of its values too, and by the values alone.
"""

import math
from typing import Any

from ...arrays import at_least, device_of, is_complex, taxicab
from ...types import Array

# In sqrt(n) eps of the largest value. Over a wider gap, a term keeps about two digits or more.
_CLOSE = 64
# In eps of the sum of two values' scales. Rounding may have made a gap that is no wider.
_RESOLUTION = 8


def largest(xp: Any, x: Array) -> Array:
    """Return each matrix's greatest entry, with both axes kept."""
    return (xp.sum if 0 in x.shape[-2:] else xp.max)(x, axis=(-2, -1), keepdims=True)


def _as_rows(xp: Any, x: Array, rows: int, sign: int) -> Array:
    """Spread a quantity of each value over the rows of a table, as a column."""
    n = x.shape[-1]
    if rows == n:
        return x[..., None]
    if rows > 2 * n:
        return xp.concat([x, sign * x, xp.zeros_like(x[..., :1])], axis=-1)[..., None]
    column = twice(xp, x[..., None])
    return column if sign > 0 else xp.where(in_first_rows(xp, column, n), column, -column)


def twice(xp: Any, x: Array) -> Array:
    """Stack a matrix on itself. Unlike a concatenation, a generated kernel reads it in place."""
    *batch, rows, columns = x.shape
    both = xp.broadcast_to(x[..., None, :, :], (*batch, 2, rows, columns))
    return xp.reshape(both, (*batch, 2 * rows, columns))


def in_first_rows(xp: Any, table: Array, n: int) -> Array:
    return (xp.arange(table.shape[-2], device=device_of(table)) < n)[:, None]


def gaps_of(xp: Any, values: Array, rows: int) -> Array:
    return values[..., None, :] - _as_rows(xp, values, rows, -1)


def sums_of(xp: Any, x: Array, rows: int) -> Array:
    return x[..., None, :] + _as_rows(xp, x, rows, 1)


class Table:
    """Where the pairs of n values lie. This one has them all, and band.py has another."""

    def __init__(self, xp: Any, n: int, rows: int) -> None:
        self.xp, self.n, self.rows = xp, n, rows
        self.height = n  # of the part for the pairs (w, w)

    def gaps(self, x: Array) -> Array:
        return gaps_of(self.xp, x, self.rows)

    def sums(self, x: Array) -> Array:
        return sums_of(self.xp, x, self.rows)

    def mirrored(self, square: Array) -> Array:
        return square.mT

    def diagonal(self, square: Array) -> Array:
        return self.xp.linalg.diagonal(square)

    def extended(self, square: Array) -> Array:
        """Extend what is known of each pair of vectors to the further rows of the SVD's table."""
        if self.rows == self.n:
            return square
        if self.rows == 2 * self.n:
            return twice(self.xp, square)
        return self.xp.concat([square, square, self.diagonal(square)[..., None, :]], axis=-2)


def without_term(xp: Any, values: Array, rows: int, has_phases: bool) -> Array:
    """Mark each value with itself, and with its negative unless its vectors have a phase."""
    n, device = values.shape[-1], device_of(values)
    offsets = xp.arange(rows, device=device)[:, None] - xp.arange(n, device=device)
    return offsets == 0 if rows == n or has_phases else (offsets == 0) | (offsets == n)


def inverse_gaps(xp: Any, values: Array, left_out: Array) -> Array:
    gaps = gaps_of(xp, values, left_out.shape[-2])
    if is_complex(xp, values):
        return xp.where(left_out, 0, 1 / xp.where(left_out, 1, gaps))
    return xp.reciprocal(xp.where(left_out, math.inf, gaps))


def is_close(xp: Any, widths: Array, extent: Array) -> Array:
    """Mark the gaps that are near rounding, beside the largest of the values' `extent`."""
    limits = xp.finfo(widths.dtype)
    reach = largest(xp, extent[..., None, :]) * (_CLOSE * math.sqrt(extent.shape[-1]) * limits.eps)
    return widths <= at_least(xp, reach, limits.smallest_normal)


def close_pairs(xp: Any, values: Array, extent: Array, rows: int) -> Array:
    """Mark the close pairs. Real values must be sorted, and only neighbours are compared."""
    if is_complex(xp, values):
        widths = taxicab(xp, gaps_of(xp, values, rows)) / 2
        return is_close(xp, widths, extent) & ~without_term(xp, values, rows, True)
    widths = xp.diff(values)
    if rows > values.shape[-1]:
        widths = xp.concat([widths, values[..., :1], values[..., -1:]], axis=-1)
    return is_close(xp, xp.abs(widths)[..., None, :], extent)


def is_unresolved(xp: Any, widths: Array, scale_sums: Array) -> Array:
    """Say whether rounding may have made these gaps. See scales.py."""
    limits = xp.finfo(widths.dtype)
    return widths <= at_least(xp, scale_sums * (_RESOLUTION * limits.eps), limits.smallest_normal)
