"""The singular value decomposition, and what follows from it."""

from numbers import Number
from typing import NamedTuple

from xla_linalg_backends.core.composites.rank import MATRIX_RANK, PINV
from xla_linalg_backends.core.operation import Operation
from xla_linalg_backends.core.spectral import FULL_SVD, REDUCED_SVD, SVDVALS
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag, real


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Factor matrices of shape (..., m, n) as `U @ diag(S) @ Vh`, with `S` descending.

    `U` and `Vh` are square, or without `full_matrices` have min(m, n) columns and rows.

    Examples
    --------
    >>> U, S, Vh = linalg.svd(np.array([[0.0, 2.0], [3.0, 0.0]]))
    >>> S
    array([3., 2.])
    """
    full = flag("svd", "full_matrices", full_matrices)
    return SVDResult(*call(FULL_SVD if full else REDUCED_SVD, (x,)))


def svdvals(x: Array, /) -> Array:
    """Return the singular values, descending.

    Examples
    --------
    >>> linalg.svdvals(np.array([[0.0, 2.0], [3.0, 0.0]]))
    array([3., 2.])
    """
    return call(SVDVALS, (x,))[0]


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Return the pseudo-inverses of matrices of shape (..., m, n).

    Parameters
    ----------
    rtol : float or array, optional
        Singular values up to `rtol` times the largest count as zero. An array gives one tolerance
        for each matrix, and broadcasts with the batch. The default is max(m, n) times eps.

    Examples
    --------
    >>> linalg.pinv(np.array([[2.0, 0.0], [0.0, 0.0]]))
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    return _with_tolerance(PINV, x, rtol)


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Count the singular values that `pinv` would keep, as int64. A failed matrix has rank -1.

    Examples
    --------
    >>> linalg.matrix_rank(np.array([[[1.0, 2.0], [2.0, 4.0]]]))
    array([1])
    """
    return _with_tolerance(MATRIX_RANK, x, rtol)


def _with_tolerance(operation: Operation, x: Array, rtol: float | Array | None) -> Array:
    if rtol is not None and not isinstance(rtol, Number):
        return call(operation, (x, rtol))[0]
    tolerance = None if rtol is None else real(operation.name, "rtol", rtol)
    if tolerance is not None and tolerance < 0:
        raise ValueError(f"{operation.name}: rtol must not be negative, but got {rtol}.")
    return call(operation, (x,), (tolerance,))[0]
