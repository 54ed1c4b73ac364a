"""The pseudo-inverse and the rank, which both cut off small singular values."""

from collections.abc import Sequence
from typing import Any

from ..arrays import adjoint, scaled
from ..backend import Backend
from ..matmul import EXACT_MATMUL
from ..operation import Composite, Output, Part, Primitive, only_as_kernel
from ..scaling import range_scale
from ..shapes import MATRIX, Cores
from ..spectral import REDUCED_SVD, SVDVALS
from ..types import Array, Options, Outcome, Shape

# A tolerance comes as a second operand if it is an array, and otherwise as an option.
_MATRIX_AND_TOLERANCE = Cores(("mn", ""))


def in_range(backend: Backend, x: Array) -> tuple[Array, Array | None]:
    """Scale so that the largest singular value, and so the cut-off, cannot overflow."""
    scale = None if 0 in x.shape else range_scale(backend, backend.detach(x))
    return (x, None) if scale is None else (x * scale[..., None, None], scale[..., None, None])


def _tolerance(backend: Backend, x: Array, rtol: Array | float | None) -> Array | float:
    xp = backend.xp
    if rtol is None:
        return max(x.shape[-2:]) * float(xp.finfo(x.dtype).eps)
    return rtol if isinstance(rtol, float) else xp.astype(rtol, x.real.dtype)


def tolerance_array(backend: Backend, x: Array, rtol: Array | float | None) -> Array:
    rtol = _tolerance(backend, x, rtol)
    if isinstance(rtol, float):
        return backend.xp.full((), rtol, dtype=x.real.dtype, device=x.device)
    return backend.detach(rtol)


def significant(values: Array, rtol: Array | float) -> Array:
    return values > values[..., :1] * (rtol if isinstance(rtol, float) else rtol[..., None])


def kept_reciprocals(xp: Any, values: Array, kept: Array) -> Array:
    return xp.where(kept, 1 / xp.where(kept, values, 1), 0)


def codes_for_batch(backend: Backend, codes: Array | None, batch: Shape) -> Array | None:
    return None if codes is None else backend.xp.broadcast_to(codes, batch)


def rank_of(backend: Backend, kept: Array, codes: Array | None) -> Array:
    xp = backend.xp
    rank = xp.sum(kept, axis=-1, dtype=xp.int64)
    return rank if codes is None else xp.where(codes != 0, -1, rank)


def _matrix_rank(backend: Backend, x: Array, rtol: Array | float | None) -> Outcome:
    (values,), codes = backend.run(SVDVALS, in_range(backend, x)[0])
    rank = rank_of(backend, significant(values, _tolerance(backend, x, rtol)), codes)
    return (rank,), codes_for_batch(backend, codes, rank.shape)


def _inverted(backend: Backend, u: Array, vh: Array, values: Array, rtol: Array | float) -> Outcome:
    xp = backend.xp
    reciprocals = kept_reciprocals(xp, values, significant(values, rtol))
    return backend.run(EXACT_MATMUL, adjoint(xp, vh) * reciprocals[..., None, :], adjoint(xp, u))


def _pinv(backend: Backend, x: Array, rtol: Array | float | None) -> Outcome:
    xp = backend.xp
    rtol = _tolerance(backend, x, rtol)
    x, scale = in_range(backend, x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    (inverse,), _ = _inverted(backend, u, vh, values, rtol)
    if scale is not None:
        inverse = scaled(xp, inverse, scale)
    return (inverse,), codes_for_batch(backend, codes, inverse.shape[:-2])


def _pinv_parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    *batch, m, n = shapes[0]
    factors = [(*batch, n, min(m, n)), (*batch, min(m, n), m)]
    return [Part(REDUCED_SVD, shapes[:1]), Part(EXACT_MATMUL, factors)]


MATRIX_RANK = Composite(
    "matrix_rank",
    _MATRIX_AND_TOLERANCE,
    _matrix_rank,
    promoted_operands=1,
    skips_repeats=True,
    parts=lambda shapes, options: [Part(SVDVALS, shapes[:1])],
)
_FUSED_PINV = Primitive("pinv", MATRIX, only_as_kernel, routine="pinv", outputs=(Output("nm"),))
PINV = Composite(
    "pinv",
    _MATRIX_AND_TOLERANCE,
    _pinv,
    promoted_operands=1,
    skips_repeats=True,
    parts=_pinv_parts,
    fused=_FUSED_PINV,
)
# The factors only serve the computation. Derivatives are with respect to the matrix.
PINV_WITH_FACTORS = Composite(
    "pinv",
    Cores(("mn", "mr", "rn", "r", "")),
    lambda backend, x, u, vh, values, rtol, truncates: _inverted(backend, u, vh, values, rtol),
    can_fail=False,
    promoted_operands=3,
)
