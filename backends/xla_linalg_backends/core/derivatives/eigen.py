"""Derivatives of eigenvalues and eigenvectors.

In the basis of the eigenvectors, the diagonal of dA moves the values, and each other entry turns
one vector towards another. No vector of eigh changes its own phase, so a loss must not depend on
that. One of eig keeps its largest entry real, as the forward pass does.
"""

from ..lu import SOLVE
from ..spectral import EIG, EIGH, EIGVALS, EIGVALSH
from ..types import Array
from .algebra import Algebra, adjoint, diagonal, hermitian_part
from .rule import Derivatives, Point, Rule
from .spectra import inverse_gaps, values_only


def _eigh_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    inner = on.product(adjoint(v), hermitian_part(da), v)
    return diagonal(inner).real, on.product(v, inner * inverse_gaps(on, values))


def _eigh_vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    if gv is None:
        assert gvalues is not None
        return (on.product(v * gvalues[..., None, :], adjoint(v)),)
    # Taking the Hermitian part first cancels, before any division, what a subspace leaves free.
    turns = on.product(adjoint(v), gv)
    inner = (turns - adjoint(turns)) * (0.5 * inverse_gaps(on, values))
    if gvalues is not None:
        inner = on.plus_diagonal(inner, gvalues)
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


def _eig_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    (inner,) = on.run(SOLVE, v, on.product(da, v))
    dv = _across(v, on.product(v, inner * inverse_gaps(on, values)))
    return diagonal(inner), dv - 1j * v * (dv * _at_peaks(on, v)).sum(-2).imag[..., None, :]


def _eig_vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    if gv is None:
        inner = on.xp.zeros_like(v)
    else:
        gv = gv + 1j * _at_peaks(on, v).conj() * (gv.conj() * v).sum(-2).imag[..., None, :]
        inner = on.product(adjoint(v), _across(v, gv)) * inverse_gaps(on, values).conj()
    if gvalues is not None:
        inner = on.plus_diagonal(inner, gvalues)
    (ga,) = on.run(SOLVE, adjoint(v), on.product(inner, adjoint(v)))
    return (ga if at.dtypes[0] == ga.dtype else ga.real,)


_EIGH = Rule("eigh", EIGH, _eigh_jvp, _eigh_vjp)
_EIG = Rule("eig", EIG, _eig_jvp, _eig_vjp)
RULES = [_EIGH, _EIG, values_only(EIGVALSH, _EIGH, 0), values_only(EIGVALS, _EIG, 0)]
