"""Derivatives of A V = B V W with V^H B V = I.

In the basis of the eigenvectors, dA - dB (w[i] + w[j]) / 2 does what dA does for eigh. Besides,
V moves by -V dB / 2, which keeps it orthonormal and needs no gap between the values.
"""

from ..composites.generalized import EIGH_GENERALIZED, EIGVALSH_GENERALIZED
from ..spectral import EIGH
from ..types import Array
from .algebra import Algebra, adjoint, diagonal, hermitian_part
from .rule import Derivatives, Point, Rule
from .spectra import inverse_gaps, values_only


def _means(values: Array) -> Array:
    halves = values * 0.5
    return halves[..., None] + halves[..., None, :]


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    values, v = at.results
    of_a, of_b = (on.product(adjoint(v), hermitian_part(d), v) for d in (da, db))
    inner = of_a - of_b * _means(values)
    return diagonal(inner).real, on.product(v, inner * inverse_gaps(on, values) - of_b * 0.5)


def _vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    if gv is None:
        assert gvalues is not None
        lefts = v * gvalues[..., None, :], v * (-gvalues * values)[..., None, :]
    else:
        turns = on.product(adjoint(v), gv)
        of_a = (turns - adjoint(turns)) * (0.5 * inverse_gaps(on, values))
        if gvalues is not None:
            of_a = on.plus_diagonal(of_a, gvalues)
        of_b = -of_a * _means(values) - hermitian_part(turns) * 0.5
        lefts = on.product(v, of_a), on.product(v, of_b)
    return [
        on.product(left, adjoint(v)) if wanted else None
        for left, wanted in zip(lefts, at.wanted, strict=True)
    ]


_WHOLE = Rule(EIGH_GENERALIZED.name, EIGH_GENERALIZED, _jvp, _vjp, outputs=EIGH.outputs)
RULES = [_WHOLE, values_only(EIGVALSH_GENERALIZED, _WHOLE, 0)]
