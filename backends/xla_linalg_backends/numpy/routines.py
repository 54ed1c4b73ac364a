"""NumPy's own routines.

`numpy.linalg` raises for a whole batch and does not say which matrix or pivot failed. After such
an error we call the ufunc beneath it, which fills the failed matrices alone with NaN, and find
their pivots by our own elimination. That rounds differently, and where it misses the failure we
name the pivot that came closest.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.linalg import _umath_linalg as ufuncs

from ..core.arrays import largest_part, scaled
from ..core.fallback.in_place_factors import InPlaceFactors
from ..core.fallback.routines import Routines
from ..core.types import Array, Outcome
from ..cpu.long_products import numpy_product

_PLAIN_EXPONENT = 8  # Rows within 2^±8 need no scaling for det.
_EXPONENT_RANGE = 1000  # A row is never scaled so far down that its least entry underflows.


class NumpyRoutines(Routines):
    def matmul(self, a: Array, b: Array) -> Array:
        return numpy_product(a, b)


class NumpyFactors(InPlaceFactors):
    def cholesky(self, x: Array) -> Outcome:
        try:
            factor = np.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            factor = _in_double(ufuncs.cholesky_lo, x)
        # Some LAPACKs let through a NaN pivot, which an indefinite matrix can overflow into.
        failed = np.isnan(factor[..., -1, -1])
        return (factor,), _codes(x, failed, self._bad_pivot) if failed.any() else None

    def _bad_pivot(self, x: Array) -> Array:
        (factor,), codes = super().cholesky(x)
        ratios = abs(np.linalg.diagonal(factor) ** 2 / np.linalg.diagonal(x))
        return np.where(codes != 0, codes, ratios.argmin(axis=-1) + 1)


class NumpyDrivers:
    def __init__(self, factors: NumpyFactors) -> None:
        self._factors = factors

    def inv(self, x: Array) -> Outcome:
        try:
            return (np.linalg.inv(x),), None
        except np.linalg.LinAlgError:
            return (_in_double(ufuncs.inv, x),), self._singular_codes(x)

    def solve(self, a: Array, b: Array) -> Outcome:
        try:
            return (np.linalg.solve(a, b),), None
        except np.linalg.LinAlgError:
            return (_in_double(ufuncs.solve, a, b),), self._singular_codes(a)

    def slogdet(self, x: Array) -> Outcome:
        return np.linalg.slogdet(x), None

    def inv_slogdet(self, x: Array) -> Outcome:
        # NumPy does not expose LU factors, so this route factors twice.
        (inverse,), codes = self.inv(x)
        return (inverse, *np.linalg.slogdet(x)), codes

    def det(self, x: Array) -> Outcome:
        # NumPy takes exp of a sum of logs in double, which loses digits if the pivots are extreme.
        if np.finfo(x.dtype).bits == 32:
            sign, log = np.linalg.slogdet(x.astype(np.result_type(x, np.float64)))
            return (scaled(np, sign, np.exp(log)).astype(x.dtype),), None
        shifts = _row_exponents(x)
        sign, log = np.linalg.slogdet(x * np.ldexp(1.0, -shifts)[..., None] if shifts.any() else x)
        whole = np.where(np.isfinite(log) & (abs(log) > 500), np.rint(log / math.log(2)), 0)
        mantissa = np.asarray(sign * np.exp(log - whole * math.log(2)))
        exponent = whole.astype(np.int64) + shifts.sum(axis=-1)
        parts = np.ldexp(mantissa[..., None].view(np.float64), exponent[..., None])
        return (parts.view(x.dtype)[..., 0],), None

    def _singular_codes(self, x: Array) -> Array:
        def least_pivot(x: Array) -> Array:
            sizes = abs(np.linalg.diagonal(self._factors.lu_factor(x)[0]))
            return np.nan_to_num(sizes, nan=np.inf).argmin(axis=-1) + 1

        return _codes(x, np.linalg.slogdet(x).sign == 0, least_pivot)


def _in_double(ufunc: Callable[..., Array], *arrays: Array) -> Array:
    """Compute as `numpy.linalg` does, so that a failed matrix changes no bit of the others."""
    double = np.result_type(arrays[0], np.float64)
    return ufunc(*(x.astype(double, copy=False) for x in arrays)).astype(arrays[0].dtype)


def _codes(x: Array, failed: Array, find_pivots: Callable[[Array], Array]) -> Array:
    codes = np.zeros(x.shape[:-2], np.int32)
    codes[failed] = find_pivots(x[failed].astype(np.result_type(x, np.float64)))
    return codes


def _row_exponents(x: Array) -> Array:
    squares = np.vecdot(x, x).real
    if squares.min() > 4.0**-_PLAIN_EXPONENT and squares.max() < 4.0**_PLAIN_EXPONENT:
        return np.zeros(x.shape[:-1], np.int32)
    magnitudes = largest_part(np, x)
    highest = np.frexp(magnitudes.max(axis=-1))[1]
    extreme = abs(highest) > _PLAIN_EXPONENT
    if not extreme.any():
        return np.zeros_like(highest)
    lowest = np.frexp(magnitudes)[1].min(axis=-1)
    shifts = np.clip(np.minimum(highest, lowest + _EXPONENT_RANGE), -_EXPONENT_RANGE, None)
    return np.where(extreme, shifts, 0)
