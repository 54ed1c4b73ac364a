"""The Schur form of NumPy arrays, for matrices that no kernel takes."""

from collections.abc import Callable, Sequence

import numpy as np

from ..dtypes import complex_of
from ..errors import not_converged, not_finite
from ..types import Array
from . import host_lapack

Routine = Callable[..., Sequence[Array]]  # It returns its results, and then the failure codes.


def schur(x: Array) -> Sequence[Array]:
    n, dtype = x.shape[-1], complex_of(x.dtype.name)
    t, z = np.zeros(x.shape, dtype), np.zeros(x.shape, dtype)
    codes = np.where(np.isfinite(x).all(axis=(-2, -1)), 0, not_finite(n)).astype(np.int32)
    routine = _by_lapack if host_lapack.routine("gees") else _by_deflation
    for index in np.ndindex(codes.shape):
        try:
            if not codes[index]:
                t[index], z[index] = routine(x[index])
        except np.linalg.LinAlgError:
            codes[index] = not_converged(n)
    return t, z, codes


def _by_lapack(a: Array) -> tuple[Array, Array]:
    """Rotate each 2x2 block to a triangle. LAPACK gives it equal entries on its diagonal."""
    t, z, values = host_lapack.gees(a)
    if a.dtype.kind == "c" or not len(first := np.flatnonzero(values.imag > 0)):
        return t, z
    second = first + 1
    heights, below = values.imag[first, None], t[second, first, None]
    norms = np.hypot(heights, below)
    cosines, sines = 1j * (heights / norms), below / norms
    t, z = t.astype(values.dtype), z.astype(values.dtype)
    for x, sign in ((t.T, 1), (z.T, 1), (t, -1)):
        upper, lower, own = x[first], x[second], sign * cosines
        x[first], x[second] = upper * own + lower * sines, -(upper * sines + lower * own)
    t[second, first] = 0
    np.fill_diagonal(t, values)
    return t, z


def _by_deflation(a: Array) -> tuple[Array, Array]:
    """For a NumPy that hides its LAPACK. Schur vectors are eigenvectors made orthonormal.

    Each pass keeps those before the first that this spoils. Real values go first, and so stay real.
    """
    a = a.astype(np.promote_types(a.dtype, float))
    scale = 2.0 ** min(np.frexp(abs(a).max())[1] - 1, 1023) if a.any() else 1.0
    t, z, done = (a / scale).astype(complex), np.eye(len(a), dtype=complex), 0
    noise = 4 * np.finfo(float).eps * np.linalg.norm(t)
    while np.tril(block := t[done:, done:], -1).any():
        block = block if block.imag.any() else block.real
        values, vectors = np.linalg.eig(block)
        if block.dtype.kind == "f" and (is_real := values.imag == 0).any():
            values, vectors = values[is_real].real, vectors[:, is_real].real
        shifted = block - values[0] * np.eye(len(block))
        if np.linalg.norm(shifted @ vectors[:, 0]) > noise:  # Balancing has spoiled it.
            vectors[:, 0] = np.linalg.svd(shifted).Vh[-1].conj()
        q = np.linalg.qr(vectors, mode="complete").Q
        t[done:], z[:, done:] = q.conj().T @ t[done:], z[:, done:] @ q
        t[:, done:] = t[:, done:] @ q
        spoiled = np.linalg.norm(np.tril(t[done:, done:], -1), axis=0) > noise
        done += max(1, int(np.argmax([*spoiled[: len(values)], True])))
        t[:, :done] = np.triu(t[:, :done])
    return t * scale, z
