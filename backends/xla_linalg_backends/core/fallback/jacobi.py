"""Jacobi's method on whole arrays. spectral/jacobi.hpp has the same steps and reasons."""

import math
from collections.abc import Sequence
from typing import Any

from ..arrays import device_of, identity_like, is_complex
from ..backend import Backend
from ..types import Array
from .grading import permuted, restored_rows, row_scales, taken_rows

# After the first count, entries below eps times the largest are left alone.
_SWEEPS_WITHOUT_FLOOR, _MOST_SWEEPS = 20, 50


def jacobi(backend: Backend, x: Array) -> list[Array]:
    """Return the eigenvalues and vectors of a stack of whole Hermitian matrices, not near overflow.

    Unless the arrays are lazy, it waits for the device after each sweep.
    """
    xp, n = backend.xp, x.shape[-1]
    sizes = xp.abs(x)
    order = xp.argsort(-row_scales(xp, sizes), axis=-1, stable=True)
    noise = xp.max(sizes, axis=(-2, -1))[:, None] * float(xp.finfo(x.dtype).eps)
    x, vectors = permuted(xp, x, order), xp.zeros_like(x) + identity_like(xp, x)
    rows = xp.arange(n, device=device_of(x))
    none = xp.zeros(x.shape[0], dtype=xp.bool, device=device_of(x))

    def swept(sweep: Any, x: Array, vectors: Array, _: Array) -> Sequence[Array]:
        floor = noise * (1.0 * (sweep >= _SWEEPS_WITHOUT_FLOOR))

        def stepped(step: Any, x: Array, vectors: Array, rotated: Array) -> Sequence[Array]:
            # A row's partner adds up with it to `step`, and after the first sweep to `step` + n.
            partners = xp.where(rows <= step + n * (sweep > 0), (step + n - rows) % n, rows)
            x, vectors, coupled = _rotated(backend, x, vectors, rows, partners, floor)
            return x, vectors, rotated | xp.any(coupled, axis=-1)

        return backend.repeated(stepped, (x, vectors, none), lambda step, *_: step < n)

    def goes_on(sweep: Any, x: Array, vectors: Array, rotated: Array) -> Array:
        return (xp.any(rotated) | (sweep < 2)) & (sweep < _MOST_SWEEPS)

    x, vectors, failed = backend.repeated(swept, (x, vectors, none), goes_on)
    if backend.is_lazy:
        x, vectors = (xp.where(failed[:, None, None], math.nan, y) for y in (x, vectors))
    elif xp.any(failed):
        raise backend.routines.convergence_error("Jacobi's method did not converge")
    values = xp.real(xp.linalg.diagonal(x))
    rising = xp.argsort(values, axis=-1, stable=True)
    vectors = taken_rows(xp, restored_rows(xp, vectors, order).mT, rising).mT
    return [xp.take_along_axis(values, rising, axis=-1) + 0, vectors + 0]


def _rotated(
    backend: Backend, x: Array, vectors: Array, rows: Array, partners: Array, floor: Array
) -> tuple[Array, Array, Array]:
    """Zero the entry that joins each row to its partner, and mark those that needed a rotation."""
    xp, n = backend.xp, x.shape[-1]
    p, q = xp.minimum(rows, partners), xp.maximum(rows, partners)
    entries = xp.reshape(x, (-1, n * n))
    top, bottom = (xp.real(xp.take(entries, k * (n + 1), axis=-1)) for k in (p, q))
    corner = xp.take(entries, q * n + p, axis=-1)
    size, gap = xp.abs(corner), (bottom - top) * 0.5
    negligible = xp.sqrt(xp.abs(top)) * xp.sqrt(xp.abs(bottom)) * float(xp.finfo(x.dtype).eps)
    coupled = (size > xp.maximum(negligible, floor)) & (p != q)
    if backend.can_read(x) and not coupled.any():
        return x, vectors, coupled
    radius = xp.hypot(gap, size)
    divisor = xp.where(coupled, gap + xp.where(gap < 0, -radius, radius), 1)
    tangent = _divided(xp, xp.where(coupled, corner, 0), divisor)
    cosine = 1 / xp.sqrt(1 + xp.abs(tangent) ** 2)
    sine = xp.where(rows == p, tangent, -xp.conj(tangent)) * cosine
    versine = xp.abs(sine) ** 2 / (1 + cosine)

    def times_rotation(y: Array, sine: Array, axis: int) -> Array:
        s, v = (xp.expand_dims(z, axis=-3 - axis) for z in (sine, versine))
        return y - (s * xp.take(y, partners, axis=axis) + v * y)

    x = times_rotation(times_rotation(x, sine, -1), xp.conj(sine), -2)
    shift = xp.real(xp.conj(tangent) * corner)
    diagonal = xp.where(rows == p, top - shift, bottom + shift)[..., None]
    x = xp.where(rows[:, None] == rows, diagonal, xp.where(partners[:, None] == rows, 0, x))
    return x, times_rotation(vectors, sine, -1), coupled


def _divided(xp: Any, x: Array, real: Array) -> Array:
    """A complex quotient would square the divisor, or take its reciprocal."""
    return xp.real(x) / real + 1j * (xp.imag(x) / real) if is_complex(xp, x) else x / real
