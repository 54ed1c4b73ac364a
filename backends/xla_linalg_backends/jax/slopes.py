"""The divided differences of a user's elementwise function, from its derivative by JAX."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from ..core.ops.hermitian_functions.funmh import table_of_slopes
from ..core.types import Array
from .arrays import default_promotion


def divided_differences(f: Callable[[Array], Array], w: Array, values: Array) -> Array:
    """Return (f(w[j]) - f(w[i])) / (w[j] - w[i]) or its limit, with zeros on the diagonal."""
    with default_promotion():
        halves = w * 0.5
        # The new axis leads, so that the arrays which f closes over broadcast as they did.
        found, pull_back = jax.vjp(f, jnp.moveaxis(halves, -1, 0)[..., None] + halves)
        middles = jnp.moveaxis(pull_back(jnp.ones_like(found))[0], 0, -2)
        diagonal = jnp.eye(w.shape[-1], dtype=bool)
        ends = jnp.sum(jnp.where(diagonal, middles, 0), axis=-1)
        table = table_of_slopes(jnp, w, values, middles, ends, jnp.max(jnp.abs(w), axis=-1))
        return jnp.where(diagonal, 0, table)
