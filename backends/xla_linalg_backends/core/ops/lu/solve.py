"""Linear systems with a general matrix."""

from dataclasses import replace

from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...fallback import direct
from ...operation import Composite, Output, Primitive
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..triangular import SINGULAR, matrix_gradient
from .factors import LU_SOLVE, factor_once, keeping_factors


def _solved(on: Algebra, at: Point, b: Array, adjoint: bool) -> Derivatives:
    """Solve with the call's matrix or its adjoint, from its factors if they were saved."""
    a, *factors = at.operands.values()
    if factors:
        return on.run(SOLVE_WITH_FACTORS, a, b, *factors, options=(adjoint,))
    return on.run(SOLVE, on.adjoint(a) if adjoint else a, b)


def _jvp(on: Algebra, at: Point, da: Array, db: Array, *_: Array) -> Derivatives:
    adjoint = any(at.options)
    return _solved(on, at, db - on.product(on.adjoint(da) if adjoint else da, *at.results), adjoint)


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    adjoint = any(at.options)
    (gb,), (x,) = _solved(on, at, gx, not adjoint), at.results
    return matrix_gradient(on, at, gb, x, adjoint) if at.wanted[0] else None, gb


def _with_factors(
    backend: Backend, a: Array, b: Array, lu: Array, pivots: Array, adjoint: bool
) -> Outcome:
    return backend.run(LU_SOLVE, lu, b, pivots, options=(adjoint,))


SOLVE_WITH_FACTORS = Composite(
    "solve",
    Cores(("nn", "nk", "nn", "n")),
    _with_factors,
    bad_pivot=SINGULAR,
    promoted_operands=3,
    unpromoted="pivots",
    outputs=(Output("nk"),),
    derivative=Derivative(
        _jvp, _vjp, "solve_with_factors", {"adjoint": bool}, saves_operands=(0, 2, 3)
    ),
)


def _factor_and_solve(backend: Backend, a: Array, b: Array) -> Outcome:
    lu, pivots = factor_once(backend, a)
    return _with_factors(backend, a, b, lu, pivots, False)


SOLVE = Primitive(
    "solve",
    Cores(("nn", "nk"), optional="k"),
    direct.solve,
    bad_pivot=SINGULAR,
    outputs=(Output("nk"),),
    decomposition=_factor_and_solve,
    derivative=Derivative(
        _jvp, _vjp, saves_operands=(0,), record=keeping_factors(SOLVE_WITH_FACTORS, False)
    ),
)
SOLVE_EX = replace(SOLVE, name="solve_ex")
