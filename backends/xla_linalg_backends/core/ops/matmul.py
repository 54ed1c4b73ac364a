"""The matrix product."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..dtypes import Domain
from ..fallback import direct
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Array

if TYPE_CHECKING:
    from .algebra import Algebra

# Of an array by which a batch of rows is multiplied. Beyond it, one tall product is mostly quicker.
MOST_SHARED_ENTRIES = 256


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    pairs = zip(((da, at.operands[1]), (at.operands[0], db)), at.wanted, strict=True)
    first, *others = (on.run(at.operation, *pair)[0] for pair, wanted in pairs if wanted)
    return (sum(others, first),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    pairs = (g, on.adjoint(at.operands[1])), (on.adjoint(at.operands[0]), g)
    return [
        on.summed_product(*pair, shape, at.operation) if wanted else None
        for pair, shape, wanted in zip(pairs, at.shapes, at.wanted, strict=True)
    ]


# The second is for composites, which keep their precision whatever the user's switches say.
MATMUL, EXACT_MATMUL = (
    Primitive(
        "matmul",
        Cores(("mk", "kn"), optional="mn"),
        direct.matmul,
        domain,
        can_fail=False,
        outputs=(Output("mn"),),
        derivative=Derivative(_jvp, _vjp, name, saves_operands=(0, 1), saves_results=0),
    )
    for name, domain in (("matmul", Domain.PRODUCT), ("exact_matmul", Domain.EXACT))
)


def exact_product(backend: Backend, a: Array, b: Array) -> Array:
    return backend.run(EXACT_MATMUL, a, b)[0][0]
