"""What the pivots of a library's factors say: the determinant, and which of them failed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ..arrays import largest_part, power_of_two_below, times_power_of_two
from ..types import Array

if TYPE_CHECKING:
    from ..backend import Backend

_RUN = 32  # So many mantissas, each below 2 sqrt(2), multiply without overflow in float32.


class Pivots(NamedTuple):
    diagonal: Array  # of U, with ones for a singular matrix
    parity: Array  # of the row exchanges: 1 or -1
    singular: Array


def pivots_of(backend: Backend, lu: Array, exchanges: Array) -> Pivots:
    """Read the results of LAPACK's getrf."""
    xp = backend.xp
    unmoved = xp.arange(1, lu.shape[-1] + 1, device=lu.device)
    odd = xp.sum(exchanges != unmoved, axis=-1) % 2
    diagonal = xp.diagonal(lu, 0, -2, -1)
    singular = xp.any(diagonal == 0, axis=-1)
    diagonal = xp.where(singular[..., None], 1, diagonal)
    return Pivots(diagonal, xp.astype(1 - 2 * odd, lu.real.dtype), singular)


def slogdet(backend: Backend, pivots: Pivots) -> tuple[Array, Array]:
    xp = backend.xp
    mantissa, exponent = _product(backend, pivots)
    modulus = xp.abs(mantissa)
    return (
        xp.where(pivots.singular, 0, mantissa / modulus),
        xp.where(pivots.singular, -math.inf, xp.log(modulus) + exponent * math.log(2)),
    )


def det(backend: Backend, pivots: Pivots) -> tuple[Array]:
    xp = backend.xp
    mantissa, exponent = _product(backend, pivots)
    return (xp.where(pivots.singular, 0, times_power_of_two(xp, mantissa, exponent)),)


def _product(backend: Backend, pivots: Pivots) -> tuple[Array, Array]:
    """Return the determinant as a mantissa and a binary exponent, so that nothing overflows."""
    xp = backend.xp
    factors, exponent = pivots.diagonal, 0
    while True:
        largest = largest_part(xp, factors)
        sizes = power_of_two_below(xp, largest.clip(xp.finfo(factors.dtype).tiny, None))
        exponent = exponent + xp.sum(xp.frexp(sizes)[1] - 1, axis=-1)
        factors = factors * (1 / sizes)
        if factors.shape[-1] == 1:
            return factors[..., 0] * pivots.parity, xp.astype(exponent, pivots.parity.dtype)
        *batch, count = factors.shape
        ones = xp.ones((*batch, -count % _RUN), dtype=factors.dtype, device=factors.device)
        runs = xp.reshape(xp.concat([factors, ones], axis=-1), (*batch, -(-count // _RUN), _RUN))
        factors = runs.prod(-1)


def first_zero(backend: Backend, triangular: Array) -> Array:
    """Return the 1-based place of the first zero on the diagonal, or 0."""
    return _first(backend, backend.xp.diagonal(triangular, 0, -2, -1) == 0)


def cholesky_codes(backend: Backend, factor: Array, info: Array) -> Array:
    """Complete LAPACK's `info`: some potrf let through a pivot that is zero or has become NaN."""
    xp = backend.xp
    positive = xp.diagonal(factor, 0, -2, -1).real > 0
    if backend.can_read(factor) and positive.all():
        return info
    return xp.where(info == 0, _first(backend, ~positive), info)


def _first(backend: Backend, marked: Array) -> Array:
    xp = backend.xp
    place = xp.argmax(xp.astype(marked, xp.int8), axis=-1) + 1
    return xp.astype(place * xp.any(marked, axis=-1), xp.int32)
