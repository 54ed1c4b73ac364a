"""The factorisation of Hermitian matrices that need not be definite."""

from typing import NamedTuple

from xla_linalg_backends.core.ops.ldl import LDL_FACTOR, LDL_SOLVE
from xla_linalg_backends.core.types import Array

from ._dispatch import call


class LDLFactorResult(NamedTuple):
    ld: Array
    pivots: Array


def ldl_factor(x: Array, /) -> LDLFactorResult:
    """Factor Hermitian matrices as `L @ D @ L^H`, with the pivoting of Bunch and Kaufman.

    Only the lower triangle is read. The result is in LAPACK's form, which is that of torch's
    `ldl_factor(x, hermitian=True)`, and has no derivative. A singular matrix is no failure here:
    `D` has a zero on its diagonal, and `ldl_solve` fails.

    Returns
    -------
    ld : array
        The 1x1 and 2x2 blocks of `D`, and below them the multipliers of `L`.
    pivots : array
        int32, of shape (..., n), counting from 1. Both rows of a 2x2 block have a negative one.

    Examples
    --------
    >>> linalg.ldl_factor(np.array([[0.0, 1.0], [1.0, 0.0]])).pivots
    array([-2, -2], dtype=int32)
    """
    return LDLFactorResult(*call(LDL_FACTOR, (x,)))


def ldl_solve(ld: Array, pivots: Array, b: Array, /) -> Array:
    """Solve `A @ result = b`, given `ldl_factor(A)`.

    `b` is as for `solve`. A matrix fails if `D` is singular, or if its pivots are not in LAPACK's
    form.

    Examples
    --------
    >>> factors = linalg.ldl_factor(np.array([[0.0, 1.0], [1.0, 0.0]]))
    >>> linalg.ldl_solve(*factors, np.array([3.0, 2.0]))
    array([2., 3.])
    """
    return call(LDL_SOLVE, (ld, b, pivots))[0]
