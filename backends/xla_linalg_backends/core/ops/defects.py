"""Decides whether a Jordan block spoils a gradient through eigenvalues.

Near one, the gradient is a sum of huge terms, one for each value. gaps/defects.hpp does the same
in one launch.
"""

import math
from typing import Any

from ..backend import Backend
from ..dtypes import real_of
from ..operation import Composite, Output
from ..shapes import Cores
from ..types import Array, Outcome
from .gap_weights import gaps_of, is_unresolved, largest, sums_of, taxicab, with_kernel


def conditions_of(inverse: Array) -> Array:
    """Return the values' condition numbers as a column, from the inverse of their vectors."""
    return taxicab(inverse).sum(-1, True)


def is_ill(xp: Any, conditions: Array) -> Array:
    return ~(conditions <= xp.finfo(conditions.dtype).eps ** -0.375)


def _check(
    backend: Backend, inverse: Array, gradient: Array, values: Array, gvalues: Array, scales: Array
) -> Outcome:
    xp, n = backend.xp, values.shape[-1]
    conditions, slopes = conditions_of(inverse), gvalues.abs()[..., None]
    # The terms cancel for a symmetric function, and their rounding may be all that is left.
    rounding = conditions * slopes * (xp.finfo(scales.dtype).eps ** 0.75 / 4)
    lost = ~(rounding <= largest(taxicab(gradient)))
    # For another loss they stay, and their size depends on how rounding has split the block.
    unresolved = is_unresolved(xp, gaps_of(xp, values, n).abs(), sums_of(xp, scales, n))
    split = unresolved & (slopes > 3 * slopes.mT)
    failed = ((lost | split) & is_ill(xp, conditions) & (slopes > 0)).any((-2, -1))
    return (xp.where(failed, math.nan, 1.0).to(scales.dtype),), failed.to(xp.int32)


# Returns a factor for each matrix's gradient: 1 or NaN.
DEFECT_CHECK = with_kernel(
    Composite(
        "defect_check",
        Cores(("nn", "nn", "n", "n", "n")),
        _check,
        bad_pivot="is defective to within rounding, so that its eigenvalues have no derivative. "
        "Use matrix_exp or matrix_power, or funmh(x, f) if it is Hermitian.",
        promoted_operands=4,
    ),
    Output("", real_of),
)
