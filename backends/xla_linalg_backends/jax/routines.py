"""JAX's own routines, which run where we have no kernel."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from ..core.arrays import adjoint, in_double
from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.fallback.eigenvector_refinement import corrected
from ..core.fallback.factors import Factors
from ..core.fallback.graded_svd import LARGEST_BY_QR_ITERATION
from ..core.fallback.routines import Routines
from ..core.thread_variable import ThreadVariable
from ..core.types import Array, Layout, Outcome
from ..cpu.tuning import LONGEST_LAPACK_SUM
from .eigenvectors import improved
from .graded_svd import by_deflation
from .marked import Index, amended
from .schur import form, triangular

# Looking for a failing pivot takes a branch, at which a GPU waits for the host.
codes_are_read = ThreadVariable("xla_linalg_codes_are_read", True)


def _without_drift(
    backend: Backend, routine: Callable[[Array], Sequence[Array]], x: Array
) -> list[Array]:
    """LAPACK keeps running sums along a thin matrix, so a long one goes to double."""
    short, long = sorted(x.shape[-2:])
    drifts = long > max(LONGEST_LAPACK_SUM, 16 * short) and backend.describe(x).device != "cuda"
    return in_double(backend, routine, x) if drifts and jax.enable_x64.value else [*routine(x)]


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
        transposed, tau = _without_drift(self._backend, partial(jnp.linalg.qr, mode="raw"), x)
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
        if name == "svdvals":  # JAX's own sets aside memory for all the vectors.
            name, options = "svd", {"full_matrices": False, "compute_uv": False}
        return _without_drift(self._backend, partial(super().linalg, name, **options), x)

    def loses_small_values(self, x: Array, with_vectors: bool) -> bool:
        """A TPU's method, which an exported program may meet, loses them at any order."""
        device, order = self._backend.describe(x).device, min(x.shape[-2:])
        if device == "cpu":
            return with_vectors and order > LARGEST_BY_QR_ITERATION
        return device != "cuda" and order > 1

    def graded_svd(self, x: Array, results: Sequence[Array], marks: Array) -> list[Array]:
        has_vectors = len(results) > 1
        is_complete = has_vectors and results[0].shape[-1] != results[2].shape[-2]
        svd = partial(by_deflation, complete=is_complete)

        def solve(index: Index) -> Sequence[Array]:
            found = in_double(self._backend, svd, x[index]) if self.has_double(x) else svd(x[index])
            return found if has_vectors else found[1:2]

        return amended(marks, results, solve)

    def corrected_vectors(self, a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
        correct = partial(corrected, jnp, partial(improved, self._backend.describe(a).device))

        def solve(index: Index) -> Sequence[Array]:
            return [correct(*(y[index] for y in (a, values, vectors, spoiled)))]

        return amended(spoiled.any(axis=-1), [vectors], solve)[0]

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
