"""The Schur form of NumPy arrays, for matrices that no kernel takes.

No array library has it, but the LAPACK in NumPy's wheels does.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from ..dtypes import complex_of
from ..errors import not_converged, not_finite
from ..types import Array

Routine = Callable[..., Sequence[Array]]  # It returns its results, and then the failure codes.

_LETTERS = {"float64": "d", "complex128": "z"}
_BLOCK = 64  # LAPACK's workspace, for each row


def schur(x: Array) -> Sequence[Array]:
    """It computes in double precision, as NumPy's own routines do."""
    n, wide = x.shape[-1], np.promote_types(x.dtype, np.float64)
    t, z = (np.zeros(x.shape, complex_of(x.dtype.name)) for _ in range(2))
    codes = np.where(np.isfinite(x).all(axis=(-2, -1)), 0, not_finite(n)).astype(np.int32)
    routine = _by_lapack if gees(wide.name) else _by_deflation
    for index in np.ndindex(codes.shape):
        try:
            if not codes[index]:
                t[index], z[index] = routine(np.array(x[index], wide, order="F"))
        except np.linalg.LinAlgError:
            codes[index] = not_converged(n)
    return t, z, codes


@cache
def gees(dtype: str) -> Any:
    """Only a name that says so is known to take integers of 64 bits."""
    return getattr(ctypes.CDLL(_umath_linalg.__file__), f"scipy_{_LETTERS[dtype]}gees_64_", None)


def _by_lapack(t: Array) -> tuple[Array, Array]:
    n, is_real = len(t), t.dtype.kind == "f"
    z, values, work = np.empty_like(t), np.empty((2, n), t.dtype), np.empty(_BLOCK * n, t.dtype)
    order, length, unused, info = (np.array(k, np.int64) for k in (n, len(work), 0, 0))
    # A real matrix's values come in two parts, and a complex one needs more workspace instead.
    second, third = ([values[1]], []) if is_real else ([], [values[1]])
    arrays = order, t, order, unused, values, *second, z, order, work, length, *third, unused, info
    one = ctypes.c_size_t(1)  # the length of a letter
    gees(t.dtype.name)(
        b"V", b"N", None, *(ctypes.c_void_p(y.ctypes.data) for y in arrays), one, one
    )
    if info:
        raise np.linalg.LinAlgError
    return _made_complex(t, z, values[0] + 1j * values[1]) if is_real else (t, z)


def _made_complex(t: Array, z: Array, values: Array) -> tuple[Array, Array]:
    """Rotate each 2x2 block to a triangle. LAPACK gives it equal entries on its diagonal."""
    first = np.flatnonzero(values.imag > 0)
    norm = np.hypot(values.imag[first], t[first + 1, first])
    cosine, sine = 1j * (values.imag[first] / norm), t[first + 1, first] / norm

    def rotated(x: Array) -> Array:
        x, left, right = x.astype(complex), x[:, first], x[:, first + 1]
        x[:, first], x[:, first + 1] = left * cosine + right * sine, -left * sine - right * cosine
        return x

    t = rotated(rotated(t).conj().T).conj().T
    return np.triu(t, 1) + np.diag(values), rotated(z)


def _by_deflation(a: Array) -> tuple[Array, Array]:
    """For a NumPy that hides its LAPACK. Schur vectors are eigenvectors made orthonormal.

    Each pass keeps those before the first that this spoils. Real values go first, and so stay real.
    """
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
