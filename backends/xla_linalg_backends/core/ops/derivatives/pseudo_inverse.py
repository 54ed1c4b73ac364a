"""Derivatives of pinv, at a rank that stays as it is.

Golub and Pereyra's formula (1973) needs no singular vectors, so it holds where values repeat:
dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.
It takes the values that are cut off to be zero, which a tolerance of the user's need not make them.

The two projectors come from orthonormal bases. Formed from A and X they would err by eps times the
condition number, and the terms that they multiply are as large as its square.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...backend import Backend
from ...operation import Output
from ...types import Array, Outcome
from ..cutoffs import Tolerance
from ..equilibration import Factors, significant
from ..least_squares import FACTOR_OUTPUTS, PINV_WITH_FACTORS, RANK, VALUES
from ..rank import MATRIX_RANK, PINV, tolerance_array
from ..spectral import REDUCED_SVD
from .algebra import Algebra, adjoint
from .kept_factors import LARGEST_FUSED
from .rule import Derivatives, Point, Recorder, Rule


class _Complement(NamedTuple):
    """The projector P = I - A X. Its value comes from a constant basis of the range of A."""

    a: Array
    x: Array
    basis: Array
    nonzero: Array  # marks the rows and columns of P that are not exactly zero
    annihilates: Array | None  # marks the matrices for which P A = 0, unless all do

    def times(self, on: Algebra, y: Array) -> Array:
        if not (on.is_watched(self.a) or on.is_watched(self.x)):
            return self._as_it_is(on, y)
        # A higher derivative needs to see P move. Terms whose value is zero show it.
        a, x, solved = on.detach(self.a), on.detach(self.x), on.product(self.x, y)
        moved = on.product(self.a, solved) - on.product(a, on.product(x, y))
        plain = self._as_it_is(on, y) - moved
        # That squares the condition number. With P A = 0, the large terms cancel on paper instead.
        change = self.a - a
        inside = on.product(adjoint(x), on.product(adjoint(change), plain))
        stable = self._as_it_is(on, y - on.product(change, solved)) - inside
        return stable if self.annihilates is None else stable.where(self.annihilates, plain)

    def _as_it_is(self, on: Algebra, y: Array) -> Array:
        y = y.where(self.nonzero, 0)
        projected = y - on.product(self.basis, on.product(adjoint(self.basis), y))
        return projected.where(self.nonzero, 0)


def _complements(on: Algebra, at: Point) -> Sequence[_Complement]:
    """Return I - A X and I - X A."""
    (a, rtol), (x, *others), truncates = at.operands.values(), at.results, at.options[0]
    if not others:
        _, *others = on.run(PINV_WITH_FACTORS, on.detach(a), rtol, options=(truncates, False))
    left, _, row_basis, free, rank = Factors(*others[1:])
    rank = rank[..., None, None]
    whole = rank == min(a.shape[-2:]) if truncates else None
    return (
        _Complement(a, x, left, rank < a.shape[-2], whole),
        _Complement(adjoint(a), adjoint(x), row_basis, free[..., None], whole),
    )


def _at_constant_rank(
    on: Algebra, x: Array, da: Array, of_range: _Complement, of_rows: _Complement
) -> Array:
    """Differentiate X along dA. Along gX^H, it gives gA^H."""
    if x.shape[-1] < x.shape[-2]:  # Only the smaller square is ever formed.
        return adjoint(_at_constant_rank(on, adjoint(x), adjoint(da), of_rows, of_range))
    moved = on.product(x, da)
    outwards = adjoint(of_range.times(on, da))
    inwards = of_rows.times(on, adjoint(moved))
    return on.product(inwards - moved, x) + on.product(x, on.product(adjoint(x), outwards))


def _for_values_cut_off(on: Algebra, at: Point, change: Array) -> Array:
    """Return what nonzero values beyond the cut add to dX^H given dA, or to gA given gX^H."""
    xp, (a, rtol) = on.xp, at.operands.values()
    u, s, vh = on.run(REDUCED_SVD, a)
    kept = significant(s, rtol)
    pairs = kept[..., None] & ~kept[..., None, :]
    large, small = xp.where(pairs, s[..., None], 1), xp.where(pairs, s[..., None, :], 0)
    even, odd = (small / gap / large for gap in (large - small, large + small))
    inner = on.product(adjoint(u), change, adjoint(vh)) / (2 * xp.maximum(large, large.mT))
    hermitian, skew = inner + adjoint(inner), inner - adjoint(inner)
    return on.product(u, hermitian * (even + even.mT) - skew * (odd + odd.mT), vh)


def _jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    dx = _at_constant_rank(on, at.results[0], da, *_complements(on, at))
    return (dx + adjoint(_for_values_cut_off(on, at, da)) if at.options[0] else dx,)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    ga = adjoint(_at_constant_rank(on, at.results[0], adjoint(gx), *_complements(on, at)))
    return (ga + _for_values_cut_off(on, at, adjoint(gx)) if at.options[0] else ga,)


def _jvp_with_values(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    u, _, vh = on.run(REDUCED_SVD, at.operands[0])
    dvalues = (u.conj() * on.product(da, adjoint(vh))).sum(-2).real
    return *_jvp(on, at, da), dvalues.expand(at.results[1].shape)


def _vjp_with_values(
    on: Algebra, at: Point, gx: Array | None, gvalues: Array | None
) -> Derivatives:
    if gvalues is None:
        return _vjp(on, at, gx)
    u, _, vh = on.run(REDUCED_SVD, at.operands[0])
    ga = on.product(u * gvalues[..., None, :], vh)
    return (ga if gx is None else ga + _vjp(on, at, gx)[0],)


def _record_pinv(recorder: Recorder, a: Array, rtol: Tolerance) -> Outcome:
    operands, truncates = (a, tolerance_array(recorder, a, rtol)), rtol is not None
    # A derivative would have to factor a matrix again, which is quick only for a small one.
    if min(a.shape[-2:]) > LARGEST_FUSED and recorder.expects_a_derivative((a,)):
        outputs, codes = recorder.apply(_WITH_FACTORS, operands, (truncates, False))
        return outputs[:1], codes
    return recorder.apply(_PINV, operands, (truncates,))


def _record_with_factors(recorder: Recorder, a: Array, rtol: Array, *options: bool) -> Outcome:
    return recorder.apply(_WITH_FACTORS, (a, rtol), options)


def _record_rank(recorder: Recorder, a: Array, rtol: Tolerance) -> Outcome:
    return recorder.apply(_RANK, (recorder.detach(a), tolerance_array(recorder, a, rtol)), ())


def _pinv(backend: Backend, a: Array, rtol: Array, truncates: bool) -> Outcome:
    return backend.run(PINV, a, rtol) if truncates else backend.run(PINV, a, options=(None,))


def _constant(*arguments: object) -> Derivatives:
    return ()


_PINV = Rule(
    "pinv",
    replace(PINV, portable=_pinv),
    _jvp,
    _vjp,
    flags=("truncates",),
    keeps=(0, 1),
    outputs=(Output("nm"),),
    record=_record_pinv,
    serves=(PINV,),
)
_WITH_FACTORS = Rule(
    "pinv_with_factors",
    PINV_WITH_FACTORS,
    _jvp_with_values,
    _vjp_with_values,
    flags=("truncates", "equilibrates"),
    keeps=(0, 1),
    outputs=(Output("nm"), VALUES, *FACTOR_OUTPUTS),
    by_products=len(FACTOR_OUTPUTS),
    record=_record_with_factors,
)
_RANK = Rule(
    "matrix_rank",
    MATRIX_RANK,
    _constant,
    _constant,
    keeps_results=False,
    outputs=(RANK,),
    record=_record_rank,
)
RULES = [_PINV, _WITH_FACTORS, _RANK]
