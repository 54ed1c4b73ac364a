"""The default tolerances below which singular values count as zero."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...dtypes import HALF_EPS
from ...types import Array, Options, Shape

# Half precision is computed in single, so its only error is the rounding of the input, which moves
# a singular value by about eps times the largest at any size. Without a limit, the standard's
# tolerance would give a bfloat16 identity of order 128 the rank 0.
_MOST_FOR_HALF = 1 / 16


class HalfDefault(NamedTuple):
    """Asks for the default tolerance, for a matrix that came in half precision."""

    eps: float


Tolerance = Array | float | HalfDefault | None
Default = Callable[[Shape, float, Any], float]  # one of the two below


def for_half(options: Options, dtype: str) -> Options:
    return (HalfDefault(HALF_EPS[dtype]),) if options == (None,) else options


def is_default(rtol: Tolerance) -> bool:
    return rtol is None or isinstance(rtol, HalfDefault)


def standard_default(shape: Shape, eps: float, half: HalfDefault | None) -> float:
    """Return the default of pinv and matrix_rank. `eps` belongs to the dtype computed in."""
    longer = max(shape[-2:])
    return max(longer * eps, min(longer * half.eps, _MOST_FOR_HALF)) if half else longer * eps


def least_squares_default(shape: Shape, eps: float, half: HalfDefault | None) -> float:
    """Return the default of lstsq, which applies once the columns are scaled to one size."""
    tolerance = (10 + shape[-1] / 2) * eps
    return max(tolerance, half.eps) if half else tolerance
