"""Condition numbers."""

import math
from collections.abc import Sequence

from ...arrays import identity_like
from ...backend import Backend
from ...operation import Composite
from ...plan.runners import nan_where_failed
from ...shapes import MATRIX, SQUARE, Problem
from ...types import Array, Options, Outcome, Shape
from ..algebra import Algebra
from ..least_squares.rank import in_range
from ..lu.inverse import INV_OR_NAN
from ..spectral.svd import SVDVALS
from .norms import ENTRYWISE_NORM, matrix_norm_for

# The nuclear norm takes the inverse too: the derivatives of 1 / s lose terms where s repeats.
_BY_SINGULAR_VALUES = (2, -2)
_PLAIN_RANGE = 2.0**16  # of the norms that `in_range` would hardly change


def _from_inverse(backend: Backend, x: Array, order: float | str) -> Outcome:
    xp = backend.xp
    (inverse,), codes = backend.run(INV_OR_NAN, x)
    finite = xp.all(xp.isfinite(inverse), axis=(-2, -1))

    def norm(y: Array) -> Array:
        y = xp.where(finite[..., None, None], y, identity_like(xp, y))
        return matrix_norm_for(order).portable(backend, y, False, order)[0][0]

    return (xp.where(finite, norm(x) * norm(inverse), math.inf),), codes


def _from_values(backend: Backend, x: Array, order: float | str, may_look: bool) -> Outcome:
    xp, ((s,), codes) = backend.xp, backend.run(SVDVALS, x)
    above, below = (0, -1) if order == 2 else (-1, 0)
    if may_look and backend.bounds(backend.detach(s))[0] > 0:
        return (s[..., above] / s[..., below],), None
    finite = s[..., below] > 0
    s = xp.where(finite[..., None], s, 1)
    return (xp.where(finite, s[..., above] / s[..., below], math.inf),), codes


def _cond(backend: Backend, x: Array, order: float | str) -> Outcome:
    if 0 in x.shape[-2:]:
        return ENTRYWISE_NORM.portable(backend, x, False, 1)
    # A look at the values spares autograd the steps that only some matrices need.
    may_look = backend.records and 0 not in x.shape and Algebra(backend).may_choose_steps(x)
    low, high = backend.norm_bounds(backend.detach(x)) if may_look else (0, 0)
    if not 1 / _PLAIN_RANGE < low <= high < _PLAIN_RANGE:
        x, _ = in_range(backend, x)
    if order in _BY_SINGULAR_VALUES:
        (result,), codes = _from_values(backend, x, order, may_look)
    else:
        (result,), codes = _from_inverse(backend, x, order)
    return (nan_where_failed(backend, result, codes),), codes


def _shapes(shapes: Sequence[Shape], options: Options) -> Problem:
    return (MATRIX if options[0] in _BY_SINGULAR_VALUES else SQUARE)(shapes, options)


COND = Composite("cond", _shapes, _cond, skips_repeats=True)
