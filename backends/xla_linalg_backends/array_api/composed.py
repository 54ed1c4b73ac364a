"""Functions that the standard lacks, or on whose cut-off libraries disagree."""

import math
from collections.abc import Sequence
from typing import Any

from array_api_compat import device

from ..core.ops.condition import BY_SINGULAR_VALUES, cond_of_singular_values
from ..core.ops.equilibration import Amendment, amended_by_masks
from ..core.ops.least_squares.cutoffs import (
    Default,
    Tolerance,
    is_default,
    least_squares_default,
    standard_default,
)
from ..core.ops.least_squares.equilibration import least_squares_factors, significant, solution
from ..core.ops.least_squares.pinv import PINV
from ..core.types import Array
from .library import Library
from .reductions import matrix_norm


class _Toolkit:
    def __init__(self, library: Library) -> None:
        self._library, self.xp = library, library.xp

    def device(self, x: Array) -> Any:
        return device(x)

    def svd(self, x: Array) -> Sequence[Array]:
        return tuple(self._library.linalg("svd")(x, full_matrices=False))

    def qr(self, x: Array) -> Sequence[Array]:
        return tuple(self._library.linalg("qr")(x))

    def product(self, a: Array, b: Array) -> Array:
        return a @ b

    def solve_upper(self, a: Array, b: Array) -> Array:
        return self._library.linalg("solve")(a, b)

    def may_hold(self, condition: Array) -> bool:
        return True

    def amended(
        self, marks: Array, outputs: Sequence[Array], function: Amendment, *matrices: Array
    ) -> Sequence[Array]:
        return amended_by_masks(self.xp, marks, outputs, function, *matrices)


def inv_slogdet(library: Library, x: Array) -> tuple[Array, ...]:
    return library.linalg("inv")(x), *library.linalg("slogdet")(x)


def _tolerance(
    library: Library, x: Array, rtol: Tolerance, default: Default = standard_default
) -> Array | float:
    """Never leave it to the library: the default of JAX's pinv is ten times the standard's."""
    precision = library.xp.finfo(x.dtype)
    if is_default(rtol):
        return default(x.shape, float(precision.eps), rtol)
    return rtol if isinstance(rtol, float) else library.xp.astype(rtol, precision.dtype)


def matrix_rank(library: Library, x: Array, rtol: Tolerance) -> Array:
    """JAX's own takes `rtol` for an absolute tolerance."""
    kept = significant(library.linalg("svdvals")(x), _tolerance(library, x, rtol))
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
    kit = _Toolkit(library)
    cut = _tolerance(library, a, rtol, least_squares_default)
    if isinstance(cut, float):
        cut = xp.asarray(cut, dtype=xp.finfo(a.dtype).dtype, device=device(a))
    factors, values = least_squares_factors(kit, a, cut, is_default(rtol))
    x = solution(kit, a, factors, values, columns)
    residual, batch = columns - a @ x, x.shape[:-2]
    return (
        x[..., 0] if b.ndim == 1 else x,
        xp.sum(xp.real(residual * xp.conj(residual)), axis=-2),
        xp.broadcast_to(factors.rank, batch),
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
