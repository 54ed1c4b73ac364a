"""How far rounding may have moved each eigenvalue or singular value, over eps.

A value's error is a few eps of the diagonal entries where its vector lies. So the scales are near
the largest value for a full matrix, and near each value for a graded one. Both operations return
the scales, and then that diagonal.
"""

from ...arrays import taxicab
from ...backend import Backend
from ...derivative import constant
from ...dtypes import real_of
from ...operation import Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..declaring import generated
from .pairs import largest

_ERROR_IN_EPS = 3


def _normal(backend: Backend, vectors: Array, values: Array) -> Outcome:
    """Return the scales of real values with orthonormal vectors."""
    xp, (rows, columns) = backend.xp, vectors.shape[-2:]
    sizes, weights = xp.abs(values)[..., None, :], xp.real(vectors * xp.conj(vectors))
    diagonal = xp.sum(weights * sizes, axis=-1, keepdims=True) * (
        _ERROR_IN_EPS * rows / max(1, columns)
    )
    scales = xp.clip(xp.sum(weights * diagonal, axis=-2, keepdims=True), sizes, largest(xp, sizes))
    return (scales[..., 0, :], diagonal[..., 0]), None


def _general(backend: Backend, vectors: Array, inverse: Array, values: Array) -> Outcome:
    """A diagonal similarity changes neither the values nor these scales."""
    xp, weights = backend.xp, vectors * inverse.mT
    diagonal = xp.sum(weights * values[..., None, :], axis=-1, keepdims=True)
    scales = xp.maximum(xp.sum(taxicab(xp, weights * diagonal), axis=-2), taxicab(xp, values)) * 1.5
    return (scales, diagonal[..., 0]), None


NORMAL_SCALES = generated(
    "normal_scales",
    Cores(("mn", "n")),
    _normal,
    Output("n", real_of),
    Output("m", real_of),
    can_fail=False,
    promoted_operands=1,
    derivative=constant(),
)
GENERAL_SCALES = generated(
    "general_scales",
    Cores(("nn", "nn", "n")),
    _general,
    Output("n", real_of),
    Output("n"),
    can_fail=False,
    promoted_operands=3,
    derivative=constant(),
)


def scales_of(on: Algebra, vectors: Array, values: Array) -> Array:
    return on.silently().run(NORMAL_SCALES, on.detach(vectors), on.detach(values))[0]
