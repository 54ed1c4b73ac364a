"""Derivatives of the nuclear norm. Its gradient is the polar factor, smooth at repeated values."""

from ...backend import Backend
from ...dtypes import real_of
from ...operation import Composite, Output
from ...shapes import MATRIX
from ...types import Array, Outcome
from ..norms import NUCLEAR_NORM
from ..polar import POLAR_FACTOR, POLAR_FACTOR_WITH_FACTORS
from .algebra import Algebra
from .rule import Derivatives, Point, Recorder, Rule


def _with_polar_factor(backend: Backend, x: Array) -> Outcome:
    (unitary, _, values), codes = backend.run(POLAR_FACTOR_WITH_FACTORS, x, options=(False,))
    return (backend.sum(values, (-1,))[..., 0], unitary), codes


def _polar_factor(on: Algebra, at: Point) -> Array:
    return on.run(POLAR_FACTOR, at.operands[0], options=(False,))[0]


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    return ((on.xp.conj(_polar_factor(on, at)) * da).sum((-2, -1)).real,)


def _vjp(on: Algebra, at: Point, gnorm: Array) -> Derivatives:
    # The factor that was kept has no derivative of its own.
    unitary = _polar_factor(on, at) if on.expects_a_derivative(at.operands[0]) else at.results[1]
    return (unitary * gnorm[..., None, None],)


def _record(recorder: Recorder, x: Array) -> Outcome:
    if not recorder.expects_a_derivative([x]):
        return NUCLEAR_NORM.portable(recorder, x)
    outputs, codes = recorder.apply(RULES[0], [x], ())
    return outputs[:1], codes


RULES: list[Rule] = [
    Rule(
        NUCLEAR_NORM.name,
        Composite(NUCLEAR_NORM.name, MATRIX, _with_polar_factor),
        _jvp,
        _vjp,
        keeps=(0,),
        outputs=(Output("", real_of), Output("mn")),
        by_products=1,
        record=_record,
        serves=(NUCLEAR_NORM,),
    )
]
