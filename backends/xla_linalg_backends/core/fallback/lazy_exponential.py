"""The matrix exponential, for lazy arrays, whose library may differentiate each step.

No value may be read, so every matrix goes through a fixed number of squarings, and each must be
cheap to compile. In place of the steps of exponential/diagonal.hpp, a diagonal entry is
stored without its 1 for as long as it stays near 1.
"""

from typing import Any

from ..arrays import at_least
from ..backend import Backend
from ..errors import not_converged, not_finite
from ..plan.runners import nan_where_failed
from ..types import Array, Outcome
from .scaling_and_squaring import DRIFT, ScalingAndSquaring

_MOST_SQUARINGS = {32: 32, 64: 64}  # by the bits of a real number


def matrix_exp(backend: Backend, x: Array) -> Outcome:
    steps = ScalingAndSquaring(backend, x)
    xp, identity = steps.xp, steps.identity
    (y, diagonals), squarings = steps.start(x)
    most = _MOST_SQUARINGS[xp.finfo(x.dtype).bits]
    codes = xp.astype(xp.isnan(squarings), xp.int32) * not_finite(x.shape[-1])
    codes = xp.where(squarings > most, not_converged(x.shape[-1]), codes)
    squarings = squarings[..., None, None]
    # The exponential is y + ones, where `ones` is a diagonal of ones and zeros.
    y = xp.where(identity != 0, diagonals[..., 1, :, None], y)
    ones = xp.broadcast_to(identity, y.shape)
    for step in range(most):
        far = xp.where(xp.abs(y) < 0.5, 0, ones)
        y, ones = y + far, ones - far
        unfinished = xp.where(squarings > step, y, 0)  # An overflow would spoil the gradient.
        # (y + ones)^2 - ones, as one product.
        left = xp.concat([unfinished + ones, unfinished], axis=-1)
        square = steps.product(left, xp.concat([unfinished, ones], axis=-2))
        y = xp.where(squarings > step, square, y)
    y = _with_exact_diagonal(xp, x, y + ones, identity != 0)
    return (nan_where_failed(backend, y, codes),), codes


def _with_exact_diagonal(xp: Any, x: Array, y: Array, on_diagonal: Array) -> Array:
    """Where no path leads back to a row, as in a triangle, its entry is a scalar's exponential."""
    limits = xp.finfo(x.dtype)
    linked = xp.any(~on_diagonal & (y != 0) & (y.mT != 0), axis=-1, keepdims=True)
    isolated = on_diagonal & ~linked & xp.isfinite(y)
    exponent, rounded = xp.where(isolated, x, 0), xp.where(isolated, y, 1)
    error, rounding = xp.exp(exponent) - rounded, xp.abs(rounded) * float(limits.eps)
    # The comparison rules out paths that cancel or underflow.
    error = xp.where(xp.abs(error) < rounding * DRIFT * (1 + xp.abs(exponent)), error, 0)
    # Rounding drops the derivative of the correction, which holds only while the zeros stay zero.
    unit = 2.0 ** xp.floor(xp.log2(at_least(xp, rounding / 4, float(limits.smallest_normal))))
    return y + xp.round(error / unit) * unit
