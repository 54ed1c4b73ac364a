"""Functions of a matrix."""

import math

from xla_linalg_backends.core.dtypes import HALF_EPS
from xla_linalg_backends.core.ops.exponential import MATRIX_EXP
from xla_linalg_backends.core.ops.hermitian_functions.named import EXPMH, LOGMH, POWMH, SQRTMH
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import dtype_name, real


def sqrtmh(x: Array, /) -> Array:
    """Return the positive semidefinite square roots of Hermitian matrices.

    Only the lower triangle is read. A negative eigenvalue counts as zero if it is within 8 n eps
    of the largest, or in half precision 2 sqrt(n) of that precision's eps. Otherwise the matrix
    fails.

    Examples
    --------
    >>> linalg.sqrtmh(np.array([[5.0, 4.0], [4.0, 5.0]]))
    array([[2., 1.],
           [1., 2.]])
    """
    return call(SQRTMH, (x,), ("power", 0.5, None, _rounding(x)))[0]


def logmh(x: Array, /) -> Array:
    """Return the Hermitian logarithms of positive definite matrices, read from the lower triangle.

    Examples
    --------
    >>> linalg.logmh(np.diag([1.0, np.e]))
    array([[0., 0.],
           [0., 1.]])
    """
    return call(LOGMH, (x,), ("log", 1.0, None, 0.0))[0]


def expmh(x: Array, /) -> Array:
    """Return the exponentials of Hermitian matrices, read from the lower triangle.

    Examples
    --------
    >>> linalg.expmh(np.array([[0.0, 1.0], [1.0, 0.0]])).round(3)
    array([[1.543, 1.175],
           [1.175, 1.543]])
    """
    return call(EXPMH, (x,), ("exp", 1.0, None, 0.0))[0]


def powmh(x: Array, /, p: float, *, floor: float | None = None) -> Array:
    """Return real powers of Hermitian matrices, read from the lower triangle.

    Parameters
    ----------
    p : float
        Under a fractional power a matrix fails if it has a negative eigenvalue, as for `sqrtmh`.
        Under a negative power it fails if it has an eigenvalue of zero.
    floor : float, optional
        Smaller eigenvalues are first raised to it. If it is positive, no finite matrix fails.

    Examples
    --------
    >>> linalg.powmh(np.diag([4.0, 0.0]), -0.5, floor=0.01)
    array([[ 0.5,  0. ],
           [ 0. , 10. ]])
    """
    least = None if floor is None else _finite("floor", floor)
    return call(POWMH, (x,), ("power", _finite("p", p), least, _rounding(x)))[0]


def matrix_exp(x: Array, /) -> Array:
    """Return the exponentials of square matrices.

    Examples
    --------
    >>> linalg.matrix_exp(np.array([[0.0, 3.0], [0.0, 0.0]]))
    array([[1., 3.],
           [0., 1.]])
    """
    return call(MATRIX_EXP, (x,))[0]


def _rounding(x: Array) -> float:
    """Return the eps of an input that is coarser than the precision we compute in, or 0."""
    return HALF_EPS.get(dtype_name(x), 0.0)


def _finite(name: str, value: object) -> float:
    number = real("powmh", name, value)
    if abs(number) == math.inf:
        raise ValueError(f"powmh: {name} must be finite, but got {number}.")
    return number
