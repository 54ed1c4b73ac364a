"""Transposes, diagonals and traces."""

from typing import Any

from xla_linalg_backends.core.ops.structure import DIAGONAL, TRACE, TRANSPOSE
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import integer


def matrix_transpose(x: Array, /) -> Array:
    """Return a view with the last two axes swapped. Nothing is conjugated.

    Examples
    --------
    >>> linalg.matrix_transpose(np.zeros((5, 2, 3))).shape
    (5, 3, 2)
    """
    return call(TRANSPOSE, (x,))[0]


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """Return a view of each matrix's diagonal, or of the one `offset` places above it.

    Examples
    --------
    >>> linalg.diagonal(np.array([[1, 2], [3, 4]]), offset=-1)
    array([3])
    """
    return call(DIAGONAL, (x,), (integer("diagonal", "offset", offset),))[0]


def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """Sum each matrix's `diagonal`, in `dtype` if given. Narrow integers widen, as in `sum`.

    Examples
    --------
    >>> linalg.trace(np.array([[[1, 2], [3, 4]]]))
    array([5])
    """
    return call(TRACE, (x,), (integer("trace", "offset", offset), dtype))[0]
