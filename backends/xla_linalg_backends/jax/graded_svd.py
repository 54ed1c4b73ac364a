"""The method of core/fallback/graded_svd.py, with masks in place of its shrinking matrices."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from ..core.arrays import adjoint
from ..core.fallback.graded_svd import RANGE_OF_A_STEP
from ..core.types import Array


def by_deflation(a: Array, complete: bool) -> Sequence[Array]:
    """Return the SVD of one matrix."""
    m, n = a.shape
    if m < n:
        u, values, vh = by_deflation(a.T, complete)
        return vh.T, values, u.T
    rows, columns = _complete_pivots(a)
    q, r = jnp.linalg.qr(a[rows][:, columns], mode="complete" if complete else "reduced")
    identity = jnp.eye(n, dtype=a.dtype)
    start = jnp.int32(0), r[:n], identity, jnp.zeros_like(r[0].real), identity
    _, _, u, values, v = lax.while_loop(lambda state: state[0] < n, _deflated, start)
    u = q.at[:, :n].set(q[:, :n] @ u)
    return u[rows.argsort()], lax.cummin(values), adjoint(jnp, v[columns.argsort()])


def _deflated(state: Sequence[Array]) -> Sequence[Array]:
    """Split off the values near the largest. `rest` is zero in the rows and columns before."""
    done, rest, u, values, v = state
    places, size = jnp.arange(len(rest)), jnp.abs(rest).max()
    _, found, right = jnp.linalg.svd(rest / jnp.where(size > 0, size, 1))
    end = done + jnp.sum(~(found < found[0] / RANGE_OF_A_STEP), dtype=done.dtype)
    is_old, is_later = places < done, places >= end

    def completed(columns: Array) -> Array:
        """Return a unitary matrix that has the directions of the new columns, and keeps the old."""
        new = jnp.where(is_old[:, None] | is_later, 0, columns)
        q, r = jnp.linalg.qr(jnp.where(is_old, jnp.eye(len(rest), dtype=new.dtype), new))
        return jnp.where(r.diagonal().real < 0, -q, q)

    right = completed(jnp.roll(adjoint(jnp, right), done, axis=1))
    left = completed(rest := rest @ right)
    rest = jnp.where(is_later[:, None] & is_later, adjoint(jnp, left) @ rest, 0)
    return end, rest, u @ left, jnp.where(is_old, values, jnp.roll(found * size, done)), v @ right


def _complete_pivots(a: Array) -> Sequence[Array]:
    rows, columns = map(jnp.arange, a.shape)

    def eliminate(k: Array, state: Sequence[Array]) -> Sequence[Array]:
        a, row_order, column_order = state
        sizes = jnp.where((rows[:, None] >= k) & (columns >= k), jnp.abs(a), -1)
        p, q = (
            jnp.where(x == k, other, jnp.where(x == other, k, x))
            for x, other in zip(
                (rows, columns), jnp.divmod(sizes.argmax(), len(columns)), strict=True
            )
        )
        a = a[p][:, q]
        multipliers = a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k])
        return a - jnp.outer(multipliers, a[k]), row_order[p], column_order[q]

    return tuple(lax.fori_loop(0, len(columns), eliminate, (a, rows, columns))[1:])
