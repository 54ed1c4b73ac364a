"""The pseudo-inverse and the rank, which both cut off small singular values."""

from ..arrays import adjoint, device_of, scaled
from ..backend import Backend
from ..dtypes import real_of
from ..fallback.scaling import range_scale
from ..operation import Composite, Output, Primitive, only_as_kernel
from ..shapes import MATRIX, Cores
from ..types import Array, Outcome, Shape
from .cutoffs import Default, Tolerance, for_half, is_default, standard_default
from .equilibration import kept_reciprocals, significant
from .matmul import exact_product
from .spectral import REDUCED_SVD, SVDVALS

# A tolerance comes as a second operand if it is an array, and otherwise as an option.
_MATRIX_AND_TOLERANCE = Cores(("mn", ""))


def in_range(backend: Backend, x: Array) -> tuple[Array, Array | None]:
    """Scale so that the largest singular value, and so the cut-off, cannot overflow."""
    scale = None if 0 in x.shape else range_scale(backend, backend.detach(x))
    return (x, None) if scale is None else (x * scale[..., None, None], scale[..., None, None])


def tolerance(
    backend: Backend, x: Array, rtol: Tolerance, default: Default = standard_default
) -> Array | float:
    xp = backend.xp
    if is_default(rtol):
        return default(x.shape, float(xp.finfo(x.dtype).eps), rtol)
    return (
        rtol
        if isinstance(rtol, float)
        else xp.astype(rtol, backend.dtype(real_of(backend.dtype_name(x.dtype))))
    )


def tolerance_array(
    backend: Backend, x: Array, rtol: Tolerance, default: Default = standard_default
) -> Array:
    rtol = tolerance(backend, x, rtol, default)
    if isinstance(rtol, float):
        return backend.xp.full(
            (), rtol, dtype=backend.dtype(real_of(backend.dtype_name(x.dtype))), device=device_of(x)
        )
    return backend.detach(rtol)


def codes_for_batch(backend: Backend, codes: Array | None, batch: Shape) -> Array | None:
    return None if codes is None else backend.xp.broadcast_to(codes, batch)


def rank_or_failure(backend: Backend, count: Array, codes: Array | None) -> Array:
    xp = backend.xp
    rank = xp.astype(count, xp.int64)
    return rank if codes is None else xp.where(codes != 0, -1, rank)


def _matrix_rank(backend: Backend, x: Array, rtol: Tolerance) -> Outcome:
    (values,), codes = backend.run(SVDVALS, in_range(backend, x)[0])
    kept = significant(values, tolerance(backend, x, rtol))
    rank = rank_or_failure(backend, backend.xp.count_nonzero(kept, axis=-1), codes)
    return (rank,), codes_for_batch(backend, codes, rank.shape)


def _pinv(backend: Backend, x: Array, rtol: Tolerance) -> Outcome:
    xp = backend.xp
    rtol = tolerance(backend, x, rtol)
    x, scale = in_range(backend, x)
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    reciprocals = kept_reciprocals(xp, values, significant(values, rtol))
    inverse = exact_product(backend, adjoint(xp, vh) * reciprocals[..., None, :], adjoint(xp, u))
    if scale is not None:
        inverse = scaled(xp, inverse, scale)
    return (inverse,), codes_for_batch(backend, codes, inverse.shape[:-2])


MATRIX_RANK = Composite(
    "matrix_rank",
    _MATRIX_AND_TOLERANCE,
    _matrix_rank,
    promoted_operands=1,
    skips_repeats=True,
    for_half=for_half,
)
_FUSED_PINV = Primitive("pinv", MATRIX, only_as_kernel, routine="pinv", outputs=(Output("nm"),))
PINV = Composite(
    "pinv",
    _MATRIX_AND_TOLERANCE,
    _pinv,
    promoted_operands=1,
    skips_repeats=True,
    for_half=for_half,
    fused=_FUSED_PINV,
)
