"""Tridiagonal systems."""

from xla_linalg_backends.core.ops.tridiagonal import SOLVE_TRIDIAGONAL
from xla_linalg_backends.core.types import Array

from ._dispatch import call


def solve_tridiagonal(below: Array, diagonal: Array, above: Array, b: Array, /) -> Array:
    """Solve `A @ result = b`, where `A` has these three bands, of n - 1, n and n - 1 entries.

    `b` has the shape (..., n, k) or (n,), and the batch axes of all four broadcast. The rows are
    pivoted, so the diagonal may hold zeros. A matrix fails if a pivot is zero.

    Examples
    --------
    >>> ones = np.ones(2)
    >>> linalg.solve_tridiagonal(ones, np.array([0.0, 2.0, 1.0]), ones, np.array([2.0, 8.0, 5.0]))
    array([1., 2., 3.])
    """
    return call(SOLVE_TRIDIAGONAL, (diagonal, below, above, b))[0]
