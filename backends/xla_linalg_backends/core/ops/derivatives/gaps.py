"""Division by the gaps between values, which rounding may blur. See also `core.gap_weights`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...operation import Composite
from ...types import Array
from ..defects import DEFECT_CHECK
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
from ..value_scales import GENERAL_SCALES, NORMAL_SCALES
from .algebra import Algebra, adjoint
from .rule import Rule, constant
from .unknown import taken_for_constant, with_unknown_derivative

# Rounding is typically so many times smaller than the bound on it, beside a second derivative.
_SLACK = 16

Pick = Callable[[Array], Array]  # takes some matrices out of a batch
Estimate = Callable[[Pick], Array]  # computes something for those matrices alone


def every(x: Array) -> Array:
    return x


@dataclass
class Spectrum:
    values: Array
    estimate: Estimate  # of the scales, which few matrices need
    normal: bool = True  # No scale is above the largest value.

    @cached_property
    def scales(self) -> Array:
        """How far rounding may have moved each value, over eps."""
        return self.estimate(every)

    def scales_at(self, of: Pick) -> Array:
        return of(self.scales) if of is every or "scales" in vars(self) else self.estimate(of)


class Terms(NamedTuple):
    numerators: Array
    weights: Array  # 1 / gap, or 0 for a term that is dropped, or NaN for one that is unknown

    def product(self) -> Array:
        return self.numerators * self.weights


def scales_of(on: Algebra, vectors: Array, values: Array) -> Array:
    return on.silently().run(NORMAL_SCALES, vectors.detach(), values.detach())[0]


def sizes_of(on: Algebra, vectors: Array, gvectors: Array) -> Array:
    """Return the sizes of the products that V^H gV is summed from, which bound its rounding."""
    return on.product(taxicab(vectors.detach()).mT, taxicab(on.detach(gvectors)))


def _close(on: Algebra, spectrum: Spectrum, table: Array, margin: float = 1) -> Array:
    values = on.detach(spectrum.values)
    extent = values.abs() if spectrum.normal else spectrum.scales
    return close_pairs(on.xp, values, extent * margin, table)


def are_apart(on: Algebra, spectrum: Spectrum, table: Array, margin: float = 1) -> bool:
    """Say whether no pair of such a table is close, if looking costs no wait."""
    if 0 in table.shape[-2:] or not on.can_peek(on.detach(spectrum.values)):
        return 0 in table.shape[-2:]
    return not on.may_hold(_close(on, spectrum, table, margin))


def unresolved_pairs(on: Algebra, spectrum: Spectrum, table: Array, margin: float = 1) -> Array:
    xp, rows = on.xp, table.shape[-2]
    widths = gaps_of(xp, on.detach(spectrum.values), rows).abs()
    unresolved = is_unresolved(xp, widths, sums_of(xp, spectrum.scales * margin, rows))
    return unresolved & ~without_term(xp, table)


def _inverse_gaps(on: Algebra, spectrum: Spectrum, table: Array, also: Array = None) -> Array:
    left_out = without_term(on.xp, table)
    return inverse_gaps(on.xp, spectrum.values, left_out if also is None else left_out | also)


def hermitian_gradient_in_basis(
    on: Algebra, spectrum: Spectrum, v: Array, gvalues: Array | None, gv: Array
) -> tuple[Array, Array]:
    """Return the X for which the matrix's gradient is V X V^H, and the turns V^H gV."""
    # Taking the skew part first cancels, before any division, what a subspace leaves free.
    turns = on.product(adjoint(v), gv)
    numerators = (turns - adjoint(turns)) * 0.5
    inner = gradient_terms(
        on, spectrum, numerators, turns, gvalues, lambda of: sizes_of(on, of(v), of(gv))
    ).product()
    return inner if gvalues is None else on.plus_diagonal(inner, gvalues), turns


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


def may_pick(on: Algebra, values: Array, *others: Array) -> bool:
    """Say whether to judge only the matrices that need it. An error counts in the whole batch."""
    return values.ndim > 1 and not on.reports and all(map(on.can_read, (values, *others)))


def with_marked(marks: Array, estimate: Estimate, usual: Array) -> Array:
    """Overwrite the usual result for each matrix that has a mark."""
    if not marks.any():
        return usual
    chosen = marks.any((-2, -1)).nonzero(as_tuple=True)
    return usual.index_put_(chosen, estimate(lambda x: x[chosen]))


def gradient_terms(
    on: Algebra,
    spectrum: Spectrum,
    numerators: Array,
    turns: Array,
    gvalues: Array | None,
    sizes: Estimate,
) -> Terms:
    """Divide by the gaps. A matrix whose gradient cannot be known gives NaN."""
    xp, values = on.xp, spectrum.values
    higher = on.expects_a_derivative(values, numerators)
    # The next derivative divides by each gap once more.
    margin = xp.finfo(values.dtype).eps ** -0.5 / 16 if higher else 1
    # A compiled graph gets zeros as the gradient of vectors that it returns and nobody uses.
    options = gvalues is not None, not on.is_traced
    operation = COMPLEX_GAP_WEIGHTS if values.is_complex() else GAP_WEIGHTS

    def weigh(of: Pick, bounds: Array) -> Array:
        slopes = xp.zeros_like(values) if gvalues is None else gvalues
        operands = *map(of, (numerators, turns, values, slopes)), spectrum.scales_at(of), bounds
        return on.run(operation, *map(on.detach, operands), options=options)[0]

    if numerators.numel() and may_pick(
        on, values, numerators, values if gvalues is None else gvalues
    ):
        marks, usual = _close(on, spectrum, numerators), _inverse_gaps(on, spectrum, numerators)
        return Terms(numerators, with_marked(marks, lambda of: weigh(of, sizes(of)), usual))
    if are_apart(on, spectrum, numerators, margin):
        return Terms(numerators, _inverse_gaps(on, spectrum, numerators))
    bounds = sizes(every)
    weights = weigh(every, bounds)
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


def _without_derivative(operation: Composite, *flags: str) -> Rule:
    assert operation.fused
    outputs = operation.fused.outputs
    return Rule(
        operation.name, operation, constant, constant, flags, keeps_results=False, outputs=outputs
    )


RULES = [
    _without_derivative(GAP_WEIGHTS, "uses_values", "uses_vectors"),
    _without_derivative(COMPLEX_GAP_WEIGHTS, "uses_values", "uses_vectors"),
    *map(_without_derivative, (NORMAL_SCALES, GENERAL_SCALES, DEFECT_CHECK)),
]
