"""QR by Householder reflectors, in LAPACK's packed form and as two factors."""

from collections.abc import Sequence
from functools import partial

from ..arrays import device_of, identity_like
from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..dtypes import index_of
from ..fallback import direct, pivoted_qr, spectra
from ..operation import Output, Primitive
from ..plan.runners import nan_where_failed
from ..shapes import MATRIX, Cores, Problem, listed
from ..types import Array, Options, Outcome, Shape
from .algebra import Algebra, first_columns


def _refuse(*arguments: object) -> Derivatives:
    raise NotImplementedError("geqrf: it has no derivative. Use qr, or detach its input.")


GEQRF = Primitive(
    "geqrf",
    MATRIX,
    direct.geqrf,
    outputs=(Output("mn"), Output("r")),
    derivative=Derivative(_refuse, _refuse, saves_results=0),
)


class _ReflectorCores(Cores):
    def __call__(self, shapes: Sequence[Shape], options: Options) -> Problem:
        problem = super().__call__(shapes, options)
        if problem.sizes["t"] > problem.sizes["r"]:
            raise ValueError(
                f"needs at most min(m, n) entries of tau, but got shapes {listed(shapes[:2])}."
            )
        return problem


class _Reflection:
    """Q C, or Q^H C, as a function of the reflectors.

    Q C = C - V W, where the rows of W are what each reflector takes away. They solve the unit
    triangular system (I + diag(tau) S) W = diag(tau) V^H C, where S is V^H V above its diagonal.
    For Q^H C, tau is conjugated and S lies below the diagonal.
    """

    def __init__(self, on: Algebra, packed: Array, tau: Array, c: Array, conjugated: bool) -> None:
        self._on, self._c, self._upper = on, c, not conjugated
        self._unused_columns = packed[..., tau.shape[-1] :]
        self._v = v = on.unit_lower(packed[..., : tau.shape[-1]])
        self._tau = self._oriented(tau)[..., None]
        overlaps = self._strict(on.product(on.adjoint(v), v))
        self._system, projections = self._tau * overlaps, on.product(on.adjoint(v), c)
        self._w = on.divide(self._system, self._tau * projections, upper=self._upper, unit=True)
        self._unscaled_w = projections - on.product(overlaps, self._w)

    def tangent(self, dpacked: Array, dtau: Array) -> Array:
        on, v, w = self._on, self._v, self._w
        dv = on.triangle(first_columns(dpacked, v.shape[-1]), upper=False, strict=True)
        half = on.product(on.adjoint(dv), v)
        doverlaps = self._strict(half + on.adjoint(half))
        change = on.product(on.adjoint(dv), self._c) - on.product(doverlaps, w)
        change = self._oriented(dtau)[..., None] * self._unscaled_w + self._tau * change
        dw = on.divide(self._system, change, upper=self._upper, unit=True)
        return -(on.product(dv, w) + on.product(v, dw))

    def gradients(self, g: Array) -> tuple[Array, Array]:
        on, xp, v, w = self._on, self._on.xp, self._v, self._w
        gw = -on.product(on.adjoint(v), g)
        gchange = on.divide(self._system, gw, upper=self._upper, unit=True, adjoint=True)
        gtau = self._oriented(xp.sum(gchange * xp.conj(self._unscaled_w), axis=-1))
        gprojections = xp.conj(self._tau) * gchange
        shape = v.shape
        half = self._strict(on.summed_product(gprojections, on.adjoint(w), shape))
        gv = on.summed_product(self._c, on.adjoint(gprojections), shape)
        gv = gv - on.summed_product(g, on.adjoint(w), shape)
        gv = gv - on.product(v, half + on.adjoint(half))
        rest = xp.zeros_like(self._unused_columns)
        rest = xp.broadcast_to(rest, (*gv.shape[:-1], rest.shape[-1]))
        return xp.concat([xp.tril(gv, k=-1), rest], axis=-1), gtau

    def _strict(self, x: Array) -> Array:
        return self._on.triangle(x, upper=self._upper, strict=True)

    def _oriented(self, tau: Array) -> Array:
        return tau if self._upper else self._on.xp.conj(tau)


def _of_identity(on: Algebra, packed: Array, tau: Array) -> _Reflection:
    columns = identity_like(on.xp, packed)[:, : min(packed.shape[-2:])]
    return _Reflection(on, packed, tau, columns, conjugated=False)


def _orgqr_jvp(on: Algebra, at: Point, dpacked: Array, dtau: Array) -> Derivatives:
    return (_of_identity(on, *at.operands.values()).tangent(dpacked, dtau),)


def _orgqr_vjp(on: Algebra, at: Point, gq: Array) -> Derivatives:
    return _of_identity(on, *at.operands.values()).gradients(gq)


ORGQR, _COMPLETE_ORGQR = (
    Primitive(
        "orgqr",
        _ReflectorCores(("mn", "t")),
        partial(direct.orgqr, complete=core == "mm"),
        outputs=(Output(core, when_empty="eye"),),
        derivative=derivative,
    )
    for core, derivative in (
        ("mr", Derivative(_orgqr_jvp, _orgqr_vjp, saves_operands=(0, 1), saves_results=0)),
        ("mm", None),
    )
)


def _from_the_left(on: Algebra, at: Point, x: Array) -> Array:
    """C Q is the adjoint of Q^H C^H."""
    return x if at.options[0] else on.adjoint(x)


def _of_operand(on: Algebra, at: Point) -> _Reflection:
    (packed, tau, c), (left, conjugated) = at.operands.values(), at.options
    return _Reflection(on, packed, tau, _from_the_left(on, at, c), conjugated == left)


def _multiplied(on: Algebra, at: Point, c: Array, conjugated: object) -> Array:
    packed, tau, _ = at.operands.values()
    return on.run(at.operation, packed, tau, c, options=(at.options[0], conjugated))[0]


def _ormqr_jvp(on: Algebra, at: Point, dpacked: Array, dtau: Array, dc: Array) -> Derivatives:
    of_c = _multiplied(on, at, dc, at.options[1])
    if not any(at.wanted[:2]):
        return (of_c,)
    return (of_c + _from_the_left(on, at, _of_operand(on, at).tangent(dpacked, dtau)),)


def _ormqr_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    gc = _multiplied(on, at, g, not at.options[1]) if at.wanted[2] else None
    if not any(at.wanted[:2]):
        return None, None, gc
    return *_of_operand(on, at).gradients(_from_the_left(on, at, g)), gc


LEFT_ORMQR, RIGHT_ORMQR = (
    Primitive(
        "ormqr",
        _ReflectorCores(("mn", "t", core), optional="k"),
        direct.ormqr,
        promoted_operands=3,
        outputs=(Output(core, when_empty="operand"),),
        derivative=Derivative(
            _ormqr_jvp,
            _ormqr_vjp,
            name,
            {"left": bool, "adjoint": bool},
            saves_operands=(0, 1, 2),
            saves_results=0,
        ),
    )
    for name, core in (("left_ormqr", "mk"), ("right_ormqr", "km"))
)


def _from_reflectors(orgqr: Primitive, backend: Backend, x: Array) -> Outcome:
    (packed, tau), codes = backend.run(GEQRF, x)
    (q,), _ = backend.run(orgqr, packed, tau)
    r = backend.xp.triu(packed[..., : q.shape[-1], :])
    return (q, nan_where_failed(backend, r, codes)), codes


def _reduced_factors(at: Point) -> tuple[Array, Array, int]:
    q, r = at.results[:2]
    if r.shape[-2] > r.shape[-1]:
        raise NotImplementedError(
            "qr: mode 'complete' has no derivative for more rows than columns. Use 'reduced'."
        )
    return q, r, r.shape[-2]


def _qr_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    """Q^H dA R^-1 is the sum of the skew matrix Q^H dQ and the triangle dR R^-1."""
    q, r, k = _reduced_factors(at)
    divided = on.divide_right(first_columns(da, k), r[..., :k], upper=True)
    inner = on.product(on.adjoint(q), divided)
    half = on.lower_half(inner)
    skew = half - on.adjoint(half)  # The diagonal of R stays real.
    dr = on.xp.triu(on.product(on.adjoint(q), da) - on.product(skew, r))
    return divided + on.product(q, skew - inner), dr


def _qr_vjp(on: Algebra, at: Point, gq: Array | None, gr: Array | None) -> Derivatives:
    xp, (q, r, k) = on.xp, _reduced_factors(at)
    gr = None if gr is None else xp.triu(gr)
    of_r = None if gr is None else on.product(gr, on.adjoint(r))
    along = xp.zeros_like(of_r) if gq is None else on.product(on.adjoint(q), gq)
    gskew = along if of_r is None else along - of_r
    is_wide = k < r.shape[-1]
    # Where R is square, Q gR passes through the division as Q gR R^H, which saves a product.
    inner = on.lower_half(gskew - on.adjoint(gskew)) - (along if is_wide else gskew)
    moved = on.product(q, inner)
    ga = on.divide_right(moved if gq is None else gq + moved, r[..., :k], upper=True, adjoint=True)
    if not is_wide:
        return (ga,)
    ga = xp.concat([ga, xp.zeros_like(r[..., k:])], axis=-1)
    return (ga if gr is None else ga + on.product(q, gr),)


QR = {
    mode: Primitive(
        "qr",
        MATRIX,
        partial(spectra.qr, mode=mode),
        outputs=(Output(f"m{inner}", when_empty="eye"), Output(f"{inner}n")),
        decomposition=partial(_from_reflectors, orgqr),
        derivative=Derivative(_qr_jvp, _qr_vjp, name),
    )
    for mode, inner, orgqr, name in (
        ("reduced", "r", ORGQR, "qr"),
        ("complete", "m", _COMPLETE_ORGQR, "complete_qr"),
    )
}


def _pivoted_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    order = on.xp.astype(at.results[2], _index_dtype(on, da))[..., None, :]
    return _qr_jvp(on, at, on.xp.take_along_axis(da, order, axis=-1))


def _pivoted_vjp(on: Algebra, at: Point, gq: Array, gr: Array, gpivots: None) -> Derivatives:
    (ga,), places = _qr_vjp(on, at, gq, gr), on.xp.argsort(at.results[2], axis=-1)
    return (on.xp.take_along_axis(ga, places[..., None, :], axis=-1),)


def _index_dtype(on: Algebra, x: Array) -> object:
    """torch gathers only by 64-bit indices, which JAX may lack."""
    return on.xp.arange(0, device=device_of(x)).dtype


QR_PIVOTED = Primitive(
    "qr_pivoted",
    MATRIX,
    partial(pivoted_qr.factor, QR["reduced"]),
    outputs=(Output("mr"), Output("rn"), Output("n", index_of, when_empty="range")),
    derivative=Derivative(_pivoted_jvp, _pivoted_vjp),
)


def pivoted_after_qr(backend: Backend, x: Array) -> Outcome:
    """The triangle of a tall matrix has the same lengths and angles, and so the same pivots."""
    xp = backend.xp
    (packed, _), _ = backend.run(GEQRF, x)
    (*_, pivots), _ = backend.run(QR_PIVOTED, xp.triu(packed[..., : x.shape[-1], :]))
    order = xp.astype(pivots, _index_dtype(Algebra(backend), x))[..., None, :]
    factors, codes = backend.run(QR["reduced"], xp.take_along_axis(x, order, axis=-1))
    return (*factors, pivots), codes
