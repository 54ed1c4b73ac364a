"""Each matrix's Frobenius norm over its least LU pivot, which is huge for a singular one.

It is cheap and errs only upwards: inf or NaN for non-finite input, and for a scale whose square is
out of range.
"""

import math
from functools import cache

from ...backend import Backend
from ...dtypes import real_of
from ...operation import Output, Primitive
from ...shapes import SQUARE
from ...types import Array, Outcome
from .factors import LU_FACTOR


def ratio_from_factors(backend: Backend, a: Array, lu: Array) -> Array:
    norms = backend.frobenius(a) + a.shape[-1] * _lost_in_squaring(backend, a.dtype)
    return norms / backend.xp.min(abs(backend.xp.linalg.diagonal(lu)), axis=-1)


@cache
def _lost_in_squaring(backend: Backend, dtype: object) -> float:
    return math.sqrt(backend.xp.finfo(dtype).smallest_normal)


def _pivot_ratio(backend: Backend, a: Array) -> Outcome:
    (lu, _), _ = backend.run(LU_FACTOR, a)
    return (ratio_from_factors(backend, a, lu),), None


PIVOT_RATIO = Primitive(
    "pivot_ratio", SQUARE, _pivot_ratio, can_fail=False, outputs=(Output("", real_of),)
)
