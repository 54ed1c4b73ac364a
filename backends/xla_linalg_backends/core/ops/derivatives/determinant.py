"""Derivatives of det. The first two hold at every matrix, and the rest where it is invertible.

Each is a symmetric, holomorphic form in its tangents, so a vjp is the jvp between two adjoints.
"""

from ...types import Array, Outcome
from ..lu import DET, INV
from .adjugate import ADJUGATE, ADJUGATE_DERIVATIVE
from .algebra import Algebra, adjoint, diagonal
from .kept_factors import DET_WITH_FACTORS, factors_of, factors_to_keep
from .rule import Derivatives, Point, Recorder, Rule


def _adjugate(on: Algebra, a: Array, *factors: Array) -> Array:
    return on.run(ADJUGATE, a, *(factors or factors_of(on, a)))[0]


def _det_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return ((_adjugate(on, *at.operands.values()).mT * da).sum((-2, -1)),)


def _det_vjp(on: Algebra, at: Point, gdet: Array) -> Derivatives:
    return (gdet[..., None, None] * adjoint(_adjugate(on, *at.operands.values())),)


def _record_det(recorder: Recorder, a: Array) -> Outcome:
    factors = factors_to_keep(recorder, a)
    return recorder.apply(_DET_WITH_FACTORS if factors else _DET, (a, *factors), ())


def _adjugate_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return on.run(ADJUGATE_DERIVATIVE, at.operands[0], da)


def _adjugate_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    return (adjoint(*on.run(ADJUGATE_DERIVATIVE, at.operands[0], adjoint(g))),)


def _second_derivative(on: Algebra, a: Array, first: Array, second: Array) -> Array:
    """Differentiate det(A) A^-1 along two tangents."""
    (inverse,), (det,) = on.run(INV, a), on.run(DET, a)
    w, z = on.product(inverse, first), on.product(inverse, second)
    both = on.product(w, z) + on.product(z, w)
    tw, tz, tboth = (diagonal(x).sum(-1)[..., None, None] for x in (w, z, both))
    varying = on.product(both - tw * z - tz * w, inverse)
    return det[..., None, None] * (varying + (tw * tz - tboth * 0.5) * inverse)


def _derivative_jvp(on: Algebra, at: Point, da: Array, dtangent: Array) -> Derivatives:
    a, tangent = at.operands.values()
    (linear,) = on.run(ADJUGATE_DERIVATIVE, a, dtangent)
    return (linear + _second_derivative(on, a, tangent, da) if at.wanted[0] else linear,)


def _derivative_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    a, tangent = at.operands.values()
    return (
        adjoint(_second_derivative(on, a, tangent, adjoint(g))) if at.wanted[0] else None,
        _adjugate_vjp(on, at, g)[0] if at.wanted[1] else None,
    )


_DET = Rule("det", DET, _det_jvp, _det_vjp, keeps=(0,), keeps_results=False, record=_record_det)
_DET_WITH_FACTORS = Rule(
    "det_with_factors",
    DET_WITH_FACTORS,
    _det_jvp,
    _det_vjp,
    keeps=(0, 1, 2),
    keeps_results=False,
    outputs=DET.outputs,
)
RULES = [
    _DET,
    _DET_WITH_FACTORS,
    *(
        Rule(op.name, op, jvp, vjp, keeps=keeps, keeps_results=False, outputs=INV.outputs)
        for op, jvp, vjp, keeps in (
            (ADJUGATE, _adjugate_jvp, _adjugate_vjp, (0,)),
            (ADJUGATE_DERIVATIVE, _derivative_jvp, _derivative_vjp, (0, 1)),
        )
    ),
]
