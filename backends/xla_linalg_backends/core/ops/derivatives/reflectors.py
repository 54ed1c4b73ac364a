"""Derivatives of the products with Householder reflectors.

Q C = C - V W, where the rows of W are what each reflector takes away. They solve the unit
triangular system (I + diag(tau) S) W = diag(tau) V^H C, where S is V^H V above its diagonal.
For Q^H C, tau is conjugated and S lies below the diagonal.
"""

from ...arrays import identity_like
from ...types import Array
from ..qr import GEQRF, LEFT_ORMQR, ORGQR, RIGHT_ORMQR
from .algebra import Algebra, adjoint, first_columns
from .rule import Derivatives, Point, Rule, no_derivative


class _Reflection:
    """Q C, or Q^H C, as a function of the reflectors."""

    def __init__(self, on: Algebra, packed: Array, tau: Array, c: Array, conjugated: bool) -> None:
        self._on, self._c, self._upper = on, c, not conjugated
        self._unused_columns = packed[..., tau.shape[-1] :]
        self._v = v = on.unit_lower(packed[..., : tau.shape[-1]])
        self._tau = self._oriented(tau)[..., None]
        overlaps = self._strict(on.product(adjoint(v), v))
        self._system, projections = self._tau * overlaps, on.product(adjoint(v), c)
        self._w = on.divide(self._system, self._tau * projections, upper=self._upper, unit=True)
        self._unscaled_w = projections - on.product(overlaps, self._w)

    def tangent(self, dpacked: Array, dtau: Array) -> Array:
        on, v, w = self._on, self._v, self._w
        dv = on.triangle(first_columns(dpacked, v.shape[-1]), upper=False, strict=True)
        half = on.product(adjoint(dv), v)
        change = on.product(adjoint(dv), self._c) - on.product(
            self._strict(half + adjoint(half)), w
        )
        change = self._oriented(dtau)[..., None] * self._unscaled_w + self._tau * change
        dw = on.divide(self._system, change, upper=self._upper, unit=True)
        return -(on.product(dv, w) + on.product(v, dw))

    def gradients(self, g: Array) -> tuple[Array, Array]:
        on, xp, v, w = self._on, self._on.xp, self._v, self._w
        gw = -on.product(adjoint(v), g)
        gchange = on.divide(self._system, gw, upper=self._upper, unit=True, adjoint=True)
        gtau = self._oriented((gchange * self._unscaled_w.conj()).sum(-1))
        gprojections = self._tau.conj() * gchange
        shape = v.shape
        half = self._strict(on.summed_product(gprojections, adjoint(w), shape))
        gv = on.summed_product(self._c, adjoint(gprojections), shape)
        gv = gv - on.summed_product(g, adjoint(w), shape) - on.product(v, half + adjoint(half))
        return xp.cat([xp.tril(gv, k=-1), xp.zeros_like(self._unused_columns)], -1), gtau

    def _strict(self, x: Array) -> Array:
        return self._on.triangle(x, upper=self._upper, strict=True)

    def _oriented(self, tau: Array) -> Array:
        return tau if self._upper else tau.conj()


def _of_identity(on: Algebra, packed: Array, tau: Array) -> _Reflection:
    columns = identity_like(on.xp, packed)[:, : min(packed.shape[-2:])]
    return _Reflection(on, packed, tau, columns, conjugated=False)


def _orgqr_jvp(on: Algebra, at: Point, dpacked: Array, dtau: Array) -> Derivatives:
    return (_of_identity(on, *at.operands.values()).tangent(dpacked, dtau),)


def _orgqr_vjp(on: Algebra, at: Point, gq: Array) -> Derivatives:
    return _of_identity(on, *at.operands.values()).gradients(gq)


def _from_the_left(at: Point, x: Array) -> Array:
    """C Q is the adjoint of Q^H C^H."""
    return x if at.options[0] else adjoint(x)


def _of_operand(on: Algebra, at: Point) -> _Reflection:
    (packed, tau, c), (left, conjugated) = at.operands.values(), at.options
    return _Reflection(on, packed, tau, _from_the_left(at, c), conjugated == left)


def _multiplied(on: Algebra, at: Point, c: Array, conjugated: object) -> Array:
    ormqr, options = LEFT_ORMQR if at.options[0] else RIGHT_ORMQR, (at.options[0], conjugated)
    return on.run(ormqr, at.operands[0], at.operands[1], c, options=options)[0]


def _ormqr_jvp(on: Algebra, at: Point, dpacked: Array, dtau: Array, dc: Array) -> Derivatives:
    direct = _multiplied(on, at, dc, at.options[1])
    if not any(at.wanted[:2]):
        return (direct,)
    return (direct + _from_the_left(at, _of_operand(on, at).tangent(dpacked, dtau)),)


def _ormqr_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    gc = _multiplied(on, at, g, not at.options[1]) if at.wanted[2] else None
    if not any(at.wanted[:2]):
        return None, None, gc
    return *_of_operand(on, at).gradients(_from_the_left(at, g)), gc


_REFUSED = no_derivative("geqrf: it has no derivative. Use qr, or detach its input.")

RULES = [
    Rule("geqrf", GEQRF, _REFUSED, _REFUSED, keeps_results=False),
    Rule("orgqr", ORGQR, _orgqr_jvp, _orgqr_vjp, keeps=(0, 1), keeps_results=False),
    *(
        Rule(name, op, _ormqr_jvp, _ormqr_vjp, ("left", "adjoint"), (0, 1, 2), keeps_results=False)
        for name, op in (("left_ormqr", LEFT_ORMQR), ("right_ormqr", RIGHT_ORMQR))
    ),
]
