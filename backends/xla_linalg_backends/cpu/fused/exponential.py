"""The matrix exponential, from its portable steps. A tile squares as often as its matrices need."""

from collections.abc import Callable, Sequence

from ...core.backend import Backend
from ...core.fallback.scaling_and_squaring import ScalingAndSquaring
from ...core.fallback.squarings import keep_square
from ...core.ops.exponential import first_stage
from ...core.ops.matmul import exact_product
from ...core.types import Array, Outcome
from .elementwise import apply
from .steps import Steps, Value


def matrix_exp(steps: Steps, inline: Callable[..., Sequence[Value]], x: Value) -> list[Value]:
    """`inline(function, *operands)` writes the steps of portable code."""
    y, diagonals, counts, codes = inline(first_stage, x)
    is_unfinished = apply(steps, "greater", counts, steps.constant(0, counts.dtype))
    state = is_unfinished, y, diagonals, counts
    _, y, *_ = steps.repeat(lambda _, *stage: inline(_squared, *stage)[:-1], state)
    return [y, codes]


def matrix_exp_frechet(
    steps: Steps, inline: Callable[..., Sequence[Value]], a: Value, direction: Value
) -> list[Value]:
    state = inline(_first_stage_along, a, direction)[:-1]
    return steps.repeat(lambda _, *stage: inline(_squared_along, *stage)[:-1], state)[-1:]


def _first_stage_along(backend: Backend, a: Array, direction: Array) -> Outcome:
    xp = backend.xp
    stage, squarings, tangent = ScalingAndSquaring(backend, a).start_along(a, direction)
    counts = xp.astype(xp.where(xp.isnan(squarings), 0, squarings), xp.int32)[..., None]
    return (counts > 0, *stage, counts, tangent), None


def _squared_along(
    backend: Backend, y: Array, diagonals: Array, counts: Array, tangent: Array
) -> Outcome:
    half = tangent * 0.5
    doubled = exact_product(backend, half, y) + exact_product(backend, y, half)
    state, _ = _squared(backend, y, diagonals, counts)
    return (*state, backend.xp.where(counts[..., None] > 0, doubled, tangent)), None


def _squared(backend: Backend, y: Array, diagonals: Array, counts: Array) -> Outcome:
    stage, _ = keep_square(backend, y, exact_product(backend, y, y), diagonals, counts)
    return (counts > 1, *stage, counts - 1), None
