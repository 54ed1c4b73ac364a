"""Eigenvalues and eigenvectors."""

from collections.abc import Sequence
from typing import NamedTuple

from xla_linalg_backends.core.ops.spectral.eig import EIG, EIGVALS
from xla_linalg_backends.core.ops.spectral.eigh import EIGH, EIGVALSH, UPPER_EIGH, UPPER_EIGVALSH
from xla_linalg_backends.core.ops.spectral.generalized import EIGH_GENERALIZED, EIGVALSH_GENERALIZED
from xla_linalg_backends.core.ops.spectral.subset import EIGH_SUBSETS, EIGVALSH_SUBSETS
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import integers, one_of


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def eigh(
    x: Array, /, *, UPLO: str = "L", subset_by_index: Sequence[int] | None = None
) -> EigResult:
    """Return `(eigenvalues, eigenvectors)` of Hermitian matrices.

    Only the lower triangle is read, or with `UPLO="U"` the upper. The eigenvalues are real and
    ascend. The eigenvectors are the orthonormal columns. `subset_by_index=(first, last)` keeps
    those from index `first` to `last`, both included, as in SciPy.

    Examples
    --------
    >>> linalg.eigh(np.array([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
    array([1., 3.])
    >>> linalg.eigh(np.diag([3.0, 1.0, 2.0]), subset_by_index=(1, 2)).eigenvalues
    array([2., 3.])
    """
    upper = _is_upper("eigh", UPLO)
    if subset_by_index is None:
        return EigResult(*call(UPPER_EIGH if upper else EIGH, (x,)))
    return EigResult(*call(EIGH_SUBSETS[upper], (x,), _bounds("eigh", subset_by_index)))


def eigvalsh(
    x: Array, /, *, UPLO: str = "L", subset_by_index: Sequence[int] | None = None
) -> Array:
    """Return the eigenvalues of `eigh` alone.

    Examples
    --------
    >>> linalg.eigvalsh(np.array([[2.0, 1.0], [1.0, 2.0]]))
    array([1., 3.])
    """
    upper = _is_upper("eigvalsh", UPLO)
    if subset_by_index is None:
        return call(UPPER_EIGVALSH if upper else EIGVALSH, (x,))[0]
    return call(EIGVALSH_SUBSETS[upper], (x,), _bounds("eigvalsh", subset_by_index))[0]


def _bounds(function: str, subset: object) -> tuple[int, ...]:
    bounds = integers(function, "subset_by_index", subset)
    if len(bounds) != 2:
        raise ValueError(f"{function}: subset_by_index must be (first, last), but got {subset!r}.")
    return bounds


def _is_upper(function: str, triangle: str) -> bool:
    return triangle != "L" and one_of(function, "UPLO", triangle, ("L", "U", "l", "u")) in "Uu"


def eigh_generalized(a: Array, b: Array, /) -> EigResult:
    """Solve `a @ v = w * b @ v` for Hermitian `a` and positive definite `b`, as `eigh` would.

    Only the lower triangles are read, and the batch axes broadcast. The eigenvalues ascend. The
    eigenvectors are the columns of a `V` with `V^H @ b @ V = I`.

    Examples
    --------
    >>> linalg.eigh_generalized(np.diag([8.0, 3.0]), np.diag([4.0, 1.0])).eigenvectors
    array([[0.5, 0. ],
           [0. , 1. ]])
    """
    return EigResult(*call(EIGH_GENERALIZED, (a, b)))


def eigvalsh_generalized(a: Array, b: Array, /) -> Array:
    """Return the eigenvalues of `eigh_generalized` alone.

    Examples
    --------
    >>> linalg.eigvalsh_generalized(np.diag([8.0, 3.0]), np.diag([4.0, 1.0]))
    array([2., 3.])
    """
    return call(EIGVALSH_GENERALIZED, (a, b))[0]


def eig(x: Array, /) -> EigResult:
    """Return `(eigenvalues, eigenvectors)` of square matrices, in no set order.

    Both are always complex. The eigenvectors are the columns, of unit length.

    Examples
    --------
    >>> linalg.eig(np.array([[2.0]]))
    EigResult(eigenvalues=array([2.+0.j]), eigenvectors=array([[1.+0.j]]))
    """
    return EigResult(*call(EIG, (x,)))


def eigvals(x: Array, /) -> Array:
    """Return the eigenvalues of `eig` alone.

    Examples
    --------
    >>> np.sort(linalg.eigvals(np.array([[0.0, -1.0], [1.0, 0.0]])).imag)
    array([-1.,  1.])
    """
    return call(EIGVALS, (x,))[0]
