"""Division by the gaps between values, which rounding may blur."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...arrays import at_least, is_complex, overwrite_marked, taxicab
from ...types import Array, Select
from ..algebra import Algebra, first_rows
from .band import LEAST_ORDER, Band
from .gap_weights import COMPLEX_GAP_WEIGHTS, GAP_WEIGHTS, Evidence, examine
from .pairs import close_pairs, gaps_of, inverse_gaps, is_unresolved, largest, sums_of, without_term
from .unknown import taken_for_constant, with_unknown_derivative

# In a second derivative, the rounding error is typically this many times smaller than its bound.
_SLACK = 16
# The largest size only sets a floor for the noise, and so need be known only to this factor.
_MOST_BEYOND_THE_BAND = 2

Estimate = Callable[[Select], Array]  # computes something for the selected matrices alone


def every(x: Array) -> Array:
    """Select the whole batch."""
    return x


class Terms(NamedTuple):
    numerators: Array
    weights: Array  # 1 / gap, or 0 for a term that is dropped, or NaN for one that is unknown

    def product(self) -> Array:
        return self.numerators * self.weights


@dataclass(frozen=True)
class Sizes:
    """The sum of |V|^H |gV| over some bases, which bounds the rounding of V^H gV."""

    on: Algebra
    bases: Sequence[tuple[Array, Array]]  # each with its gradient

    def __call__(self, select: Select) -> Array:
        pairs = ([self._moduli(select(x)) for x in pair] for pair in self.bases)
        first, *others = (self.on.product(v.mT, gv) for v, gv in pairs)
        return sum(others, first)

    def in_band(self, band: Band) -> tuple[Array, Array]:
        """Also return a mark if a far larger one may lie beyond it. The vectors have length 1."""
        xp, pairs = self.on.xp, [[*map(self._moduli, pair)] for pair in self.bases]
        first, *others = (band.of_product(self.on, *pair) for pair in pairs)
        sizes = sum(others, first)
        squares = (xp.sum(xp.square(gv / largest(xp, sizes)), axis=-2) for _, gv in pairs)
        return sizes, ~(sum(xp.sqrt(xp.max(x)) for x in squares) <= _MOST_BEYOND_THE_BAND)

    def _moduli(self, x: Array) -> Array:
        return taxicab(self.on.xp, self.on.detach(x))


@dataclass
class Spectrum:
    """The eigenvalues or singular values at which a derivative is taken."""

    on: Algebra
    values: Array
    estimate_scales: Estimate  # It is called late, since few matrices need the scales.
    normal: bool = True  # No scale is above the largest value.
    further_rows: int = 0  # of the SVD's table of pairs: see pairs.py
    has_phases: bool = True  # Complex singular vectors give a value a term with its own negative.

    @property
    def rows(self) -> int:
        n: int = self.values.shape[-1]
        return n + self.further_rows

    @cached_property
    def scales(self) -> Array:
        """How far rounding may have moved each value, over eps."""
        return self.estimate_scales(every)

    def scales_at(self, select: Select) -> Array:
        is_known = select is every or "scales" in vars(self)
        return select(self.scales) if is_known else self.estimate_scales(select)

    def is_separated(self, margin: float = 1) -> bool:
        """Say True only if it is known, with no wait, that no two values are close."""
        on = self.on
        if self.rows == 0:
            return True
        return on.is_concrete(on.detach(self.values)) and not on.may_hold(self._close(margin))

    def unresolved(self, margin: float = 1) -> Array:
        """Mark the pairs whose gap rounding may have made."""
        xp = self.on.xp
        scale_sums = sums_of(xp, self.scales * margin, self.rows)
        return is_unresolved(xp, xp.abs(self._gaps()), scale_sums) & ~self._without_term

    def may_select(self, *others: Array) -> bool:
        """Say whether a subset of the batch may be checked. An error would need all indices."""
        on, values = self.on, self.values
        return values.ndim > 1 and not on.reports and all(map(on.can_read, (values, *others)))

    def amended(self, marks: Array, usual: Array, estimate: Estimate) -> Array:
        """Replace the usual result for each matrix that has a mark. It needs `may_select`."""
        xp = self.on.xp
        if not xp.any(marks):
            return usual
        chosen = xp.any(marks, axis=(-2, -1))
        return overwrite_marked(xp, chosen, [usual], lambda select: [estimate(select)])[0]

    def tangent_terms(self, numerators: Array) -> Terms:
        """Divide by the gaps. An unresolved pair that the tangent couples gives NaN."""
        on, xp = self.on, self.on.xp
        if self.is_separated():
            return Terms(numerators, self._inverse_gaps())
        amounts, unresolved = taxicab(xp, numerators), self.unresolved()
        coupled = amounts > largest(xp, amounts) * math.sqrt(xp.finfo(amounts.dtype).eps)
        # A change of basis moves the scales, so a pair at the limit may not have been rotated.
        unknown = coupled & self.unresolved(margin=0.5)
        weights = xp.where(unknown, math.nan, self._inverse_gaps(unresolved & ~coupled | unknown))
        return Terms(with_unknown_derivative(on, numerators, unresolved), weights)

    def weighted_sum(self, left: Array, gvalues: Array, right: Array) -> Array:
        """Return left diag(gvalues) right, the gradient of a loss of the values alone.

        It needs no gap, but its derivative does, for the values that the loss uses.
        """
        on, xp, weights = self.on, self.on.xp, gvalues[..., None, :]
        if not on.expects_a_derivative(left, gvalues) or self.is_separated():
            return on.product(left * weights, right)
        repeated = xp.any(self.unresolved(), axis=-2, keepdims=True)
        equal = xp.any((self._gaps() == 0) & ~self._without_term, axis=-2, keepdims=True)
        unused = repeated & (weights == 0)
        left = xp.where(unused, on.detach(left), left)
        right = xp.where(unused.mT, on.detach(right), right)
        # At equal values, a gradient of zero may also be that of a minimum. The derivative of
        # gvalues tells them apart, unless the vectors are so sparse that a direction leaves the
        # values alone.
        weighted = left * taken_for_constant(on, weights, equal & unused)
        sparse = xp.broadcast_to(equal & xp.any(left == 0, axis=-2, keepdims=True), left.shape)
        return on.product(with_unknown_derivative(on, weighted, sparse), right)

    def hermitian_gradient(self, v: Array, gvalues: Array | None, gv: Array) -> tuple[Array, Array]:
        """Return the X for which the matrix's gradient is V X V^H, and V^H gV."""
        on = self.on
        # Taking the skew part first cancels, before any division, what a subspace leaves free.
        projected = on.product(on.adjoint(v), gv)
        numerators = (projected - on.adjoint(projected)) * 0.5
        inner = self.gradient_terms(numerators, projected, gvalues, Sizes(on, [(v, gv)])).product()
        return inner if gvalues is None else on.plus_diagonal(inner, gvalues), projected

    def gradient_terms(
        self, numerators: Array, projected: Array, gvalues: Array | None, sizes: Estimate
    ) -> Terms:
        """Divide by the gaps. A matrix whose gradient cannot be known gives NaN."""
        on, xp, values = self.on, self.on.xp, self.values
        higher = on.expects_a_derivative(values, numerators)
        # The next derivative divides by each gap once more.
        margin = xp.finfo(values.dtype).eps ** -0.5 / 16 if higher else 1
        operation = COMPLEX_GAP_WEIGHTS if is_complex(xp, values) else GAP_WEIGHTS
        uses_values = gvalues is not None

        def weigh(select: Select, bounds: Array) -> Array:
            slopes = xp.zeros_like(values) if gvalues is None else gvalues
            known = *map(select, (numerators, projected, values, slopes)), self.scales_at(select)
            return on.run(operation, *map(on.detach, (*known, bounds)), options=(uses_values,))[0]

        incoming = (numerators, gvalues) if uses_values else (numerators,)
        if 0 not in numerators.shape and self.may_select(*incoming):
            weights = self.amended(
                self._close(), self._inverse_gaps(), lambda select: weigh(select, sizes(select))
            )
            return Terms(numerators, weights)
        if self.is_separated(margin):
            return Terms(numerators, self._inverse_gaps())
        if on.speculates and not higher and isinstance(sizes, Sizes):
            weights = self._weights_by_band(numerators, projected, gvalues, sizes)
            if weights is not None:
                return Terms(numerators, weights)
        bounds = sizes(every)
        # Compiled code gets zeros as the gradient of vectors that it returns and nobody uses.
        if uses_values and not on.may_depend(numerators, values):
            gvalues = xp.where(xp.any(bounds, axis=(-2, -1))[..., None], gvalues, 0)
        weights = weigh(every, bounds)
        if not higher:
            return Terms(numerators, weights)
        # A term that is zero still has a derivative, which only a resolved gap can give.
        unresolved, dropped = self.unresolved(), (weights == 0) & ~self._without_term
        inverses = self._inverse_gaps(dropped & unresolved)
        unknown = unresolved | self._cancels_twice(numerators, inverses, bounds)
        numerators = numerators - xp.where(dropped, on.detach(numerators), 0)
        return Terms(with_unknown_derivative(on, numerators, unknown), inverses + weights * 0)

    def _weights_by_band(
        self, numerators: Array, projected: Array, gvalues: Array | None, sizes: Sizes
    ) -> Array | None:
        """Examine only the pairs of one matrix's neighbours, or return None if that will not do."""
        on, xp, values = self.on, self.on.xp, self.values
        if not self.normal or values.shape[-1] < LEAST_ORDER:
            return None
        band = Band(xp, values, self.rows)
        if on.may_hold(band.left_out()):
            return None
        bounds, has_larger = sizes.in_band(band)
        slopes = xp.zeros_like(values) if gvalues is None else gvalues
        tables = band.of_table(numerators), band.of_square(projected)
        known = Evidence(*tables, values, slopes, self.scales, bounds)
        own = band.without_term(is_complex(xp, numerators))
        dropped, _, codes = examine(xp, band, known, own, gvalues is not None)
        if on.may_hold(has_larger | (codes != 0)):
            return None
        return self._inverse_gaps(band.in_whole_table(dropped))

    def _cancels_twice(self, numerators: Array, inverses: Array, sizes: Array) -> Array:
        """Mark the matrices in which rounding would outweigh the derivative of the terms.

        A term's derivative is a sum of parts as large as size / gap^2. If its numerator has
        cancelled to a fraction of its size, that sum cancels to the square of the fraction.
        """
        on, xp, n, limits = self.on, self.on.xp, sizes.shape[-1], self.on.xp.finfo(sizes.dtype)
        sizes, tiny = on.detach(sizes + sizes.mT), limits.smallest_normal
        amounts, inverses = (xp.abs(first_rows(on.detach(x), n)) for x in (numerators, inverses))
        parts = sizes / at_least(xp, largest(xp, sizes), tiny)
        parts = parts * xp.square(inverses / largest(xp, inverses))
        errors = xp.where(first_rows(self.unresolved(margin=limits.eps**-0.5 / 8), n), parts, 0)
        derivatives = parts * xp.square(amounts / at_least(xp, sizes, tiny)) * (_SLACK / limits.eps)
        of_errors, of_derivatives = (
            xp.sum(xp.square(x), axis=(-2, -1), keepdims=True) for x in (errors, derivatives)
        )
        return of_errors > of_derivatives

    @cached_property
    def _without_term(self) -> Array:
        return without_term(self.on.xp, self.values, self.rows, self.has_phases)

    def _gaps(self) -> Array:
        return gaps_of(self.on.xp, self.on.detach(self.values), self.rows)

    def _inverse_gaps(self, left_out: Array = None) -> Array:
        own = self._without_term
        return inverse_gaps(self.on.xp, self.values, own if left_out is None else own | left_out)

    def _close(self, margin: float = 1) -> Array:
        xp, values = self.on.xp, self.on.detach(self.values)
        extent = xp.abs(values) if self.normal else self.scales
        return close_pairs(xp, values, extent * margin, self.rows)
