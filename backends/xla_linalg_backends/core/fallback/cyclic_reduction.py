"""The solve of kernels/in_memory/cyclic_reduction.hpp in the standard's functions.

A table has the shape (..., pairs, equations, columns). Its columns are the coefficients of the
unknowns to the left and to the right, two of each, and then the right-hand sides.
"""

from typing import Any

from ..arrays import device_of, taxicab
from ..backend import Backend
from ..errors import not_finite
from ..types import Array, Outcome


def _table(xp: Any, bands: list[Array], b: Array) -> Array:
    """An odd system gets the equation x_n = 0, at the scale of its last."""
    (*batch, n, k), (diagonal, below, above) = b.shape, bands
    zero = xp.zeros((*batch, 1), dtype=b.dtype, device=device_of(b))
    padded = [zero, below], [diagonal], [above, zero]
    rows = xp.concat([*(xp.concat(band, axis=-1)[..., None] for band in padded), b], axis=-1)
    if n % 2:
        left, own = rows[..., -1, :1], rows[..., -1, 1:2]
        larger = xp.where(taxicab(xp, left) > taxicab(xp, own), left, own)
        last = xp.concat([zero, larger, *[zero] * (k + 1)], axis=-1)
        rows = xp.concat([rows, last[..., None, :]], axis=-2)
    even, odd = rows[..., ::2, :], rows[..., 1::2, :]
    gap = xp.zeros_like(even[..., :1])
    even, odd = (
        xp.concat([even[..., :3], gap, even[..., 3:]], axis=-1),
        xp.concat([gap, odd], axis=-1),
    )
    return xp.stack([even, odd], axis=-2)


def _eliminated(xp: Any, rows: Array) -> tuple[list[Array], Array]:
    """Eliminate two columns. Return the rows of their pivots, and the rest of the others."""
    pivots = []
    for _ in range(2):
        chosen = xp.argmax(taxicab(xp, rows[..., :1]), axis=-2, keepdims=True)
        pivots.append(pivot := xp.take_along_axis(rows, chosen, axis=-2))
        others = xp.arange(1, rows.shape[-2], device=device_of(rows))[:, None]
        rows = xp.where(others == chosen, rows[..., :1, :], rows[..., 1:, :])
        rows = rows[..., 1:] - rows[..., :1] / pivot[..., :1] * pivot[..., 1:]
    return pivots, rows


def _substituted(xp: Any, pivots: list[Array], known: Array) -> Array:
    """Solve the pivots' rows, given the unknowns of their other columns."""
    for row in reversed(pivots):
        end = 1 + known.shape[-2]
        rest = row[..., end:] - xp.sum(row[..., 1:end].mT * known, axis=-2, keepdims=True)
        known = xp.concat([rest / row[..., :1], known], axis=-2)
    return known[..., :2, :]


def _reduced(xp: Any, table: Array, pivots: list[Array]) -> Array:
    """Return the unknowns before each pair and after the last. Each level adds to `pivots`."""
    *batch, count, _, width = table.shape
    if count == 1:
        rows, _ = _eliminated(xp, xp.concat([table[..., 1:3], table[..., 4:]], axis=-1))
        pivots.append(xp.concat([row[..., 0, 0] for row in rows], axis=-1))
        ends = _substituted(xp, rows, table[..., :0, 4:])
        zero = xp.zeros_like(ends[..., :1, :])
        return xp.reshape(xp.concat([zero, ends, zero], axis=-2), (*batch, 2, 2, width - 4))
    half = count // 2
    first, second = table[..., : 2 * half : 2, :, :], table[..., 1::2, :, :]
    gap = xp.zeros_like(first[..., :2])
    first = xp.concat([first[..., 2:4], first[..., :2], gap, first[..., 4:]], axis=-1)
    second = xp.concat([second[..., :2], gap, second[..., 2:]], axis=-1)
    rows, merged = _eliminated(xp, xp.concat([first, second], axis=-2))
    pivots.append(xp.concat([row[..., 0, 0] for row in rows], axis=-1))
    y = _reduced(xp, xp.concat([merged, table[..., 2 * half :, :, :]], axis=-3), pivots)
    before, after = y[..., :half, :, :], y[..., 1 : half + 1, :, :]
    between = _substituted(xp, rows, xp.concat([before, after], axis=-2))
    both = xp.reshape(xp.stack([before, between], axis=-3), (*batch, 2 * half, 2, width - 4))
    return xp.concat([both, y[..., half:, :, :]], axis=-3)


def _meets_zero(xp: Any, diagonal: Array, below: Array, above: Array) -> Array:
    """Say whether LAPACK's gtsv, which eliminates the columns in turn, meets a zero pivot."""
    zero = xp.zeros_like(diagonal[..., :1])
    above = xp.concat([above, zero], axis=-1)
    rows = xp.stack([below, diagonal[..., 1:], above[..., 1:]], axis=-1)
    row, met = xp.concat([diagonal[..., :1], above[..., :1], zero], axis=-1), zero != 0
    for i in range(below.shape[-1]):
        other = rows[..., i, :]
        swaps = taxicab(xp, other[..., :1]) > taxicab(xp, row[..., :1])
        top, bottom = xp.where(swaps, other, row), xp.where(swaps, row, other)
        met = met | (top[..., :1] == 0)
        rest = bottom[..., 1:] - bottom[..., :1] / top[..., :1] * top[..., 1:]
        row = xp.concat([rest, zero], axis=-1)
    return (met | (row[..., :1] == 0))[..., 0]


def _is_dominant(xp: Any, diagonal: Array, below: Array, above: Array) -> Array:
    """Mark a matrix that its diagonal shows to be regular (Taussky)."""
    zero = xp.zeros_like(xp.abs(diagonal[..., :1]))
    left, right = xp.abs(below), xp.abs(above)
    margins = xp.abs(diagonal) - (
        xp.concat([zero, left], axis=-1) + xp.concat([right, zero], axis=-1)
    )
    is_chain = xp.all((left > 0) & (right > 0), axis=-1) & xp.all(margins >= 0, axis=-1)
    return xp.all(margins > 0, axis=-1) | (is_chain & xp.any(margins > 0, axis=-1))


def solve(backend: Backend, diagonal: Array, below: Array, above: Array, b: Array) -> Outcome:
    xp, (n, k), pivots = backend.xp, b.shape[-2:], list[Array]()
    batch = xp.broadcast_shapes(b.shape[:-2], *(x.shape[:-1] for x in (diagonal, below, above)))
    bands = [xp.broadcast_to(x, (*batch, x.shape[-1])) for x in (diagonal, below, above)]
    y = _reduced(xp, _table(xp, bands, xp.broadcast_to(b, (*batch, n, k))), pivots)
    x = xp.reshape(y, (*batch, 2 * y.shape[-3], k))[..., 1 : n + 1, :]
    least = [xp.min(taxicab(xp, level), axis=-1, keepdims=True) for level in pivots]
    entries, sizes = xp.concat(bands, axis=-1), xp.concat(least, axis=-1)
    is_singular, precision = xp.any(xp.concat(pivots, axis=-1) == 0, axis=-1), xp.finfo(sizes.dtype)
    # A pivot has the errors of all the rows that it comes from. See `PivotCheck`.
    rows = [min(4 << k, 2**16 if precision.bits == 32 else 2 * n) for k in range(len(pivots))]
    noise = xp.asarray(rows, dtype=sizes.dtype, device=device_of(sizes)) * float(precision.eps)
    is_doubtful = sizes <= xp.max(taxicab(xp, entries), axis=-1, keepdims=True) * noise
    if not backend.is_lazy and xp.any(is_doubtful):
        is_doubtful = xp.any(is_doubtful, axis=-1) & ~_is_dominant(xp, *bands)
        if xp.any(is_doubtful):
            is_singular = is_singular | _meets_zero(xp, *bands) & is_doubtful
    is_finite = xp.all(xp.isfinite(entries), axis=-1)
    return (x,), xp.where(is_finite, xp.astype(is_singular, xp.int32), not_finite(n))
