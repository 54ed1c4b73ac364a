"""The routines of kernels/eig/triangular.hpp. A round of a loop finds one diagonal of the result.

Entries that are not known yet are zero, and add nothing to the sums.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...core.arrays import taxicab
from ...core.fallback.host_triangular import discrete_pivots
from ...core.types import Array, Outcome

_CANCELLATION = 8  # in units of eps
_NEAR_IDENTITY = 0.25
_NODES = 8
_MATRIX = (-2, -1)


def _paired(x: Array, rows: int, offset: Array, axis: int) -> Array:
    """Take along an axis the columns that one diagonal has in each row. The others are unused."""
    return jnp.take(x, jnp.arange(rows) + offset, axis=axis, mode="clip")


def _products(a: Array, b: Array, offset: Array) -> Array:
    """Return one diagonal of a @ b, with an entry for each row."""
    return jnp.sum(a * _paired(b.mT, a.shape[-2], offset, -2), axis=-1)


def _is_on(x: Array, offset: Array) -> Array:
    return jnp.arange(x.shape[-1]) - jnp.arange(x.shape[-2])[:, None] == offset


def _diagonal(x: Array, offset: Array) -> Array:
    return jnp.sum(jnp.where(_is_on(x, offset), x, 0), axis=-1)


def _with_diagonal(x: Array, offset: Array, entries: Array) -> Array:
    return jnp.where(_is_on(x, offset), entries[..., None], x)


def sylvester(r: Array, s: Array, c: Array, d: Array = None) -> Outcome:
    """Solve r X + X s = c, or given d, X - (r + d I) X (s + d I) = c."""
    discrete = d is not None
    (m, n), lefts, rights = c.shape[-2:], jnp.linalg.diagonal(r), jnp.linalg.diagonal(s)

    def solve_diagonal(offset: Array, known: list[Array]) -> list[Array]:
        """X is known first. The discrete equation keeps X s after it."""
        across, down = _products(known[0], s, offset), _products(r, known[-1], offset)
        given, right = _diagonal(c, offset), _paired(rights, m, offset, -1)
        if discrete:
            pivots = discrete_pivots(lefts, right, shift := d[..., 0])
            entries = (given + down + (lefts + shift) * across) / pivots
            found = [entries, across + entries * (right + shift)]
        else:
            found = [(given - down - across) / (lefts + right)]
        return [_with_diagonal(x, offset, y) for x, y in zip(known, found, strict=True)]

    batch = jnp.broadcast_shapes(*(x.shape[:-2] for x in (r, s, c)))
    zeros = [jnp.zeros((*batch, m, n), c.dtype)] * (1 + discrete)
    left, right = lefts[..., None], rights[..., None, :]
    pivots = discrete_pivots(left, right, d) if discrete else left + right
    least = (1 if discrete else taxicab(jnp, left)) * (_CANCELLATION * jnp.finfo(c.dtype).eps)
    passed = (taxicab(jnp, pivots) > least).all(axis=_MATRIX)
    return lax.fori_loop(1 - m, n, solve_diagonal, zeros)[:1], jnp.broadcast_to(~passed, batch)


def _root(t: Array, divide: Callable[[Array, Array], Array]) -> Array:
    n, values = t.shape[-1], jnp.linalg.diagonal(t)
    # A negative zero would choose the other side of the cut.
    roots = jnp.sqrt(lax.complex(values.real, jnp.where(values.imag == 0, 0, values.imag)))

    def solve_diagonal(offset: Array, u: Array) -> Array:
        rest = _diagonal(t, offset) - _products(u, u, offset)
        return _with_diagonal(u, offset, divide(rest, roots + _paired(roots, n, offset, -1)))

    return lax.fori_loop(1, n, solve_diagonal, _with_diagonal(jnp.zeros_like(t), 0, roots))


def _with_codes(y: Array) -> Outcome:
    return (y,), ~jnp.isfinite(y).all(axis=_MATRIX)


def root(t: Array) -> Outcome:
    noise = abs(t).max(axis=_MATRIX)[..., None] * (2 * t.shape[-1] * jnp.finfo(t.dtype).eps)

    def divide_beyond_noise(rest: Array, pivot: Array) -> Array:
        return jnp.where((pivot == 0) & (taxicab(jnp, rest) <= noise), 0, rest / pivot)

    return _with_codes(_root(t, divide_beyond_noise))


def logarithm(t: Array) -> Outcome:
    """Take roots until each matrix is near the identity, and then a Padé approximant."""
    identity = jnp.eye(t.shape[-1], dtype=t.dtype)

    def norms(d: Array) -> Array:
        return taxicab(jnp, d).sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True)

    def is_far(d: Array, factors: Array) -> Array:
        """The factors double, so that a matrix which never comes near ends by their overflow."""
        return (norms(d) >= _NEAR_IDENTITY) & jnp.isfinite(factors * norms(d))

    def take_root(state: list[Array]) -> list[Array]:
        roots, d, factors = state
        roots = _root(roots, jnp.divide)
        # To subtract 1 would cancel digits.
        values = jnp.linalg.diagonal(d) / (jnp.linalg.diagonal(roots) + 1)
        pairs = zip((roots, _with_diagonal(roots, 0, values), 2 * factors), state, strict=True)
        return [jnp.where(is_far(d, factors), new, old) for new, old in pairs]

    t = jnp.where((jnp.linalg.diagonal(t) == 0).any(axis=-1)[..., None, None], jnp.nan, t)
    start = [t, t - identity, jnp.ones_like(norms(t))]
    _, d, factors = lax.while_loop(lambda state: is_far(*state[1:]).any(), take_root, start)
    nodes, weights = jnp.asarray(np.polynomial.legendre.leggauss(_NODES), factors.dtype)

    def add_term(k: Array, total: Array) -> Array:
        shifted = identity + d * ((nodes[k] + 1) / 2)
        return total + lax.linalg.triangular_solve(shifted, d, left_side=True) * (weights[k] / 2)

    total = lax.fori_loop(0, _NODES, add_term, jnp.zeros_like(d))
    return _with_codes(total * jnp.where(norms(d) < _NEAR_IDENTITY, factors, jnp.nan))
