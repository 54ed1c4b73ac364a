"""Division by the gaps between values, which rounding may blur. See also `core.gap_weights`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..dtypes import real_of
from ..gap_weights import (
    COMPLEX_GAP_WEIGHTS,
    GAP_WEIGHTS,
    close_pairs,
    gaps_of,
    inverse_gaps,
    is_unresolved,
    largest,
    sums_of,
    taxicab,
    without_term,
)
from ..operation import Output
from ..types import Array
from .algebra import Algebra
from .rule import Rule, constant
from .unknown import taken_for_constant, with_unknown_derivative

# Rounding is typically so many times smaller than the bound on it, beside a second derivative.
_SLACK = 16
# A value's error is up to so many eps of the diagonal entries where its vector lies.
_SPREAD = 3


@dataclass
class Spectrum:
    values: Array
    estimate: Callable[[], Array]  # of the scales, which few matrices need
    normal: bool = True  # No scale is above the largest value.

    @cached_property
    def scales(self) -> Array:
        """How far rounding may have moved each value, over eps."""
        return self.estimate()


class Terms(NamedTuple):
    numerators: Array
    weights: Array  # 1 / gap, or 0 for a term that is dropped, or NaN for one that is unknown

    def product(self) -> Array:
        return self.numerators * self.weights


def scales_of(vectors: Array, values: Array) -> Array:
    """They are near the largest value for a full matrix, and near each value for a graded one."""
    vectors, sizes = vectors.detach(), values.detach().abs()[..., None, :]
    rows, columns = vectors.shape[-2:]
    shares = (vectors * vectors.conj()).real
    diagonal = (shares * sizes).sum(-1, True) * (_SPREAD * rows / max(1, columns))
    return (shares * diagonal).sum(-2, True).clamp(sizes, largest(sizes))[..., 0, :]


def sizes_of(on: Algebra, vectors: Array, gvectors: Array) -> Array:
    """Return the sizes of the products that V^H gV is summed from, which bound its rounding."""
    return on.product(taxicab(vectors.detach()).mT, taxicab(on.detach(gvectors)))


def are_apart(on: Algebra, spectrum: Spectrum, table: Array, margin: float = 1) -> bool:
    """Say whether no pair of such a table is close, if looking costs no wait."""
    values = on.detach(spectrum.values)
    if 0 in table.shape[-2:] or not on.can_peek(values):
        return 0 in table.shape[-2:]
    extent = values.abs() if spectrum.normal else spectrum.scales
    return not on.may_hold(close_pairs(on.xp, values, extent * margin, table))


def unresolved_pairs(on: Algebra, spectrum: Spectrum, table: Array, margin: float = 1) -> Array:
    xp, rows = on.xp, table.shape[-2]
    widths = gaps_of(xp, on.detach(spectrum.values), rows).abs()
    unresolved = is_unresolved(xp, widths, sums_of(xp, spectrum.scales * margin, rows))
    return unresolved & ~without_term(xp, table)


def _inverse_gaps(on: Algebra, spectrum: Spectrum, table: Array, also: Array = None) -> Array:
    left_out = without_term(on.xp, table)
    return inverse_gaps(on.xp, spectrum.values, left_out if also is None else left_out | also)


def tangent_terms(on: Algebra, spectrum: Spectrum, numerators: Array) -> Terms:
    """Divide by the gaps. An unresolved pair gives NaN, unless the tangent does not couple it."""
    if are_apart(on, spectrum, numerators):
        return Terms(numerators, _inverse_gaps(on, spectrum, numerators))
    amounts = taxicab(numerators)
    unresolved = unresolved_pairs(on, spectrum, numerators)
    coupled = amounts > largest(amounts) * math.sqrt(on.xp.finfo(amounts.dtype).eps)
    # A change of basis moves the scales, so a pair at the limit may not have been turned.
    unknown = coupled & unresolved_pairs(on, spectrum, numerators, margin=0.5)
    weights = _inverse_gaps(on, spectrum, numerators, unresolved & ~coupled | unknown)
    weights = on.xp.where(unknown, math.nan, weights)
    return Terms(with_unknown_derivative(on, numerators, unresolved), weights)


def weighted_sum(
    on: Algebra, spectrum: Spectrum, left: Array, gvalues: Array, right: Array, rows: int = 0
) -> Array:
    """Return left diag(gvalues) right, the gradient of a loss of the values alone.

    It needs no gap, but its derivative does, for the values that the loss uses.
    """
    weights, n = gvalues[..., None, :], gvalues.shape[-1]
    table = left.new_empty(rows or n, n) if on.expects_a_derivative(left, gvalues) else None
    if table is None or are_apart(on, spectrum, table):
        return on.product(left * weights, right)
    repeated = unresolved_pairs(on, spectrum, table).any(-2, True)
    gaps = gaps_of(on.xp, on.detach(spectrum.values), rows or n)
    equal = ((gaps == 0) & ~without_term(on.xp, table)).any(-2, True)
    unused = repeated & (weights == 0)
    left, right = left.where(~unused, left.detach()), right.where(~unused.mT, right.detach())
    # At equal values, a gradient of zero may also be that of a minimum. The derivative of gvalues
    # tells them apart, unless the vectors are so sparse that a direction leaves the values alone.
    weighted = left * taken_for_constant(on, weights, equal & unused)
    sparse = equal & (left == 0).any(-2, True)
    return on.product(with_unknown_derivative(on, weighted, sparse.expand_as(left)), right)


def gradient_terms(
    on: Algebra,
    spectrum: Spectrum,
    numerators: Array,
    turns: Array,
    gvalues: Array | None,
    sizes: Callable[[], Array],
) -> Terms:
    """Divide by the gaps. A matrix whose gradient cannot be known gives NaN."""
    xp, values = on.xp, spectrum.values
    higher = on.expects_a_derivative(values, numerators)
    # The next derivative divides by each gap once more.
    margin = xp.finfo(values.dtype).eps ** -0.5 / 16 if higher else 1
    if are_apart(on, spectrum, numerators, margin):
        return Terms(numerators, _inverse_gaps(on, spectrum, numerators))
    bounds = sizes()
    operands = numerators, turns, values, xp.zeros_like(values) if gvalues is None else gvalues
    # A compiled graph gets zeros as the gradient of vectors that it returns and nobody uses.
    (weights,) = on.run(
        COMPLEX_GAP_WEIGHTS if values.is_complex() else GAP_WEIGHTS,
        *(on.detach(x) for x in (*operands, spectrum.scales, bounds)),
        options=(gvalues is not None, not on.is_traced),
    )
    if not higher:
        return Terms(numerators, weights)
    # A term that is zero still has a derivative, which only a resolved gap can give.
    unresolved = unresolved_pairs(on, spectrum, numerators)
    dropped = (weights == 0) & ~without_term(xp, numerators)
    inverses = _inverse_gaps(on, spectrum, numerators, dropped & unresolved)
    unknown = unresolved | _cancels_twice(on, spectrum, numerators, inverses, bounds)
    numerators = numerators - xp.where(dropped, on.detach(numerators), 0)
    return Terms(with_unknown_derivative(on, numerators, unknown), inverses + weights * 0)


def _cancels_twice(
    on: Algebra, spectrum: Spectrum, numerators: Array, inverses: Array, sizes: Array
) -> Array:
    """Mark the matrices in which rounding would outweigh the derivative of the terms.

    A term's derivative is a sum of parts as large as size / gap^2. If its numerator has cancelled
    to a fraction of its size, that sum cancels to the square of the fraction.
    """
    xp, n, limits = on.xp, sizes.shape[-1], on.xp.finfo(sizes.dtype)
    sizes = on.detach(sizes + sizes.mT)
    amounts, inverses = (on.detach(x).narrow(-2, 0, n).abs() for x in (numerators, inverses))
    parts = sizes / largest(sizes).clip(limits.tiny) * (inverses / largest(inverses)).square()
    near = unresolved_pairs(on, spectrum, sizes, margin=limits.eps**-0.5 / 8)
    errors = xp.where(near, parts, 0)
    derivatives = parts * (amounts / sizes.clip(limits.tiny)).square() * (_SLACK / limits.eps)
    return errors.square().sum((-2, -1), True) > derivatives.square().sum((-2, -1), True)


RULES = [
    Rule(
        operation.name,
        operation,
        constant,
        constant,
        flags=("uses_values", "uses_vectors"),
        keeps_results=False,
        outputs=(Output("mn", dtype),),
    )
    for operation, dtype in ((GAP_WEIGHTS, real_of), (COMPLEX_GAP_WEIGHTS, str))
]
