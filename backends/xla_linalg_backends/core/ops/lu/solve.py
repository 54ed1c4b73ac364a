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


def _with_factors_jvp(on: Algebra, at: Point, da: Array, db: Array, *_: Array) -> Derivatives:
    a, *factors = at.operands.values()
    change = db - on.product(on.adjoint(da) if at.options[0] else da, *at.results)
    return on.run(SOLVE_WITH_FACTORS, a, change, *factors, options=at.options)


def _with_factors_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (a, *factors), (x,), (conjugated,) = at.operands.values(), at.results, at.options
    (gb,) = on.run(SOLVE_WITH_FACTORS, a, gx, *factors, options=(not conjugated,))
    return matrix_gradient(on, at, gb, x, conjugated) if at.wanted[0] else None, gb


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
        _with_factors_jvp,
        _with_factors_vjp,
        "solve_with_factors",
        {"adjoint": bool},
        saves_operands=(0, 2, 3),
    ),
)


def _factor_and_solve(backend: Backend, a: Array, b: Array) -> Outcome:
    lu, pivots = factor_once(backend, a)
    return _with_factors(backend, a, b, lu, pivots, False)


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    return on.run(SOLVE, at.operands[0], db - on.product(da, *at.results))


def _vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (gb,), (x,) = on.run(SOLVE, on.adjoint(at.operands[0]), gx), at.results
    return matrix_gradient(on, at, gb, x, False) if at.wanted[0] else None, gb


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
