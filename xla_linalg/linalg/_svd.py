"""The singular value decomposition, and what follows from it."""

from collections.abc import Sequence
from numbers import Number
from typing import NamedTuple

from xla_linalg_backends.core.operation import Operation
from xla_linalg_backends.core.ops.least_squares.lstsq import LSTSQ
from xla_linalg_backends.core.ops.least_squares.pinv import PINV
from xla_linalg_backends.core.ops.least_squares.rank import MATRIX_RANK
from xla_linalg_backends.core.ops.spectral.svd import FULL_SVD, REDUCED_SVD, SVDVALS
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag, real


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class LstsqResult(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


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
        for each matrix, and broadcasts with the batch. The default is max(m, n) times eps. In
        half precision that is its own eps, and the product is limited to 1/16.

    Examples
    --------
    >>> linalg.pinv(np.array([[2.0, 0.0], [0.0, 0.0]]))
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    return _with_tolerance(PINV, (x,), rtol)[0]


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """Count the singular values that `pinv` would keep, as int64. A failed matrix has rank -1.

    Examples
    --------
    >>> linalg.matrix_rank(np.array([[[1.0, 2.0], [2.0, 4.0]]]))
    array([1])
    """
    return _with_tolerance(MATRIX_RANK, (x,), rtol)[0]


def lstsq(
    a: Array, b: Array, /, *, rtol: float | Array | None = None, rcond: float | Array | None = None
) -> LstsqResult:
    """Minimise the norm of `a @ solution - b`, and among such solutions take the shortest.

    Parameters
    ----------
    a : array
        Shape (..., m, n), of any rank.
    b : array
        Shape (..., m, k), whose batch axes broadcast with those of `a`, or (m,).
    rtol, rcond : float or array, optional
        Two names for the tolerance of `pinv`. Give at most one. The default differs from that of
        `pinv`, and depends neither on the number of rows nor on the units of the columns. It is
        (10 + n / 2) eps for the matrix with its columns scaled to one size. A column whose norm is
        at most 2 eps times the largest counts as zero.

    Returns
    -------
    solution : array
        Shape (..., n, k), or (..., n) for a 1-D `b`.
    residuals : array
        The squared norm of each column of `a @ solution - b`, at any rank. A 1-D `b` is one column.
    rank, singular_values : array
        The rank that the solution takes `a` to have, and its `svdvals`, over the whole batch.

    Examples
    --------
    >>> result = linalg.lstsq(np.array([[1.0, 2.0], [2.0, 4.0]]), np.array([5.0, 10.0]))
    >>> result.solution, result.rank.item()
    (array([1., 2.]), 1)
    """
    if rcond is None:
        return LstsqResult(*_with_tolerance(LSTSQ, (a, b), rtol))
    if rtol is not None:
        raise TypeError("lstsq: rtol and rcond are the same tolerance, but got both. Give one.")
    return LstsqResult(*_with_tolerance(LSTSQ, (a, b), rcond, "rcond"))


def _with_tolerance(
    operation: Operation, arrays: Sequence[Array], rtol: float | Array | None, name: str = "rtol"
) -> Sequence[Array]:
    if rtol is not None and not isinstance(rtol, Number):
        return call(operation, (*arrays, rtol))
    tolerance = None if rtol is None else real(operation.name, name, rtol)
    if tolerance is not None and tolerance < 0:
        raise ValueError(f"{operation.name}: {name} must not be negative, but got {rtol}.")
    return call(operation, arrays, (tolerance,))
