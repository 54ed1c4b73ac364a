"""Checks the result of a library's LU, which can overflow or miss a singular matrix."""

from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import device_of, is_complex, largest_part, scaled
from ..backend import Backend
from ..types import Array
from .scaling import exponent_limit, scale_within

LuFactor = Callable[[Array], Sequence[Array]]
_DOUBTFUL_ROUNDINGS = 32  # A pivot below this many eps of its terms may be rounding error.


def guarded_lu(backend: Backend, fast: LuFactor, safe: LuFactor, x: Array) -> Sequence[Array]:
    """Call a library's LU, and a slower one where that fails. It waits for the device.

    cuBLAS multiplies by a pivot's reciprocal, which a matrix of low rank can make infinite, and
    squares a complex pivot unscaled. Scaling a column by a power of two changes no rounding. Its
    fused multiply-adds can also leave a singular matrix a residue for a pivot.
    """
    xp = backend.xp
    if is_complex(xp, x):
        largest = xp.max(largest_part(xp, x), axis=-2, keepdims=True)
        scale = scale_within(xp, largest, exponent_limit(xp, x, 0.05))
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
