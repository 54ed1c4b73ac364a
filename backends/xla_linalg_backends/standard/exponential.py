"""The matrix exponential, for a library that may trace and differentiate each step."""

import math
import operator

from ..core.arrays import at_least
from ..core.scaling_and_squaring import ScalingAndSquaring, Stage
from ..core.types import Array
from .library import Library

_TRACED_SQUARINGS = {32: 32, 64: 64}  # by the bits of a real number


class _Differentiable(ScalingAndSquaring):
    def corrected(self, rounded: Array, exact: Array) -> Array:
        """Add a constant. The exact value holds only while some entries of the input stay zero."""
        xp, limits = self.xp, self.xp.finfo(exact.dtype)
        least = at_least(xp, xp.abs(exact) * (float(limits.eps) / 4), float(limits.smallest_normal))
        unit = 2.0 ** xp.floor(xp.log2(least))
        return rounded + xp.where(xp.isfinite(exact), xp.round((exact - rounded) / unit) * unit, 0)


def matrix_exp(library: Library, x: Array) -> Array:
    xp = library.xp
    if 0 in x.shape:
        return x
    frobenius, identity = library.linalg("matrix_norm"), library.identity_like(x)
    steps = _Differentiable(xp, operator.matmul, frobenius, identity)
    stage, squarings = steps.start(x)
    try:
        most = int(xp.max(squarings))
    except (TypeError, ValueError):  # A traced or lazy array has no value yet.
        most = _TRACED_SQUARINGS[xp.finfo(x.dtype).bits]
    squarings = squarings[..., None, None]
    for step in range(most):
        wanted = squarings > step
        # An overflow in a finished matrix would spoil the gradient.
        unfinished = Stage(*(xp.where(wanted, y, 0) for y in stage))
        square = unfinished.matrix @ unfinished.matrix
        stage = steps.either(wanted, steps.squared(unfinished, square), stage)
    return stage.matrix * xp.where(squarings > most, math.nan, xp.ones_like(squarings))
