"""Derivatives of A V = B V W with V^H B V = I.

In the basis of the eigenvectors, dA - dB (w[i] + w[j]) / 2 does what dA does for eigh. Besides,
V moves by -V dB / 2, which keeps it orthonormal and needs no gap between the values.
"""

from collections.abc import Sequence

from ...types import Array
from ..generalized import EIGH_GENERALIZED, EIGVALSH_GENERALIZED
from ..spectral import EIGH
from .algebra import Algebra, adjoint, diagonal, hermitian_part
from .basis import turned, with_choice_of_basis
from .gaps import Pick, Spectrum, hermitian_gradient_in_basis, tangent_terms, weighted_sum
from .rule import Derivatives, Point, Rule
from .spectra import values_only


def _means(values: Array) -> Array:
    halves = values * 0.5
    return halves[..., None] + halves[..., None, :]


def _spectrum(a: Array, b: Array, values: Array, v: Array) -> Spectrum:
    def scales(of: Pick) -> Array:
        shares, sizes = (v * v.conj()).real.detach(), values.detach().abs()
        of_a, of_b = ((shares * diagonal(x.detach()).abs()[..., None]).sum(-2) for x in (a, b))
        return of(of_a.maximum(sizes * of_b.clip(1)))

    return Spectrum(values, scales, normal=False)


def _in_basis(on: Algebra, values: Array, v: Array, da: Array, db: Array) -> tuple[Array, Array]:
    of_a, of_b = (on.product(adjoint(v), hermitian_part(d), v) for d in (da, db))
    return of_a - of_b * _means(values), of_b


def _turn(
    on: Algebra, operands: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array]
) -> Sequence[Array]:
    (a, b), (values, v), (da, db) = operands, results, tangents
    spectrum = _spectrum(a, b, values, v)
    return values, *turned(on, spectrum, lambda: _in_basis(on, values, v, da, db)[0], v)


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    values, v = at.results
    inner, of_b = _in_basis(on, values, v, da, db)
    terms = tangent_terms(on, _spectrum(at.operands[0], at.operands[1], values, v), inner)
    return diagonal(inner).real, on.product(v, terms.product() - of_b * 0.5)


def _vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    spectrum = _spectrum(at.operands[0], at.operands[1], values, v)
    wants_a, wants_b, *_ = at.wanted
    if gv is None:
        assert gvalues is not None
        return (
            weighted_sum(on, spectrum, v, gvalues, adjoint(v)) if wants_a else None,
            weighted_sum(on, spectrum, v, -gvalues * values, adjoint(v)) if wants_b else None,
        )
    of_a, turns = hermitian_gradient_in_basis(on, spectrum, v, gvalues, gv)
    of_b = -of_a * _means(values) - hermitian_part(turns) * 0.5
    return (
        on.product(v, of_a, adjoint(v)) if wants_a else None,
        on.product(v, of_b, adjoint(v)) if wants_b else None,
    )


_WHOLE = Rule(
    EIGH_GENERALIZED.name, EIGH_GENERALIZED, _jvp, _vjp, keeps=(0, 1), outputs=EIGH.outputs
)
RULES = [*with_choice_of_basis(_WHOLE, 0, _turn), values_only(EIGVALSH_GENERALIZED, _WHOLE, 0)]
