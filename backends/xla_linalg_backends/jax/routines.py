"""JAX's own routines, which run where we have no kernel."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from ..core.arrays import adjoint
from ..core.dtypes import ITEM_BYTES
from ..core.fallback.factors import Factors
from ..core.fallback.routines import Routines
from ..core.thread_variable import ThreadVariable
from ..core.types import Array, Layout, Outcome
from .schur import form, triangular

# Looking for a failing pivot takes a branch, at which a GPU waits for the host.
codes_are_read = ThreadVariable("xla_linalg_codes_are_read", True)


class JaxFactors(Factors):
    def lu_factor(self, x: Array) -> Sequence[Array]:
        lu, pivots, _ = lax.linalg.lu(x)
        return lu, pivots + 1

    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array:
        return lax.linalg.triangular_solve(
            a, b, left_side=True, lower=not upper, unit_diagonal=unit
        )

    def cholesky(self, x: Array) -> Outcome:
        """JAX fills a failed factor with NaN, and does not say at which pivot."""
        factor = lax.linalg.cholesky(x, symmetrize_input=False)
        failed = ~jnp.all(jnp.real(jnp.linalg.diagonal(factor)) > 0, axis=-1)
        if not codes_are_read.get():
            return (factor,), failed.astype(jnp.int32)
        pivots = lax.cond(
            jnp.any(failed), _failing_pivot, lambda x: jnp.zeros(x.shape[:-2], jnp.int32), x
        )
        return (factor,), jnp.where(failed, pivots, 0)

    def geqrf(self, x: Array) -> Sequence[Array]:
        transposed, tau = jnp.linalg.qr(x, mode="raw")
        return transposed.mT, tau

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        return lax.linalg.householder_product(vectors, tau)

    def _origins(self, pivots: Array) -> Array:
        return lax.linalg.lu_pivots_to_permutation(pivots - 1, pivots.shape[-1])[..., None]


def _failing_pivot(x: Array) -> Array:
    """Eliminate a column at a time. Should rounding let every pivot pass, blame the last."""
    n = x.shape[-1]
    rows = jnp.arange(n)[:, None]

    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, first = state
        column = lax.dynamic_slice_in_dim(x, k, 1, axis=-1)
        pivot = jnp.real(lax.dynamic_slice_in_dim(column, k, 1, axis=-2))
        below = jnp.where(rows > k, column, 0) / jnp.sqrt(pivot)
        first = jnp.where(pivot[..., 0, 0] > 0, first, jnp.minimum(first, k + 1))
        return x - below * adjoint(jnp, below), first.astype(jnp.int32)

    return lax.fori_loop(0, n, eliminate, (x, jnp.full(x.shape[:-2], n, jnp.int32)))[1]


class JaxRoutines(Routines):
    def serves(self, routine: str, layout: Layout) -> bool:
        """JAX's inv, solve and det hide the pivot that fails."""
        return routine == "qr"

    def linalg(self, name: str, x: Array, **options: object) -> list[Array]:
        if name in ("eigh", "eigvalsh"):
            options["symmetrize_input"] = False
        return super().linalg(name, x, **options)

    def has_double(self, x: Array) -> bool:
        return bool(jax.enable_x64.value)

    def schur(self, x: Array) -> Outcome:
        return form.schur(x, self._backend.describe(x).device)

    triangular_root = staticmethod(triangular.root)
    triangular_log = staticmethod(triangular.logarithm)
    triangular_sylvester = staticmethod(triangular.sylvester)

    def vecdot(self, a: Array, b: Array) -> Array:
        """XLA adds a long sum in pairs, but not a long product."""
        is_floating = a.dtype.name in ITEM_BYTES
        return jnp.sum(jnp.conj(a) * b, axis=-1) if is_floating else jnp.vecdot(a, b)

    def blocks_host(self, routine: str, dtype: str) -> bool:
        return routine != "matmul"
