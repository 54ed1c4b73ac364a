"""Norms of an array's entries, from the standard's functions alone.

They neither overflow nor drift. A library that differentiates them gets every derivative that
exists, and a subgradient where the first does not.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..arrays import is_complex
from ..types import Array, Axes

# For these the sum is a polynomial in the parts, whose derivatives at zero `abs` would lose.
_EVEN_ORDERS = (2, 4, 6, 8)
# A vector whose largest entry is within this factor of 1 is not scaled for its 2-norm, and another
# only that far. A gradient is multiplied by the scale on its way back, and must stay in range.
_PLAIN_RANGE = 2.0**20


class EntryNorms(NamedTuple):
    xp: Any
    sum: Callable[[Array, Axes], Array]  # which keeps the axes
    # Rounds magnitudes down to powers of two that have no derivative. Zero, inf and NaN give 1.
    power_of_two_below: Callable[[Array], Array]
    detach: Callable[[Array], Array]  # It only saves work: the scale's derivative cancels.
    differentiable: bool

    def vector_norm(self, x: Array, axes: Axes, order: float) -> Array:
        """Reduce over the axes, and keep them. With no axes, each entry is a vector."""
        xp = self.xp
        if not axes:
            return self.vector_norm(x[..., None], (-1,), order)[..., 0]
        if order == 0:
            return self.sum(xp.sign(xp.abs(x)), axes)
        if order == 1 or any(x.shape[axis] == 0 for axis in axes):
            total = self.sum(xp.abs(x), axes)
            return total if order > 0 else total + math.inf
        if math.isinf(order):
            return self._dominant(xp.abs(x), axes, order)
        return self._power_norm(x, axes, order)

    def matrix_norm(self, x: Array, order: float | str) -> Array:
        """Reduce over the last two axes, and keep them."""
        if isinstance(order, str):
            return self.vector_norm(x, (x.ndim - 2, x.ndim - 1), 2)
        summed, compared = (-1, -2) if math.isinf(order) else (-2, -1)
        sums = self.vector_norm(x, (summed,), 1)
        return self.vector_norm(sums, (compared,), math.copysign(math.inf, order))

    def _dominant(self, magnitudes: Array, axes: Axes, order: float) -> Array:
        return (self.xp.max if order > 0 else self.xp.min)(magnitudes, axis=axes, keepdims=True)

    def _power_norm(self, x: Array, axes: Axes, order: float) -> Array:
        xp = self.xp
        by_parts = self.differentiable and order in _EVEN_ORDERS
        magnitudes = xp.abs(self.detach(x) if by_parts else x)
        dominant = self._dominant(self.detach(magnitudes), axes, order)
        scale = self._scale(dominant, order)
        # torch refuses an exponent beyond the dtype's range, whose edge gives the same powers.
        edge = float(xp.finfo(scale.dtype).max)
        power, root = (max(-edge, min(edge, exponent)) for exponent in (order, 1 / order))
        if not self.differentiable:
            return scale * self.sum((magnitudes / scale) ** power, axes) ** root
        if by_parts:
            terms = self._squares(x, scale)
            terms = terms if order == 2 else terms ** (int(order) // 2)
        else:
            terms = self._powers(magnitudes / scale, power)
        vanishes = dominant == 0
        total = self._replaced(self.sum(terms, axes), vanishes, 1)
        return self._replaced(scale * total**root, vanishes, 0)

    def _scale(self, dominant: Array, order: float) -> Array:
        """A power of two is exact, but would not keep a high power from overflowing."""
        xp = self.xp
        if order != 2:
            return self._replaced(dominant, ~(xp.isfinite(dominant) & (dominant > 0)), 1)
        size = self.power_of_two_below(dominant)
        if not self.differentiable:
            return size
        return size / xp.clip(size, 1 / _PLAIN_RANGE, _PLAIN_RANGE)

    def _squares(self, x: Array, scale: Array) -> Array:
        xp = self.xp
        if not is_complex(xp, x):
            return xp.square(x / scale)
        return xp.square(xp.real(x) / scale) + xp.square(xp.imag(x) / scale)

    def _powers(self, ratios: Array, power: float) -> Array:
        if power > 1:
            return ratios**power
        zero = ratios == 0  # Its slope is infinite. For a negative order the whole norm vanishes.
        return self._replaced(self._replaced(ratios, zero, 1) ** power, zero, 0)

    def _replaced(self, x: Array, where: Array, value: float) -> Array:
        return self.xp.where(where, value, x)
