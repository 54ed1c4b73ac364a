"""The eigenvalues of 2x2 blocks, and the rotations that make a real Schur form triangular."""

import jax.numpy as jnp
from jax import lax

from ...core.arrays import adjoint
from ...core.types import Array


def offsets(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of [[a, b], [c, d]] less d, first the one that is farther from it."""
    a, b, c, d = (x.astype(jnp.promote_types(x.dtype, "complex64")) for x in (a, b, c, d))
    half_gap, mean = a / 2 - d / 2, jnp.sqrt(b) * jnp.sqrt(c)
    size = jnp.maximum(abs(half_gap), abs(mean))
    p, q = (x / jnp.where(size > 0, size, 1) for x in (half_gap, mean))
    root = jnp.sqrt(p * p + q * q)
    farther = half_gap + size * jnp.where(jnp.real(jnp.conj(p) * root) < 0, -root, root)
    return farther, -mean * (mean / jnp.where(size > 0, farther, 1))


def made_triangular(t: Array, z: Array) -> tuple[Array, Array]:
    """Real eigenvalues stay real. A conjugate pair has its positive imaginary part first."""
    a, d = jnp.linalg.diagonal(t), jnp.roll(jnp.linalg.diagonal(t), -1, -1)
    b, c = (jnp.linalg.diagonal(jnp.roll(jnp.triu(x, 1), -1, -1)) for x in (t, t.mT))
    is_first = c != 0
    farther, nearer = offsets(a, b, c, d)
    farther = lax.complex(farther.real, abs(farther.imag))
    is_pair = farther.imag != 0
    nearer = jnp.where(is_pair, jnp.conj(farther), nearer.real)
    norm = jnp.where(is_first, jnp.hypot(abs(farther), c), 1)
    cosine, sine = lax.complex(farther.real / norm, farther.imag / norm), c / norm

    def by_place(first: Array, second: Array, other: Array) -> Array:
        return jnp.where(is_first, first, jnp.roll(jnp.where(is_first, second, other), 1, -1))

    own = by_place(cosine, jnp.conj(cosine), 1)[..., None, :]
    ahead, behind = sine[..., None, :], jnp.roll(sine, 1, -1)[..., None, :]

    def rotated(x: Array) -> Array:
        return x * own + jnp.roll(x, -1, -1) * ahead - jnp.roll(x, 1, -1) * behind

    values = by_place(jnp.where(is_pair, d + farther, a - nearer), d + nearer, d)[..., None]
    t = jnp.triu(adjoint(jnp, rotated(adjoint(jnp, rotated(t)))))
    return jnp.where(jnp.eye(t.shape[-1], dtype=bool), values, t), rotated(z)
