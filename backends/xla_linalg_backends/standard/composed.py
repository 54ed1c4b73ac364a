"""Functions that the standard lacks, or on whose cut-off libraries disagree."""

import math

from ..core.arrays import adjoint
from ..core.composites.condition import BY_SINGULAR_VALUES, cond_of_singular_values
from ..core.composites.rank import PINV, kept_reciprocals
from ..core.types import Array
from .library import Library
from .reductions import matrix_norm

Tolerance = Array | float | None


def inv_slogdet(library: Library, x: Array) -> tuple[Array, ...]:
    return library.linalg("inv")(x), *library.linalg("slogdet")(x)


def _tolerance(library: Library, x: Array, rtol: Tolerance) -> Array | float:
    """Never leave it to the library: the default of JAX's pinv is ten times the standard's."""
    precision = library.xp.finfo(x.dtype)
    if rtol is None:
        return max(x.shape[-2:]) * float(precision.eps)
    return rtol if isinstance(rtol, float) else library.xp.astype(rtol, precision.dtype)


def _significant(library: Library, x: Array, values: Array, rtol: Tolerance) -> Array:
    rtol = _tolerance(library, x, rtol)
    largest = values[..., : min(1, values.shape[-1])]
    return values > largest * (rtol if isinstance(rtol, float) else rtol[..., None])


def matrix_rank(library: Library, x: Array, rtol: Tolerance) -> Array:
    """JAX's own takes `rtol` for an absolute tolerance."""
    kept = _significant(library, x, library.linalg("svdvals")(x), rtol)
    return library.xp.count_nonzero(kept, axis=-1)


def pinv(library: Library, x: Array, rtol: Tolerance) -> Array:
    rtol = _tolerance(library, x, rtol)
    if not isinstance(rtol, float):  # Not every library broadcasts the two.
        batch = PINV.shapes([tuple(x.shape), tuple(rtol.shape)], ()).batch
        x = library.xp.broadcast_to(x, (*batch, *x.shape[-2:]))
        rtol = library.xp.broadcast_to(rtol, batch)
    return library.linalg("pinv")(x, rtol=rtol)


def lstsq(library: Library, a: Array, b: Array, rtol: Tolerance) -> tuple[Array, ...]:
    xp, columns = library.xp, b[:, None] if b.ndim == 1 else b
    u, values, vh = library.linalg("svd")(a, full_matrices=False)
    kept = _significant(library, a, values, rtol)
    weights = kept_reciprocals(xp, values, kept)[..., None]
    x = adjoint(xp, vh) @ ((adjoint(xp, u) @ columns) * weights)
    residual, batch = columns - a @ x, x.shape[:-2]
    return (
        x[..., 0] if b.ndim == 1 else x,
        xp.sum(xp.real(residual * xp.conj(residual)), axis=-2),
        xp.broadcast_to(xp.count_nonzero(kept, axis=-1), batch),
        xp.broadcast_to(values, (*batch, values.shape[-1])),
    )


def cond(library: Library, x: Array, order: float | str) -> Array:
    xp = library.xp
    if 0 in x.shape[-2:]:
        return xp.sum(xp.abs(x), axis=(-2, -1))
    if order in BY_SINGULAR_VALUES:
        return cond_of_singular_values(xp, library.linalg("svdvals")(x), order)
    finite = library.linalg("slogdet")(x)[1] > -math.inf  # Its inv may raise for the others.
    x = xp.where(finite[..., None, None], x, library.identity_like(x))
    inverse = library.linalg("inv")(x)
    ratio = matrix_norm(library, x, False, order) * matrix_norm(library, inverse, False, order)
    return xp.where(finite, ratio, math.inf)
