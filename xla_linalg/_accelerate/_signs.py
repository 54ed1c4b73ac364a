"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry.
"""

from collections.abc import Callable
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
    if backend is None:
        return result
    if backend.can_read(vectors) and not backend.is_watched([vectors]):
        last = backend.to_numpy(vectors)
        if last.size and (last is vectors or last.dtype.kind == "f"):  # Else it may be a copy.
            _turn_in_place(name, backend.to_numpy(result[0]) if len(result) == 3 else None, last)
            return result
    if not backend.is_plain(vectors) or 0 in vectors.shape:
        return result
    device = backend.describe(vectors).device

    def turn(arrays: Any, with_codes: bool) -> tuple[Any, None]:
        with backend.scope(device):
            return _turned(backend, name, result), None

    parts = backend.safe_in_graphs(turn, device)((), False)[0]
    return getattr(result, "_make", type(result))(parts)


def _turn_in_place(name: str, u: Array | None, last: Array) -> None:
    """NumPy's operations take a third of the time of torch's, which matters for a lone matrix."""
    of_u, of_last = _factors(np, _host_phases, name, u, last)
    last *= of_last
    if u is not None:
        u *= of_u


def _turned(backend: Backend, name: str, result: Any) -> list[Array]:
    def phases(columns: Array) -> Array:
        if backend.can_read(columns):
            return backend.xp.from_dlpack(_host_phases(backend.to_numpy(columns)))
        return _phases(backend.xp, backend.detach(columns))

    def scaled(vectors: Array, factors: Array) -> Array:
        if backend.is_watched([vectors]):
            return vectors * factors
        vectors *= factors  # This keeps the library's strides, and any `out`.
        return vectors

    first, *middle, last = result
    of_u, of_last = _factors(backend.xp, phases, name, first if middle else None, last)
    return [scaled(first, of_u) if middle else first, *middle, scaled(last, of_last)]


def _factors(
    xp: Any, phases: Callable[[Array], Array], name: str, u: Array | None, last: Array
) -> tuple[Array | None, Array]:
    """Return what U, if there is one, and the last result are to be multiplied by."""
    if u is None:  # LAPACK's eig makes the largest entry real, which leaves only a sign.
        return None, phases(last.real if name == "eig" else last)
    # The smaller of U and V sets each pair's phase. The other's extra vectors set their own.
    conjugate_v = last.conj() if name == SVD_WITH_V else last.swapaxes(-1, -2)
    is_tall = u.shape[-2] >= conjugate_v.shape[-2]
    smaller, larger = (conjugate_v, u) if is_tall else (u, conjugate_v)
    of_smaller, count = phases(smaller), smaller.shape[-1]
    of_larger = of_smaller.conj()
    if larger.shape[-1] > count:
        of_larger = xp.concat([of_larger, phases(larger[..., count:])], axis=-1)
    of_u, of_v = (of_larger, of_smaller) if is_tall else (of_smaller, of_larger)
    return of_u, of_v.conj() if name == SVD_WITH_V else of_v.swapaxes(-1, -2)


def _phases(xp: Any, columns: Array) -> Array:
    """Return a row with each column's factor, of modulus 1."""
    steps = xp.arange(columns.shape[-2], dtype=columns.real.dtype, device=columns.device)
    along = xp.sum(columns * _weights(xp, steps)[:, None], axis=-2, keepdims=True)
    along = xp.where(along == 0, 1, along)
    return along.conj() / abs(along) if is_complex(xp, along) else xp.sign(along)


def _host_phases(columns: Array) -> Array:
    """The same for NumPy's arrays, in fewer passes."""
    weights = _host_weights(columns.shape[-2], columns.dtype)
    if columns.ndim == 2:
        along = weights.dot(columns)
    else:  # `matmul` would call the BLAS for each matrix.
        along = np.einsum("ki,...ij->...kj", weights, columns)
    if along.dtype.kind == "f":
        return np.copysign(1.0, along, along)
    along[along == 0] = 1
    with np.errstate(invalid="ignore"):  # A failed matrix is NaN.
        return along.conj() / abs(along)


def _weights(xp: Any, steps: Array) -> Array:
    return 2 + xp.cos(steps * steps)  # No combination of these with integer factors is zero.


@cache
def _host_weights(count: int, dtype: np.dtype[Any]) -> Array:
    return _weights(np, np.arange(count))[None].astype(dtype)
