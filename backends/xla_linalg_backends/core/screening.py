"""Keeps from the library's routines the input on which they hang, crash, overflow or lose a NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .arrays import identity_like, is_complex, largest_part, power_of_two_below, scaled
from .errors import not_converged, not_finite
from .types import Array, Outcome

if TYPE_CHECKING:
    from .backend import Backend

Routine = Callable[[Array], Outcome]
LuFactor = Callable[[Array], tuple[Array, Array]]
Read = Literal["all", "lower", "upper", "below", "above"]  # the last two omit the diagonal

_TRIANGLES = {
    "lower": ("tril", 0),
    "upper": ("triu", 0),
    "below": ("tril", -1),
    "above": ("triu", 1),
}
_ORDINARY_NORM = 2.0**60
_CHUNK_BYTES = 2**25  # Screening and the library together make up to eight copies of a chunk.


def screened(backend: Backend, routine: Routine, x: Array, read: Read = "all") -> Outcome:
    """Run a routine with the identity in place of each matrix whose read part is not finite."""
    xp = backend.xp
    if backend.can_read(x) and backend.norm_bounds(x)[1] < math.inf:
        return routine(x)
    finite = xp.isfinite(x)
    if read != "all":
        triangle, offset = _TRIANGLES[read]
        passed = ~xp.any(getattr(xp, triangle)(~finite, k=offset), axis=(-2, -1))
        kept = finite & passed[..., None, None]
    else:
        passed = xp.all(finite, axis=(-2, -1))
        kept = passed[..., None, None]
    outputs, codes = routine(xp.where(kept, x, identity_like(xp, x)))
    screen_codes = xp.astype(~passed, xp.int32) * not_finite(x.shape[-1])
    return outputs, screen_codes if codes is None else screen_codes + codes


def is_ordinary(backend: Backend, x: Array, read: Read = "all") -> bool:
    """Say, from one pass, that no matrix needs screening or scaling. False only means: look."""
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
    limit = _share_of_range(xp, x, 0.8 if on_host else 0.15)
    if on_host and ((largest < limit) & ((largest > 1 / limit) | (largest == 0))).all():
        return None
    return _scale_within(xp, largest, limit)


def guarded_lu(
    backend: Backend, fast: LuFactor, careful: LuFactor, x: Array
) -> tuple[Array, Array]:
    """Call a GPU library's LU, and a slower one if that overflows. It waits for the device.

    cuBLAS multiplies by a pivot's reciprocal, which a matrix of low rank can make infinite, and
    squares a complex pivot unscaled. Scaling a column by a power of two changes no rounding.
    """
    xp = backend.xp
    if is_complex(xp, x):
        largest = xp.max(largest_part(xp, x), axis=-2, keepdims=True)
        scale = _scale_within(xp, largest, _share_of_range(xp, x, 0.05))
        lu, pivots = fast(x * scale)
        lu = xp.tril(lu, k=-1) + scaled(xp, xp.triu(lu), 1 / scale)
    else:
        lu, pivots = fast(x)
    steps = xp.arange(pivots.shape[-1], device=x.device)
    sound = xp.all(xp.isfinite(lu)) & xp.all((pivots > steps) & (pivots <= x.shape[-2]))
    return (lu, pivots) if sound else careful(x)


def _share_of_range(xp: Any, x: Array, share: float) -> float:
    return 2.0 ** int(math.log2(xp.finfo(x.dtype).max) * share)


def _scale_within(xp: Any, magnitude: Array, limit: float) -> Array:
    size = power_of_two_below(xp, magnitude)
    # The upper bound keeps the factor finite for subnormal numbers. `xp.clip` would sync on CuPy.
    return (size.clip(1 / limit, limit) / size).clip(None, 0.5 / xp.finfo(size.dtype).tiny)


def in_chunks(backend: Backend, name: str, routine: Routine, x: Array) -> Outcome:
    """Run a routine over a batch, in parts small enough to bound its scratch memory."""
    batch = tuple(x.shape[:-2])
    count = math.prod(batch)
    matrix_bytes = x.shape[-2] * x.shape[-1] * x.itemsize
    limit = max(1, _CHUNK_BYTES // matrix_bytes, count // 4)
    limit = min(limit, backend.routines.batch_limit(name, x) or limit)
    if count <= limit:
        return routine(x)
    return _split(backend, routine, x, limit)


def isolated(backend: Backend, routine: Routine, x: Array) -> Outcome:
    """Run a routine that raises if any matrix does not converge, and fail those matrices alone."""
    xp = backend.xp
    try:
        return routine(x)
    except backend.routines.convergence_error:
        batch = x.shape[:-2]
    count = math.prod(batch)
    if count > 1:
        return _split(backend, lambda half: isolated(backend, routine, half), x, (count + 1) // 2)
    stand_ins, _ = routine(xp.zeros_like(x) + identity_like(xp, x))
    return stand_ins, xp.full(batch, not_converged(x.shape[-1]), dtype=xp.int32, device=x.device)


def _split(backend: Backend, routine: Routine, x: Array, step: int) -> Outcome:
    xp = backend.xp
    batch = x.shape[:-2]
    flat = xp.reshape(x, (-1, *x.shape[-2:]))
    outcomes = [routine(flat[start : start + step]) for start in range(0, len(flat), step)]

    def joined(parts: Sequence[Array]) -> Array:
        return xp.reshape(xp.concat(parts), (*batch, *parts[0].shape[1:]))

    outputs = [joined(parts) for parts in zip(*(outputs for outputs, _ in outcomes), strict=True)]
    if all(codes is None for _, codes in outcomes):
        return outputs, None
    all_codes = [
        xp.zeros(len(ys[0]), dtype=xp.int32, device=x.device) if codes is None else codes
        for ys, codes in outcomes
    ]
    return outputs, joined(all_codes)
