"""The rotations of kernels/in_memory/cholesky_update.hpp in the standard's functions."""

from ..arrays import device_of
from ..backend import Backend
from ..errors import not_finite
from ..types import Array, Outcome
from .pivots import first_marked


def update(backend: Backend, factor: Array, v: Array, *, downdates: bool) -> Outcome:
    xp, (n, k) = backend.xp, v.shape[-2:]
    batch = xp.broadcast_shapes(factor.shape[:-2], v.shape[:-2])
    factor, v = xp.broadcast_to(xp.tril(factor), (*batch, n, n)), xp.broadcast_to(v, (*batch, n, k))
    is_finite = xp.all(xp.isfinite(xp.concat([factor, v], axis=-1)), axis=(-2, -1))
    vectors, columns, pivots = [v[..., c] for c in range(k)], [], []
    for j in range(n):
        head, column = factor[..., j : j + 1, j], factor[..., j + 1 :, j]
        pivot = xp.abs(head)
        column = column * xp.where(pivot == 0, 1, xp.conj(head) / pivot)
        for c, vector in enumerate(vectors):
            x, rest, size = vector[..., :1], vector[..., 1:], xp.abs(vector[..., :1])
            if downdates:
                cosine = xp.sqrt((pivot - size) / pivot * (1 + size / pivot))
                column = (column - xp.conj(x / pivot) * rest) / cosine
                vectors[c], pivot = cosine * rest - x / pivot * column, cosine * pivot
            else:
                length = xp.hypot(pivot, size)
                cosine = xp.where(length == 0, 1, pivot / length)
                sine, pivot = xp.where(length == 0, 0, x / length), length
                vectors[c] = cosine * rest - sine * column
                column = cosine * column + xp.conj(sine) * rest
        zeros = xp.zeros((*batch, j), dtype=v.dtype, device=device_of(v))
        columns.append(xp.concat([zeros, xp.astype(pivot, v.dtype), column], axis=-1))
        pivots.append(pivot)
    codes = first_marked(xp, ~(xp.concat(pivots, axis=-1) > 0) & downdates)
    return (xp.stack(columns, axis=-1),), xp.where(is_finite, codes, not_finite(n))
