"""The rank, and the tolerance that decides it."""

from dataclasses import replace

from ...arrays import device_of
from ...backend import Backend
from ...derivative import constant
from ...fallback.scaling import range_scale
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome, Shape
from ..spectral.svd import SVDVALS
from .cutoffs import Default, Tolerance, for_half, is_default, standard_default
from .equilibration import significant

# A tolerance comes as a second operand if it is an array, and otherwise as an option.
MATRIX_AND_TOLERANCE = Cores(("mn", ""))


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
    return rtol if isinstance(rtol, float) else xp.astype(rtol, xp.real(x).dtype)


def tolerance_array(
    backend: Backend, x: Array, rtol: Tolerance, default: Default = standard_default
) -> Array:
    rtol = tolerance(backend, x, rtol, default)
    if isinstance(rtol, float):
        return backend.xp.full((), rtol, dtype=backend.xp.real(x).dtype, device=device_of(x))
    return backend.detach(rtol)


def codes_for_batch(backend: Backend, codes: Array | None, batch: Shape) -> Array | None:
    return None if codes is None else backend.xp.broadcast_to(codes, batch)


def rank_or_failure(backend: Backend, count: Array, codes: Array | None) -> Array:
    xp = backend.xp
    rank = xp.astype(count, xp.int64)
    return rank if codes is None else xp.where(codes != 0, -1, rank)


def _matrix_rank(backend: Backend, x: Array, rtol: Tolerance) -> Outcome:
    if backend.records:
        return backend.run(_CONSTANT_RANK, backend.detach(x), tolerance_array(backend, x, rtol))
    (values,), codes = backend.run(SVDVALS, in_range(backend, x)[0])
    kept = significant(values, tolerance(backend, x, rtol))
    rank = rank_or_failure(backend, backend.xp.count_nonzero(kept, axis=-1), codes)
    return (rank,), codes_for_batch(backend, codes, rank.shape)


MATRIX_RANK = Composite(
    "matrix_rank",
    MATRIX_AND_TOLERANCE,
    _matrix_rank,
    promoted_operands=1,
    skips_repeats=True,
    for_half=for_half,
    outputs=(Output("", lambda _: "int64"),),
)
# A recorded step has a fixed number of operands, so this one's tolerance is always an array.
_CONSTANT_RANK = replace(MATRIX_RANK, derivative=constant())
