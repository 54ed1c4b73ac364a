"""The singular value decomposition, and what follows from it."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

from xla_linalg_backends.core.operation import Operation
from xla_linalg_backends.core.ops.least_squares.absolute import (
    ABSOLUTE_PINV,
    ABSOLUTE_RANK,
    AN_OPERAND,
)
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


def pinv(
    x: Array,
    /,
    *,
    rtol: float | Array | None = None,
    rcond: float | Array | None = None,
    atol: float | Array | None = None,
    hermitian: bool = False,
) -> Array:
    """Return the pseudo-inverses of matrices of shape (..., m, n).

    Parameters
    ----------
    rtol, rcond : float or array, optional
        Two names for one tolerance. Singular values up to that times the largest count as zero. An
        array gives one for each matrix, and broadcasts with the batch. The default is max(m, n)
        times eps. In half precision that is its own eps, and the product is limited to 1/16.
    atol : float or array, optional
        Singular values up to this count as zero too. Where it is positive, `rtol` defaults to 0.
    hermitian : bool
        Take each matrix to be Hermitian, and read only its lower triangle.

    Examples
    --------
    >>> linalg.pinv(np.array([[2.0, 0.0], [0.0, 0.0]]))
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    rtol, name = _relative("pinv", rtol, rcond)
    if atol is None and hermitian is False:
        return _with_tolerance(PINV, (x,), rtol, name)[0]
    return _with_both(ABSOLUTE_PINV[flag("pinv", "hermitian", hermitian)], x, rtol, name, atol)


def matrix_rank(
    x: Array,
    /,
    *,
    rtol: float | Array | None = None,
    atol: float | Array | None = None,
    hermitian: bool = False,
) -> Array:
    """Count the singular values that `pinv` would keep, as int64. A failed matrix has rank -1.

    Examples
    --------
    >>> linalg.matrix_rank(np.array([[[1.0, 2.0], [2.0, 4.0]]]))
    array([1])
    """
    if atol is None and hermitian is False:
        return _with_tolerance(MATRIX_RANK, (x,), rtol, "rtol")[0]
    operation = ABSOLUTE_RANK[flag("matrix_rank", "hermitian", hermitian)]
    return _with_both(operation, x, rtol, "rtol", atol)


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
    return LstsqResult(*_with_tolerance(LSTSQ, (a, b), *_relative("lstsq", rtol, rcond)))


def _relative(function: str, rtol: Any, rcond: Any) -> tuple[Any, str]:
    """Return the relative tolerance, and the name that it came by."""
    if rcond is None:
        return rtol, "rtol"
    if rtol is not None:
        raise TypeError(
            f"{function}: rtol and rcond are the same tolerance, but got both. Give one."
        )
    return rcond, "rcond"


def _with_tolerance(
    operation: Operation, arrays: Sequence[Array], rtol: Any, name: str
) -> Sequence[Array]:
    if _is_array(rtol):
        return call(operation, (*arrays, rtol))
    return call(operation, arrays, (_number(operation.name, name, rtol),))


def _with_both(operation: Operation, x: Array, rtol: Any, name: str, atol: Any) -> Array:
    given = {name: rtol, "atol": 0.0 if atol is None else atol}
    options = [
        AN_OPERAND if _is_array(value) else _number(operation.name, key, value)
        for key, value in given.items()
    ]
    operands = [value for value in given.values() if _is_array(value)]
    return call(operation, (x, *operands), tuple(options))[0]


def _is_array(tolerance: object) -> bool:
    return tolerance is not None and not isinstance(tolerance, Number)


def _number(function: str, name: str, given: object) -> float | None:
    tolerance = None if given is None else real(function, name, given)
    if tolerance is not None and tolerance < 0:
        raise ValueError(f"{function}: {name} must not be negative, but got {given}.")
    return tolerance
