"""The squarings of the matrix exponential, by array operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import identity_like, overwrite_marked
from ..backend import STEPS_WITHOUT_LOOPS, Backend
from ..types import Array, Outcome, Select
from .scaling_and_squaring import MOST_PLAIN_SQUARINGS, ScalingAndSquaring, Stage

_NEAR_IDENTITY = 1 / 16  # the sum of a row of |exp(A / 2^s) - I|


def keep_square(
    backend: Backend, y: Array, square: Array, diagonals: Array, counts: Array
) -> Outcome:
    stage, wanted = Stage(y, diagonals), counts[..., None] > 0
    pairs = zip(ScalingAndSquaring(backend, y).squared(stage, square), stage, strict=True)
    return [backend.xp.where(wanted, new, old) for new, old in pairs], None


def square_repeatedly(backend: Backend, y: Array, diagonals: Array, counts: Array) -> Outcome:
    """Square each matrix as often as its count says. Reading the counts waits for a GPU."""
    if backend.is_lazy:
        return (_lazily(backend, y, diagonals, counts),), None
    xp, counts = backend.xp, counts[..., 0]
    needs_diagonal = counts > MOST_PLAIN_SQUARINGS
    if xp.any(needs_diagonal):
        # Plain squaring loses digits only if the matrix has zeros, or a row near the identity's.
        changes = abs(y - identity_like(xp, y))
        near_identity = xp.any(xp.sum(changes, axis=-1) < _NEAR_IDENTITY, axis=-1)
        needs_diagonal = needs_diagonal & (near_identity | xp.any(changes == 0, axis=(-2, -1)))
    steps = ScalingAndSquaring(backend, y)

    def plainly(y: Array) -> Sequence[Array]:
        return [steps.product(y, y)]

    def with_diagonal(y: Array, diagonals: Array) -> Sequence[Array]:
        return steps.squared(Stage(y, diagonals), steps.product(y, y))

    def redone(select: Select) -> Sequence[Array]:
        return _repeated(xp, with_diagonal, [select(y), select(diagonals)], select(counts))[:1]

    if xp.all(needs_diagonal):
        return redone(lambda x: x), None
    results = _repeated(xp, plainly, [y], xp.where(needs_diagonal, 0, counts))
    return overwrite_marked(xp, needs_diagonal, results, redone), None


def _lazily(backend: Backend, y: Array, diagonals: Array, counts: Array) -> Array:
    xp, steps = backend.xp, ScalingAndSquaring(backend, y)

    def step(taken: Array, y: Array, diagonals: Array) -> Sequence[Array]:
        return keep_square(backend, y, steps.product(y, y), diagonals, counts - taken)[0]

    most = xp.max(counts)
    y, _ = backend.repeated(step, (y, diagonals), lambda taken, *_: taken < most)
    return (
        y if backend.has_loops else xp.where(counts[..., None] > STEPS_WITHOUT_LOOPS, math.nan, y)
    )


def _repeated(
    xp: Any, step: Callable[..., Sequence[Array]], arrays: Sequence[Array], counts: Array
) -> Sequence[Array]:
    """Take a step as often as each matrix's count says, and return new arrays."""
    common, most = max(0, int(xp.min(counts))), int(xp.max(counts))
    for _ in range(common):
        arrays = step(*arrays)
    if not common:
        arrays = [xp.asarray(x, copy=True) for x in arrays]
    for taken in range(common, most):
        overwrite_marked(xp, counts > taken, arrays, lambda select: step(*map(select, arrays)))
    return arrays
