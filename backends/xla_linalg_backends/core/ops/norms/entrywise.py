"""Norms of an array's entries, which neither overflow nor drift.

A library that differentiates them gets every derivative that exists, and a subgradient where the
first does not.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...arrays import is_complex, overwrite_marked, power_of_two_below
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...fallback.sums import LONGEST_RUNNING_SUM
from ...operation import Composite, Output
from ...shapes import MATRIX
from ...types import Array, Axes, Outcome
from ..algebra import Algebra

# For these the sum is a polynomial in the parts, whose derivatives at zero `abs` would lose.
_EVEN_ORDERS = (2, 4, 6, 8)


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
    if backend.records:
        return _as_one_step(backend, x, axes, order)
    if order == 2 and backend.can_read(x) and 0 not in x.shape:
        return _unscaled_first(backend, x, axes)
    return _power_norm(backend, x, axes, order)[0]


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
        norm = xp.sqrt(backend.sum(_squares(xp, x), axes))
    least, (low, high) = _least_unscaled(xp.finfo, norm.dtype), backend.bounds(norm)
    if least < low <= high < math.inf:
        return norm
    doubtful = xp.squeeze(~(norm > least) | (norm == math.inf), axis=axes)
    last = tuple(range(-len(axes), 0))
    vectors, norm = xp.moveaxis(x, axes, last), xp.moveaxis(norm, axes, last)
    (norm,) = overwrite_marked(
        xp, doubtful, [norm], lambda select: _power_norm(backend, select(vectors), last, 2)[:1]
    )
    return xp.moveaxis(norm, last, axes)


def _power_norm(backend: Backend, x: Array, axes: Axes, order: float) -> list[Array]:
    """Scale, sum the powers and scale back. Also return the dominant entry and that sum."""
    xp, magnitudes = backend.xp, backend.xp.abs(x)
    dominant = _dominant(xp, magnitudes, axes, order)
    scale = _scale(xp, dominant, order)
    power, root = _exponents(xp, scale, order)
    total = backend.sum(_powers(xp, magnitudes, scale, power), axes)
    if abs(root) > 1:  # The power alone may be out of range where the norm is not.
        half = total ** (root / 2)
        return [scale * half * half, dominant, total]
    return [scale * total**root, dominant, total]


def _scale(xp: Any, dominant: Array, order: float) -> Array:
    if order == 2:  # A power of two is exact, but would not keep a high power from overflowing.
        return power_of_two_below(xp, dominant)
    return xp.where(xp.isfinite(dominant) & (dominant > 0), dominant, 1)


def _exponents(xp: Any, like: Array, order: float) -> list[float]:
    """torch refuses an exponent beyond the dtype's range, whose edge gives the same powers."""
    edge = float(xp.finfo(like.dtype).max)
    return [max(-edge, min(edge, exponent)) for exponent in (order, 1 / order)]


def _powers(xp: Any, magnitudes: Array, scale: Array, power: float) -> Array:
    if abs(power) < 1:  # A ratio may be out of range where such a power of it is not.
        return (xp.sqrt(magnitudes) / xp.sqrt(scale)) ** (2 * power)
    return (magnitudes / scale) ** power


def _squares(xp: Any, x: Array) -> Array:
    return xp.square(xp.real(x)) + xp.square(xp.imag(x)) if is_complex(xp, x) else xp.square(x)


# Derivatives. A gradient that went back through the steps above would be multiplied by the scale
# and then divided by it, and on the way overflow or lose digits.


def _as_one_step(backend: Backend, x: Array, axes: Axes, order: float) -> Array:
    xp, axes, count = backend.xp, tuple(axis % x.ndim for axis in axes), len(axes)
    kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    x = xp.moveaxis(x, tuple(sorted(axes)), tuple(range(-count, 0)))
    first, *others = x.shape[-count:] if count > 1 else (1, x.shape[-1])
    x = xp.reshape(x, (*x.shape[:-count], first, math.prod(others)))
    return xp.reshape(backend.run(POWER_NORM, x, options=(float(order),))[0][0], kept)


def _of_matrices(backend: Backend, x: Array, order: float) -> Outcome:
    return [y[..., 0, 0] for y in _power_norm(backend, x, (x.ndim - 2, x.ndim - 1), order)], None


def _ratios(xp: Any, x: Array, scale: Array) -> Array:
    """A complex division would overflow in the reciprocal of a subnormal scale."""
    return xp.real(x) / scale + xp.imag(x) / scale * 1j if is_complex(xp, x) else x / scale


def _smooth_powers(xp: Any, x: Array, scale: Array, power: float) -> Array:
    """Return |x / scale| ** power, with every derivative that exists at zero."""
    if power in _EVEN_ORDERS:
        return _squares(xp, _ratios(xp, x, scale)) ** (int(power) // 2)
    if power >= 1:
        return _powers(xp, xp.abs(x), scale, power)
    zero = x == 0  # Its slope is infinite. For a negative order the whole norm vanishes.
    return xp.where(zero, 0, _powers(xp, xp.where(zero, scale, xp.abs(x)), scale, power))


def _slopes(xp: Any, x: Array, dominant: Array, total: Array, order: float) -> Array:
    scale, vanishes = _scale(xp, dominant, order), dominant == 0
    power, root = _exponents(xp, scale, order)
    if order not in _EVEN_ORDERS:
        slopes = xp.sign(x) * _smooth_powers(xp, x, scale, power - 1)
    elif order > 2:
        slopes = _ratios(xp, x, scale) * _smooth_powers(xp, x, scale, power - 2)
    else:
        slopes = _ratios(xp, x, scale)
    return xp.where(vanishes, 0, slopes * xp.where(vanishes, 1, total) ** (root - 1))


def _slopes_at(on: Algebra, at: Point) -> Array:
    xp, x, (order,) = on.xp, at.operands[0], at.options
    assert isinstance(order, float)
    dominant, total = (on.detach(y)[..., None, None] for y in at.results[1:])
    if on.is_watched(x):  # The total may need a derivative. That of the scale cancels.
        scale = _scale(xp, dominant, order)
        terms = _smooth_powers(xp, x, scale, _exponents(xp, scale, order)[0])
        total = xp.sum(terms, axis=(-2, -1), keepdims=True)
    return _slopes(xp, x, dominant, total, order)


def _jvp(on: Algebra, at: Point, dx: Array) -> Derivatives:
    return (on.xp.real(on.xp.sum(on.xp.conj(_slopes_at(on, at)) * dx, axis=(-2, -1))),)


def _vjp(on: Algebra, at: Point, gnorm: Array) -> Derivatives:
    return (_slopes_at(on, at) * gnorm[..., None, None],)


POWER_NORM = Composite(
    "power_norm",
    MATRIX,
    _of_matrices,
    can_fail=False,
    outputs=(Output("", real_of),) * 3,
    derivative=Derivative(_jvp, _vjp, options={"order": float}, saves_operands=(0,), residuals=2),
)


def norm_with_residuals(backend: Backend, x: Array, axes: Axes, order: float) -> list[Array]:
    """Also return the residuals with which its gradient is elementwise."""
    if math.isfinite(order) and order != 1:
        return _power_norm(backend, x, axes, order)
    xp, magnitudes = backend.xp, backend.xp.abs(x)
    if order == 1:
        return [backend.sum(magnitudes, axes)]
    dominant = _dominant(xp, magnitudes, axes, order)
    marks = magnitudes == dominant  # Another kernel's complex modulus may round otherwise.
    return [dominant, marks, xp.astype(xp.sum(marks, axis=axes, keepdims=True), dominant.dtype)]


def norm_gradient(backend: Backend, arrays: Sequence[Array], order: float) -> list[Array]:
    """It takes the operand, the residuals, and the norm's gradient."""
    xp, (x, *residuals, gnorm) = backend.xp, arrays
    if order == 1:
        return [xp.sign(x) * gnorm]
    if math.isinf(order):
        marks, ties = residuals
        return [xp.sign(x) * (xp.astype(marks, ties.dtype) * (gnorm / ties))]
    dominant, total = residuals
    return [_slopes(xp, x, dominant, total, order) * gnorm]
