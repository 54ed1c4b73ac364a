"""Turns a derivative that cannot be known into NaN, and reports it as `errstate` says."""

import math

from ...arrays import device_of
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point, constant
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from .gap_weights import UNKNOWN


def _as_codes(backend: Backend, marks: Array) -> Outcome:
    return (marks + 0,), backend.xp.astype(marks[..., 0] != 0, backend.xp.int32)


_REPEATED = Composite(
    "repeated_values",
    Cores(("n",)),
    _as_codes,
    bad_pivot=UNKNOWN,
    outputs=(Output("n"),),
    derivative=constant(),
)


def nan_where(on: Algebra, marks: Array, x: Array) -> Array:
    """Multiply each matrix that has a mark by NaN, so that its derivatives are NaN too."""
    xp = on.xp
    failed = xp.any(marks, axis=(-2, -1))[..., None]
    if on.reports:
        on.run(_REPEATED, xp.astype(failed, xp.float32))
    one = xp.ones((), dtype=x.dtype, device=device_of(x))
    return x * xp.where(failed[..., None], math.nan, one)


def _jvp(on: Algebra, at: Point, dx: Array, _: Array) -> Derivatives:
    marks = at.operands[1] != 0
    if at.options[0]:
        return (on.xp.where(marks & (dx != 0), math.nan, dx),)
    return (nan_where(on, marks, dx),)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    marks = at.operands[1] != 0
    if at.options[0]:
        return (on.xp.where(marks & (g != 0), math.nan, g),)
    return (nan_where(on, marks & on.xp.any(g, axis=(-2, -1), keepdims=True), g),)


_IDENTITY = Composite(
    "unknown_derivative",
    Cores(("kn", "kn")),
    lambda backend, x, marks, if_varying: ((x + 0 * marks,), None),
    can_fail=False,
    outputs=(Output("kn"),),
    derivative=Derivative(
        _jvp, _vjp, options={"if_varying": bool}, saves_operands=(1,), saves_results=0
    ),
)


def with_unknown_derivative(on: Algebra, x: Array, marks: Array) -> Array:
    """Return x. Any derivative through its marked entries is NaN."""
    return on.run(_IDENTITY, x, on.xp.astype(marks, x.dtype), options=(False,))[0]


def taken_for_constant(on: Algebra, x: Array, marks: Array) -> Array:
    """Return x. Should its marked entries vary after all, their derivatives are NaN."""
    return on.run(_IDENTITY, x, on.xp.astype(marks, x.dtype), options=(True,))[0]
