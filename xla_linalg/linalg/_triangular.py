"""Triangular systems."""

from xla_linalg_backends.core.ops.triangular import SOLVE_TRIANGULAR
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag


def solve_triangular(
    a: Array, b: Array, /, *, upper: bool, unit_diagonal: bool = False, adjoint: bool = False
) -> Array:
    """Solve `a @ result = b` for triangular `a`. A matrix with a zero on its diagonal fails.

    Parameters
    ----------
    a : array
        Shape (..., n, n).
    b : array
        As for `solve`.
    upper : bool
        Which triangle of `a` to read. The other may hold anything.
    unit_diagonal : bool
        Take the diagonal to be ones, and do not read it.
    adjoint : bool
        Solve with the conjugate transpose of that triangle.

    Examples
    --------
    >>> a = np.array([[2.0, 1.0], [0.0, 4.0]])
    >>> linalg.solve_triangular(a, np.array([3.0, 4.0]), upper=True)
    array([1., 1.])
    """
    options = (
        flag("solve_triangular", "upper", upper),
        flag("solve_triangular", "unit_diagonal", unit_diagonal),
        flag("solve_triangular", "adjoint", adjoint),
    )
    return call(SOLVE_TRIANGULAR, (a, b), options)[0]
