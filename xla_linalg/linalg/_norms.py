"""Norms."""

import math
from typing import Literal

from xla_linalg_backends.core.composites.norms import ENTRYWISE_NORM, SPECTRAL_NORM, VECTOR_NORM
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag, integers, one_of, real

_ENTRYWISE_ORDERS = ("fro", 1, -1, math.inf, -math.inf)
_SPECTRAL_ORDERS = ("nuc", 2, -2)


def vector_norm(
    x: Array,
    /,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Array:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` over the axes, or over all, without overflow.

    `ord` inf and -inf give the largest and least magnitude, and 0 counts the nonzero entries.

    Examples
    --------
    >>> linalg.vector_norm(np.array([[3e300, 4e300]]), axis=-1)
    array([5.e+300])
    """
    options = (
        None if axis is None else integers("vector_norm", "axis", axis),
        flag("vector_norm", "keepdims", keepdims),
        real("vector_norm", "ord", ord),
    )
    return call(VECTOR_NORM, (x,), options)[0]


def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] | None = "fro"
) -> Array:
    """Return the norm of each matrix.

    Parameters
    ----------
    ord : {"fro", "nuc", 1, -1, 2, -2, inf, -inf}
        The Frobenius norm; the sum of the singular values; or the largest, and if negative the
        least, column sum (1), singular value (2) or row sum (inf). None means "fro".

    Examples
    --------
    >>> linalg.matrix_norm(np.array([[[1.0, -2.0], [3.0, 4.0]]]), ord=1)
    array([6.])
    """
    orders = _ENTRYWISE_ORDERS + _SPECTRAL_ORDERS
    order = one_of("matrix_norm", "ord", "fro" if ord is None else ord, orders)
    operation = SPECTRAL_NORM if order in _SPECTRAL_ORDERS else ENTRYWISE_NORM
    return call(operation, (x,), (flag("matrix_norm", "keepdims", keepdims), order))[0]
