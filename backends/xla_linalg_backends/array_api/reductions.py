"""Norms and long sums. A library's own may overflow, or drift with the length."""

import math
from functools import partial
from typing import Any

from ..core.dtypes import ITEM_BYTES
from ..core.fallback.sums import LONGEST_RUNNING_SUM, blocked_sum, blocked_vecdot
from ..core.ops.entry_norms import EntryNorms
from ..core.ops.norms.norms import SPECTRAL_ORDERS, Order, matrix_axes
from ..core.shapes import normalized_axes
from ..core.types import Array, Axes
from .library import Library


def _power_of_two_below(xp: Any, magnitude: Array) -> Array:
    """The standard has no `frexp`. `floor` leaves no derivative."""
    magnitude = xp.where(xp.isfinite(magnitude) & (magnitude > 0), magnitude, 1)
    widest = math.frexp(xp.finfo(magnitude.dtype).max)[1] - 2
    return 2.0 ** xp.clip(xp.floor(xp.log2(magnitude)), -widest, widest)


def _entry_norms(library: Library) -> EntryNorms:
    xp = library.xp
    return EntryNorms(
        xp, partial(blocked_sum, xp), partial(_power_of_two_below, xp), lambda x: x, True
    )


def vector_norm(
    library: Library, x: Array, axes: Axes | None, keepdims: bool, order: float
) -> Array:
    axes = tuple(range(x.ndim)) if axes is None else normalized_axes(axes, tuple(x.shape))
    y = _entry_norms(library).vector_norm(x, axes, order)
    return y if keepdims or not axes else library.xp.squeeze(y, axis=axes)


def matrix_norm(library: Library, x: Array, keepdims: bool, order: float | str) -> Array:
    if order in SPECTRAL_ORDERS:
        return library.linalg("matrix_norm")(x, keepdims=keepdims, ord=order)
    y = _entry_norms(library).matrix_norm(x, order)
    return y if keepdims else y[..., 0, 0]


def norm(library: Library, x: Array, axes: Axes | None, keepdims: bool, order: Order) -> Array:
    xp, pair = library.xp, matrix_axes(tuple(x.shape), axes, order)
    if not pair:
        return vector_norm(library, x, axes, keepdims, 2.0 if order is None else float(order))

    def routine(x: Array) -> list[Array]:
        return [matrix_norm(library, x, keepdims, order or "fro")]

    x = xp.moveaxis(x, pair, (-2, -1))
    (y,) = library.screened(routine, x, x.ndim - 2) if order in SPECTRAL_ORDERS else routine(x)
    return xp.moveaxis(y, (-2, -1), pair) if keepdims else y


def vecdot(library: Library, a: Array, b: Array, axis: int) -> Array:
    xp = library.xp
    block = LONGEST_RUNNING_SUM if library.dtype_name(a.dtype) in ITEM_BYTES else math.inf
    return blocked_vecdot(xp, xp.vecdot, xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1), block)
