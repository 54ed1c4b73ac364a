"""The QR factorisation."""

from typing import Literal, NamedTuple

from xla_linalg_backends.core.spectral import QR
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import one_of


class QRResult(NamedTuple):
    Q: Array
    R: Array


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
