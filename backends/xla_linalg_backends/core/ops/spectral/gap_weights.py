"""Decides which terms of a gradient to divide by the gap between two close values.

Each pair of eigenvalues, or of singular values, gives the gradient a term numerator / gap. Between
close values it is:
- zero, if the loss does not care how their two vectors rotate. The numerator is then all rounding.
- what it seems, if the numerator and the gap both keep some digits.
- unknown otherwise, as for V f(W) V^H at a repeated value, where it is 0 / 0.
So we estimate the errors of keeping and of dropping each such term, and take the smaller. A matrix
fails if these errors are not small beside its gradient.
"""

import math
from typing import Any, NamedTuple

from ...arrays import at_least, is_complex, overwrite_marked, taxicab
from ...backend import Backend
from ...derivative import constant
from ...dtypes import real_of
from ...operation import Output
from ...plan.runners import nan_where_failed
from ...shapes import Cores
from ...types import Array, Outcome, Select
from ..declaring import generated
from .pairs import (
    Table,
    close_pairs,
    in_first_rows,
    inverse_gaps,
    is_close,
    is_unresolved,
    largest,
    without_term,
)

# Over a resolved gap, an error is the problem's own, and must be this large to fail a matrix.
_RESOLVED_TOLERANCE = 1 / 8
# Near zero, f is taken to vary on no finer scale than this fraction of the largest value.
_LEAST_SCALE = 2.0**-23
UNKNOWN = (
    "has values that are equal to within rounding, so that this derivative cannot be known from "
    "their vectors. Write V f(w) V^H as funmh(x, f), and U @ Vh as polar(x)."
)


class Evidence(NamedTuple):
    """What the backward pass knows of the terms. The numerators are a table of pairs.py."""

    numerators: Array
    projected: Array  # V^H gV
    values: Array
    gvalues: Array
    scales: Array  # Rounding moves each value by eps times its scale.
    sizes: Array  # |V|^H |gV|, which bounds the rounding of `projected`


def _weights(backend: Backend, *arguments: Any) -> Outcome:
    """Only the matrices that have a close pair are examined."""
    xp, known, uses_values = backend.xp, Evidence(*arguments[:-1]), arguments[-1]
    values, (*batch, rows, _) = known.values, known.numerators.shape
    own = without_term(xp, values, rows, is_complex(xp, known.numerators))
    if values.shape[-1] < 2:  # No kernel takes the empty list of its neighbours' gaps.
        weights, codes = _weigh_terms(backend, known, own, uses_values)
        return (weights,), codes
    close = close_pairs(xp, values, xp.maximum(taxicab(xp, values), known.scales), rows)
    chosen, usual = xp.any(close, axis=(-2, -1)), inverse_gaps(xp, values, own)

    def weigh(select: Select) -> tuple[Array, Array]:
        return _weigh_terms(backend, Evidence(*map(select, known)), own, uses_values)

    batches = ([*x.shape[: -len(core)]] for x, core in zip(known, _SHAPES.operands, strict=True))
    if batch and backend.can_read(values) and all(other == batch for other in batches):
        no_codes = xp.zeros_like(chosen, dtype=xp.int32)
        weights, codes = overwrite_marked(xp, chosen, (usual, no_codes), weigh)
        return (weights,), codes
    # A generated kernel skips what only the marked matrices of a `where` need.
    marks = chosen[..., None, None]
    weights, codes = _weigh_terms(backend, known, own, uses_values, marks)
    return (xp.where(marks, weights, usual),), xp.where(chosen, codes, 0)


def _weigh_terms(
    backend: Backend, known: Evidence, own: Array, uses_values: bool, marks: Array = None
) -> tuple[Array, Array]:
    xp, table = backend.xp, Table(backend.xp, own.shape[-1], own.shape[-2])
    dropped, gaps, codes = examine(xp, table, known, own, uses_values, marks)
    return nan_where_failed(backend, xp.where(dropped, 0, 1 / gaps), codes), codes


def examine(
    xp: Any, table: Table, known: Evidence, own: Array, uses_values: bool, marks: Array = None
) -> tuple[Array, Array, Array]:
    """Return the marks of the terms to drop, the gaps, and the failure codes.

    A pair that is not close has no error, so a table that leaves it out can only fail sooner.
    """
    limits = xp.finfo(known.scales.dtype)
    eps, tiny, tolerance = limits.eps, limits.smallest_normal, 2 * limits.eps**0.25
    gaps, scale_sums = table.gaps(known.values), table.sums(known.scales)
    widths, amounts = xp.abs(gaps), xp.abs(known.numerators)
    close = is_close(xp, widths, xp.maximum(xp.abs(known.values), known.scales)) & ~own
    equal, unresolved = widths <= tiny, is_unresolved(xp, widths, scale_sums)

    size = table.extended(known.sizes + table.mirrored(known.sizes))
    noise = size * _cancelled(eps) + largest(xp, known.sizes) * (8 * eps)
    noise = xp.where(unresolved, noise, size * (2 * eps))
    hidden = _hidden_terms(table, known, size, noise, equal, uses_values)
    if uses_values and not is_complex(xp, known.values):
        size, hidden = _allow_for_an_inverse(table, known, size, hidden)
    if_dropped = xp.where(amounts <= noise, hidden, math.inf)

    # A term no larger than the values' gradients is a divided difference, and needs no true gap.
    terms, slopes = amounts / widths, xp.abs(known.gvalues)[..., None, :]
    steepest = largest(xp, slopes)
    blurred = xp.where(terms * tolerance > steepest, terms, 0) * scale_sums
    if_kept = (size + blurred) * (eps / 4) / widths
    dropped = own | close & (equal | (if_dropped < if_kept))

    errors = xp.where(close, xp.where(dropped, if_dropped, if_kept), 0)
    errors = xp.where(unresolved, errors / tolerance, errors / _RESOLVED_TOLERANCE)
    terms = xp.where(dropped, 0, terms)
    # The signed root of terms^2 - errors^2, so that a large matrix stores one table for both.
    margins = xp.sqrt(xp.abs(terms - errors)) * xp.sqrt(terms + errors)
    margins = xp.where(terms < errors, -margins, margins)
    if marks is not None:  # A large matrix takes several kernels, and the longest ends here.
        margins, dropped = xp.where(marks, margins, 0), xp.where(marks, dropped, False)
    unit = at_least(xp, xp.maximum(largest(xp, margins), steepest), tiny)
    margins = margins / unit
    of_margins = xp.sum(margins * xp.abs(margins), axis=(-2, -1))
    of_slopes = xp.sum(xp.square(slopes / unit), axis=(-2, -1))
    codes = xp.astype(of_margins + of_slopes < 0, xp.int32)
    return dropped, gaps, codes


def _cancelled(eps: float) -> float:
    """Return the fraction of its parts below which a sum counts as zero."""
    return float(2 * eps ** (2 / 3))


def _allow_for_an_inverse(
    table: Table, known: Evidence, size: Array, hidden: Array
) -> tuple[Array, Array]:
    """Raise both estimates for a loss that may be of V f(W) V^-1, which shows neither f nor G.

    It ignores the vectors' lengths, so the diagonal of V^H gV is a sample of its rounding.
    """
    xp, eps = table.xp, table.xp.finfo(size.dtype).eps
    residues = xp.abs(table.diagonal(known.projected))[..., None, :]
    limits = table.diagonal(known.sizes)[..., None, :] * eps**0.5
    limits = limits + largest(xp, known.sizes) * (128 * eps)
    inverted = xp.all(residues <= limits, axis=-1, keepdims=True) & (size > 0)
    slopes = table.sums(xp.abs(known.gvalues))
    unequal = xp.abs(table.gaps(known.gvalues)) > slopes * _cancelled(eps)
    return (
        xp.where(inverted, size + largest(xp, residues) * (4 / eps), size),
        xp.where(inverted & unequal, xp.maximum(hidden, 8 * slopes), hidden),
    )


def _hidden_terms(
    table: Table, known: Evidence, size: Array, noise: Array, equal: Array, uses_values: bool
) -> Array:
    """Estimate how large each term may be, although its numerator has cancelled.

    Take a loss of V f(W) V^H whose gradient in the basis V is G. Its term is f' G[i, j], and the
    values' gradients are f' G[i, i]. V^H gV is 2 f G, and so shows how G[i, j] compares with those.
    """
    xp, eps = table.xp, table.xp.finfo(size.dtype).eps
    slopes = table.sums(xp.abs(known.gvalues))
    hidden = apart = xp.abs(table.gaps(known.gvalues))
    if uses_values:
        coupling = xp.abs(known.projected + xp.conj(table.mirrored(known.projected)))
        diagonal = table.diagonal(known.projected)
        if table.rows > table.n:
            coupling = xp.where(in_first_rows(xp, size, table.height), table.extended(coupling), 0)
        diagonal_sums = table.sums(xp.abs(diagonal))
        spread = xp.abs(table.gaps(diagonal)) + eps * diagonal_sums
        ratio = xp.where(spread > 0, (hidden + eps * slopes) / (2 * spread), math.inf)
        hidden = xp.where(coupling > noise, xp.maximum(hidden, ratio * coupling), hidden)
        is_general = is_complex(xp, known.values)
        if not is_general:
            # Where it is all rounding, so is G, as in the null space of a covariance. But it is
            # zero for V f(W) V^-1 too, so the values' gradients must be rounding as well.
            moduli = xp.abs(known.values)[..., None, :]
            of_values = apart * xp.maximum(moduli, largest(xp, moduli) * _LEAST_SCALE)
            unseen = coupling + diagonal_sums + of_values < size * _cancelled(eps)
            unseen = unseen & in_first_rows(xp, size, table.height)
            hidden = xp.where(unseen, 0, hidden)
        # If no vector has a gradient, f is zero. If only this pair has none, either the loss leaves
        # it out or f has a root there, as powers, logarithms and most functions do at 0 or 1.
        silent = size + table.sums(table.diagonal(known.sizes)) == 0
        at_root = ((known.values == 0) | (known.values == 1))[..., None, :]
        at_root = at_root | (largest(xp, known.sizes) == 0)
        # For V f(W) V^-1, V^H gV never shows anything of G.
        hidden = xp.where(equal & (silent & at_root | ~silent & is_general), slopes, hidden)
    return xp.where(equal & (hidden > slopes * _cancelled(eps)), math.inf, hidden)


# Each takes the `Evidence`, and returns 1 / gap or 0 for each pair.
_SHAPES = Cores(("mn", "nn", "n", "n", "n", "nn"))
GAP_WEIGHTS, COMPLEX_GAP_WEIGHTS = (
    generated(
        name,
        _SHAPES,
        _weights,
        output,
        bad_pivot=UNKNOWN,
        promoted_operands=promoted,
        derivative=constant(uses_values=bool),
    )
    for name, output, promoted in (
        ("gap_weights", Output("mn", real_of), 2),
        ("complex_gap_weights", Output("mn"), 4),
    )
)
