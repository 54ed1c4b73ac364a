"""The loops of core/fallback/eigenvector_refinement.py, for one matrix in a program."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.arrays import adjoint
from ..core.fallback.eigenvector_refinement import LARGEST_BY_SVD, projected
from ..core.types import Array
from .marked import amended
from .schur.form import schur


def improved(platform: str, a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
    x = vectors.astype(complex)  # in double precision, if that is switched on
    if len(a) <= LARGEST_BY_SVD:
        return amended(spoiled, [x.T], lambda k: [projected(jnp, a, values[k], x.T[k])])[0].T
    # The steps of inverse_iteration.py, on a Schur form, which LAPACK finds without balancing.
    (t, z), _ = schur(a.astype(x.dtype), platform)
    x += np.random.default_rng(0).standard_normal((len(a), 1)) * (0.01 / len(a) ** 0.5)
    x = _solve(adjoint(jnp, t)[::-1, ::-1], values.conj(), (adjoint(jnp, z) @ x)[::-1])[::-1]
    return z @ _solve(t, values, x)


def _solve(t: Array, shifts: Array, x: Array) -> Array:
    """Return for each column a multiple of (T - shift)^-1 times it. T is upper triangular."""
    above, eps = jnp.triu(t, 1), float(jnp.finfo(t.dtype).eps)

    def substitute(x: Array, j: Array) -> tuple[Array, None]:
        pivots = t[j, j] - shifts
        row = (x[j] - above[j] @ x) / jnp.where(abs(pivots) < eps, eps, pivots)
        return x.at[j].set(row) / jnp.maximum(abs(row), 1), None

    x, _ = lax.scan(substitute, x, jnp.arange(len(t)), reverse=True)
    return x / abs(x).max(axis=0)
