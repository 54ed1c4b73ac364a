"""Derivatives of matrix_exp. That along E is the upper right block of exp([[A, E], [0, A]])."""

from ...types import Array
from ..exponential import MATRIX_EXP
from .algebra import Algebra, adjoint
from .rule import Derivatives, Point, Rule


def _along(on: Algebra, a: Array, direction: Array) -> Array:
    xp, n = on.xp, a.shape[-1]
    if n == 0:
        return direction.clone()
    # The block is linear in E, so a large E need not cost squarings, nor a small one underflow.
    # `floor` makes the size a constant: the older vmap cannot detach. Its lower limit keeps a
    # second derivative at E = 0 from underflow.
    limits = xp.finfo(direction.dtype)
    largest = direction.abs().amax((-2, -1), True).clamp(limits.tiny**0.25, limits.max / 4)
    size = largest.log2().floor().exp2()
    top, bottom = xp.cat([a, direction / size], -1), xp.cat([xp.zeros_like(a), a], -1)
    (whole,) = on.run(MATRIX_EXP, xp.cat([top, bottom], -2))
    return whole.narrow(-2, 0, n).narrow(-1, n, n) * size


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    return (_along(on, at.operands[0], da),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    return (_along(on, adjoint(at.operands[0]), g),)


RULES = [Rule("matrix_exp", MATRIX_EXP, _jvp, _vjp, keeps=(0,), keeps_results=False)]
