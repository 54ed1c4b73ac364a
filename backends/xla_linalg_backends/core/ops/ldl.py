"""Bunch and Kaufman's factors of a Hermitian matrix, and the solve with them."""

from typing import Any

from ..arrays import device_of
from ..derivative import Derivative, Derivatives, Point
from ..dtypes import index_of
from ..fallback import ldl
from ..operation import Output, Primitive
from ..shapes import SQUARE
from ..types import Array, Shape
from .algebra import Algebra
from .triangular import declare_substitution


def _refuse(*arguments: object) -> Derivatives:
    raise NotImplementedError("ldl_factor: it has no derivative. Use solve, or detach its input.")


LDL_FACTOR = Primitive(
    "ldl_factor",
    SQUARE,
    ldl.factor,
    outputs=(Output("nn"), Output("n", index_of)),
    derivative=Derivative(_refuse, _refuse, saves_results=0),
)


class Unpacked:
    """A = M (H + H^H) M^H, where `outer` plus `ones` is M, and `half_of_blocks` is H.

    Both are linear in the packed factors. Column k of M has undergone the first k + 1 exchanges.
    """

    def __init__(self, xp: Any, pivots: Array, batch: Shape) -> None:
        self._xp, n = xp, pivots.shape[-1]
        steps, rows = ldl.steps_of(xp, pivots), xp.arange(n, device=device_of(pivots))[:, None]
        place, places = rows, []
        for k in range(n):
            own, other = steps.own[..., k : k + 1, :], steps.other[..., k : k + 1, :]
            place = xp.where(place == own, other, xp.where(place == other, own, place))
            places.append(place)
        self.places = xp.broadcast_to(xp.concat(places, axis=-1), (*batch, n, n))
        self.ones, self._is_diagonal = self.places == rows.mT, rows == rows.mT
        self._in_pair = steps.is_pair.mT & (rows == rows.mT + 1)
        self._in_l = (rows > rows.mT) & ~self._in_pair

    def outer(self, ld: Array) -> Array:
        xp = self._xp
        lower = xp.broadcast_to(xp.where(self._in_l, ld, 0), self.places.shape)
        return xp.take_along_axis(lower, self.places, axis=-2)

    def half_of_blocks(self, ld: Array) -> Array:
        return self._xp.where(self._is_diagonal, ld * 0.5, self._xp.where(self._in_pair, ld, 0))

    def packed(self, gouter: Array, ghalf: Array) -> Array:
        """It is the adjoint of the two above."""
        xp = self._xp
        glower = xp.take_along_axis(gouter, xp.argsort(self.places, axis=-2), axis=-2)
        return xp.where(self._in_l, glower, self.half_of_blocks(ghalf))


def _factors(on: Algebra, at: Point) -> tuple[Unpacked, Array, Array]:
    ld, pivots = at.operands.values()
    form = Unpacked(on.xp, pivots, tuple(at.results[0].shape[:-2]))
    half = form.half_of_blocks(ld)
    return form, form.outer(ld) + on.xp.astype(form.ones, ld.dtype), half + on.adjoint(half)


def _solve_jvp(on: Algebra, at: Point, dld: Array, db: Array, dpivots: Array) -> Derivatives:
    ld, pivots = at.operands.values()
    if at.wanted[0] and ld.shape[-1]:
        form, outer, blocks = _factors(on, at)
        half = on.product(form.outer(dld), blocks) + on.product(outer, form.half_of_blocks(dld))
        half = on.product(half, on.adjoint(outer))
        db = db - on.product(half + on.adjoint(half), *at.results)
    return on.run(LDL_SOLVE, ld, db, pivots)


def _solve_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (ld, pivots), (x,) = at.operands.values(), at.results
    (gb,) = on.run(LDL_SOLVE, ld, gx, pivots)
    if not (at.wanted[0] and ld.shape[-1]):
        return on.xp.zeros_like(ld), gb
    form, outer, blocks = _factors(on, at)
    ga = on.product(-gb, on.adjoint(x))
    right = on.product(ga + on.adjoint(ga), outer)
    return form.packed(on.product(right, blocks), on.product(on.adjoint(outer), right)), gb


LDL_SOLVE = declare_substitution(
    "ldl_solve",
    ldl.solve,
    Derivative(_solve_jvp, _solve_vjp, saves_operands=(0, 2)),
    ld="nn",
    b="nk",
    pivots="n",
)
