"""Derivatives of the singular value decomposition.

Split U^H dA V into its Hermitian and skew parts. The first turns U and V together, by
1 / (s[j] - s[i]), and the second against each other, by 1 / (s[j] + s[i]). Kept apart, the second
stays exact where singular values repeat. The further columns of a full U or V turn only as far as
the others push them.
"""

from collections.abc import Sequence

from ...types import Array
from ..gap_weights import is_unresolved
from ..spectral import FULL_SVD, REDUCED_SVD, SVDVALS
from .algebra import Algebra, adjoint, diagonal, first_columns, hermitian_part
from .basis import shrunk, turned, with_choice_of_basis
from .gaps import (
    Pick,
    Spectrum,
    Terms,
    are_apart,
    gradient_terms,
    scales_of,
    sizes_of,
    tangent_terms,
    weighted_sum,
)
from .rule import Derivatives, Point, Rule
from .spectra import values_only


def _spectrum(on: Algebra, u: Array, s: Array, v: Array) -> Spectrum:
    """Graded rows show in U, and graded columns in V."""
    return Spectrum(s, lambda of: scales_of(on, of(u), of(s)).minimum(scales_of(on, of(v), of(s))))


def _table(on: Algebra, together: Array, against: Array, outwards: Array | None) -> Array:
    """Stack the numerators that are divided by the gaps, by the sums, and by the values."""
    if outwards is None:
        return on.xp.cat([together, against], -2) * 0.5
    peaks = on.detach(outwards).abs().amax(-2, True)  # One row stands for whole columns.
    return on.xp.cat([together * 0.5, against * 0.5, peaks.to(against.dtype)], -2)


def _divided(terms: Terms, outwards: Array | None) -> tuple[Array, Array, Array | None]:
    """Return the three parts of `_table`, each divided as it should be."""
    table, n = terms.product(), terms.weights.shape[-1]
    if outwards is not None:
        outwards = outwards * terms.weights.narrow(-2, 2 * n, 1)
    return table.narrow(-2, 0, n), table.narrow(-2, n, n), outwards


def _turn(
    on: Algebra, operands: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array]
) -> Sequence[Array]:
    (da,), (u, s, vh) = tangents, results
    if da.shape[-2] >= da.shape[-1]:
        u, v = _turn_when_tall(on, u, s, adjoint(vh), da)
    else:
        v, u = _turn_when_tall(on, adjoint(vh), s, u, adjoint(da))
    return u, s, adjoint(v)


def _turn_when_tall(on: Algebra, whole_u: Array, s: Array, v: Array, da: Array) -> Sequence[Array]:
    xp, n = on.xp, s.shape[-1]
    u, spectrum = whole_u[..., :n], _spectrum(on, whole_u[..., :n], s, v)
    if are_apart(on, spectrum, s.new_empty(2 * n + 1, n)):
        return whole_u, v
    u, v = turned(on, spectrum, lambda: hermitian_part(on.product(adjoint(u), da, v)), u, v)
    whole_u = xp.cat([u, whole_u[..., n:]], -1)
    null = is_unresolved(xp, s, 2 * spectrum.scales).flip(-1).int().cumprod(-1).flip(-1) > 0
    if u.shape[-2] == n and not u.is_complex():  # One such pair of vectors has nowhere to turn.
        null = null & (null.sum(-1, True) > 1)
    return (
        _turn_null_spaces(on, whole_u, v, da, null[..., None, :])
        if on.may_hold(null)
        else (whole_u, v)
    )


def _turn_null_spaces(
    on: Algebra, whole_u: Array, v: Array, da: Array, null: Array
) -> Sequence[Array]:
    """The vectors of the value zero become those of the tangent between the two null spaces."""
    xp, n = on.xp, v.shape[-1]
    further = whole_u.shape[-1] - n
    kept, moved = xp.where(null, 0, whole_u[..., :n]), on.product(da, xp.where(null, v, 0))
    moved = shrunk(on, moved - on.product(kept, on.product(adjoint(kept), moved)))
    u, _, vh = on.run(FULL_SVD if further else REDUCED_SVD, kept + moved)
    new_v = on.product(v, adjoint(vh))
    phases = diagonal(vh).sgn()[..., None, :]  # A lone null vector stays as it is.
    phases = xp.where(phases == 0, 1, phases)
    new_u = xp.cat([u[..., :n] * phases, u[..., n:]], -1)
    columns = xp.cat([null, null[..., -1:].expand(*null.shape[:-1], further)], -1)
    return xp.where(columns, new_u, whole_u), xp.where(null, new_v * phases, v)


def _jvp_when_tall(on: Algebra, whole_u: Array, s: Array, v: Array, da: Array) -> list[Array]:
    n = s.shape[-1]
    u, moved = whole_u[..., :n], on.product(da, v)
    inner = on.product(adjoint(u), moved)
    outwards = moved - on.product(u, inner) if u.shape[-2] > n > 0 else None
    table = _table(on, inner + adjoint(inner), inner - adjoint(inner), outwards)
    terms = tangent_terms(on, _spectrum(on, u, s, v), table)
    together, against, outwards = _divided(terms, outwards)
    du = on.product(u, together + against)
    if outwards is not None:
        du = du + outwards
    if whole_u.shape[-1] > n:
        across = adjoint(du if outwards is None else outwards)
        du = on.xp.cat([du, -on.product(u, on.product(across, whole_u[..., n:]))], -1)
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
    outwards = gu - on.product(u, of_u) if u.shape[-2] > n > 0 else None
    if outwards is not None and whole_u.shape[-1] > n:
        pushed = on.product(whole_u[..., n:], on.product(adjoint(whole_gu[..., n:]), u))
        outwards = outwards - pushed

    def sizes(of: Pick) -> Array:
        return sizes_of(on, of(u), of(gu)) + sizes_of(on, of(v), of(gv))

    table = _table(on, skew_u + skew_v, skew_u - skew_v, outwards)
    terms = gradient_terms(on, _spectrum(on, u, s, v), table, of_u + of_v, gs, sizes)
    together, against, outwards = _divided(terms, outwards)
    inner = together + against
    left = on.product(u, inner if gs is None else on.plus_diagonal(inner, gs))
    if outwards is not None:
        left = left + outwards
    return on.product(left, adjoint(v))


def _vjp(
    on: Algebra, at: Point, gu: Array | None, gs: Array | None, gvh: Array | None
) -> Derivatives:
    u, s, vh = at.results
    if gu is None and gvh is None:
        assert gs is not None
        n = s.shape[-1]
        rows, u, vh = 2 * n + (at.shapes[0][-2] != at.shapes[0][-1]), u[..., :n], vh[..., :n, :]
        return (weighted_sum(on, _spectrum(on, u, s, vh.mT), u, gs, vh, rows),)
    gu = on.xp.zeros_like(u) if gu is None else gu
    gv = adjoint(on.xp.zeros_like(vh) if gvh is None else gvh)
    if u.shape[-2] >= vh.shape[-1]:
        return (_vjp_when_tall(on, u, s, adjoint(vh), gu, gs, gv),)
    return (adjoint(_vjp_when_tall(on, adjoint(vh), s, u, gv, gs, gu)),)


_REDUCED = Rule("svd", REDUCED_SVD, _jvp, _vjp)
RULES = [
    *with_choice_of_basis(_REDUCED, 1, _turn),
    *with_choice_of_basis(Rule("full_svd", FULL_SVD, _jvp, _vjp), 1, _turn),
    values_only(SVDVALS, _REDUCED, 1),
]
