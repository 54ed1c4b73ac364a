"""The Schur form, functions of general matrices, and linear matrix equations."""

from typing import NamedTuple

from xla_linalg_backends.core.ops.schur.form import SCHUR
from xla_linalg_backends.core.ops.schur.functions import LOGM, SQRTM
from xla_linalg_backends.core.ops.schur.sylvester import (
    SOLVE_CONTINUOUS_LYAPUNOV,
    SOLVE_DISCRETE_LYAPUNOV,
    SOLVE_SYLVESTER,
)
from xla_linalg_backends.core.types import Array

from ._dispatch import call


class SchurResult(NamedTuple):
    T: Array
    Z: Array


def schur(x: Array, /) -> SchurResult:
    """Return an upper triangular `T` and a unitary `Z` with `x = Z @ T @ Z^H`.

    Both are always complex. The eigenvalues are on the diagonal of `T`, in no set order. It has no
    derivative.

    Examples
    --------
    >>> linalg.schur(np.array([[1.0, 2.0], [0.0, 3.0]])).T
    array([[1.+0.j, 2.+0.j],
           [0.+0.j, 3.+0.j]])
    """
    return SchurResult(*call(SCHUR, (x,)))


def sqrtm(x: Array, /) -> Array:
    """Return the principal square root of square matrices, which is always complex.

    A negative eigenvalue gets its root on the positive imaginary axis. A matrix fails if zero is a
    defective eigenvalue. For Hermitian matrices, `sqrtmh` is faster and keeps the dtype.

    Examples
    --------
    >>> linalg.sqrtm(np.array([[4.0, 1.0], [0.0, 4.0]]))
    array([[2.  +0.j, 0.25+0.j],
           [0.  +0.j, 2.  +0.j]])
    """
    return call(SQRTM, (x,))[0]


def logm(x: Array, /) -> Array:
    """Return the principal logarithm of square matrices, which is always complex.

    A negative eigenvalue gets the imaginary part pi. A matrix fails if an eigenvalue is zero. For
    positive definite matrices, `logmh` is faster and keeps the dtype.

    Examples
    --------
    >>> linalg.logm(np.array([[1.0, 3.0], [0.0, 1.0]])).real.round(12)
    array([[0., 3.],
           [0., 0.]])
    """
    return call(LOGM, (x,))[0]


def solve_sylvester(a: Array, b: Array, q: Array, /) -> Array:
    """Solve `a @ x + x @ b = q`, for shapes (..., m, m), (..., n, n) and (..., m, n).

    The batch axes broadcast, and real input gives a real result. An equation fails if `a` and `-b`
    share an eigenvalue.

    Examples
    --------
    >>> linalg.solve_sylvester(np.diag([1.0, 3.0]), np.eye(1), np.array([[2.0], [8.0]]))
    array([[1.],
           [2.]])
    """
    return call(SOLVE_SYLVESTER, (a, b, q))[0]


def solve_continuous_lyapunov(a: Array, q: Array, /) -> Array:
    """Solve `a @ x + x @ a^H = q`, as `solve_sylvester` would but with one Schur form.

    All of `q` is read, and it need not be Hermitian.

    Examples
    --------
    >>> linalg.solve_continuous_lyapunov(np.diag([-1.0, -2.0]), -np.ones((2, 2))).round(3)
    array([[0.5  , 0.333],
           [0.333, 0.25 ]])
    """
    return call(SOLVE_CONTINUOUS_LYAPUNOV, (a, q))[0]


def solve_discrete_lyapunov(a: Array, q: Array, /) -> Array:
    """Solve `a @ x @ a^H - x + q = 0`.

    The batch axes broadcast, and real input gives a real result. An equation fails if an eigenvalue
    of `a` times the conjugate of one is 1.

    Examples
    --------
    >>> linalg.solve_discrete_lyapunov(np.array([[0.5]]), np.array([[3.0]]))
    array([[4.]])
    """
    return call(SOLVE_DISCRETE_LYAPUNOV, (a, q))[0]
