"""Derivatives of eigenvalues and eigenvectors.

In the basis of the eigenvectors, the diagonal of dA moves the values, and each other entry turns
one vector towards another. No vector of eigh changes its own phase, so a loss must not depend on
that. One of eig keeps its largest entry real, as the forward pass does.
"""

import math
from collections.abc import Sequence

from ...types import Array
from ..defects import DEFECT_CHECK, conditions_of, is_ill
from ..lu import INV
from ..spectral import EIG, EIGH, EIGVALS, EIGVALSH
from ..value_scales import GENERAL_SCALES
from .algebra import Algebra, adjoint, diagonal, hermitian_part
from .basis import shrunk, turned, with_choice_of_basis
from .gaps import (
    Pick,
    Spectrum,
    are_apart,
    every,
    gradient_terms,
    hermitian_gradient_in_basis,
    may_pick,
    scales_of,
    sizes_of,
    tangent_terms,
    unresolved_pairs,
    weighted_sum,
    with_marked,
)
from .rule import Derivatives, Point, Rule
from .spectra import values_only


def _spectrum(on: Algebra, values: Array, v: Array) -> Spectrum:
    return Spectrum(values, lambda of: scales_of(on, of(v), of(values)))


def _eigh_turn(
    on: Algebra, operands: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array]
) -> Sequence[Array]:
    values, v = results

    def inner() -> Array:
        return on.product(adjoint(v), hermitian_part(tangents[0]), v)

    return values, *turned(on, _spectrum(on, values, v), inner, v)


def _eigh_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    inner = on.product(adjoint(v), hermitian_part(da), v)
    terms = tangent_terms(on, _spectrum(on, values, v), inner)
    return diagonal(inner).real, on.product(v, terms.product())


def _eigh_vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    spectrum = _spectrum(on, values, v)
    if gv is None:
        assert gvalues is not None
        return (weighted_sum(on, spectrum, v, gvalues, adjoint(v)),)
    inner, _ = hermitian_gradient_in_basis(on, spectrum, v, gvalues, gv)
    return (on.product(v, inner, adjoint(v)),)


def _across(v: Array, x: Array) -> Array:
    """Remove from each column of x its part along that unit column of v."""
    return x - v * (v.conj() * x).sum(-2)[..., None, :]


def _at_peaks(on: Algebra, v: Array) -> Array:
    """Return the reciprocal of each column's largest entry, in its place among zeros."""
    if v.shape[-1] == 0:
        return v
    rows = on.xp.arange(v.shape[-2], device=v.device)[:, None]
    peaks = rows == on.detach(v).real.abs().argmax(-2)[..., None, :]
    return on.xp.where(peaks, 1 / on.xp.where(peaks, v, 1), 0)


def _general_spectrum(on: Algebra, values: Array, v: Array) -> tuple[Spectrum, Array]:
    """Return V^-1 too, which is NaN if V is singular."""
    on = on.silently()
    (inverse,) = on.run(INV, v)

    def scales(of: Pick) -> Array:
        return on.run(GENERAL_SCALES, *(of(x).detach() for x in (v, inverse, values)))[0]

    return Spectrum(values, scales, normal=False), inverse


def _eig_turn(
    on: Algebra, operands: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array]
) -> Sequence[Array]:
    """A repeated value keeps its vectors if the matrix or the tangent is defective there."""
    xp, (a,), (values, v), (da,) = on.xp, operands, results, tangents
    n = values.shape[-1]
    spectrum, inverse = _general_spectrum(on, values, v)
    if n < 2 or are_apart(on, spectrum, v):
        return results
    pairs = unresolved_pairs(on, spectrum, v)
    repeated = pairs.any(-1)
    # Each value is labelled with the first place of its copies, and keeps it through the turn.
    places = xp.arange(n, device=v.device)
    labels = xp.where(pairs, places, places[:, None]).amin(-1)
    same = labels[..., None] == labels[..., None, :]
    inner = on.product(inverse, on.product(da, v))
    blocks = shrunk(on, xp.where(same & repeated[..., None], inner, 0))
    moved, turn = on.run(EIG, on.plus_diagonal(blocks, labels))
    order = moved.real.argsort(-1).gather(-1, labels.argsort(dim=-1, stable=True).argsort(-1))
    new = on.product(v, xp.where(same, turn.gather(-1, order[..., None, :].expand_as(turn)), 0))
    peaks = new.gather(-2, new.abs().argmax(-2, True))
    new = new * peaks.conj()
    new = xp.where(repeated[..., None, :], new / new.norm(dim=-2, keepdim=True), v)

    eps = xp.finfo(v.dtype).eps
    conditions = conditions_of(inverse).maximum(conditions_of(*on.run(INV, new)))[..., 0]
    residuals = (on.product(a, new) - new * values[..., None, :]).abs().sum(-2)
    norm = a.abs().sum(-2).amax(-1, True)
    sound = (conditions <= eps ** (-1 / 3)) & (residuals <= norm * (16 * n * eps))
    spoiled = (same & ~sound[..., None]).any(-2, True)
    return values, xp.where(spoiled, v, new)


def _eig_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    spectrum, inverse = _general_spectrum(on, values, v)
    inner = on.product(inverse, on.product(da, v))
    dv = _across(v, on.product(v, tangent_terms(on, spectrum, inner).product()))
    dv = dv - 1j * v * (dv * _at_peaks(on, v)).sum(-2).imag[..., None, :]
    if are_apart(on, spectrum, v):
        return diagonal(inner), dv
    conditions = conditions_of(inverse.detach())
    parallel = conditions > on.xp.finfo(conditions.dtype).eps ** -0.75
    defective = (unresolved_pairs(on, spectrum, v) & parallel).any(-1)
    return on.xp.where(defective, math.nan, diagonal(inner)), dv


def _eig_vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    spectrum, inverse = _general_spectrum(on, values, v)
    if gv is None:
        assert gvalues is not None
        ga = adjoint(weighted_sum(on, spectrum, v, gvalues.conj(), inverse))
    else:
        inner = _eig_terms(on, spectrum, v, gvalues, gv)
        if gvalues is not None:
            inner = on.plus_diagonal(inner, gvalues)
        ga = on.product(adjoint(inverse), on.product(inner, adjoint(v)))
    gradient = ga if at.dtypes[0] == ga.dtype else ga.real
    if gvalues is None:
        return (gradient,)
    return (_unless_defective(on, spectrum, inverse, gvalues, ga, gradient),)


def _unless_defective(
    on: Algebra, spectrum: Spectrum, inverse: Array, gvalues: Array, ga: Array, gradient: Array
) -> Array:
    """NaN comes as a factor, so that the next derivative has it too."""

    def checked(of: Pick) -> Array:
        operands = *map(of, (inverse, ga, spectrum.values, gvalues)), spectrum.scales_at(of)
        (factor,) = on.run(DEFECT_CHECK, *map(on.detach, operands))
        return of(gradient) * factor[..., None, None]

    if not on.can_peek(inverse):
        return checked(every)
    ill = is_ill(on.xp, conditions_of(inverse.detach()))
    if may_pick(on, spectrum.values, ga):
        return with_marked(ill, checked, gradient)
    return checked(every) if on.may_hold(ill) else gradient


def _eig_terms(
    on: Algebra, spectrum: Spectrum, v: Array, gvalues: Array | None, gv: Array
) -> Array:
    phased = gv + 1j * _at_peaks(on, v).conj() * (gv.conj() * v).sum(-2).imag[..., None, :]
    numerators = on.product(adjoint(v), _across(v, phased))
    # For V f(W) V^-1, terms of about this size have cancelled before gV reaches us.
    if gvalues is None:
        cancelled = on.xp.zeros_like(spectrum.scales)[..., None, :]
    else:
        cancelled = (gvalues * spectrum.values).abs()[..., None, :] * gv.any(-2, True)

    def sizes(of: Pick) -> Array:
        return sizes_of(on, of(v), of(gv)) + of(cancelled)

    conjugate = Spectrum(spectrum.values.conj(), lambda of: of(spectrum.scales), normal=False)
    turns = cancelled.to(v.dtype).expand_as(numerators)
    return gradient_terms(on, conjugate, numerators, turns, gvalues, sizes).product()


_EIGH = Rule("eigh", EIGH, _eigh_jvp, _eigh_vjp)
_EIG = Rule("eig", EIG, _eig_jvp, _eig_vjp)
RULES = [
    *with_choice_of_basis(_EIGH, 0, _eigh_turn),
    values_only(EIGVALSH, _EIGH, 0),
    *with_choice_of_basis(_EIG, 0, _eig_turn),
    values_only(EIGVALS, _EIG, 0),
]
