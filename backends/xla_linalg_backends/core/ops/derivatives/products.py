"""Derivatives of the matrix product."""

from functools import partial

from ...operation import Operation
from ...types import Array
from ..matmul import EXACT_MATMUL, MATMUL
from .algebra import Algebra, adjoint
from .rule import Derivatives, Point, Rule


def _jvp(matmul: Operation, on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    pairs = zip(((da, at.operands[1]), (at.operands[0], db)), at.wanted, strict=True)
    first, *others = (on.run(matmul, *pair)[0] for pair, wanted in pairs if wanted)
    return (sum(others, first),)


def _vjp(matmul: Operation, on: Algebra, at: Point, g: Array) -> Derivatives:
    pairs = (g, adjoint(at.operands[1])), (adjoint(at.operands[0]), g)
    return [
        on.summed_product(*pair, shape, matmul) if wanted else None
        for pair, shape, wanted in zip(pairs, at.shapes, at.wanted, strict=True)
    ]


RULES = [
    Rule(name, op, partial(_jvp, op), partial(_vjp, op), keeps=(0, 1), keeps_results=False)
    for name, op in (("matmul", MATMUL), ("exact_matmul", EXACT_MATMUL))
]
