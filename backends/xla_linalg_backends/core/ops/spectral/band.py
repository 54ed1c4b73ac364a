"""The pairs of sorted values that are at most a few places apart, as a table of their own.

In single precision a large matrix mostly has some close values, but only neighbours. Column j of a
band has the entries j - reach to j + reach of that column of a square, and so it is a small part of
the whole table of pairs.py.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ...arrays import device_of
from ...types import Array
from ..algebra import Algebra
from .pairs import Table, is_close

# Enough for the crowded end of a sample covariance's spectrum, up to an order of some thousands.
_VALUES_PER_REACH = 24
LEAST_ORDER = 2 * _VALUES_PER_REACH
_LEAST_BLOCK, _MOST_BLOCKS = 32, 8


class Band(Table):
    """It is for one matrix. An entry beyond the square repeats another, and is `outside`."""

    def __init__(self, xp: Any, values: Array, rows: int) -> None:
        (n,), device = values.shape, device_of(values)
        self._reach, self._values = n // _VALUES_PER_REACH, values
        super().__init__(xp, n, rows)
        self.height = 2 * self._reach + 1
        self._columns = xp.arange(n, device=device)
        self._offsets = xp.arange(self.height, device=device)[:, None] - self._reach
        self._partners = xp.clip(self._columns + self._offsets, 0, n - 1)

    def left_out(self) -> Array:
        """Mark the values that are close to one beyond the band."""
        xp, values, apart = self.xp, self._values, self._reach + 1
        return is_close(xp, xp.abs(values[apart:] - values[:-apart])[None, :], xp.abs(values))

    def gaps(self, x: Array) -> Array:
        return x - self._as_rows(x, -1)

    def sums(self, x: Array) -> Array:
        return x + self._as_rows(x, 1)

    def mirrored(self, square: Array) -> Array:
        return self._taken(square, self._reach - self._offsets, self._partners)

    def diagonal(self, square: Array) -> Array:
        return square[self._reach, :]

    def extended(self, square: Array) -> Array:
        return self._stacked(square, square, self.diagonal(square)[None, :])

    def without_term(self, has_phases: bool) -> Array:
        outside = self._outside
        own = outside | (self._offsets == 0)
        return self._stacked(own, outside if has_phases else own, self.xp.zeros_like(own[:1, :]))

    def of_square(self, x: Array) -> Array:
        return self._taken(x, self._partners, self._columns)

    def of_table(self, table: Array) -> Array:
        n = self.n
        squares = [self.of_square(table[k : k + n, :]) for k in (0, n) if k < self.rows]
        return self._stacked(squares[0], squares[-1], table[-1:, :])

    def of_product(self, on: Algebra, left: Array, right: Array) -> Array:
        """Return that of left^T right, from some blocks along its diagonal."""
        n, reach, pieces = self.n, self._reach, []
        width = max(_LEAST_BLOCK, math.ceil(n / _MOST_BLOCKS))
        for start in range(0, n, width):
            top, end = max(0, start - reach), min(n, start + width)
            block = on.product(left[:, top : min(n, end + reach)].mT, right[:, start:end])
            rows = self._partners[:, start:end] - top
            pieces.append(self._taken(block, rows, self._columns[: end - start]))
        return self.xp.concat(pieces, axis=-1)

    def in_whole_table(self, marks: Array) -> Array:
        """Return the marks where pairs.py has them. No other pair has one."""
        height = self.height
        squares = [
            self._in_square(marks[k : k + height, :]) for k in (0, height) if k < marks.shape[0]
        ]
        return self._stacked(squares[0], squares[-1], marks[-1:, :])

    def _in_square(self, marks: Array) -> Array:
        """Rows of n + 1 entries that are read as rows of n each start one place further on."""
        xp, n, reach = self.xp, self.n, self._reach
        rows = (self.mirrored(xp.astype(marks, xp.float32)) != 0) & ~self._outside
        rest = xp.zeros((n, n + 1 - self.height), dtype=xp.bool, device=device_of(marks))
        entries = xp.reshape(xp.concat([rows.mT, rest], axis=-1), (-1,))
        return xp.reshape(entries[reach : reach + n * n], (n, n))

    @cached_property
    def _outside(self) -> Array:
        return self._partners != self._columns + self._offsets

    def _as_rows(self, x: Array, sign: int) -> Array:
        partners = self._taken(x[:, None], self._partners, 0)
        return self._stacked(partners, sign * partners, self.xp.zeros_like(x[None, :]))

    def _stacked(self, *parts: Array) -> Array:
        """Join those of the first square, the second and the last row that the table has."""
        own: Sequence[Array] = parts[: math.ceil(self.rows / self.n)]
        return self.xp.concat(own, axis=-2) if len(own) > 1 else own[0]

    def _taken(self, x: Array, rows: Array, columns: Array | int) -> Array:
        xp, places = self.xp, rows * x.shape[-1] + columns
        entries = xp.take(xp.reshape(x, (-1,)), xp.reshape(places, (-1,)))
        return xp.reshape(entries, places.shape)
