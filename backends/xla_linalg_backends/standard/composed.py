"""Functions that the standard lacks, or on whose cut-off libraries disagree."""

import math

from ..core.arrays import adjoint
from ..core.composites.condition import cond_of_singular_values
from ..core.composites.norm_by_axes import Order, matrix_axes
from ..core.composites.norms import SPECTRAL_ORDERS
from ..core.composites.rank import PINV, kept_reciprocals
from ..core.types import Array, Axes
from .library import Library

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
    if order in SPECTRAL_ORDERS:
        return cond_of_singular_values(xp, library.linalg("svdvals")(x), order)
    finite = library.linalg("slogdet")(x)[1] > -math.inf  # Its inv may raise for the others.
    x = xp.where(finite[..., None, None], x, library.identity_like(x))
    size = library.linalg("matrix_norm")
    ratio = size(x, ord=order) * size(library.linalg("inv")(x), ord=order)
    return xp.where(finite, ratio, math.inf)


def norm(library: Library, x: Array, axes: Axes | None, keepdims: bool, order: Order) -> Array:
    xp, pair = library.xp, matrix_axes(tuple(x.shape), axes, order)
    if not pair:
        order = 2 if order is None else order
        return library.linalg("vector_norm")(x, axis=axes, keepdims=keepdims, ord=order)

    def routine(x: Array) -> list[Array]:
        return [library.linalg("matrix_norm")(x, keepdims=keepdims, ord=order or "fro")]

    x = xp.moveaxis(x, pair, (-2, -1))
    (y,) = library.screened(routine, x, x.ndim - 2) if order in SPECTRAL_ORDERS else routine(x)
    return xp.moveaxis(y, (-2, -1), pair) if keepdims else y
