"""The adjugate det(A) A^-1 and its derivative, also where det(A) is zero or out of range."""

import math
from typing import Any

from ...arrays import adjoint, identity_like, largest_part, times_power_of_two
from ...backend import Backend
from ...operation import Composite
from ...shapes import Cores
from ...types import Array, Outcome
from ..lu import DET
from ..spectral import REDUCED_SVD
from ..triangular import LU_SOLVE
from .algebra import Algebra, diagonal


def _adjugate(backend: Backend, a: Array, lu: Array, pivots: Array) -> Outcome:
    """P A = L U gives adj(A) = det(P) adj(U) L^-1 P, and only U can be singular."""
    xp, on, n = backend.xp, Algebra(backend), lu.shape[-1]
    if 0 in lu.shape:
        return (xp.zeros_like(lu),), None
    odd = xp.sum(pivots != xp.arange(1, n + 1, device=lu.device), axis=-1) % 2
    upper = _triangular_adjugate(on, xp.triu(lu), sign=1 - 2 * odd)
    (result,) = on.run(LU_SOLVE, on.unit_lower(lu), adjoint(xp, upper), pivots, options=(True,))
    return (adjoint(xp, result),), None


def _triangular_adjugate(on: Algebra, u: Array, sign: Array) -> Array:
    """Return sign adj(U), without dividing by a small pivot.

    Take any nonzero r. With d the pivots, let M be unit upper triangular, and above its diagonal
    M[i, j] = U[i, j] / r[i] prod(d[i+1:j] / r[i+1:j]). Then
    adj(U)[i, j] = prod(d[:i]) prod(r[i:j]) prod(d[j+1:]) M^-1[i, j].
    r is the pivot, as in an ordinary inverse, unless that is tiny beside the rest of its row.
    """
    xp, d, limits = on.xp, diagonal(u), on.xp.finfo(u.dtype)
    largest = xp.max(largest_part(xp, u), axis=-1)
    ordinary = largest_part(xp, d) > (largest * math.sqrt(limits.eps)).clip(limits.tiny)
    r = xp.where(ordinary, d, xp.where(largest > limits.tiny, largest, 1))
    steps = xp.arange(u.shape[-1], device=u.device)
    later = xp.where(steps > steps[:, None], xp.where(ordinary, 1, d / r)[..., None, :], 1)
    m = u * (1 / r)[..., None] * _products_before(xp, later)
    inverse = on.divide(m, identity_like(xp, u), upper=True, unit=True)

    mantissas, exponents = _split_products_before(xp, xp.stack([d, r, xp.flip(d, axis=-1)]))
    rows = mantissas[0] / mantissas[1] * sign[..., None]
    columns = mantissas[1] * xp.flip(mantissas[2], axis=-1)
    exponent = (exponents[0] - exponents[1])[..., None]
    exponent = exponent + (exponents[1] + xp.flip(exponents[2], axis=-1))[..., None, :]
    return times_power_of_two(xp, inverse * rows[..., None] * columns[..., None, :], exponent)


def _products_before(xp: Any, x: Array) -> Array:
    return xp.cumulative_prod(x[..., :-1], axis=-1, include_initial=True)


def _split_products_before(xp: Any, x: Array) -> tuple[Array, Array]:
    """Return `_products_before` as mantissas and binary exponents, so that none overflows."""
    logs = xp.log2(xp.where(x == 0, 1, xp.abs(x)))
    exponents = xp.round(xp.cumulative_sum(logs, axis=-1, include_initial=True))
    balanced = times_power_of_two(xp, x, exponents[..., :-1] - exponents[..., 1:])
    return _products_before(xp, balanced), exponents[..., :-1]


def _adjugate_derivative(backend: Backend, a: Array, da: Array) -> Outcome:
    """Work in the bases of the SVD, where each entry is a product of n - 2 singular values."""
    xp, on = backend.xp, Algebra(backend)
    if 0 in a.shape:
        return (a + da,), None
    u, s, vh = on.run(REDUCED_SVD, a)
    uh, v = adjoint(xp, u), adjoint(xp, vh)
    same = identity_like(xp, a) != 0
    others = xp.where(same, 1, s[..., None, :])
    (before, low), (after, high) = (
        _split_products_before(xp, x) for x in (others, xp.flip(others, axis=-1))
    )
    mantissas, exponents = before * xp.flip(after, axis=-1), low + xp.flip(high, axis=-1)
    weights = xp.where(same, 0, times_power_of_two(xp, mantissas, exponents))
    change = on.product(uh, da, v)
    inner = on.plus_diagonal(-weights * change, (weights * diagonal(change)[..., None, :]).sum(-1))
    (phase,) = on.run(DET, on.product(u, vh))
    return (phase[..., None, None] * on.product(v, inner, uh),), None


ADJUGATE = Composite(
    "adjugate", Cores(("nn", "nn", "n")), _adjugate, can_fail=False, unpromoted="pivots"
)
ADJUGATE_DERIVATIVE = Composite(
    "adjugate_derivative", Cores(("nn", "nn")), _adjugate_derivative, can_fail=False
)
