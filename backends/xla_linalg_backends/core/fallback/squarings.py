"""The squarings of the matrix exponential, by array operations."""

from functools import partial

from ..arrays import identity_like
from ..backend import Backend
from ..ops.matmul import exact_product
from ..types import Array, Outcome
from .scaling_and_squaring import MOST_PLAIN_SQUARINGS, ScalingAndSquaring, Stage

_SLOW_ROW = 1 / 16  # the sum of a row of |exp(A / 2^s) - I|


def steps_for(backend: Backend, x: Array) -> ScalingAndSquaring:
    xp, product = backend.xp, partial(exact_product, backend)
    return ScalingAndSquaring(
        xp, product, backend.frobenius, identity_like(xp, x), backend.can_read(x)
    )


def keep_square(
    backend: Backend, y: Array, square: Array, diagonals: Array, counts: Array
) -> Outcome:
    stage, wanted = Stage(y, diagonals), counts[..., None] > 0
    pairs = zip(steps_for(backend, y).squared(stage, square), stage, strict=True)
    return [backend.xp.where(wanted, new, old) for new, old in pairs], None


def square_repeatedly(backend: Backend, y: Array, diagonals: Array, counts: Array) -> Outcome:
    """This reads the counts, and so waits for a GPU."""
    xp, counts = backend.xp, counts[..., 0]
    careful = counts > MOST_PLAIN_SQUARINGS
    if xp.any(careful):
        # A full matrix without a slow row has nothing on its diagonal to lose.
        moves = abs(y - identity_like(xp, y))
        has_slow_row = xp.any(xp.sum(moves, axis=-1) < _SLOW_ROW, axis=-1)
        careful = careful & (has_slow_row | xp.any(moves == 0, axis=(-2, -1)))
    if not xp.any(careful):
        return (_square_plainly(backend, y, counts),), None
    if xp.all(careful):
        return (_square_carefully(backend, Stage(y, diagonals), counts),), None
    result = _square_plainly(backend, y, xp.where(careful, 0, counts))
    result[careful] = _square_carefully(
        backend, Stage(y[careful], diagonals[careful]), counts[careful]
    )
    return (result,), None


def _square_plainly(backend: Backend, y: Array, counts: Array) -> Array:
    xp = backend.xp
    common, most = max(0, int(xp.min(counts))), int(xp.max(counts))
    for _ in range(common):
        y = exact_product(backend, y, y)
    if not common:
        y = xp.asarray(y, copy=True)
    for step in range(common, most):
        unfinished = counts > step
        chosen = y[unfinished]
        y[unfinished] = exact_product(backend, chosen, chosen)
    return y


def _square_carefully(backend: Backend, stage: Stage, counts: Array) -> Array:
    """It may overwrite the stage."""
    xp, steps = backend.xp, steps_for(backend, stage.matrix)
    common, most = int(xp.min(counts)), int(xp.max(counts))
    for _ in range(common):
        stage = steps.squared(stage, steps.product(stage.matrix, stage.matrix))
    y, diagonals = stage
    for step in range(common, most):
        unfinished = counts > step
        chosen = Stage(y[unfinished], diagonals[unfinished])
        square = steps.product(chosen.matrix, chosen.matrix)
        y[unfinished], diagonals[unfinished] = steps.squared(chosen, square)
    return y
