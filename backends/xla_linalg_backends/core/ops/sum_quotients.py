"""Divides a matrix by the sums of pairs of values, which solves a Lyapunov equation in their basis.

Where a sum is zero to within rounding, the numerator must be too, or the matrix fails.
kernels/thread_warp/gaps/sum_quotients.hpp does the same in one launch.
"""

import math

from ..backend import Backend
from ..operation import Composite, Output
from ..shapes import Cores
from ..types import Array, Outcome
from .gap_weights import is_unresolved, largest, sums_of, with_kernel


def _quotients(backend: Backend, numerators: Array, values: Array, scales: Array) -> Outcome:
    xp, n = backend.xp, values.shape[-1]
    amounts, sums = numerators.abs(), sums_of(xp, values, n)
    lost = is_unresolved(xp, sums.abs(), sums_of(xp, scales, n))
    noise = largest(amounts) * (16 * xp.finfo(values.dtype).eps)
    failed = (lost & (amounts > noise)).any((-2, -1))
    divisors = xp.where(failed[..., None, None], math.nan, xp.where(lost, math.inf, sums))
    return (numerators * divisors.reciprocal(),), failed.to(xp.int32)


SUM_QUOTIENTS = with_kernel(
    Composite("sum_quotients", Cores(("nn", "n", "n")), _quotients, promoted_operands=1),
    Output("nn"),
)
