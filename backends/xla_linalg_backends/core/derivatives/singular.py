"""Derivatives of the singular value decomposition.

Split U^H dA V into its Hermitian and skew parts. The first turns U and V together, by
1 / (s[j] - s[i]), and the second against each other, by 1 / (s[j] + s[i]). Kept apart, the second
stays exact where singular values repeat. The further columns of a full U or V turn only as far as
the others push them.
"""

from ..spectral import FULL_SVD, REDUCED_SVD, SVDVALS
from ..types import Array
from .algebra import Algebra, adjoint, diagonal, first_columns
from .rule import Derivatives, Point, Rule
from .spectra import inverse_gaps, reciprocals, values_only


def _halved_weights(on: Algebra, s: Array) -> tuple[Array, Array]:
    return 0.5 * inverse_gaps(on, s), 0.5 * reciprocals(on, s[..., None, :] + s[..., None], s)


def _jvp_when_tall(on: Algebra, whole_u: Array, s: Array, v: Array, da: Array) -> list[Array]:
    n = s.shape[-1]
    u, moved = whole_u[..., :n], on.product(da, v)
    inner = on.product(adjoint(u), moved)
    gaps, sums = _halved_weights(on, s)
    together, against = (inner + adjoint(inner)) * gaps, (inner - adjoint(inner)) * sums
    du = on.product(u, together + against)
    if u.shape[-2] > n:
        outwards = (moved - on.product(u, inner)) * reciprocals(on, s[..., None, :], s)
        du = du + outwards
        if whole_u.shape[-1] > n:
            pushed = on.product(u, on.product(adjoint(outwards), whole_u[..., n:]))
            du = on.xp.cat([du, -pushed], -1)
    return [du, diagonal(inner).real, on.product(v, together - against)]


def _jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    u, s, vh = at.results
    if da.shape[-2] >= da.shape[-1]:
        du, ds, dv = _jvp_when_tall(on, u, s, adjoint(vh), da)
    else:
        dv, ds, du = _jvp_when_tall(on, adjoint(vh), s, u, adjoint(da))
    return du, ds, adjoint(dv)


def _vjp_when_tall(
    on: Algebra, whole_u: Array, s: Array, v: Array, whole_gu: Array, gs: Array | None, gv: Array
) -> Array:
    n = s.shape[-1]
    u, gu = whole_u[..., :n], first_columns(whole_gu, n)
    of_u, of_v = on.product(adjoint(u), gu), on.product(adjoint(v), gv)
    skew_u, skew_v = of_u - adjoint(of_u), of_v - adjoint(of_v)
    gaps, sums = _halved_weights(on, s)
    inner = (skew_u + skew_v) * gaps + (skew_u - skew_v) * sums
    left = on.product(u, inner if gs is None else on.plus_diagonal(inner, gs))
    if u.shape[-2] > n:
        outwards = gu - on.product(u, of_u)
        if whole_u.shape[-1] > n:
            pushed = on.product(whole_u[..., n:], on.product(adjoint(whole_gu[..., n:]), u))
            outwards = outwards - pushed
        left = left + outwards * reciprocals(on, s[..., None, :], s)
    return on.product(left, adjoint(v))


def _vjp(
    on: Algebra, at: Point, gu: Array | None, gs: Array | None, gvh: Array | None
) -> Derivatives:
    u, s, vh = at.results
    if gu is None and gvh is None:
        assert gs is not None
        n = s.shape[-1]
        return (on.product(u[..., :n] * gs[..., None, :], vh[..., :n, :]),)
    gu = on.xp.zeros_like(u) if gu is None else gu
    gv = adjoint(on.xp.zeros_like(vh) if gvh is None else gvh)
    if u.shape[-2] >= vh.shape[-1]:
        return (_vjp_when_tall(on, u, s, adjoint(vh), gu, gs, gv),)
    return (adjoint(_vjp_when_tall(on, adjoint(vh), s, u, gv, gs, gu)),)


_REDUCED = Rule("svd", REDUCED_SVD, _jvp, _vjp)
RULES = [_REDUCED, Rule("full_svd", FULL_SVD, _jvp, _vjp), values_only(SVDVALS, _REDUCED, 1)]
