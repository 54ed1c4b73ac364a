"""The QR factorisation."""

from typing import Literal, NamedTuple

from xla_linalg_backends.core.ops.qr import GEQRF, LEFT_ORMQR, ORGQR, QR, QR_PIVOTED, RIGHT_ORMQR
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag, one_of


class QRResult(NamedTuple):
    Q: Array
    R: Array


class PivotedQRResult(NamedTuple):
    Q: Array
    R: Array
    pivots: Array


class GeqrfResult(NamedTuple):
    reflectors: Array
    tau: Array


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Factor matrices of shape (..., m, n) as `Q @ R`.

    `Q` has orthonormal columns: min(m, n) of them, or m in mode "complete". `R` is upper
    triangular.

    Examples
    --------
    >>> Q, R = linalg.qr(np.array([[3.0], [4.0]]))
    >>> abs(R)
    array([[5.]])
    """
    return QRResult(*call(QR[one_of("qr", "mode", mode, tuple(QR))], (x,)))


def qr_pivoted(x: Array, /) -> PivotedQRResult:
    """Factor matrices of shape (..., m, n) so that `Q @ R` has the columns `pivots` of `x`.

    Each step takes the longest column that is left, so the diagonal of `R` falls in size, and shows
    the rank. The factors are reduced, as those of SciPy's `qr(x, mode="economic", pivoting=True)`.
    `pivots` is int32, of shape (..., n), and counts from 0.

    Examples
    --------
    >>> linalg.qr_pivoted(np.array([[1.0, 3.0], [0.0, 4.0]])).pivots
    array([1, 0], dtype=int32)
    """
    return PivotedQRResult(*call(QR_PIVOTED, (x,)))


def geqrf(x: Array, /) -> GeqrfResult:
    """Factor matrices of shape (..., m, n) as `Q @ R`, in LAPACK's packed form, which is torch's.

    Returns
    -------
    reflectors : array
        `R` on and above the diagonal. Below it, column k holds the end of a vector `v` whose entry
        k is 1. `Q` is the product of `I - tau[k] v v^H` over k.
    tau : array
        Shape (..., min(m, n)).

    Examples
    --------
    >>> reflectors, tau = linalg.geqrf(np.array([[3.0], [4.0]]))
    >>> reflectors.ravel(), tau
    (array([-5. ,  0.5]), array([1.6]))
    """
    return GeqrfResult(*call(GEQRF, (x,)))


def orgqr(reflectors: Array, tau: Array, /) -> Array:
    """Return the first min(m, n) columns of `Q`, given the results of `geqrf`.

    A shorter `tau` leaves out the last reflectors.

    Examples
    --------
    >>> linalg.orgqr(*linalg.geqrf(np.array([[3.0], [4.0]]))).ravel()
    array([-0.6, -0.8])
    """
    return call(ORGQR, (reflectors, tau))[0]


def ormqr(
    reflectors: Array, tau: Array, c: Array, /, *, left: bool = True, adjoint: bool = False
) -> Array:
    """Multiply by the whole (m, m) `Q` of `geqrf`, without forming it.

    Parameters
    ----------
    c : array
        Shape (..., m, k) for `Q @ c`, or (..., k, m) for `c @ Q`, or (m,) for either.
    left : bool
        Whether `Q` is on the left.
    adjoint : bool
        Multiply by the conjugate transpose of `Q`.

    Examples
    --------
    >>> packed = linalg.geqrf(np.array([[0.0], [2.0]]))
    >>> linalg.ormqr(*packed, np.array([0.0, 2.0]), adjoint=True)
    array([-2.,  0.])
    """
    left, adjoint = flag("ormqr", "left", left), flag("ormqr", "adjoint", adjoint)
    return call(LEFT_ORMQR if left else RIGHT_ORMQR, (reflectors, tau, c), (left, adjoint))[0]
