"""The pseudo-inverse and the rank, which both cut off small singular values."""

from collections.abc import Sequence

from ..arrays import adjoint, scaled
from ..backend import Backend
from ..matmul import EXACT_MATMUL
from ..operation import Composite, Part
from ..screening import range_scale
from ..shapes import Cores
from ..spectral import REDUCED_SVD, SVDVALS
from ..types import Array, Options, Outcome, Shape

# A tolerance comes as a second operand if it is an array, and otherwise as an option.
_MATRIX_AND_TOLERANCE = Cores(("mn", ""))


def _in_range(backend: Backend, x: Array) -> tuple[Array, Array | None]:
    """Scale so that the largest singular value, and so the cut-off, cannot overflow."""
    scale = None if 0 in x.shape else range_scale(backend, x)
    return (x, None) if scale is None else (x * scale[..., None, None], scale[..., None, None])


def tolerance(backend: Backend, x: Array, rtol: Array | float | None) -> Array | float:
    xp = backend.xp
    if rtol is None:
        return max(x.shape[-2:]) * float(xp.finfo(x.dtype).eps)
    return rtol if isinstance(rtol, float) else xp.astype(rtol, x.real.dtype)


def significant(values: Array, rtol: Array | float) -> Array:
    return values > values[..., :1] * (rtol if isinstance(rtol, float) else rtol[..., None])


def _for_batch(backend: Backend, codes: Array | None, batch: Shape) -> Array | None:
    return None if codes is None else backend.xp.broadcast_to(codes, batch)


def _matrix_rank(backend: Backend, x: Array, rtol: Array | float | None) -> Outcome:
    xp = backend.xp
    (values,), codes = backend.run(SVDVALS, _in_range(backend, x)[0])
    rank = xp.sum(significant(values, tolerance(backend, x, rtol)), axis=-1, dtype=xp.int64)
    if codes is not None:
        rank = xp.where(codes != 0, -1, rank)
    return (rank,), _for_batch(backend, codes, rank.shape)


def _pinv(backend: Backend, x: Array, rtol: Array | float | None) -> Outcome:
    xp = backend.xp
    rtol = tolerance(backend, x, rtol)
    x, scale = _in_range(backend, x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    kept = significant(values, rtol)
    reciprocals = xp.where(kept, 1 / xp.where(kept, values, 1), 0)
    (inverse,), _ = backend.run(
        EXACT_MATMUL, adjoint(xp, vh) * reciprocals[..., None, :], adjoint(xp, u)
    )
    if scale is not None:
        inverse = scaled(xp, inverse, scale)
    return (inverse,), _for_batch(backend, codes, inverse.shape[:-2])


def _pinv_parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    *batch, m, n = shapes[0]
    factors = [(*batch, n, min(m, n)), (*batch, min(m, n), m)]
    return [Part(REDUCED_SVD, shapes[:1]), Part(EXACT_MATMUL, factors)]


MATRIX_RANK = Composite(
    "matrix_rank",
    _MATRIX_AND_TOLERANCE,
    _matrix_rank,
    promoted_operands=1,
    parts=lambda shapes, options: [Part(SVDVALS, shapes[:1])],
)
PINV = Composite("pinv", _MATRIX_AND_TOLERANCE, _pinv, promoted_operands=1, parts=_pinv_parts)
