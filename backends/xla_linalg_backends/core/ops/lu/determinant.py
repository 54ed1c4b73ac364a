"""det, whose gradient is the adjugate det(A) A^-1, also where det(A) is zero or out of range.

The first two derivatives hold at every matrix, and the rest where it is invertible. Each is a
symmetric, holomorphic form in its tangents, so a vjp is the jvp between two adjoints.
"""

import math
from typing import Any

from ...arrays import (
    at_least,
    device_of,
    identity_like,
    largest_part,
    overwrite_marked,
    times_power_of_two,
)
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...fallback import direct
from ...fallback.pivots import least_safe, split_determinant
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..spectral.svd import REDUCED_SVD
from .factors import LARGEST_FUSED, LU_FACTOR, LU_SOLVE, declare_determinant, declare_on_factors
from .inverse import INV, LU_INVERSE

LU_DET = declare_on_factors("lu_det", direct.lu_det, Output("", when_empty="ones"))


def _adjugate_at(on: Algebra, at: Point) -> Array:
    a, *factors = at.operands.values()
    return on.run(ADJUGATE, a, *(factors or on.run(LU_FACTOR, on.detach(a))))[0]


def _det_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return (on.xp.sum(_adjugate_at(on, at).mT * da, axis=(-2, -1)),)


def _det_vjp(on: Algebra, at: Point, gdet: Array) -> Derivatives:
    return (gdet[..., None, None] * on.adjoint(_adjugate_at(on, at)),)


DET, DET_WITH_FACTORS = declare_determinant(
    "det", LU_DET, Derivative(_det_jvp, _det_vjp, saves_results=0)
)


def _adjugate(backend: Backend, a: Array, lu: Array, pivots: Array) -> Outcome:
    """Where values can be read, only the matrices for which det(A) A^-1 fails take the long way."""
    xp, on = backend.xp, Algebra(backend)
    if 0 in lu.shape:
        return (xp.zeros_like(lu),), None
    if backend.has_branches and a.shape == lu.shape and a.shape[-1] <= LARGEST_FUSED:
        # A kernel shares the factors of these two with the call itself.
        (inverse,), (det,) = on.run(INV, a), on.run(DET, a)
        result, least = inverse * det[..., None, None], least_safe(xp.finfo, a.dtype)
        is_safe = (xp.abs(det) > least) & (xp.abs(det) < 1 / least)
        is_safe = is_safe & xp.all(xp.isfinite(result), axis=(-2, -1))
        careful = _adjugate_at_any_rank(on, lu, pivots)
        return (xp.where(~is_safe[..., None, None], careful, result),), None
    if not on.is_concrete(lu) or lu.shape[:-1] != pivots.shape:
        return (_adjugate_at_any_rank(on, lu, pivots),), None
    # Both come from the same pivots, so the error of a small one cancels.
    (inverse,), _ = backend.run(LU_INVERSE, lu, pivots)
    mantissa, exponent, _ = split_determinant(xp, lu, pivots)
    result = inverse * mantissa[..., None, None]
    # With pivots of moderate size the inverse is in range, even where the determinant is not.
    sizes, least = largest_part(xp, on.diagonal(lu)), least_safe(xp.finfo, lu.dtype) ** 0.25
    is_safe = xp.all((sizes > least) & (sizes < 1 / least), axis=-1)
    failed = ~(is_safe & xp.isfinite(xp.sum(result, axis=(-2, -1))))
    result = times_power_of_two(xp, result, exponent[..., None, None])
    if not on.may_hold(failed):
        return (result,), None
    if on.speculates:  # It traces one matrix.
        return (_adjugate_at_any_rank(on, lu, pivots),), None
    return overwrite_marked(
        xp, failed, [result], lambda select: [_adjugate_at_any_rank(on, *map(select, (lu, pivots)))]
    ), None


def _adjugate_at_any_rank(on: Algebra, lu: Array, pivots: Array) -> Array:
    """P A = L U gives adj(A) = det(P) adj(U) L^-1 P, and only U can be singular."""
    xp, n = on.xp, lu.shape[-1]
    exchanged = pivots != xp.arange(1, n + 1, device=device_of(lu))
    odd = xp.sum(xp.astype(exchanged, xp.real(lu).dtype), axis=-1) % 2
    upper = _triangular_adjugate(on, xp.triu(lu), sign=1 - 2 * odd)
    (result,) = on.run(LU_SOLVE, on.unit_lower(lu), on.adjoint(upper), pivots, options=(True,))
    return on.adjoint(result)


def _triangular_adjugate(on: Algebra, u: Array, sign: Array) -> Array:
    """Return sign adj(U), without dividing by a small pivot.

    Take any nonzero r. With d the pivots, let M be unit upper triangular, and above its diagonal
    M[i, j] = U[i, j] / r[i] prod(d[i+1:j] / r[i+1:j]). Then
    adj(U)[i, j] = prod(d[:i]) prod(r[i:j]) prod(d[j+1:]) M^-1[i, j].
    r is the pivot, as in an ordinary inverse, unless that is tiny beside the rest of its row.
    """
    xp, d, limits = on.xp, on.diagonal(u), on.xp.finfo(u.dtype)
    largest, tiny = xp.max(largest_part(xp, u), axis=-1), limits.smallest_normal
    ordinary = largest_part(xp, d) > at_least(xp, largest * math.sqrt(limits.eps), tiny)
    r = xp.where(ordinary, d, xp.where(largest > tiny, largest, 1))
    steps = xp.arange(u.shape[-1], device=device_of(u))
    later = xp.where(steps > steps[:, None], xp.where(ordinary, 1, d / r)[..., None, :], 1)
    m = u * (1 / r)[..., None] * _products_before(xp, later)
    inverse = on.divide(m, identity_like(xp, u), upper=True, unit=True)

    split = _split_products_before(xp, xp.stack([d, r, xp.flip(d, axis=-1)], axis=-2))
    mantissas, exponents = (xp.unstack(x, axis=-2) for x in split)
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


def _adjugate_jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
    return on.run(ADJUGATE_DERIVATIVE, at.operands[0], da)


def _adjugate_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    return (on.adjoint(*on.run(ADJUGATE_DERIVATIVE, at.operands[0], on.adjoint(g))),)


ADJUGATE = Composite(
    "adjugate",
    Cores(("nn", "nn", "n")),
    _adjugate,
    can_fail=False,
    unpromoted="pivots",
    outputs=(Output("nn"),),
    derivative=Derivative(_adjugate_jvp, _adjugate_vjp, saves_operands=(0,), saves_results=0),
)


def _adjugate_derivative(backend: Backend, a: Array, da: Array) -> Outcome:
    """Work in the bases of the SVD, where each entry is a product of n - 2 singular values."""
    xp, on = backend.xp, Algebra(backend)
    if 0 in a.shape:
        return (a + da,), None
    u, s, vh = on.run(REDUCED_SVD, a)
    uh, v = on.adjoint(u), on.adjoint(vh)
    same = identity_like(xp, a) != 0
    others = xp.where(same, 1, s[..., None, :])
    (before, low), (after, high) = (
        _split_products_before(xp, x) for x in (others, xp.flip(others, axis=-1))
    )
    mantissas, exponents = before * xp.flip(after, axis=-1), low + xp.flip(high, axis=-1)
    weights = xp.where(same, 0, times_power_of_two(xp, mantissas, exponents))
    change = on.product(uh, da, v)
    diagonal = xp.sum(weights * on.diagonal(change)[..., None, :], axis=-1)
    inner = on.plus_diagonal(-weights * change, diagonal)
    (phase,) = on.run(DET, on.product(u, vh))
    return (phase[..., None, None] * on.product(v, inner, uh),), None


def _second_derivative(on: Algebra, a: Array, first: Array, second: Array) -> Array:
    """Differentiate det(A) A^-1 along two tangents."""
    (inverse,), (det,) = on.run(INV, a), on.run(DET, a)
    w, z = on.product(inverse, first), on.product(inverse, second)
    both = on.product(w, z) + on.product(z, w)
    tw, tz, tboth = (on.xp.sum(on.diagonal(x), axis=-1)[..., None, None] for x in (w, z, both))
    varying = on.product(both - tw * z - tz * w, inverse)
    return det[..., None, None] * (varying + (tw * tz - tboth * 0.5) * inverse)


def _derivative_jvp(on: Algebra, at: Point, da: Array, dtangent: Array) -> Derivatives:
    a, tangent = at.operands.values()
    (linear,) = on.run(ADJUGATE_DERIVATIVE, a, dtangent)
    return (linear + _second_derivative(on, a, tangent, da) if at.wanted[0] else linear,)


def _derivative_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    a, tangent = at.operands.values()
    return (
        on.adjoint(_second_derivative(on, a, tangent, on.adjoint(g))) if at.wanted[0] else None,
        _adjugate_vjp(on, at, g)[0] if at.wanted[1] else None,
    )


ADJUGATE_DERIVATIVE = Composite(
    "adjugate_derivative",
    Cores(("nn", "nn")),
    _adjugate_derivative,
    can_fail=False,
    outputs=(Output("nn"),),
    derivative=Derivative(_derivative_jvp, _derivative_vjp, saves_operands=(0, 1), saves_results=0),
)
