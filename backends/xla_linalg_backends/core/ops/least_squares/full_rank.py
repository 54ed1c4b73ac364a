"""The derivatives of least squares where A = Q R has independent columns, or A^H = Q R has.

With the residual E = B - A X, the normal equations give A^H A dX = A^H (dB - dA X) + dA^H E.
A wide matrix leaves no residual, and X = A^H Y moves by dA^H Y within the null space.
They err by eps times the condition number, so only a well conditioned matrix takes them.
"""

from ...derivative import Derivative, Derivatives, Point
from ...types import Array
from ..algebra import Algebra
from ..qr import QR
from ..spectral.svd import SVDVALS


def _factors_and_residual(on: Algebra, at: Point) -> tuple[Array, Array, Array]:
    (a, b), (x,) = at.operands.values(), at.results
    (q, r), residual = on.run(QR["reduced"], a), b - on.product(a, x)
    # Its rounding within the range of A would be divided by the squares of the singular values.
    return q, r, residual - on.product(q, on.product(on.adjoint(q), residual))


def _of_values(at: Point) -> tuple[Derivative, Point]:
    assert SVDVALS.derivative
    return SVDVALS.derivative, at._replace(operands={0: at.operands[0]})


def _is_wide(at: Point) -> bool:
    return at.shapes[0][-2] < at.shapes[0][-1]


def _factors_and_multipliers(on: Algebra, at: Point) -> tuple[Array, Array, Array]:
    """Return Q, R and Y of a wide matrix."""
    q, r = on.run(QR["reduced"], on.adjoint(at.operands[0]))
    return q, r, on.divide(r, on.product(on.adjoint(q), *at.results), upper=True)


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    xp, (rule, of_a), change = on.xp, _of_values(at), db - on.product(da, *at.results)
    if _is_wide(at):
        q, r, y = _factors_and_multipliers(on, at)
        tilt = on.product(on.adjoint(da), y)
        along = on.divide(r, change, upper=True, adjoint=True) - on.product(on.adjoint(q), tilt)
        dsquares = xp.zeros_like(xp.real(change[..., 0, :]))
        return tilt + on.product(q, along), dsquares, None, *rule.jvp(on, of_a, da)
    q, r, residual = _factors_and_residual(on, at)
    tilt = on.divide(r, on.product(on.adjoint(da), residual), upper=True, adjoint=True)
    dx = on.divide(r, on.product(on.adjoint(q), change) + tilt, upper=True)
    return (
        dx,
        2 * xp.sum(xp.real(xp.conj(residual) * change), axis=-2),
        None,
        *rule.jvp(on, of_a, da),
    )


def _wide_gradients(on: Algebra, at: Point, gx: Array) -> Derivatives:
    q, r, y = _factors_and_multipliers(on, at)
    along = on.product(on.adjoint(q), gx)
    gb = on.divide(r, along, upper=True)
    if not at.wanted[0]:
        return None, gb
    across = on.adjoint(gx - on.product(q, along))
    return on.product(y, across) - on.product(gb, on.adjoint(*at.results)), gb


def _tall_gradients(on: Algebra, at: Point, gx: Array, gsquares: Array | None) -> Derivatives:
    (x,), (q, r, residual) = at.results, _factors_and_residual(on, at)
    y = on.divide(r, gx, upper=True, adjoint=True)
    gb = on.product(q, y)
    if gsquares is not None:
        gb = gb + residual * (2 * gsquares[..., None, :])
    if not at.wanted[0]:
        return None, gb
    tilt = on.product(residual, on.adjoint(on.divide(r, y, upper=True)))
    return tilt - on.product(gb, on.adjoint(x)), gb


def _vjp(
    on: Algebra, at: Point, gx: Array | None, gsquares: Array | None, _: None, gvalues: Array | None
) -> Derivatives:
    gx = on.xp.zeros_like(*at.results) if gx is None else gx
    ga, gb = _wide_gradients(on, at, gx) if _is_wide(at) else _tall_gradients(on, at, gx, gsquares)
    if ga is None or gvalues is None:
        return ga, gb
    rule, of_a = _of_values(at)
    return ga + rule.vjp(on, of_a, gvalues)[0], gb


AT_FULL_RANK = Derivative(_jvp, _vjp, "full_rank_lstsq", saves_operands=(0, 1), saves_results=1)
