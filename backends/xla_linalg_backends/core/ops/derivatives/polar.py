"""Derivatives of the unitary factor of A = U H, which hold where singular values repeat.

U^H dU is the solution Y of H Y + Y H = U^H dA - dA^H U, and so divides only by sums of H's
eigenvalues. The derivatives of Y solve that equation again, with other right-hand sides.
"""

from ...arrays import identity_like
from ...backend import Backend
from ...dtypes import real_of
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..gap_weights import is_close, sums_of
from ..polar import POLAR_FACTOR, POLAR_FACTOR_WITH_FACTORS
from ..sum_quotients import SUM_QUOTIENTS
from .algebra import Algebra, adjoint
from .gaps import scales_of
from .rule import Derivatives, Point, Rule

_NOT_UNIQUE = (
    "has a unitary factor that is not unique, to within rounding, and so has no derivative. Add a "
    "small multiple of the identity."
)


def _lyapunov(backend: Backend, h: Array, b: Array, v: Array, w: Array, skew: bool) -> Outcome:
    """If `skew`, solve for the skew part of b, whose real diagonal is then zero exactly."""
    xp, on = backend.xp, Algebra(backend)
    inner = on.product(adjoint(v), b, v)
    if skew:
        inner = (inner - adjoint(inner)) * 0.5
    if backend.can_read(w):
        sums = sums_of(xp, w, w.shape[-1])
        if not is_close(xp, sums.abs(), w.abs()).any():
            return (on.product(v, inner * sums.reciprocal(), adjoint(v)),), None
    (inner,), codes = backend.run(SUM_QUOTIENTS, inner, w, scales_of(on, v, w))
    return (on.product(v, inner, adjoint(v)),), codes


# The eigenvectors and eigenvalues of H only serve the computation.
LYAPUNOV = Composite(
    "lyapunov",
    Cores(("nn", "nn", "nn", "n")),
    _lyapunov,
    bad_pivot=_NOT_UNIQUE,
    promoted_operands=3,
)


def _solved(on: Algebra, at: Point, b: Array) -> Array:
    h, v, w = at.operands.values()
    return on.run(LYAPUNOV, h, b, v, w, options=at.options)[0]


def _lyapunov_jvp(on: Algebra, at: Point, dh: Array, db: Array, *_: Array) -> Derivatives:
    (y,) = at.results
    return (_solved(on, at, db - on.product(dh, y) - on.product(y, dh) if at.wanted[0] else db),)


def _lyapunov_vjp(on: Algebra, at: Point, gy: Array) -> Derivatives:
    yh, gb = adjoint(at.results[0]), _solved(on, at, gy)
    return -on.product(gb, yh) - on.product(yh, gb) if at.wanted[0] else None, gb


def _when_tall(on: Algebra, a: Array, u: Array, v: Array, w: Array, da: Array) -> Array:
    h, along = on.product(adjoint(u), a), on.product(adjoint(u), da)
    du = on.product(u, *on.run(LYAPUNOV, h, along - adjoint(along), v, w, options=(True,)))
    if a.shape[-2] == a.shape[-1]:
        return du
    (inverse,) = on.run(LYAPUNOV, h, 2 * identity_like(on.xp, h), v, w, options=(False,))
    return du + on.product(da - on.product(u, along), inverse)


def _derivative(on: Algebra, at: Point, change: Array) -> Derivatives:
    """U is the gradient of tr(H), so this is a Hessian, and serves in both directions."""
    a, (u, v, w) = at.operands[0], at.results
    if a.shape[-2] >= a.shape[-1]:
        return (_when_tall(on, a, u, v, w, change),)
    return (adjoint(_when_tall(on, adjoint(a), adjoint(u), v, w, adjoint(change))),)


RULES = [
    Rule(
        POLAR_FACTOR.name,
        POLAR_FACTOR_WITH_FACTORS,
        _derivative,
        _derivative,
        flags=("proper",),
        keeps=(0,),
        outputs=(Output("mn"), Output("rr"), Output("r", real_of)),
        by_products=2,
        serves=(POLAR_FACTOR,),
    ),
    Rule(
        LYAPUNOV.name,
        LYAPUNOV,
        _lyapunov_jvp,
        _lyapunov_vjp,
        flags=("skew",),
        keeps=(0, 2, 3),
        outputs=(Output("nn"),),
    ),
]
