"""Derivatives of Cholesky, LU and QR.

Dividing dA by both factors leaves a sum of two triangles, one from each factor's tangent.
"""

from ...types import Array
from ..cholesky import CHOLESKY, CHOLESKY_EX
from ..lu import LU_FACTOR
from ..qr import QR
from .algebra import Algebra, adjoint, diagonal, first_columns, hermitian_part
from .rule import Derivatives, Point, Rule


def _lower_half(on: Algebra, x: Array) -> Array:
    """Return the lower triangle, with half of its diagonal."""
    return on.plus_diagonal(on.triangle(x, upper=False, strict=True), diagonal(x) * 0.5)


def _flipped(x: Array, upper: object) -> Array:
    return adjoint(x) if upper else x


def _cholesky_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    lower = _flipped(*at.results, *at.options)
    inner = on.divide(lower, hermitian_part(da), upper=False)
    inner = on.divide_right(inner, lower, upper=False, adjoint=True)
    return (_flipped(on.product(lower, _lower_half(on, inner)), *at.options),)


def _cholesky_vjp(on: Algebra, at: Point, gfactor: Array) -> Derivatives:
    lower = _flipped(*at.results, *at.options)
    inner = _lower_half(on, on.product(adjoint(lower), _flipped(gfactor, *at.options)))
    inner = on.divide(lower, inner, upper=False, adjoint=True)
    return (hermitian_part(on.divide_right(inner, lower, upper=False)),)


def _origins(on: Algebra, pivots: Array, m: int) -> Array:
    """Return the row of A that each row of P A is, by composing the exchanges in pairs."""
    xp = on.xp
    rows = xp.arange(m, device=pivots.device)
    own, other = rows[: pivots.shape[-1], None], pivots[..., None] - 1
    maps = xp.where(rows == own, other, xp.where(rows == other, own, rows))
    while (count := maps.shape[-2]) > 1:
        pairs = maps[..., : count - 1 : 2, :].gather(-1, maps[..., 1::2, :])
        maps = xp.cat([pairs, maps[..., count - count % 2 :, :]], -2)
    return maps[..., 0, :, None]


def _blocks(x: Array) -> tuple[Array, Array, Array]:
    """Return the leading square, and what is right of it and below it. One of those is empty."""
    r = min(x.shape[-2:])
    top = x.narrow(-2, 0, r)
    return first_columns(top, r), top[..., r:], first_columns(x, r)[..., r:, :]


def _joined(on: Algebra, square: Array, right: Array, below: Array) -> Array:
    if right.shape[-1]:
        return on.xp.cat([square, right], -1)
    return on.xp.cat([square, below], -2)


def _lu_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    lu, pivots = at.results
    if 0 in lu.shape[-2:]:
        return (da.clone(),)
    square, u12, l21 = _blocks(lu)
    da = da.gather(-2, _origins(on, pivots, lu.shape[-2]).expand(lu.shape))
    da11, da12, da21 = _blocks(da)
    inner = on.divide_right(on.divide(square, da11, upper=False, unit=True), square, upper=True)
    of_l, of_u = on.triangle(inner, upper=False, strict=True), on.triangle(inner, upper=True)
    d11 = on.product(on.unit_lower(square), of_l) + on.product(of_u, on.xp.triu(square))
    if lu.shape == square.shape:
        return (d11,)
    d12 = on.divide(square, da12, upper=False, unit=True) - on.product(of_l, u12)
    d21 = on.divide_right(da21, square, upper=True) - on.product(l21, of_u)
    return (_joined(on, d11, d12, d21),)


def _lu_vjp(on: Algebra, at: Point, glu: Array, gpivots: None) -> Derivatives:
    xp, (lu, pivots) = on.xp, at.results
    if 0 in lu.shape[-2:]:
        return (glu,)
    (square, u12, l21), (g11, g12, g21) = _blocks(lu), _blocks(glu)
    of_l = on.product(adjoint(on.unit_lower(square)), xp.tril(g11, k=-1))
    of_u = on.product(xp.triu(g11), adjoint(xp.triu(square)))
    if lu.shape != square.shape:
        of_l, of_u = of_l - on.product(g12, adjoint(u12)), of_u - on.product(adjoint(l21), g21)
    inner = on.divide_right(xp.tril(of_l, k=-1) + xp.triu(of_u), square, upper=True, adjoint=True)
    ga = on.divide(square, inner, upper=False, unit=True, adjoint=True)
    if lu.shape != square.shape:
        ga12 = on.divide(square, g12, upper=False, unit=True, adjoint=True)
        ga = _joined(on, ga, ga12, on.divide_right(g21, square, upper=True, adjoint=True))
    places = xp.argsort(_origins(on, pivots, lu.shape[-2]), axis=-2)
    return (ga.gather(-2, places.expand(lu.shape)),)


def _reduced_factors(at: Point) -> tuple[Array, Array, int]:
    q, r = at.results
    if r.shape[-2] > r.shape[-1]:
        raise NotImplementedError(
            "qr: mode 'complete' has no derivative for more rows than columns. Use 'reduced'."
        )
    return q, r, r.shape[-2]


def _qr_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    q, r, k = _reduced_factors(at)
    divided = on.divide_right(first_columns(da, k), r[..., :k], upper=True)
    inner = on.product(adjoint(q), divided)
    half = _lower_half(on, inner)
    turn = half - adjoint(half)  # Q^H dQ. The diagonal of R stays real.
    dr = on.xp.triu(on.product(adjoint(q), da) - on.product(turn, r))
    return divided + on.product(q, turn - inner), dr


def _qr_vjp(on: Algebra, at: Point, gq: Array | None, gr: Array | None) -> Derivatives:
    xp, (q, r, k) = on.xp, _reduced_factors(at)
    gq = xp.zeros_like(q) if gq is None else gq
    gr = xp.zeros_like(r) if gr is None else xp.triu(gr)
    along = on.product(adjoint(q), gq)
    gturn = along - on.product(gr, adjoint(r))
    inner = _lower_half(on, gturn - adjoint(gturn)) - along
    leading = on.divide_right(gq + on.product(q, inner), r[..., :k], upper=True, adjoint=True)
    if k < r.shape[-1]:
        leading = xp.cat([leading, xp.zeros_like(r[..., k:])], -1)
    return (leading + on.product(q, gr),)


RULES = [
    Rule(
        "cholesky",
        CHOLESKY,
        _cholesky_jvp,
        _cholesky_vjp,
        flags=("upper",),
        serves=(CHOLESKY, CHOLESKY_EX),
    ),
    Rule("lu_factor", LU_FACTOR, _lu_jvp, _lu_vjp),
    Rule("qr", QR["reduced"], _qr_jvp, _qr_vjp),
    Rule("complete_qr", QR["complete"], _qr_jvp, _qr_vjp),
]
