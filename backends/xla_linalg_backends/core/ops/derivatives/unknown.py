"""Turns a derivative that cannot be known into NaN, and reports it as `errstate` says."""

import math

from ...backend import Backend
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..gap_weights import UNKNOWN
from .algebra import Algebra
from .rule import Derivatives, Point, Rule, constant


def _as_codes(backend: Backend, marks: Array) -> Outcome:
    return (marks + 0,), backend.xp.astype(marks[..., 0] != 0, backend.xp.int32)


REPEATED = Composite("repeated_values", Cores(("n",)), _as_codes, bad_pivot=UNKNOWN)


def _nan_where(on: Algebra, marks: Array, x: Array) -> Array:
    """Fill each matrix that has a mark with NaN, as a factor, so that its derivatives have it."""
    failed = marks.any((-2, -1))[..., None]
    if on.reports:
        on.run(REPEATED, failed.to(on.xp.float32))
    return x * on.xp.where(failed[..., None], math.nan, 1.0).to(x.dtype)


def _unchanged(backend: Backend, x: Array, marks: Array, if_varying: bool) -> Outcome:
    return (x + 0 * marks,), None


_IDENTITY = Composite("unknown_derivative", Cores(("kn", "kn")), _unchanged, can_fail=False)


def with_unknown_derivative(on: Algebra, x: Array, marks: Array) -> Array:
    """Return x. Any derivative through its marked entries is NaN."""
    return on.run(_IDENTITY, x, marks.to(x.dtype), options=(False,))[0]


def taken_for_constant(on: Algebra, x: Array, marks: Array) -> Array:
    """Return x. Should its marked entries vary after all, their derivatives are NaN."""
    return on.run(_IDENTITY, x, marks.to(x.dtype), options=(True,))[0]


def _jvp(on: Algebra, at: Point, dx: Array, _: Array) -> Derivatives:
    marks = at.operands[1] != 0
    if at.options[0]:
        return (on.xp.where(marks & (dx != 0), math.nan, dx),)
    return (_nan_where(on, marks, dx),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    marks = at.operands[1] != 0
    if at.options[0]:
        return (on.xp.where(marks & (g != 0), math.nan, g),)
    return (_nan_where(on, marks & g.any((-2, -1), True), g),)


RULES = [
    Rule(
        _IDENTITY.name,
        _IDENTITY,
        _jvp,
        _vjp,
        flags=("if_varying",),
        keeps=(1,),
        keeps_results=False,
        outputs=(Output("kn"),),
    ),
    Rule(REPEATED.name, REPEATED, constant, constant, keeps_results=False, outputs=(Output("n"),)),
]
