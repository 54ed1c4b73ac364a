"""Derivatives of pinv, at a rank that stays as it is.

Golub and Pereyra's formula (1973) needs no singular vectors, so it holds where values repeat:
dX = -X dA X + X X^H dA^H (I - A X) + (I - X A) dA^H X^H X.
It takes the values that are cut off to be zero, which a tolerance of the user's need not make them.
"""

from dataclasses import replace

from ..backend import Backend
from ..composites.rank import MATRIX_RANK, PINV, PINV_WITH_FACTORS, significant, tolerance_array
from ..operation import Output
from ..spectral import REDUCED_SVD
from ..types import Array, Outcome
from .algebra import Algebra, adjoint
from .rule import Derivatives, Point, Recorder, Rule


def _at_constant_rank(on: Algebra, a: Array, x: Array, da: Array) -> Array:
    """Differentiate X along dA. With the adjoints of A, X and gX, it gives that of gA."""
    if a.shape[-2] < a.shape[-1]:  # Only the smaller square is ever formed.
        return adjoint(_at_constant_rank(on, adjoint(a), adjoint(x), adjoint(da)))
    moved = on.product(x, da)
    outwards = adjoint(da) - on.product(adjoint(da), a, x)
    inwards = adjoint(moved) - on.product(x, a, adjoint(moved))
    return on.product(inwards - moved, x) + on.product(x, adjoint(x), outwards)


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
    dx = _at_constant_rank(on, at.operands[0], at.results[0], da)
    return (dx + adjoint(_for_values_cut_off(on, at, da)) if at.options[0] else dx,)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    ga = adjoint(_at_constant_rank(on, at.operands[0], at.results[0], adjoint(gx)))
    return (ga + _for_values_cut_off(on, at, adjoint(gx)) if at.options[0] else ga,)


def _record_pinv(recorder: Recorder, a: Array, rtol: Array | float | None) -> Outcome:
    return recorder.apply(_PINV, (a, tolerance_array(recorder, a, rtol)), (rtol is not None,))


def _record_rank(recorder: Recorder, a: Array, rtol: Array | float | None) -> Outcome:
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
_WITH_FACTORS = replace(
    _PINV,
    name="pinv_with_factors",
    operation=PINV_WITH_FACTORS,
    keeps=(0, 4),
    record=None,
    serves=(),
)
_RANK = Rule(
    "matrix_rank",
    MATRIX_RANK,
    _constant,
    _constant,
    keeps_results=False,
    outputs=(Output("", lambda dtype: "int64"),),
    record=_record_rank,
)
RULES = [_PINV, _WITH_FACTORS, _RANK]
