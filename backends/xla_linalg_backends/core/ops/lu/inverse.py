"""The inverse Y = A^-1, and slogdet, whose derivative needs it.

dY = -Y dA Y, and d log det(A) = tr(Y dA).
"""

from dataclasses import replace

from ...arrays import identity_like, is_complex
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...errors import not_finite
from ...fallback import direct
from ...operation import Composite, Output, only_as_kernel
from ...plan.runners import nan_where_failed
from ...shapes import SQUARE
from ...types import Array, Outcome
from ..algebra import Algebra
from .factors import (
    LU_SOLVE,
    after_lu,
    declare_determinant,
    declare_on_factors,
    declare_on_matrix,
    factor_once,
)
from .solve import SOLVE_WITH_FACTORS

_SLOGDET_OUTPUTS = Output("", when_empty="ones"), Output("", real_of)


def _solve_for_identity(backend: Backend, lu: Array, pivots: Array) -> Outcome:
    return backend.run(LU_SOLVE, lu, identity_like(backend.xp, lu), pivots, options=(False,))


# Its kernel needs no identity in memory, and skips its zeros.
LU_INVERSE = declare_on_factors(
    "lu_inverse", only_as_kernel, Output("nn"), decomposition=_solve_for_identity
)
LU_SLOGDET = declare_on_factors("lu_slogdet", direct.lu_slogdet, *_SLOGDET_OUTPUTS)


def _inv_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    inverse = at.results[0]
    return (-on.product(inverse, da, inverse),)


def _inv_vjp(on: Algebra, at: Point, ginverse: Array) -> Derivatives:
    inverse = on.adjoint(at.results[0])
    return (-on.product(inverse, ginverse, inverse),)


INV = declare_on_matrix("inv", after_lu(LU_INVERSE), Derivative(_inv_jvp, _inv_vjp), Output("nn"))
INV_EX = replace(INV, name="inv_ex")


def _inv_or_nan(backend: Backend, x: Array) -> Outcome:
    outputs, codes = backend.run(INV, x)
    if codes is not None:
        codes = backend.xp.where(codes == not_finite(x.shape[-1]), codes, 0)
    return outputs, codes


# A singular matrix gives NaN, but is no failure.
INV_OR_NAN = Composite(
    "inv_or_nan",
    SQUARE,
    _inv_or_nan,
    outputs=INV.outputs,
    derivative=Derivative(_inv_jvp, _inv_vjp),
)


def _log_tangents(on: Algebra, inverse: Array, sign: Array, da: Array) -> Derivatives:
    xp = on.xp
    dlog = xp.sum(inverse.mT * da, axis=(-2, -1))
    return 1j * xp.imag(dlog) * sign if is_complex(xp, sign) else xp.zeros_like(dlog), xp.real(dlog)


def _log_gradient(on: Algebra, sign: Array, gsign: Array | None, gabs: Array | None) -> Array:
    """Return the gradient of the complex logarithm of the determinant, as a 1x1 matrix."""
    glog = on.xp.zeros_like(sign) if gabs is None else gabs
    if gsign is not None and is_complex(on.xp, sign):
        glog = glog + 1j * on.xp.imag(gsign * on.xp.conj(sign))
    return glog[..., None, None]


def _inverse(on: Algebra, a: Array, *factors: Array) -> Array:
    if not factors:
        return on.run(INV, a)[0]
    return on.run(SOLVE_WITH_FACTORS, a, identity_like(on.xp, a), *factors, options=(False,))[0]


def _slogdet_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return _log_tangents(on, _inverse(on, *at.operands.values()), at.results[0], da)


def _slogdet_vjp(on: Algebra, at: Point, gsign: Array | None, gabs: Array | None) -> Derivatives:
    glog = _log_gradient(on, at.results[0], gsign, gabs)
    return (glog * on.adjoint(_inverse(on, *at.operands.values())),)


SLOGDET, SLOGDET_WITH_FACTORS = declare_determinant(
    "slogdet", LU_SLOGDET, Derivative(_slogdet_jvp, _slogdet_vjp, saves_results=1)
)


def _both(backend: Backend, x: Array) -> Outcome:
    factors = factor_once(backend, x)
    (inverse,), codes = backend.run(LU_INVERSE, *factors)
    determinant, _ = backend.run(LU_SLOGDET, *factors)
    return (inverse, *(nan_where_failed(backend, y, codes) for y in determinant)), codes


def _both_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    inverse, sign = at.results
    return *_inv_jvp(on, at, da), *_log_tangents(on, inverse, sign, da)


def _both_vjp(on: Algebra, at: Point, ginverse: Array | None, *glogs: Array | None) -> Derivatives:
    inverse = on.adjoint(at.results[0])
    ga = _log_gradient(on, at.results[1], *glogs) * inverse
    return (ga if ginverse is None else ga - on.product(inverse, ginverse, inverse),)


INV_SLOGDET = declare_on_matrix(
    "inv_slogdet",
    _both,
    Derivative(_both_jvp, _both_vjp, saves_results=2),
    Output("nn"),
    *_SLOGDET_OUTPUTS,
)
