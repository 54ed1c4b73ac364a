"""How far rounding may have moved each eigenvalue or singular value, over eps.

A value's error is a few eps of the diagonal entries where its vector lies. So the scales are near
the largest value for a full matrix, and near each value for a graded one. Both operations return
the scales, and then that diagonal. gaps/value_scales.hpp does the same in one launch.
"""

from ..backend import Backend
from ..dtypes import real_of
from ..operation import Composite, Output
from ..shapes import Cores
from ..types import Array, Outcome
from .gap_weights import largest, taxicab, with_kernel

_SPREAD = 3  # how many eps


def _normal(backend: Backend, vectors: Array, values: Array) -> Outcome:
    sizes, (rows, columns) = values.abs()[..., None, :], vectors.shape[-2:]
    shares = (vectors * vectors.conj()).real
    diagonal = (shares * sizes).sum(-1, True) * (_SPREAD * rows / max(1, columns))
    scales = (shares * diagonal).sum(-2, True).clamp(sizes, largest(sizes))
    return (scales[..., 0, :], diagonal[..., 0]), None


def _general(backend: Backend, vectors: Array, inverse: Array, values: Array) -> Outcome:
    """A diagonal similarity changes neither the values nor these scales."""
    shares = vectors * inverse.mT
    diagonal = (shares * values[..., None, :]).sum(-1, True)
    scales = taxicab(shares * diagonal).sum(-2).maximum(taxicab(values)) * 1.5
    return (scales, diagonal[..., 0]), None


# It takes orthonormal vectors and real values.
NORMAL_SCALES = with_kernel(
    Composite("normal_scales", Cores(("mn", "n")), _normal, can_fail=False, promoted_operands=1),
    Output("n", real_of),
    Output("m", real_of),
)
GENERAL_SCALES = with_kernel(
    Composite(
        "general_scales", Cores(("nn", "nn", "n")), _general, can_fail=False, promoted_operands=3
    ),
    Output("n", real_of),
    Output("n"),
)
