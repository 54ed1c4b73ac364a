"""Norms of an array's entries, which neither overflow nor drift.

A library that differentiates them gets every derivative that exists, and a subgradient where the
first does not.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...arrays import clipped, is_complex, overwrite_marked, power_of_two_below
from ...backend import Backend
from ...fallback.sums import LONGEST_RUNNING_SUM
from ...types import Array, Axes

# For these the sum is a polynomial in the parts, whose derivatives at zero `abs` would lose.
_EVEN_ORDERS = (2, 4, 6, 8)
# A vector whose largest entry is within this factor of 1 is not scaled for its 2-norm, and another
# only that far. A gradient is multiplied by the scale on its way back, and must stay in range.
PLAIN_RANGE = 2.0**20


def entrywise_norm(backend: Backend, x: Array, axes: Axes, order: float) -> Array:
    """Reduce over the axes, and keep them. With no axes, each entry is a vector."""
    xp = backend.xp
    if not axes:
        return entrywise_norm(backend, x[..., None], (-1,), order)[..., 0]
    if order == 0:
        return backend.sum(xp.sign(xp.abs(x)), axes)
    if order == 1 or any(x.shape[axis] == 0 for axis in axes):
        total = backend.sum(xp.abs(x), axes)
        return total if order > 0 else total + math.inf
    if math.isinf(order):
        return _dominant(xp, xp.abs(x), axes, order)
    if order == 2 and backend.can_read(x) and 0 not in x.shape:
        return _unscaled_first(backend, x, axes)
    return _power_norm(backend, x, axes, order)


def _dominant(xp: Any, magnitudes: Array, axes: Axes, order: float) -> Array:
    return (xp.max if order > 0 else xp.min)(magnitudes, axis=axes, keepdims=True)


@cache
def _least_unscaled(finfo: Callable[[Any], Any], dtype: Any) -> float:
    """Return the norm below which the squares that underflow may matter."""
    limits = finfo(dtype)
    return float(math.sqrt(limits.smallest_normal) / limits.eps)


def _unscaled_first(backend: Backend, x: Array, axes: Axes) -> Array:
    """Return the 2-norm, and scale only the vectors that turn out to need it."""
    xp = backend.xp
    if math.prod(x.shape[axis] for axis in axes) <= LONGEST_RUNNING_SUM:
        norm = xp.linalg.vector_norm(x, axis=axes, keepdims=True)
    else:
        norm = xp.sqrt(backend.sum(_squares(xp, x, lambda part: part), axes))
    least, (low, high) = _least_unscaled(xp.finfo, norm.dtype), backend.bounds(norm)
    if least < low <= high < math.inf:
        return norm
    doubtful = xp.squeeze(~(norm > least) | (norm == math.inf), axis=axes)
    last = tuple(range(-len(axes), 0))
    vectors, norm = xp.moveaxis(x, axes, last), xp.moveaxis(norm, axes, last)
    (norm,) = overwrite_marked(
        xp, doubtful, [norm], lambda select: [_power_norm(backend, select(vectors), last, 2)]
    )
    return xp.moveaxis(norm, last, axes)


def _power_norm(backend: Backend, x: Array, axes: Axes, order: float) -> Array:
    """Scale, sum the powers and scale back. The scale is detached, as its derivative cancels."""
    xp, differentiable = backend.xp, backend.records
    by_parts = differentiable and order in _EVEN_ORDERS
    magnitudes = xp.abs(backend.detach(x) if by_parts else x)
    dominant = _dominant(xp, backend.detach(magnitudes), axes, order)
    scale = _scale(xp, dominant, order)
    if differentiable and order == 2:
        scale = scale / clipped(xp, scale, 1 / PLAIN_RANGE, PLAIN_RANGE)
    power, root = _exponents(xp, scale, order)
    if not differentiable:
        return scale * backend.sum((magnitudes / scale) ** power, axes) ** root
    if by_parts:
        terms = _squares(xp, x, lambda part: part / scale)
        terms = terms if order == 2 else terms ** (int(order) // 2)
    else:
        terms = _powers(xp, magnitudes / scale, power)
    vanishes = dominant == 0
    total = xp.where(vanishes, 1, backend.sum(terms, axes))
    return xp.where(vanishes, 0, scale * total**root)


def _scale(xp: Any, dominant: Array, order: float) -> Array:
    if order == 2:  # A power of two is exact, but would not keep a high power from overflowing.
        return power_of_two_below(xp, dominant)
    return xp.where(xp.isfinite(dominant) & (dominant > 0), dominant, 1)


def _exponents(xp: Any, like: Array, order: float) -> list[float]:
    """torch refuses an exponent beyond the dtype's range, whose edge gives the same powers."""
    edge = float(xp.finfo(like.dtype).max)
    return [max(-edge, min(edge, exponent)) for exponent in (order, 1 / order)]


def norm_with_residuals(backend: Backend, x: Array, axes: Axes, order: float) -> list[Array]:
    """Also return the residuals with which its gradient is elementwise."""
    xp, magnitudes = backend.xp, backend.xp.abs(x)
    if order == 1:
        return [backend.sum(magnitudes, axes)]
    dominant = _dominant(xp, magnitudes, axes, order)
    if math.isinf(order):
        marks = magnitudes == dominant  # Another kernel's complex modulus may round otherwise.
        return [dominant, marks, xp.astype(xp.sum(marks, axis=axes, keepdims=True), dominant.dtype)]
    scale = _scale(xp, dominant, order)
    power, root = _exponents(xp, scale, order)
    total = backend.sum((magnitudes / scale) ** power, axes)
    return [scale * total**root, xp.where(dominant == 0, 0, scale), total]


def norm_gradient(backend: Backend, arrays: Sequence[Array], order: float) -> list[Array]:
    """It takes the operand, the residuals, and the norm's gradient."""
    xp, (x, *residuals, gnorm) = backend.xp, arrays
    if order == 1:
        return [xp.sign(x) * gnorm]
    if math.isinf(order):
        marks, ties = residuals
        return [xp.sign(x) * (xp.astype(marks, ties.dtype) * (gnorm / ties))]
    scale, total = residuals  # The scale is zero where the norm is.
    power, root = _exponents(xp, scale, order)
    slopes = x / scale if order == 2 else xp.sign(x) * _powers(xp, xp.abs(x) / scale, power - 1)
    return [xp.where(scale == 0, 0, slopes * total ** (root - 1) * gnorm)]


def _squares(xp: Any, x: Array, scaled: Callable[[Array], Array]) -> Array:
    if not is_complex(xp, x):
        return xp.square(scaled(x))
    return xp.square(scaled(xp.real(x))) + xp.square(scaled(xp.imag(x)))


def _powers(xp: Any, ratios: Array, power: float) -> Array:
    if power > 1:
        return ratios**power
    zero = ratios == 0  # Its slope is infinite. For a negative order the whole norm vanishes.
    return xp.where(zero, 0, xp.where(zero, 1, ratios) ** power)
