"""The matrix exponential."""

from functools import partial
from typing import Any

from ..arrays import at_least, power_of_two
from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..errors import not_finite
from ..fallback.chunking import in_chunks
from ..fallback.scaling_and_squaring import ScalingAndSquaring
from ..fallback.squarings import square_repeatedly
from ..operation import Composite, Output, Primitive
from ..shapes import SQUARE, Cores
from ..types import Array, Outcome
from .algebra import Algebra
from .declaring import generated

# It takes a `Stage`, and one count for each matrix: the squarings that it needs.
SQUARINGS = Primitive(
    "squarings",
    Cores(("nn", "dn", "t")),
    square_repeatedly,
    can_fail=False,
    unpromoted="pivots",
    outputs=(Output("nn"),),
)


def first_stage(backend: Backend, x: Array) -> Outcome:
    """Return the first `Stage`, and the counts."""
    xp = backend.xp
    stage, squarings = ScalingAndSquaring(backend, x).start(x)
    failed = xp.isnan(squarings)
    counts = xp.astype(xp.where(failed, 0, squarings), xp.int32)[..., None]
    return (*stage, counts), xp.astype(failed, xp.int32) * not_finite(x.shape[-1])


_START = generated("scaled_exponential", SQUARE, first_stage)


def _of_chunk(backend: Backend, x: Array) -> Outcome:
    stage_and_counts, codes = backend.run(_START, x)
    outputs, _ = backend.run(SQUARINGS, *stage_and_counts)
    return outputs, codes


def _matrix_exp(backend: Backend, x: Array) -> Outcome:
    return in_chunks(backend, "matrix_exp", partial(_of_chunk, backend), x)


def _by_twice_the_order(backend: Backend, a: Array, direction: Array) -> Outcome:
    """The derivative along E is the upper right block of exp([[A, E], [0, A]])."""
    xp, n = backend.derivative_xp, a.shape[-1]
    top, bottom = xp.concat([a, direction], axis=-1), xp.concat([xp.zeros_like(a), a], axis=-1)
    (whole,), _ = backend.run(MATRIX_EXP, xp.concat([top, bottom], axis=-2))
    return (whole[..., :n, n:],), None


# Generated programs have a routine for it, which takes a third of that work.
FRECHET = Composite(
    "matrix_exp_frechet",
    Cores(("nn", "nn")),
    _by_twice_the_order,
    can_fail=False,
    returns_view=True,
    outputs=(Output("nn"),),
)


def size_of(xp: Any, x: Array) -> Array:
    """Return a power of two near each matrix's largest entry, by which to scale a direction.

    `floor` makes it a constant, since torch's batched gradients cannot be detached. Its lower limit
    keeps a second derivative at zero from underflow.
    """
    peak = xp.max(xp.abs(x), axis=(-2, -1), keepdims=True)
    peak = at_least(xp, peak, xp.finfo(x.dtype).smallest_normal ** 0.25)
    return power_of_two(xp, xp.floor(xp.log2(peak)))


def _along(on: Algebra, a: Array, direction: Array) -> Array:
    if a.shape[-1] == 0:
        return direction + 0
    # It is linear in E, so a large E need not cost squarings, nor a small one underflow.
    size = size_of(on.xp, direction)
    return on.run(FRECHET, a, direction / size)[0] * size


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    return (_along(on, at.operands[0], da),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    return (_along(on, on.adjoint(at.operands[0]), g),)


MATRIX_EXP = Primitive(
    "matrix_exp",
    SQUARE,
    _matrix_exp,
    outputs=(Output("nn"),),
    decomposition=_matrix_exp,
    derivative=Derivative(_jvp, _vjp, saves_operands=(0,), saves_results=0),
)
