"""Solves with a triangular matrix, and what all solves share.

For A X = B: dX = A^-1 (dB - dA X), gB = A^-H gX, and gA = -gB X^H.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..derivative import Derivative, Derivatives, Point
from ..fallback import direct
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Array, Outcome

if TYPE_CHECKING:
    from .algebra import Algebra

SINGULAR = "is singular (pivot {} is zero). Add a small multiple of the identity, or use pinv."


def declare_substitution(
    name: str, portable: Callable[..., Outcome], derivative: Derivative, **cores: str
) -> Primitive:
    """Declare a solve whose matrix comes as one triangle or two."""
    return Primitive(
        name,
        Cores(tuple(cores.values()), optional="k", names=tuple(cores)),
        portable,
        bad_pivot=SINGULAR,
        unpromoted="pivots",
        outputs=(Output("nk"),),
        derivative=derivative,
    )


def matrix_gradient(on: Algebra, at: Point, gb: Array, x: Array, conjugated: object) -> Array:
    """Return gA, where the system's matrix is A, or if `conjugated` A^H."""
    left, right = (x, gb) if conjugated else (gb, x)
    return on.summed_product(-left, on.adjoint(right), at.shapes[0])


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    upper, unit, conjugated = map(bool, at.options)
    da = on.triangle(da, upper=upper, strict=unit)
    change = db - on.product(on.adjoint(da) if conjugated else da, *at.results)
    return on.run(SOLVE_TRIANGULAR, at.operands[0], change, options=at.options)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (upper, unit, conjugated), (x,) = map(bool, at.options), at.results
    gb = on.divide(at.operands[0], gx, upper=upper, unit=unit, adjoint=not conjugated)
    if not at.wanted[0]:
        return None, gb
    return on.triangle(matrix_gradient(on, at, gb, x, conjugated), upper=upper, strict=unit), gb


SOLVE_TRIANGULAR = declare_substitution(
    "solve_triangular",
    direct.solve_triangular,
    Derivative(
        _jvp,
        _vjp,
        options=dict.fromkeys(("upper", "unit_diagonal", "adjoint"), bool),
        saves_operands=(0,),
    ),
    a="nn",
    b="nk",
)
