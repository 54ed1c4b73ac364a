"""Scales by powers of two, to keep a library's routines from overflow and underflow."""

import math
from typing import Any

from ..arrays import binary_exponent, clipped, largest_part, power_of_two
from ..backend import Backend
from ..types import Array
from .screening import Read

_ORDINARY_NORM = 2.0**60


def is_ordinary(backend: Backend, x: Array, read: Read = "all") -> bool:
    """Say, from one pass, that no matrix needs screening or scaling. It errs towards False."""
    if not backend.can_read(x):
        return False
    least, greatest = backend.norm_bounds(x)
    if read != "all":  # The other triangle may be far larger.
        least, _ = backend.norm_bounds(x.diagonal(0, -2, -1)[..., None])
    return least > 1 / _ORDINARY_NORM and greatest < _ORDINARY_NORM


def range_scale(backend: Backend, x: Array) -> Array | None:
    """Return, for each matrix, the power of two that brings its largest entry into a safe range.

    It scales as little as it can, to spare the small entries. LAPACK guards its own sums of
    squares, so on the CPU the range is wide, and None says that every matrix is inside it.
    """
    if not backend.speculates and is_ordinary(backend, x):
        return None
    xp = backend.xp
    on_host = backend.speculates or backend.can_read(x)
    largest = xp.max(largest_part(xp, x), axis=(-2, -1))
    limit = exponent_limit(xp, x, 0.8 if on_host else 0.15)
    if on_host:
        is_inside = (largest < 2.0**limit) & ((largest > 2.0**-limit) | (largest == 0))
        if not backend.may_hold(~is_inside):
            return None
    return scale_within(xp, largest, limit)


def exponent_limit(xp: Any, x: Array, fraction: float) -> int:
    return int(math.log2(xp.finfo(x.dtype).max) * fraction)


def scale_within(xp: Any, magnitude: Array, limit: int) -> Array:
    """Return the factor that brings a magnitude's binary exponent within this limit of zero."""
    exponent = binary_exponent(xp, magnitude)
    return power_of_two(xp, clipped(xp, exponent, -limit, limit) - exponent)
