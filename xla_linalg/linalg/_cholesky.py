"""The Cholesky factorisation and its uses."""

from xla_linalg_backends.core.ops.cholesky import (
    CHOLESKY,
    CHOLESKY_EX,
    CHOLESKY_INVERSE,
    CHOLESKY_SOLVE,
)
from xla_linalg_backends.core.types import Array

from ._dispatch import ResultWithInfo, call, call_ex
from ._options import flag


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """Factor Hermitian matrices as `L @ L^H`, or with `upper` as `U^H @ U`.

    Only the triangle that the factor takes is read. A matrix that is not positive definite fails.

    Examples
    --------
    >>> linalg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
    """
    return call(CHOLESKY, (x,), (flag("cholesky", "upper", upper),))[0]


def cholesky_ex(x: Array, /, *, upper: bool = False) -> ResultWithInfo:
    """Factor as `cholesky` does, but report failures in an array, whatever the `errstate`.

    Returns
    -------
    result : array
        The factors, with NaN for a failed matrix.
    info : array
        int32, of the batch's shape: 0, the first pivot that is not positive (1-based), or n + 1
        for NaN or inf in the triangle that is read.

    Examples
    --------
    >>> linalg.cholesky_ex(np.array([[[1.0, 2.0], [2.0, 1.0]]])).info
    array([2], dtype=int32)
    """
    return call_ex(CHOLESKY_EX, (x,), (flag("cholesky_ex", "upper", upper),))


def cholesky_solve(b: Array, factor: Array, /, *, upper: bool = False) -> Array:
    """Solve `A @ result = b`, given `cholesky(A, upper=upper)`. The argument order is torch's.

    `b` is as for `solve`. Only the factor's triangle is read, and a zero on its diagonal fails.

    Examples
    --------
    >>> factor = linalg.cholesky(np.array([[4.0, 2.0], [2.0, 2.0]]))
    >>> linalg.cholesky_solve(np.array([6.0, 4.0]), factor)
    array([1., 1.])
    """
    return call(CHOLESKY_SOLVE, (factor, b), (flag("cholesky_solve", "upper", upper),))[0]


def cholesky_inverse(factor: Array, /, *, upper: bool = False) -> Array:
    """Invert `A`, given `cholesky(A, upper=upper)`. It reads and fails as `cholesky_solve` does.

    Examples
    --------
    >>> linalg.cholesky_inverse(np.array([[2.0, 0.0], [1.0, 1.0]]))
    array([[ 0.5, -0.5],
           [-0.5,  1. ]])
    """
    return call(CHOLESKY_INVERSE, (factor,), (flag("cholesky_inverse", "upper", upper),))[0]
