"""The Cholesky factorisation A = L L^H, and what follows from its factor."""

from dataclasses import replace
from functools import partial

from ..arrays import adjoint, identity_like
from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..fallback import cholesky_update, direct
from ..operation import Composite, Output, Primitive
from ..shapes import SQUARE, Cores
from ..types import Array, Outcome
from .algebra import Algebra
from .declaring import kernel_for
from .matmul import exact_product
from .triangular import SINGULAR, SOLVE_TRIANGULAR, declare_substitution, matrix_gradient

_INDEFINITE = (
    "is not positive definite (pivot {}). Add a small multiple of the identity, or use eigh."
)


def _oriented(on: Algebra, at: Point, x: Array) -> Array:
    """Turn an upper factor into the lower one, or back."""
    return on.adjoint(x) if at.options[0] else x


def _factor_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    """L^-1 dA L^-H is the sum of the triangle L^-1 dL and its adjoint."""
    lower = _oriented(on, at, *at.results)
    inner = on.divide(lower, on.hermitian_part(da), upper=False)
    inner = on.divide_right(inner, lower, upper=False, adjoint=True)
    return (_oriented(on, at, on.product(lower, on.lower_half(inner))),)


def _factor_vjp(on: Algebra, at: Point, gfactor: Array) -> Derivatives:
    lower = _oriented(on, at, *at.results)
    inner = on.lower_half(on.product(on.adjoint(lower), _oriented(on, at, gfactor)))
    inner = on.divide(lower, inner, upper=False, adjoint=True)
    return (on.hermitian_part(on.divide_right(inner, lower, upper=False)),)


CHOLESKY = Primitive(
    "cholesky",
    SQUARE,
    direct.cholesky,
    bad_pivot=_INDEFINITE,
    outputs=(Output("nn"),),
    derivative=Derivative(_factor_jvp, _factor_vjp, options={"upper": bool}, hermitian=(0,)),
)
CHOLESKY_EX = replace(CHOLESKY, name="cholesky_ex")


def _solve_jvp(on: Algebra, at: Point, dfactor: Array, db: Array) -> Derivatives:
    factor, (x,) = at.operands[0], at.results
    lower, dlower = (on.xp.tril(_oriented(on, at, y)) for y in (factor, dfactor))
    half = on.product(dlower, on.adjoint(lower))
    change = db - on.product(half + on.adjoint(half), x)
    return on.run(CHOLESKY_SOLVE, factor, change, options=at.options)


def _solve_vjp(on: Algebra, at: Point, gx: Array) -> Derivatives:
    factor, (x,) = at.operands[0], at.results
    (gb,) = on.run(CHOLESKY_SOLVE, factor, gx, options=at.options)
    if not at.wanted[0]:
        return None, gb
    ga, lower = matrix_gradient(on, at, gb, x, False), on.xp.tril(_oriented(on, at, factor))
    return _oriented(on, at, on.xp.tril(on.product(ga + on.adjoint(ga), lower))), gb


CHOLESKY_SOLVE = declare_substitution(
    "cholesky_solve",
    direct.cholesky_solve,
    Derivative(_solve_jvp, _solve_vjp, options={"upper": bool}, saves_operands=(0,)),
    factor="nn",
    b="nk",
)


def _inverse(backend: Backend, factor: Array, upper: bool) -> Outcome:
    """Return V V^H for L^H V = I. Solving with L instead would not bound the residual."""
    identity = identity_like(backend.xp, factor)
    (v,), codes = backend.run(SOLVE_TRIANGULAR, factor, identity, options=(upper, False, not upper))
    return (exact_product(backend, v, adjoint(backend.xp, v)),), codes


CHOLESKY_INVERSE = Composite("cholesky_inverse", SQUARE, _inverse, bad_pivot=SINGULAR)
WHOLE_CHOLESKY_INVERSE = kernel_for("cholesky_inverse", SQUARE, Output("nn"))  # for LAPACK's potri


def _update_jvp(sign: int, on: Algebra, at: Point, dfactor: Array, dv: Array) -> Derivatives:
    """It is that of `cholesky`. Dividing before the products keeps the condition from squaring."""
    xp, (factor, v), (new,) = on.xp, at.operands.values(), at.results
    divided = partial(on.divide, new, upper=False)
    half = on.product(divided(xp.tril(dfactor)), on.adjoint(divided(xp.tril(factor))))
    half = half + sign * on.product(divided(dv), on.adjoint(divided(v)))
    return (on.product(new, on.lower_half(half + on.adjoint(half))),)


def _update_vjp(sign: int, on: Algebra, at: Point, gnew: Array) -> Derivatives:
    xp, (factor, v), (new,) = on.xp, at.operands.values(), at.results
    divided = partial(on.divide, new, upper=False)
    half = on.lower_half(on.product(on.adjoint(new), xp.tril(gnew)))
    left = divided(half + on.adjoint(half), adjoint=True)
    gfactor = xp.tril(on.product(left, divided(xp.tril(factor)))) if at.wanted[0] else None
    return gfactor, sign * on.product(left, divided(v)) if at.wanted[1] else None


CHOLESKY_UPDATE, CHOLESKY_DOWNDATE = (
    Primitive(
        "cholesky_update",
        Cores(("nn", "nk"), optional="k", names=("factor", "v")),
        partial(cholesky_update.update, downdates=sign < 0),
        bad_pivot="is not positive definite after the downdate (pivot {}). Take away less.",
        routine=routine,
        outputs=(Output("nn"),),
        derivative=Derivative(
            partial(_update_jvp, sign), partial(_update_vjp, sign), routine, saves_operands=(0, 1)
        ),
    )
    for routine, sign in (("cholesky_update", 1), ("cholesky_downdate", -1))
)
