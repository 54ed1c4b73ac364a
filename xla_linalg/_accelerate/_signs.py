"""Gives a matrix's eigenvectors and singular vectors the same signs, whichever route ran.

Each vector is scaled so that its product with a fixed positive vector is real and positive. A rule
about its largest entry would leave the choice to rounding wherever a matrix has a symmetry.
"""

from typing import Any

from xla_linalg_backends.core.arrays import is_complex
from xla_linalg_backends.core.backend import Backend
from xla_linalg_backends.core.types import Array

HAVE_FREE_SIGNS = ("eig", "eigh", "svd")


def with_fixed_signs(backend: Backend, name: str, result: Any) -> Any:
    if name == "svd":
        return _of_singular_vectors(backend, result)
    values, vectors = result
    # LAPACK's eig makes the largest entry real, which leaves only a sign.
    phases = _phases(backend, vectors.real if name == "eig" else vectors)
    return type(result)(values, vectors * phases)


def _of_singular_vectors(backend: Backend, result: Any) -> Any:
    """The smaller of U and V sets each pair's phase. The other's extra vectors set their own."""
    xp, (u, s, vh) = backend.xp, result
    count, is_tall = s.shape[-1], u.shape[-2] >= vh.shape[-1]
    smaller, larger = (vh.mT, u) if is_tall else (u, vh.mT)
    phases = _phases(backend, smaller)
    conjugates = phases.conj()
    if larger.shape[-1] > count:
        conjugates = xp.concat([conjugates, _phases(backend, larger[..., count:])], axis=-1)
    of_u, of_vh = (conjugates, phases) if is_tall else (phases, conjugates)
    return type(result)(u * of_u, s, vh * of_vh.mT)


def _phases(backend: Backend, columns: Array) -> Array:
    """Return a row with each column's factor, of modulus 1."""
    xp, columns = backend.xp, backend.detach(columns)
    steps = xp.arange(columns.shape[-2], dtype=columns.real.dtype, device=columns.device)
    weights = 2 + xp.cos(steps * steps)  # No combination of these with integer factors is zero.
    along = xp.sum(columns * weights[:, None], axis=-2, keepdims=True)
    along = xp.where(along == 0, 1, along)
    return along.conj() / abs(along) if is_complex(xp, along) else xp.sign(along)
