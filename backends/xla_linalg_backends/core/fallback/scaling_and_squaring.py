"""The steps of the matrix exponential, from the standard's functions.

It is Taylor's polynomial of A / 2^s, squared s times, and each matrix has its own s. The headers in
kernels/thread_warp/exponential/ explain the steps, and have the same constants.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ..arrays import at_least, identity_like, largest_part
from ..backend import Backend
from ..ops.matmul import exact_product
from ..types import Array

MOST_PLAIN_SQUARINGS = 2
DRIFT = 64  # in eps

_DEGREE = {32: 12, 64: 18}  # by the bits of a real number
_MOST_SPARED = {32: 20, 64: 280}
_LEAST_TO_BALANCE = 2.0**8
_LEAST_FOR_LONG_PATHS = 4.0


class Stage(NamedTuple):
    """exp(t A), on the way from t = 2^-s to 1."""

    matrix: Array
    diagonals: Array  # (..., 2, n): those of t A and of exp(t A) - I


class ScalingAndSquaring:
    """The steps for matrices like x. On the CPU it skips a step that no matrix needs."""

    def __init__(self, backend: Backend, x: Array) -> None:
        self.xp, self.can_read, self.frobenius = backend.xp, backend.can_read(x), backend.frobenius
        self.product, self.identity = partial(exact_product, backend), identity_like(backend.xp, x)

    def start(self, a: Array) -> tuple[Stage, Array]:
        """Return exp(a / 2^s) and s. NaN or inf makes both all NaN."""
        x, square, cube, squarings = self._scaled_powers(a)
        return self._stage(
            x, self._taylor((self.identity, x, square, cube), self.product)
        ), squarings

    def start_along(self, a: Array, direction: Array) -> tuple[Stage, Array, Array]:
        """Also return the derivative of exp at a / 2^s. Each squaring must halve it."""
        xp, (x, square, cube, squarings) = self.xp, self._scaled_powers(a)

        def product(left: Array, right: Array) -> Array:
            (p, dp), (q, dq) = xp.unstack(left), xp.unstack(right)
            return xp.stack([self.product(p, q), self.product(dp, q) + self.product(p, dq)])

        dsquare = self.product(direction, x) + self.product(x, direction)
        dcube = self.product(dsquare, x) + self.product(square, direction)
        identity = xp.broadcast_to(self.identity, x.shape)
        pairs = (identity, xp.zeros_like(x)), (x, direction), (square, dsquare), (cube, dcube)
        total, tangent = xp.unstack(self._taylor([*map(xp.stack, pairs)], product))
        return self._stage(x, total), squarings, tangent

    def _scaled_powers(self, a: Array) -> tuple[Array, Array, Array, Array]:
        """Return a / 2^s, its square, its cube, and s."""
        xp, bits = self.xp, self.xp.finfo(a.dtype).bits
        first, most = self._halvings(a)
        x = a * (2.0**-first)[..., None, None] if self._may_hold(first != 0) else a
        square = self.product(x, x)
        cube = self.product(square, x)
        growth = xp.maximum(self.frobenius(square) ** (1 / 2), self.frobenius(cube) ** (1 / 3))
        more = xp.ceil(xp.log2(at_least(xp, growth, 2.0 ** -_MOST_SPARED[bits])))
        squarings = at_least(xp, first + more, 0.0)
        if most is not None:
            squarings = xp.minimum(squarings, most)
        if x.shape[-1] > 3 and self._may_hold(gaps := x == 0):
            long_paths = xp.any(gaps & (square == 0) & (cube != 0), axis=(-2, -1))
            raised = at_least(xp, squarings + 1, _LEAST_FOR_LONG_PATHS)
            squarings = xp.where(long_paths, raised, squarings)
        rescale = (2.0 ** (first - squarings))[..., None, None]
        # One array at a time, which bounds the scratch memory.
        x = x * rescale
        square = square * rescale**2
        cube = cube * rescale**3
        return x, square, cube, squarings

    def _taylor(self, powers: Sequence[Array], product: Callable[[Array, Array], Array]) -> Array:
        """Return exp(x) - I from the first four powers of x."""
        degree = _DEGREE[self.xp.finfo(powers[1].dtype).bits]
        total = powers[3] * (1 / math.factorial(degree))
        for k in reversed(range(1, degree)):
            total += powers[k % 3] * (1 / math.factorial(k))
            if k % 3 == 0:
                total = product(total, powers[3])
        return total

    def _stage(self, x: Array, excess: Array) -> Stage:
        diagonals = [self.xp.linalg.diagonal(y) for y in (x, excess)]
        return Stage(excess + self.identity, self.xp.stack(diagonals, axis=-2))

    def squared(self, stage: Stage, square: Array) -> Stage:
        """Return the next stage: the square of this one's matrix, with a more accurate diagonal."""
        xp, y, on_diagonal = self.xp, stage.matrix, self.identity != 0
        cycles = xp.sum(xp.where(on_diagonal, 0, y * y.mT), axis=-1)
        exponent, excess = stage.diagonals[..., 0, :] * 2, stage.diagonals[..., 1, :]
        excess = excess * 2 + (excess * excess + cycles)
        near_one = xp.abs(excess) < 0.5
        entry = xp.where(near_one, excess + 1, xp.linalg.diagonal(square))
        if self._may_hold(isolated := cycles == 0):
            exact = xp.exp(exponent)
            drift = xp.abs(entry) * (DRIFT * float(xp.finfo(y.dtype).eps))
            isolated = isolated & (xp.abs(exponent) >= 0.5) & (xp.abs(entry - exact) < drift)
            entry = xp.where(isolated, exact, entry)
            near_one = near_one & ~isolated
        diagonals = xp.stack([exponent, xp.where(near_one, excess, entry - 1)], axis=-2)
        return Stage(xp.where(on_diagonal, entry[..., None], square), diagonals)

    def _halvings(self, a: Array) -> tuple[Array, Array | None]:
        """Return enough halvings that the cube cannot overflow, and an upper bound if known."""
        xp, sizes = self.xp, largest_part(self.xp, a)
        largest = xp.max(sizes, axis=(-2, -1))
        # The quarter keeps 2^-first in the normal range.
        first = xp.floor(xp.log2(at_least(xp, largest * 0.25, 1.0)))
        if not self._may_hold(large := largest >= _LEAST_TO_BALANCE):
            return first, None
        rows, columns = (at_least(xp, xp.max(sizes, axis=axis), 1.0) for axis in (-1, -2))
        scales = xp.sqrt(rows) / xp.sqrt(columns)
        norm = xp.max(xp.sum(xp.abs(a) * scales[..., None, :], axis=-1) / scales, axis=-1)
        most = xp.where(large, xp.ceil(xp.log2(at_least(xp, norm, 1.0))), math.inf)
        return xp.minimum(first, most), most

    def _may_hold(self, condition: Array) -> bool:
        return not self.can_read or bool(self.xp.any(condition))
