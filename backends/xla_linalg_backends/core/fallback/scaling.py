"""Scales by powers of two, to keep a library's routines from overflow and underflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..arrays import (
    binary_exponent,
    clipped,
    device_of,
    is_complex,
    largest_part,
    power_of_two,
    scaled,
)
from ..types import Array
from .screening import Read

if TYPE_CHECKING:
    from ..backend import Backend

LuFactor = Callable[[Array], Sequence[Array]]

_ORDINARY_NORM = 2.0**60
_DOUBTFUL_ROUNDINGS = 32  # A pivot below this many eps of its terms may be rounding error.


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
    if is_ordinary(backend, x):
        return None
    xp = backend.xp
    on_host = backend.can_read(x)
    largest = xp.max(largest_part(xp, x), axis=(-2, -1))
    limit = _exponent_limit(xp, x, 0.8 if on_host else 0.15)
    if on_host and xp.all((largest < 2.0**limit) & ((largest > 2.0**-limit) | (largest == 0))):
        return None
    return _scale_within(xp, largest, limit)


def guarded_lu(backend: Backend, fast: LuFactor, safe: LuFactor, x: Array) -> Sequence[Array]:
    """Call a library's LU, and a slower one where that fails. It waits for the device.

    cuBLAS multiplies by a pivot's reciprocal, which a matrix of low rank can make infinite, and
    squares a complex pivot unscaled. Scaling a column by a power of two changes no rounding. Its
    fused multiply-adds can also leave a singular matrix a residue for a pivot.
    """
    xp = backend.xp
    if is_complex(xp, x):
        largest = xp.max(largest_part(xp, x), axis=-2, keepdims=True)
        scale = _scale_within(xp, largest, _exponent_limit(xp, x, 0.05))
        lu, pivots = fast(x * scale)
        lu = xp.tril(lu, k=-1) + scaled(xp, xp.triu(lu), 1 / scale)
    else:
        lu, pivots = fast(x)
    steps = xp.arange(pivots.shape[-1], device=device_of(x))
    valid = xp.all(xp.isfinite(lu)) & xp.all((pivots > steps) & (pivots <= x.shape[-2]))
    if not valid:
        return safe(x)
    doubtful = _has_doubtful_pivot(xp, lu)
    if not xp.any(doubtful):
        return lu, pivots
    if x.ndim == 2:
        return safe(x)
    lu[doubtful], pivots[doubtful] = safe(x[doubtful])
    return lu, pivots


def _has_doubtful_pivot(xp: Any, lu: Array) -> Array:
    """Compare each pivot with the products that were subtracted to give it."""
    steps = min(lu.shape[-2:])
    sizes = xp.abs(lu[..., :steps, :steps])
    subtracted = xp.sum(xp.tril(sizes, k=-1) * sizes.mT, axis=-1)
    pivots = xp.linalg.diagonal(sizes)
    small = pivots < subtracted * (_DOUBTFUL_ROUNDINGS * float(xp.finfo(sizes.dtype).eps))
    return xp.any(small & (pivots > 0), axis=-1)


def _exponent_limit(xp: Any, x: Array, fraction: float) -> int:
    return int(math.log2(xp.finfo(x.dtype).max) * fraction)


def _scale_within(xp: Any, magnitude: Array, limit: int) -> Array:
    """Return the factor that brings a magnitude's binary exponent within this limit of zero."""
    exponent = binary_exponent(xp, magnitude)
    return power_of_two(xp, clipped(xp, exponent, -limit, limit) - exponent)
