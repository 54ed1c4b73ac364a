"""Inverses, linear systems and determinants, by LU with partial pivoting."""

from typing import NamedTuple

from xla_linalg_backends.core.ops.lu.determinant import DET
from xla_linalg_backends.core.ops.lu.factors import LU, LU_FACTOR, LU_SOLVE
from xla_linalg_backends.core.ops.lu.inverse import INV, INV_EX, INV_SLOGDET, SLOGDET
from xla_linalg_backends.core.ops.lu.solve import SOLVE, SOLVE_EX
from xla_linalg_backends.core.types import Array

from ._dispatch import ResultWithInfo, call, call_ex
from ._options import flag


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class InvSlogdetResult(NamedTuple):
    inverse: Array
    sign: Array
    logabsdet: Array


class LUResult(NamedTuple):
    permutation: Array
    lower: Array
    upper: Array


class LUFactorResult(NamedTuple):
    lu: Array
    pivots: Array


def inv(x: Array, /) -> Array:
    """Invert each matrix of `x`, of shape (..., n, n). One with an exactly zero pivot fails.

    Examples
    --------
    >>> linalg.inv(np.array([[2.0, 1.0], [1.0, 1.0]]))
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    return call(INV, (x,))[0]


def inv_ex(x: Array, /) -> ResultWithInfo:
    """Invert as `inv` does, but report failures in an array, whatever the `errstate`.

    Returns
    -------
    result : array
        The inverses, with NaN for a failed matrix.
    info : array
        int32, of the batch's shape: 0, the 1-based zero pivot, or n + 1 for NaN or inf in `x`.

    Examples
    --------
    >>> linalg.inv_ex(np.array([[[1.0, 0.0], [0.0, 1.0]], [[1.0, 2.0], [2.0, 4.0]]])).info
    array([0, 2], dtype=int32)
    """
    return call_ex(INV_EX, (x,))


def inv_slogdet(x: Array, /) -> InvSlogdetResult:
    """Return `(inverse, sign, logabsdet)` together. A singular matrix fails, as in `inv`.

    Examples
    --------
    >>> inverse, sign, logabsdet = linalg.inv_slogdet(np.array([[-1.0]]))
    >>> inverse.item(), sign.item(), logabsdet.item()
    (-1.0, -1.0, 0.0)
    """
    return InvSlogdetResult(*call(INV_SLOGDET, (x,)))


def solve(x1: Array, x2: Array, /) -> Array:
    """Solve `x1 @ result = x2`. A matrix with an exactly zero pivot fails.

    Parameters
    ----------
    x1 : array
        Shape (..., n, n).
    x2 : array
        Shape (..., n, k), whose batch axes broadcast with those of `x1`, or (n,). It is a vector
        only if it is 1-D: pass a batch of vectors as `x2[..., None]`.

    Examples
    --------
    >>> linalg.solve(np.array([[2.0, 1.0], [1.0, 1.0]]), np.array([3.0, 2.0]))
    array([1., 1.])
    """
    return call(SOLVE, (x1, x2))[0]


def solve_ex(x1: Array, x2: Array, /) -> ResultWithInfo:
    """Solve as `solve` does, and return `(result, info)` as `inv_ex` does.

    Examples
    --------
    >>> linalg.solve_ex(np.zeros((1, 2, 2)), np.ones(2))
    ResultWithInfo(result=array([[nan, nan]]), info=array([1], dtype=int32))
    """
    return call_ex(SOLVE_EX, (x1, x2))


def lu(x: Array, /) -> LUResult:
    """Factor matrices of shape (..., m, n) as `permutation @ lower @ upper`, as torch and SciPy do.

    `lower` has ones on its diagonal, and min(m, n) columns. A singular matrix is no failure.

    Examples
    --------
    >>> linalg.lu(np.array([[1.0, 2.0], [2.0, 2.0]])).upper
    array([[2., 2.],
           [0., 1.]])
    """
    return LUResult(*call(LU, (x,)))


def lu_factor(x: Array, /) -> LUFactorResult:
    """Factor matrices of shape (..., m, n) as `P @ x = L @ U`, in LAPACK's form, which is torch's.

    A singular matrix is no failure here: `U` has a zero on its diagonal, and `lu_solve` fails.

    Returns
    -------
    lu : array
        `U` on and above the diagonal. Below it is `L`, whose diagonal of ones is not stored.
    pivots : array
        int32, of shape (..., min(m, n)). Step k swapped row k with row `pivots[k] - 1`.

    Examples
    --------
    >>> linalg.lu_factor(np.array([[1.0, 2.0], [2.0, 2.0]])).pivots
    array([2, 2], dtype=int32)
    """
    return LUFactorResult(*call(LU_FACTOR, (x,)))


def lu_solve(lu: Array, pivots: Array, b: Array, /, *, adjoint: bool = False) -> Array:
    """Solve `A @ result = b`, or with `adjoint` `A^H @ result = b`, given `lu_factor(A)`.

    `b` is as for `solve`. A matrix fails if `U` has a zero on its diagonal, or if its pivots are
    not in LAPACK's form: SciPy's count from 0, and need 1 added.

    Examples
    --------
    >>> factors = linalg.lu_factor(np.array([[2.0, 1.0], [1.0, 1.0]]))
    >>> linalg.lu_solve(*factors, np.array([3.0, 2.0]))
    array([1., 1.])
    """
    return call(LU_SOLVE, (lu, b, pivots), (flag("lu_solve", "adjoint", adjoint),))[0]


def det(x: Array, /) -> Array:
    """Return the determinants. That of a singular matrix is 0, and no failure.

    Examples
    --------
    >>> linalg.det(np.array([[[0.0, 1.0], [1.0, 0.0]], [[1.0, 2.0], [2.0, 4.0]]]))
    array([-1.,  0.])
    """
    return call(DET, (x,))[0]


def slogdet(x: Array, /) -> SlogdetResult:
    """Return `(sign, logabsdet)` of the determinants, which is (0, -inf) for a singular matrix.

    Examples
    --------
    >>> linalg.slogdet(np.array([[[0.0, 1.0], [1.0, 0.0]]]))
    SlogdetResult(sign=array([-1.]), logabsdet=array([0.]))
    """
    return SlogdetResult(*call(SLOGDET, (x,)))
