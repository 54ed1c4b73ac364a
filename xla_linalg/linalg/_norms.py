"""Norms and condition numbers."""

from typing import Literal

from xla_linalg_backends.core.ops.norms.condition import COND
from xla_linalg_backends.core.ops.norms.norms import (
    FALLIBLE_NORM,
    MATRIX_ORDERS,
    NORM,
    SPECTRAL_ORDERS,
    VECTOR_NORM,
    matrix_norm_for,
)
from xla_linalg_backends.core.types import Array

from ._dispatch import call
from ._options import flag, integers, one_of, real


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
    order = one_of("matrix_norm", "ord", "fro" if ord is None else ord, MATRIX_ORDERS)
    return call(matrix_norm_for(order), (x,), (flag("matrix_norm", "keepdims", keepdims), order))[0]


def norm(
    x: Array,
    /,
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
) -> Array:
    """Return `vector_norm` over one axis, or `matrix_norm` over two, as NumPy's `norm` does.

    Without `axis`, `x` must be 1-D or 2-D. Without `ord` too, it is the 2-norm of all the entries.

    Examples
    --------
    >>> linalg.norm(np.array([[3.0, 4.0], [0.0, 2.0]]), axis=1)
    array([5., 2.])
    """
    order: float | str | None = None
    if isinstance(ord, str):
        order = one_of("norm", "ord", ord, ("fro", "nuc"))
    elif ord is not None:
        order = real("norm", "ord", ord)
    axes = None if axis is None else integers("norm", "axis", axis)
    fallible = order in SPECTRAL_ORDERS and (axes is None or len(axes) == 2)
    options = (axes, flag("norm", "keepdims", keepdims), order)
    return call(FALLIBLE_NORM if fallible else NORM, (x,), options)[0]


def cond(x: Array, /, p: float | Literal["fro", "nuc"] | None = None) -> Array:
    """Return each matrix's norm times that of its inverse. A singular matrix gives inf.

    Parameters
    ----------
    p : {2, -2, "fro", "nuc", 1, -1, inf, -inf}
        The `ord` of `matrix_norm`. None means 2. Only 2 and -2 take matrices that are not square:
        they give the largest singular value over the least, and the reciprocal of that.

    Examples
    --------
    >>> linalg.cond(np.array([[[4.0, 0.0], [0.0, 2.0]], [[1.0, 0.0], [0.0, 0.0]]]))
    array([ 2., inf])
    """
    return call(COND, (x,), (one_of("cond", "p", 2 if p is None else p, MATRIX_ORDERS),))[0]
