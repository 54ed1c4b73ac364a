"""The derivatives of least squares where A = Q R has independent columns.

With the residual E = B - A X, the normal equations give A^H A dX = A^H (dB - dA X) + dA^H E.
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


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    xp, (q, r, residual), (rule, of_a) = on.xp, _factors_and_residual(on, at), _of_values(at)
    change = db - on.product(da, *at.results)
    tilt = on.divide(r, on.product(on.adjoint(da), residual), upper=True, adjoint=True)
    dx = on.divide(r, on.product(on.adjoint(q), change) + tilt, upper=True)
    return (
        dx,
        2 * xp.sum(xp.real(xp.conj(residual) * change), axis=-2),
        None,
        *rule.jvp(on, of_a, da),
    )


def _vjp(
    on: Algebra, at: Point, gx: Array | None, gsquares: Array | None, _: None, gvalues: Array | None
) -> Derivatives:
    (x,), (q, r, residual) = at.results, _factors_and_residual(on, at)
    y = on.divide(r, on.xp.zeros_like(x) if gx is None else gx, upper=True, adjoint=True)
    gb = on.product(q, y)
    if gsquares is not None:
        gb = gb + residual * (2 * gsquares[..., None, :])
    if not at.wanted[0]:
        return None, gb
    ga = on.product(residual, on.adjoint(on.divide(r, y, upper=True))) - on.product(
        gb, on.adjoint(x)
    )
    if gvalues is None:
        return ga, gb
    rule, of_a = _of_values(at)
    return ga + rule.vjp(on, of_a, gvalues)[0], gb


AT_FULL_RANK = Derivative(_jvp, _vjp, "full_rank_lstsq", saves_operands=(0, 1), saves_results=1)
