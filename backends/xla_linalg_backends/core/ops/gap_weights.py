"""Decides which terms of a gradient to divide by the gap between two close values.

Each pair of eigenvalues, or of singular values, gives the gradient a term numerator / gap. Between
close values it is:
- zero, if the loss does not care how their two vectors turn. The numerator is then all rounding.
- what it seems, if the numerator and the gap both keep some digits.
- unknown otherwise, as for V f(W) V^H at a repeated value, where it is 0 / 0.
So we estimate the errors of keeping and of dropping each such term, and take the smaller. A matrix
fails if these errors are not small beside its gradient.

The columns of a table of pairs stand for the values w, and its rows for as many of (w, -w, 0) as it
has room for: the SVD's terms divide by the sums of its values too, and by the values alone.

kernels/thread_warp/gaps/weights.hpp does the same in one launch.
"""

import math
from dataclasses import replace
from typing import Any

from ..arrays import device_of, is_complex
from ..backend import Backend
from ..dtypes import real_of
from ..operation import Composite, Output, Primitive, only_as_kernel
from ..plan.runners import nan_where_failed
from ..shapes import Cores
from ..types import Array, Outcome

# In sqrt(n) eps of the largest value. Over a wider gap, a term keeps about two digits or more.
_CLOSE = 64
# In eps of the sum of two values' scales. Rounding may have made a gap that is no wider.
_RESOLUTION = 8
# Over a resolved gap, an error is the problem's own, and must be this large to fail a matrix.
_RESOLVED_TOLERANCE = 1 / 8

UNKNOWN = (
    "has values that are equal to within rounding, so that this derivative cannot be known from "
    "their vectors. Write V f(w) V^H as funmh(x, f), and U @ Vh as polar(x)."
)


def largest(x: Array) -> Array:
    """Return each matrix's greatest entry, with both axes kept."""
    return x.amax((-2, -1), True) if 0 not in x.shape[-2:] else x.sum((-2, -1), True)


def taxicab(x: Array) -> Array:
    """Return |re| + |im|, which is much quicker to find than the modulus."""
    x = x.conj() if x.is_conj() else x  # vmap cannot take the imaginary part of such a view.
    return x.real.abs() + x.imag.abs() if x.is_complex() else x.abs()


def of_rows(xp: Any, x: Array, rows: int, sign: int = -1) -> Array:
    """Spread a quantity of each value over the rows of a table, as a column."""
    if rows > x.shape[-1]:
        x = xp.cat([x, sign * x, xp.zeros_like(x[..., :1])], -1).narrow(-1, 0, rows)
    return x[..., None]


def gaps_of(xp: Any, values: Array, rows: int) -> Array:
    return values[..., None, :] - of_rows(xp, values, rows)


def without_term(xp: Any, table: Array) -> Array:
    """Mark each value with itself. A real pair of singular vectors has no phase to turn either."""
    rows, n = table.shape[-2:]
    offsets = xp.arange(rows, device=device_of(table))[:, None] - xp.arange(
        n, device=device_of(table)
    )
    own = offsets == 0
    return own if rows == n or is_complex(xp, table) else own | (offsets == n)


def is_close(xp: Any, widths: Array, extent: Array) -> Array:
    """`extent` has an entry for each value, of which the largest counts."""
    limits = xp.finfo(widths.dtype)
    reach = largest(extent[..., None, :]) * (_CLOSE * math.sqrt(extent.shape[-1]) * limits.eps)
    return widths <= reach.clip(limits.tiny)


def close_pairs(xp: Any, values: Array, extent: Array, table: Array) -> Array:
    """Give a mark to each matrix whose table has a close pair. Real values must be sorted."""
    rows, n = table.shape[-2:]
    if values.is_complex():
        return is_close(xp, taxicab(gaps_of(xp, values, n)) / 2, extent) & ~without_term(xp, table)
    widths = values.diff() if rows == n else xp.cat([values.diff(), values], -1)
    return is_close(xp, widths.abs()[..., None, :], extent)


def inverse_gaps(xp: Any, values: Array, left_out: Array) -> Array:
    gaps = gaps_of(xp, values, left_out.shape[-2])
    if values.is_complex():
        return xp.where(left_out, 0, 1 / xp.where(left_out, 1, gaps))
    return xp.where(left_out, math.inf, gaps).reciprocal()


def is_unresolved(xp: Any, widths: Array, scale_sums: Array) -> Array:
    limits = xp.finfo(widths.dtype)
    return widths <= (scale_sums * (_RESOLUTION * limits.eps)).clip(limits.tiny)


def sums_of(xp: Any, x: Array, rows: int) -> Array:
    return x[..., None, :] + of_rows(xp, x, rows, 1)


def _weights(backend: Backend, numerators: Array, *others: Any) -> Outcome:
    """Where looking is free, only the matrices that have a close pair are judged."""
    xp, operands, flags = backend.xp, others[:-2], others[-2:]
    _, values, _, scales, _ = operands
    batch = numerators.shape[:-2]
    ranks = 2, 1, 1, 1, 2
    alike = all(x.shape[:-rank] == batch for x, rank in zip(operands, ranks, strict=True))
    if not (batch and alike and backend.can_read(values)):
        return _judged(backend, numerators, *others)
    extent = xp.maximum(taxicab(values), scales)
    chosen = close_pairs(xp, values, extent, numerators).any((-2, -1)).nonzero(as_tuple=True)
    weights = inverse_gaps(xp, values, without_term(xp, numerators))
    codes = xp.zeros(batch, dtype=xp.int32, device=device_of(values))
    few = [x[chosen] for x in (numerators, *operands)]
    (weights[chosen],), codes[chosen] = _judged(backend, *few, *flags)
    return (weights,), codes


def _judged(
    backend: Backend,
    numerators: Array,
    turns: Array,
    values: Array,
    gvalues: Array,
    scales: Array,
    sizes: Array,
    uses_values: bool,
    uses_vectors: bool,
) -> tuple[tuple[Array], Array]:
    xp, (rows, n) = backend.xp, numerators.shape[-2:]
    limits = xp.finfo(scales.dtype)
    eps, cancelled, tolerance = limits.eps, 2 * limits.eps ** (2 / 3), 2 * limits.eps**0.25
    gaps, own = gaps_of(xp, values, rows), without_term(xp, numerators)
    widths, amounts, scale_sums = gaps.abs(), numerators.abs(), sums_of(xp, scales, rows)
    close = is_close(xp, widths, xp.maximum(values.abs(), scales)) & ~own
    equal, unresolved = widths <= limits.tiny, is_unresolved(xp, widths, scale_sums)

    size, whole = sizes + sizes.mT, largest(sizes)
    mixing = (turns + turns.mH).abs()
    if rows > n:
        size = xp.cat([size, size, size.diagonal(0, -2, -1)[..., None, :]], -2)[..., :rows, :]
        mixing = xp.cat([mixing, xp.zeros_like(size[..., n:, :])], -2)
    noise = xp.where(unresolved, size * cancelled + whole * (8 * eps), size * (2 * eps))

    # For a loss of V f(W) V^H whose gradient in the basis V is G, the term is f' G[i, j]. The
    # values' gradients are f' G[i, i], the turns' diagonal 2 f G[i, i], and the mixing 4 f G[i, j].
    slopes, slope = sums_of(xp, gvalues.abs(), rows), largest(gvalues.abs()[..., None, :])
    missing = gaps_of(xp, gvalues, rows).abs()
    if uses_values:
        levels = turns.diagonal(0, -2, -1)
        spread = gaps_of(xp, levels, rows).abs() + eps * sums_of(xp, levels.abs(), rows)
        ratio = xp.where(spread > 0, (missing + eps * slopes) / (2 * spread), math.inf)
        missing = xp.where(mixing > noise, xp.maximum(missing, ratio * mixing), missing)
        if not values.is_complex():
            # If all of a pair's turns are rounding, so is G, as in the null space of a covariance.
            unseen = mixing + sums_of(xp, levels.abs(), rows) < size * cancelled
            unseen = unseen & (xp.arange(rows, device=device_of(size)) < n)[:, None]
            missing = xp.where(unseen, 0, missing)
        if uses_vectors:
            # If they have no gradient all the same, f is zero. If only this pair has none, it may
            # be: 0 and 1 are the roots of the powers, the logarithm and most other functions.
            at_root = ((values == 0) | (values == 1))[..., None, :] & (size == 0)
            missing = xp.where(equal & ((whole == 0) | at_root), slopes, missing)
    missing = xp.where(equal & (missing > slopes * cancelled), math.inf, missing)
    if_dropped = xp.where(amounts <= noise, missing, math.inf)

    # A term no larger than the values' gradients is a divided difference, and needs no true gap.
    terms = amounts / widths
    blurred = xp.where(terms * tolerance > slope, terms, 0) * scale_sums
    if_kept = (size + blurred) * (eps / 4) / widths
    dropped = own | close & (equal | (if_dropped < if_kept))

    errors = xp.where(close, xp.where(dropped, if_dropped, if_kept), 0)
    errors = xp.where(unresolved, errors / tolerance, errors / _RESOLVED_TOLERANCE)
    terms = xp.where(dropped, 0, terms)
    unit = xp.maximum(largest(terms), slope).clip(limits.tiny)
    diagonal = (gvalues.abs()[..., None, :] / unit).square().sum((-2, -1))
    allowed = (terms / unit).square().sum((-2, -1)) + diagonal
    codes = ((errors / unit).square().sum((-2, -1)) > allowed).to(xp.int32)
    return (nan_where_failed(backend, xp.where(dropped, 0, 1 / gaps), codes),), codes


def with_kernel(composite: Composite, *outputs: Output, routine: str = "") -> Composite:
    name, shapes = composite.name, composite.shapes
    kernel = Primitive(name, shapes, only_as_kernel, routine=routine or name, outputs=outputs)
    return replace(composite, fused=kernel)


# Returns 1 / gap or 0 for each pair. It takes the numerators, the turns V^H gV, the values, their
# gradients, the scales by whose eps rounding moves them, and the sizes |V|^H |gV|.
_PORTABLE = Composite(
    "gap_weights", Cores(("mn", "nn", "n", "n", "n", "nn")), _weights, bad_pivot=UNKNOWN
)
GAP_WEIGHTS = with_kernel(_PORTABLE, Output("mn", real_of))
COMPLEX_GAP_WEIGHTS = with_kernel(
    replace(_PORTABLE, name="complex_gap_weights", promoted_operands=4),
    Output("mn"),
    routine="gap_weights",
)
