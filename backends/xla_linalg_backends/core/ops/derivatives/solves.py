"""Derivatives of the solves. For A X = B: dX = A^-1 (dB - dA X), gB = A^-H gX, gA = -gB X^H."""

from ...types import Array, Outcome
from ..lu import SOLVE, SOLVE_EX
from ..triangular import CHOLESKY_SOLVE, LU_SOLVE, SOLVE_TRIANGULAR
from .algebra import Algebra, adjoint
from .kept_factors import SOLVE_WITH_FACTORS, factors_to_keep
from .rule import Derivatives, Point, Recorder, Rule


def _matrix_gradient(on: Algebra, at: Point, gb: Array, x: Array, conjugated: object) -> Array:
    """Return gA, where the system's matrix is A, or if `conjugated` A^H."""
    left, right = (x, gb) if conjugated else (gb, x)
    return on.summed_product(-left, adjoint(right), at.shapes[0])


def _solve_jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    return on.run(SOLVE, at.operands[0], db - on.product(da, *at.results))


def _solve_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (gb,), (x,) = on.run(SOLVE, adjoint(at.operands[0]), gx), at.results
    return _matrix_gradient(on, at, gb, x, False) if at.wanted[0] else None, gb


def _record_solve(recorder: Recorder, a: Array, b: Array) -> Outcome:
    if factors := factors_to_keep(recorder, a, b):
        return recorder.apply(_WITH_FACTORS, (a, b, *factors), (False,))
    return recorder.apply(_SOLVE, (a, b), ())


def _with_factors_jvp(on: Algebra, at: Point, da: Array, db: Array, *_: Array) -> Derivatives:
    a, *factors = at.operands.values()
    change = db - on.product(adjoint(da) if at.options[0] else da, *at.results)
    return on.run(SOLVE_WITH_FACTORS, a, change, *factors, options=at.options)


def _with_factors_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (a, *factors), (x,), (conjugated,) = at.operands.values(), at.results, at.options
    (gb,) = on.run(SOLVE_WITH_FACTORS, a, gx, *factors, options=(not conjugated,))
    return _matrix_gradient(on, at, gb, x, conjugated) if at.wanted[0] else None, gb


def _triangular_jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    upper, unit, conjugated = map(bool, at.options)
    da = on.triangle(da, upper=upper, strict=unit)
    change = db - on.product(adjoint(da) if conjugated else da, *at.results)
    return on.run(SOLVE_TRIANGULAR, at.operands[0], change, options=at.options)


def _triangular_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (upper, unit, conjugated), (x,) = map(bool, at.options), at.results
    gb = on.divide(at.operands[0], gx, upper=upper, unit=unit, adjoint=not conjugated)
    if not at.wanted[0]:
        return None, gb
    return on.triangle(_matrix_gradient(on, at, gb, x, conjugated), upper=upper, strict=unit), gb


def _lower(on: Algebra, factor: Array, upper: object) -> Array:
    return on.triangle(adjoint(factor) if upper else factor, upper=False)


def _cholesky_jvp(on: Algebra, at: Point, dfactor: Array, db: Array) -> Derivatives:
    factor, (x,) = at.operands[0], at.results
    lower, dlower = _lower(on, factor, *at.options), _lower(on, dfactor, *at.options)
    half = on.product(dlower, adjoint(lower))
    change = db - on.product(half + adjoint(half), x)
    return on.run(CHOLESKY_SOLVE, factor, change, options=at.options)


def _cholesky_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    factor, (x,), (upper,) = at.operands[0], at.results, at.options
    (gb,) = on.run(CHOLESKY_SOLVE, factor, gx, options=at.options)
    if not at.wanted[0]:
        return None, gb
    ga = _matrix_gradient(on, at, gb, x, False)
    glower = on.triangle(on.product(ga + adjoint(ga), _lower(on, factor, upper)), upper=False)
    return adjoint(glower) if upper else glower, gb


# P A = L U. These two are arranged so that only LU_SOLVE has to apply P.


def _lu_jvp(on: Algebra, at: Point, dlu: Array, db: Array, dpivots: Array) -> Derivatives:
    (lu, b, pivots), (x,) = at.operands.values(), at.results
    u, du = on.triangle(lu, upper=True), on.triangle(dlu, upper=True)
    dl = on.triangle(dlu, upper=False, strict=True)
    if at.options[0]:
        y, z = _halfway_through_adjoint(on, lu, b)
        change = on.product(adjoint(du), y) + on.product(adjoint(u), on.product(adjoint(dl), z))
        return on.run(LU_SOLVE, lu, db - change, pivots, options=at.options)
    through_l = on.divide(lu, on.product(dl, on.product(u, x)), upper=False, unit=True)
    (direct,) = on.run(LU_SOLVE, lu, db, pivots, options=at.options)
    return (direct - on.divide(lu, on.product(du, x) + through_l, upper=True),)


def _lu_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    (lu, b, pivots), (x,), (conjugated,) = at.operands.values(), at.results, at.options
    (gb,) = on.run(LU_SOLVE, lu, gx, pivots, options=(not conjugated,))
    if not at.wanted[0]:
        return None, gb
    # One of the two systems has A^H, and this right-hand side. The other has A, and this solution.
    side, solution = (b, gb) if conjugated else (gx, x)
    y, z = _halfway_through_adjoint(on, lu, side)
    gu = on.summed_product(y, adjoint(solution), lu.shape)
    gl = on.summed_product(z, adjoint(on.product(on.triangle(lu, upper=True), solution)), lu.shape)
    return -(on.triangle(gu, upper=True) + on.triangle(gl, upper=False, strict=True)), gb


def _halfway_through_adjoint(on: Algebra, lu: Array, b: Array) -> tuple[Array, Array]:
    """Return U^-H B and L^-H U^-H B."""
    y = on.divide(lu, b, upper=True, adjoint=True)
    return y, on.divide(lu, y, upper=False, unit=True, adjoint=True)


_SOLVE = Rule(
    "solve",
    SOLVE,
    _solve_jvp,
    _solve_vjp,
    keeps=(0,),
    record=_record_solve,
    serves=(SOLVE, SOLVE_EX),
)
_WITH_FACTORS = Rule(
    "solve_with_factors",
    SOLVE_WITH_FACTORS,
    _with_factors_jvp,
    _with_factors_vjp,
    flags=("adjoint",),
    keeps=(0, 2, 3),
    outputs=SOLVE.outputs,
)
RULES = [
    _SOLVE,
    _WITH_FACTORS,
    Rule(
        "solve_triangular",
        SOLVE_TRIANGULAR,
        _triangular_jvp,
        _triangular_vjp,
        flags=("upper", "unit_diagonal", "adjoint"),
        keeps=(0,),
    ),
    Rule("cholesky_solve", CHOLESKY_SOLVE, _cholesky_jvp, _cholesky_vjp, ("upper",), keeps=(0,)),
    Rule("lu_solve", LU_SOLVE, _lu_jvp, _lu_vjp, ("adjoint",), keeps=(0, 1, 2)),
]
