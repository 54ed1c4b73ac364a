"""Condition numbers."""

import math
from collections.abc import Sequence
from typing import Any

from ..arrays import identity_like
from ..backend import Backend
from ..errors import not_finite
from ..operation import Composite
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, SQUARE, Problem
from ..types import Array, Options, Outcome, Shape
from .lu import INV
from .norms import ENTRYWISE_NORM, SPECTRAL_NORM
from .rank import in_range
from .spectral import SVDVALS

# The nuclear norm takes the inverse too: the derivatives of 1 / s lose terms where s repeats.
BY_SINGULAR_VALUES = (2, -2)


def _inv_or_nan(backend: Backend, x: Array) -> Outcome:
    outputs, codes = backend.run(INV, x)
    return outputs, None if codes is None else backend.xp.where(
        codes == not_finite(x.shape[-1]), codes, 0
    )


# A singular matrix gives NaN, but is no failure.
INV_OR_NAN = Composite("inv_or_nan", SQUARE, _inv_or_nan)


def _from_inverse(backend: Backend, x: Array, order: float | str) -> Outcome:
    xp = backend.xp
    (inverse,), codes = backend.run(INV_OR_NAN, x)
    finite = xp.all(xp.isfinite(inverse), axis=(-2, -1))

    kind = SPECTRAL_NORM if order == "nuc" else ENTRYWISE_NORM

    def norm(y: Array) -> Array:
        y = xp.where(finite[..., None, None], y, identity_like(xp, y))
        return kind.portable(backend, y, False, order)[0][0]

    return (xp.where(finite, norm(x) * norm(inverse), math.inf),), codes


def cond_of_singular_values(xp: Any, s: Array, order: float | str) -> Array:
    finite = s[..., 0 if order == -2 else -1] > 0
    s = xp.where(finite[..., None], s, 1)
    ratio = s[..., 0] / s[..., -1] if order == 2 else s[..., -1] / s[..., 0]
    return xp.where(finite, ratio, math.inf)


def _from_values(backend: Backend, x: Array, order: float | str) -> Outcome:
    (s,), codes = backend.run(SVDVALS, x)
    return (cond_of_singular_values(backend.xp, s, order),), codes


def _cond(backend: Backend, x: Array, order: float | str) -> Outcome:
    if 0 in x.shape[-2:]:
        return ENTRYWISE_NORM.portable(backend, x, False, 1)
    compute = _from_values if order in BY_SINGULAR_VALUES else _from_inverse
    (result,), codes = compute(backend, in_range(backend, x)[0], order)
    return (nan_where_failed(backend, result, codes),), codes


def _shapes(shapes: Sequence[Shape], options: Options) -> Problem:
    return (MATRIX if options[0] in BY_SINGULAR_VALUES else SQUARE)(shapes, options)


COND = Composite("cond", _shapes, _cond, skips_repeats=True)
