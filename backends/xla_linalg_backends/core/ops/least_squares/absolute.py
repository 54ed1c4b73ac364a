"""pinv and matrix_rank with an absolute tolerance, or of a Hermitian matrix's lower triangle.

Their options are `rtol` and `atol`. One that is an array follows the matrix as an operand.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...arrays import adjoint, device_of, mirrored, scaled
from ...backend import Backend
from ...operation import Composite
from ...shapes import Cores
from ...types import Array, Options, Outcome
from ..matmul import exact_product
from ..spectral.eigh import EIGH, EIGVALSH
from ..spectral.svd import REDUCED_SVD, SVDVALS
from .cutoffs import for_half, is_default
from .equilibration import kept_reciprocals
from .pinv import PINV
from .rank import MATRIX_RANK, codes_for_batch, in_range, rank_or_failure, tolerance

AN_OPERAND = "operand"


def _tolerances(arguments: Sequence[Any]) -> list[Any]:
    operands = iter(arguments[:-2])
    return [next(operands) if isinstance(x, str) else x for x in arguments[-2:]]


def _kept(
    backend: Backend, x: Array, sizes: Array, scale: Array | None, rtol: Any, atol: Any
) -> Array:
    """Mark the values above both tolerances. As in torch, a positive `atol` unsets the default."""
    xp = backend.xp

    def column(value: Array | float) -> Array:
        if isinstance(value, float):
            return xp.full((1,), value, dtype=sizes.dtype, device=device_of(sizes))
        return xp.astype(backend.detach(value), sizes.dtype)[..., None]

    relative, absolute = column(tolerance(backend, x, rtol)), column(atol)
    if is_default(rtol):
        relative = xp.where(absolute > 0, xp.zeros_like(relative), relative)
    largest = xp.max(sizes, axis=-1, keepdims=True) if sizes.shape[-1] else sizes
    absolute = absolute if scale is None else absolute * scale[..., 0]
    return (sizes > relative * largest) & (sizes > absolute)


def _as_rtol(backend: Backend, x: Array, rtol: Any, atol: Any) -> Array:
    """Return a relative tolerance that lies midway between the values kept and the others."""
    xp, (x, scale) = backend.xp, in_range(backend, backend.detach(x))
    (values,), _ = backend.run(SVDVALS, x)
    kept = _kept(backend, x, values, scale, rtol, atol)
    if not values.shape[-1]:
        return xp.sum(xp.astype(kept, values.dtype), axis=-1)
    ratios = values / xp.where(values[..., :1] > 0, values[..., :1], math.inf)
    least_kept = xp.min(xp.where(kept, ratios, 2.0), axis=-1)
    return (least_kept + xp.max(xp.where(kept, 0.0, ratios), axis=-1)) / 2


def _recorded(relative: Composite, backend: Backend, x: Array, rtol: Any, atol: Any) -> Outcome:
    """The operation with a relative tolerance has the derivative."""
    if not isinstance(atol, float) or atol > 0:
        return backend.run(relative, x, _as_rtol(backend, x, rtol, atol))
    if is_default(rtol) or isinstance(rtol, float):
        return backend.run(relative, x, options=(rtol,))
    return backend.run(relative, x, rtol)


def _pinv(hermitian: bool, backend: Backend, x: Array, *arguments: Any) -> Outcome:
    xp, (rtol, atol) = backend.xp, _tolerances(arguments)
    x = mirrored(xp, x) if hermitian else x
    if backend.records:
        return _recorded(PINV, backend, x, rtol, atol)
    x, scale = in_range(backend, x)
    if hermitian:
        (values, left), codes = backend.run(EIGH, x)
        right = left
    else:
        (left, values, vh), codes = backend.run(REDUCED_SVD, x)
        right = adjoint(xp, vh)
    reciprocals = kept_reciprocals(xp, values, _kept(backend, x, xp.abs(values), scale, rtol, atol))
    inverse = exact_product(backend, right * reciprocals[..., None, :], adjoint(xp, left))
    inverse = inverse if scale is None else scaled(xp, inverse, scale)
    return (inverse,), codes_for_batch(backend, codes, inverse.shape[:-2])


def _rank(hermitian: bool, backend: Backend, x: Array, *arguments: Any) -> Outcome:
    xp, (rtol, atol) = backend.xp, _tolerances(arguments)
    x = mirrored(xp, x) if hermitian else x
    if backend.records:
        return _recorded(MATRIX_RANK, backend, x, rtol, atol)
    x, scale = in_range(backend, x)
    (values,), codes = backend.run(EIGVALSH if hermitian else SVDVALS, x)
    kept = _kept(backend, x, xp.abs(values), scale, rtol, atol)
    rank = rank_or_failure(backend, xp.count_nonzero(kept, axis=-1), codes)
    return (rank,), codes_for_batch(backend, codes, rank.shape)


def _for_half(options: Options, dtype: str) -> Options:
    return *for_half(options[:1], dtype), options[1]


def _declare(name: str, portable: Callable[..., Outcome]) -> list[Composite]:
    return [
        Composite(
            name,
            Cores(("nn" if hermitian else "mn", "", "")),
            partial(portable, hermitian),
            promoted_operands=1,
            for_half=_for_half,
        )
        for hermitian in (False, True)
    ]


# Each is indexed by `hermitian`.
ABSOLUTE_PINV, ABSOLUTE_RANK = _declare("pinv", _pinv), _declare("matrix_rank", _rank)
