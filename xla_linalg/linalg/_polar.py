"""The unitary matrix and the rotation that are nearest to a matrix."""

from typing import NamedTuple

from xla_linalg_backends.core.ops.polar import NEAREST_ROTATION, POLAR
from xla_linalg_backends.core.types import Array

from ._dispatch import call


class PolarResult(NamedTuple):
    unitary: Array
    hermitian: Array


def polar(x: Array, /) -> PolarResult:
    """Factor matrices of shape (..., m, n) as `unitary @ hermitian`.

    `unitary` has the shape of `x`, and is the nearest matrix with orthonormal columns, or for
    m < n orthonormal rows. `hermitian` is (..., n, n) and positive semidefinite.

    Examples
    --------
    >>> linalg.polar(np.array([[0.0, -3.0], [2.0, 0.0]])).hermitian
    array([[2., 0.],
           [0., 3.]])
    """
    return PolarResult(*call(POLAR, (x,)))


def nearest_rotation(x: Array, /) -> Array:
    """Return the real orthogonal matrices of determinant +1 that are nearest to square matrices.

    The distance is the Frobenius norm. The result is real for a complex `x` too.

    Examples
    --------
    >>> linalg.nearest_rotation(np.diag([3.0, 2.0, -1.0]))
    array([[1., 0., 0.],
           [0., 1., 0.],
           [0., 0., 1.]])
    """
    return call(NEAREST_ROTATION, (x,))[0]
