"""Derivatives of inv and slogdet. With Y = A^-1: dY = -Y dA Y, and d log det = tr(Y dA)."""

from ...arrays import identity_like, is_complex
from ...operation import Composite, Output, Primitive, only_as_kernel
from ...shapes import Cores
from ...types import Array, Outcome
from ..condition import INV_OR_NAN
from ..lu import INV, INV_EX, INV_SLOGDET, SLOGDET
from .algebra import Algebra, adjoint
from .kept_factors import SLOGDET_WITH_FACTORS, SOLVE_WITH_FACTORS, factors_to_keep
from .rule import Derivatives, Point, Recorder, Rule


def _inv_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    inverse = at.results[0]
    return (-on.product(inverse, da, inverse),)


def _inv_vjp(on: Algebra, at: Point, ginverse: Array) -> Derivatives:
    inverse = adjoint(at.results[0])
    return (-on.product(inverse, ginverse, inverse),)


def _log_tangents(on: Algebra, inverse: Array, sign: Array, da: Array) -> Derivatives:
    dlog = (inverse.mT * da).sum((-2, -1))
    return 1j * dlog.imag * sign if is_complex(on.xp, sign) else on.xp.zeros_like(dlog), dlog.real


def _log_gradient(on: Algebra, sign: Array, gsign: Array | None, gabs: Array | None) -> Array:
    """Return the gradient of the complex logarithm of the determinant, as a 1x1 matrix."""
    glog = on.xp.zeros_like(sign) if gabs is None else gabs
    if gsign is not None and is_complex(on.xp, sign):
        glog = glog + 1j * (gsign * sign.conj()).imag
    return glog[..., None, None]


def _inverse(on: Algebra, a: Array, *factors: Array) -> Array:
    if not factors:
        return on.run(INV, a)[0]
    return on.run(SOLVE_WITH_FACTORS, a, identity_like(on.xp, a), *factors, options=(False,))[0]


def _slogdet_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return _log_tangents(on, _inverse(on, *at.operands.values()), at.results[0], da)


def _slogdet_vjp(on: Algebra, at: Point, gsign: Array | None, gabs: Array | None) -> Derivatives:
    glog = _log_gradient(on, at.results[0], gsign, gabs)
    return (glog * adjoint(_inverse(on, *at.operands.values())),)


def _record_slogdet(recorder: Recorder, a: Array) -> Outcome:
    factors = factors_to_keep(recorder, a)
    return recorder.apply(_SLOGDET_WITH_FACTORS if factors else _SLOGDET, (a, *factors), ())


def _both_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    inverse, sign = at.results
    return *_inv_jvp(on, at, da), *_log_tangents(on, inverse, sign, da)


def _both_vjp(on: Algebra, at: Point, ginverse: Array | None, *glogs: Array | None) -> Derivatives:
    inverse = adjoint(at.results[0])
    ga = _log_gradient(on, at.results[1], *glogs) * inverse
    return (ga if ginverse is None else ga - on.product(inverse, ginverse, inverse),)


def _declare_gradient(*cores: str) -> Composite:
    name, shapes = "inverse_gradient", Cores(cores)
    kernel = Primitive(name, shapes, only_as_kernel, routine=name, outputs=(Output("nn"),))
    return Composite(name, shapes, lambda *arguments: ((), None), can_fail=False, fused=kernel)


_GRADIENT, _GRADIENT_WITH_LOG = _declare_gradient("nn", "nn"), _declare_gradient("nn", "nn", "t")


def _fused_vjp(
    on: Algebra,
    at: Point,
    ginverse: Array | None,
    gsign: Array | None = None,
    gabs: Array | None = None,
) -> Derivatives:
    if ginverse is None or gsign is not None:
        return ()
    if gabs is None:
        return on.run_fused(_GRADIENT, at.results[0], ginverse)
    return on.run_fused(_GRADIENT_WITH_LOG, at.results[0], ginverse, gabs[..., None])


_SLOGDET = Rule(
    "slogdet",
    SLOGDET,
    _slogdet_jvp,
    _slogdet_vjp,
    keeps=(0,),
    unread_results=1,
    record=_record_slogdet,
)
_SLOGDET_WITH_FACTORS = Rule(
    "slogdet_with_factors",
    SLOGDET_WITH_FACTORS,
    _slogdet_jvp,
    _slogdet_vjp,
    keeps=(0, 1, 2),
    unread_results=1,
    outputs=SLOGDET.outputs,
)
RULES = [
    Rule("inv", INV, _inv_jvp, _inv_vjp, fused_vjp=_fused_vjp, serves=(INV, INV_EX)),
    Rule("inv_or_nan", INV_OR_NAN, _inv_jvp, _inv_vjp, outputs=INV.outputs),
    Rule("inv_slogdet", INV_SLOGDET, _both_jvp, _both_vjp, unread_results=1, fused_vjp=_fused_vjp),
    _SLOGDET,
    _SLOGDET_WITH_FACTORS,
]
