"""The Cholesky factorisation and its uses."""

from xla_linalg_backends.core.ops.cholesky import (
    CHOLESKY,
    CHOLESKY_DOWNDATE,
    CHOLESKY_EX,
    CHOLESKY_INVERSE,
    CHOLESKY_SOLVE,
    CHOLESKY_UPDATE,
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


def cholesky_update(factor: Array, v: Array, /, *, downdate: bool = False) -> Array:
    """Return the lower factor of `L @ L^H + v @ v^H`, or with `downdate` of `L @ L^H - v @ v^H`.

    `L` is the lower triangle of `factor`, and may be singular for an update. `v` has the shape
    (..., n, k) or (n,). The work grows as k n^2, and the product is never formed, so its condition
    number costs no digits. A downdate fails if it leaves a matrix that is not positive definite.

    Examples
    --------
    >>> linalg.cholesky_update(np.array([[3.0, 0.0], [0.0, 1.0]]), np.array([4.0, 0.0]))
    array([[5., 0.],
           [0., 1.]])
    """
    downdates = flag("cholesky_update", "downdate", downdate)
    return call(CHOLESKY_DOWNDATE if downdates else CHOLESKY_UPDATE, (factor, v))[0]
