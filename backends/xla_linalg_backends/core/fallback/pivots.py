"""What the pivots of LAPACK's factors say: the determinant, and which of them failed."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from ..arrays import (
    binary_exponent,
    clipped,
    device_of,
    largest_part,
    power_of_two,
    times_power_of_two,
)
from ..backend import Backend
from ..types import Array

_RUN = 32  # This many mantissas, each below 4 sqrt(2), multiply without overflow in float32.


def slogdet(xp: Any, lu: Array, exchanges: Array) -> tuple[Array, Array]:
    mantissa, exponent, singular = split_determinant(xp, lu, exchanges)
    modulus = xp.abs(mantissa)
    return (
        xp.where(singular, 0, mantissa / modulus),
        xp.where(singular, -math.inf, xp.log(modulus) + exponent * math.log(2)),
    )


def det(xp: Any, lu: Array, exchanges: Array) -> tuple[Array]:
    mantissa, exponent, singular = split_determinant(xp, lu, exchanges)
    return (xp.where(singular, 0, times_power_of_two(xp, mantissa, exponent)),)


@cache
def least_safe(finfo: Callable[[Any], Any], dtype: Any) -> float:
    limits = finfo(dtype)
    return float(limits.smallest_normal / limits.eps)


def split_determinant(xp: Any, lu: Array, exchanges: Array) -> tuple[Array, Array, Array]:
    """Return a mantissa and a binary exponent, so that nothing overflows, and whether it is 0."""
    unmoved = xp.arange(1, lu.shape[-1] + 1, dtype=exchanges.dtype, device=device_of(lu))
    odd = xp.sum(xp.astype(exchanges != unmoved, xp.int32), axis=-1) % 2 == 1
    factors, exponent = xp.linalg.diagonal(lu), 0
    singular = xp.any(factors == 0, axis=-1)
    factors = xp.where(singular[..., None], 1, factors)
    widest = math.frexp(xp.finfo(lu.dtype).max)[1] - 2
    while True:
        shifts = clipped(xp, binary_exponent(xp, largest_part(xp, factors)), -widest, widest)
        exponent = exponent + xp.sum(shifts, axis=-1)
        factors = factors * power_of_two(xp, -shifts)
        *batch, count = factors.shape
        if count == 1:
            return xp.where(odd, -factors[..., 0], factors[..., 0]), exponent, singular
        ones = xp.ones((*batch, -count % _RUN), dtype=lu.dtype, device=device_of(lu))
        runs = xp.reshape(xp.concat([factors, ones], axis=-1), (*batch, -(-count // _RUN), _RUN))
        factors = xp.prod(runs, axis=-1)


def first_zero(xp: Any, triangular: Array) -> Array:
    """Return the 1-based index of the first zero on the diagonal, or 0."""
    return first_marked(xp, xp.linalg.diagonal(triangular) == 0)


def cholesky_codes(backend: Backend, factor: Array, info: Array) -> Array:
    """Complete LAPACK's `info`: some potrf let through a pivot that is zero or has become NaN."""
    xp = backend.xp
    if backend.can_read(factor) and backend.bounds(factor.diagonal(0, -2, -1).real)[0] > 0:
        return info
    positive = xp.real(xp.linalg.diagonal(factor)) > 0
    return xp.where(info == 0, first_marked(xp, ~positive), info)


def first_marked(xp: Any, marked: Array) -> Array:
    place = xp.argmax(xp.astype(marked, xp.int8), axis=-1) + 1
    return xp.astype(xp.where(xp.any(marked, axis=-1), place, 0), xp.int32)
