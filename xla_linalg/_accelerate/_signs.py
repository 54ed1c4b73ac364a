"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry.
"""

from functools import cache
from typing import Any

import numpy as np

from xla_linalg_backends import registry
from xla_linalg_backends.core.arrays import is_complex
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array

HAVE_FREE_SIGNS = ("eig", "eigh", "svd")
SVD_WITH_V = "svd with V"  # for a function that returns V in place of its adjoint


def with_fixed_signs(name: str, result: Any) -> Any:
    """Take our result or the library's. One that has no vectors comes back as it is."""
    if not isinstance(result, tuple):
        return result
    vectors = result[-1]
    backend = registry.find(type(vectors))
    if backend is None or not backend.is_plain(vectors) or 0 in vectors.shape:
        return result
    if backend.can_read(vectors):
        parts = _turned(backend, name, result)
    else:
        device = backend.describe(vectors).device

        def turn(arrays: Any, with_codes: bool) -> tuple[Any, None]:
            with backend.scope(device):
                return _turned(backend, name, result), None

        parts = backend.safe_in_graphs(turn, device)((), False)[0]
    return getattr(result, "_make", type(result))(parts)


def _turned(backend: Backend, name: str, result: Any) -> tuple[Array, ...]:
    if len(result) == 2:
        values, vectors = result
        # LAPACK's eig makes the largest entry real, which leaves only a sign.
        phases = _phases(backend, vectors.real if name == "eig" else vectors)
        return values, _scaled(backend, vectors, phases)
    u, s, last = result
    if name == SVD_WITH_V:
        of_u, of_vh = _singular_phases(backend, u, last.conj())
        return _scaled(backend, u, of_u), s, _scaled(backend, last, of_vh.conj())
    of_u, of_vh = _singular_phases(backend, u, last.swapaxes(-1, -2))
    return _scaled(backend, u, of_u), s, _scaled(backend, last, of_vh.swapaxes(-1, -2))


def _singular_phases(backend: Backend, u: Array, conjugate_v: Array) -> tuple[Array, Array]:
    """The smaller of U and V sets each pair's phase. The other's extra vectors set their own."""
    is_tall = u.shape[-2] >= conjugate_v.shape[-2]
    smaller, larger = (conjugate_v, u) if is_tall else (u, conjugate_v)
    phases = _phases(backend, smaller)
    conjugates, count = phases.conj(), smaller.shape[-1]
    if larger.shape[-1] > count:
        xp = np if isinstance(phases, np.ndarray) else backend.xp
        conjugates = xp.concat([conjugates, _phases(backend, larger[..., count:])], axis=-1)
    return (conjugates, phases) if is_tall else (phases, conjugates)


def _phases(backend: Backend, columns: Array) -> Array:
    """Return a row with each column's factor, of modulus 1. NumPy is the quickest on the CPU."""
    if backend.can_read(columns):
        columns = backend.to_numpy(columns)
        weights = _host_weights(columns.shape[-2], columns.dtype)
        if columns.ndim == 2:
            along = weights.dot(columns)
        else:  # `matmul` would call the BLAS for each matrix.
            along = np.einsum("ki,...ij->...kj", weights, columns)
        if along.dtype.kind == "f":
            return np.copysign(1, along, out=along)
        along[along == 0] = 1
        with np.errstate(invalid="ignore"):  # A failed matrix is NaN.
            return along.conj() / abs(along)
    xp, columns = backend.xp, backend.detach(columns)
    steps = xp.arange(columns.shape[-2], dtype=columns.real.dtype, device=columns.device)
    along = xp.sum(columns * _weights(xp, steps)[:, None], axis=-2, keepdims=True)
    along = xp.where(along == 0, 1, along)
    return along.conj() / abs(along) if is_complex(xp, along) else xp.sign(along)


def _weights(xp: Any, steps: Array) -> Array:
    return 2 + xp.cos(steps * steps)  # No combination of these with integer factors is zero.


@cache
def _host_weights(count: int, dtype: np.dtype[Any]) -> Array:
    return _weights(np, np.arange(count))[None].astype(dtype)


def _scaled(backend: Backend, vectors: Array, phases: Array) -> Array:
    """Write in place where we may, which keeps the library's strides and any `out`."""
    if type(phases) is not type(vectors):
        phases = backend.xp.asarray(phases, device=vectors.device)
    if backend.is_watched([vectors]):
        return vectors * phases
    vectors *= phases
    return vectors
