"""Derivatives of det where it is zero or out of range, and so cannot be had from det times inv."""

from collections.abc import Callable
from typing import Any

from .arrays import adjoint, identity_like
from .backend import Backend
from .matmul import EXACT_MATMUL
from .spectral import REDUCED_SVD
from .types import Array, Outcome


def with_exact_derivatives(backend: Backend, det: Callable[[Array], Outcome], x: Array) -> Outcome:
    """Return `det(x)`. Its first and second derivatives are exact even where it is extreme."""
    xp = backend.xp
    (value,), codes = det(x)
    size = xp.abs(backend.detach(value))
    extreme = (size < xp.finfo(x.dtype).tiny) | xp.isinf(size)
    if backend.describe(x).concrete and not xp.any(extreme):
        return (value,), codes
    # Each branch gets harmless matrices in place of the other's, or their NaN would flow back.
    (regular,), _ = det(xp.where(extreme[..., None, None], identity_like(xp, x), x))
    change = _taylor_terms(backend, det, xp.where(extreme[..., None, None], x, 0))
    return (xp.where(extreme, backend.detach(value) + change, regular),), codes


def _taylor_terms(backend: Backend, det: Callable[[Array], Outcome], x: Array) -> Array:
    """Return the terms of first and second order in D of det(U (S + D) V^H), at D = 0."""
    xp, fixed = backend.xp, backend.detach(x)

    def product(a: Array, b: Array) -> Array:
        return backend.run(EXACT_MATMUL, a, b)[0][0]

    (u, s, vh), _ = backend.run(REDUCED_SVD, fixed)
    d = product(product(adjoint(xp, u), x - fixed), adjoint(xp, vh))
    diagonal = xp.diagonal(d, 0, -2, -1)
    minors = diagonal[..., :, None] * diagonal[..., None, :] - d * d.mT
    without_one = xp.where(identity_like(xp, x) != 0, 1, s[..., None, :])
    first = xp.sum(_product_of_others(xp, s) * diagonal, axis=-1)
    second = xp.sum(_product_of_others(xp, without_one) * minors, axis=(-2, -1)) / 2
    return det(product(u, vh))[0][0] * (first + second)


def _product_of_others(xp: Any, values: Array) -> Array:
    """Each is finite, since it multiplies a zero in the forward pass."""
    before, after = (
        xp.cumulative_prod(x, axis=-1, include_initial=True)[..., :-1]
        for x in (values, xp.flip(values, axis=-1))
    )
    return xp.nan_to_num(before * xp.flip(after, axis=-1))
