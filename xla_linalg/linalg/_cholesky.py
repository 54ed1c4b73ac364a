"""The Cholesky factorisation."""

from dataclasses import replace

from xla_linalg_backends.core.direct import CHOLESKY
from xla_linalg_backends.core.types import Array

from ._dispatch import ResultWithInfo, call, call_ex
from ._options import flag

_CHOLESKY_EX = replace(CHOLESKY, name="cholesky_ex")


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
    return call_ex(_CHOLESKY_EX, (x,), (flag("cholesky_ex", "upper", upper),))
