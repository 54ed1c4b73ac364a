"""The complex Schur form. A real matrix takes the real one first, so that real values stay real."""

import jax.numpy as jnp
from jax import lax

from ...core.errors import not_converged, not_finite
from ...core.types import Array, Outcome
from . import qr_iteration
from .two_by_two import made_triangular


def schur(x: Array, platform: str) -> Outcome:
    n, is_finite = x.shape[-1], jnp.isfinite(x).all(axis=(-2, -1))
    finite = jnp.where(is_finite[..., None, None], x, 0)
    if platform == "cpu":
        t, z = _by_lapack(finite)
    else:  # An exported program may still run on a CPU.
        t, z = lax.platform_dependent(finite, cpu=_by_lapack, default=qr_iteration.schur_form)
    codes = jnp.where(jnp.isnan(z[..., 0, 0]), not_converged(n), 0)
    form = (t, z) if jnp.iscomplexobj(x) else made_triangular(t, z)
    return form, jnp.where(is_finite, codes, not_finite(n))


def _by_lapack(x: Array) -> tuple[Array, Array]:
    t, z = lax.linalg.schur(x)
    return t, z
