"""Derivatives of eigenvalues and eigenvectors.

In the basis of the eigenvectors, the diagonal of dA moves the values, and each other entry turns
one vector towards another. No vector changes its own phase, so a loss must not depend on that.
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


def _eig_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    values, v = at.results
    (inner,) = on.run(SOLVE, v, on.product(da, v))
    return diagonal(inner), _across(v, on.product(v, inner * inverse_gaps(on, values)))


def _eig_vjp(on: Algebra, at: Point, gvalues: Array | None, gv: Array | None) -> Derivatives:
    values, v = at.results
    if gv is None:
        inner = on.xp.zeros_like(v)
    else:
        inner = on.product(adjoint(v), _across(v, gv)) * inverse_gaps(on, values).conj()
    if gvalues is not None:
        inner = on.plus_diagonal(inner, gvalues)
    (ga,) = on.run(SOLVE, adjoint(v), on.product(inner, adjoint(v)))
    return (ga if at.dtypes[0] == ga.dtype else ga.real,)


_EIGH = Rule("eigh", EIGH, _eigh_jvp, _eigh_vjp)
_EIG = Rule("eig", EIG, _eig_jvp, _eig_vjp)
RULES = [_EIGH, _EIG, values_only(EIGVALSH, _EIGH, 0), values_only(EIGVALS, _EIG, 0)]
