"""The library's routines other than its factorisations, and what is known about all of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import device_of
from ..backend import Backend
from ..types import Array, Layout, Outcome
from . import eigenvector_refinement, graded_svd, host_schur, host_triangular


class Routines:
    """These defaults know the library only through the standard."""

    # What `linalg` raises when an iteration does not converge.
    convergence_error: type[Exception] = np.linalg.LinAlgError

    def __init__(self, backend: Backend, library: Any = None) -> None:
        """`library` is a quicker namespace than the backend's, with the same names."""
        self._backend, self._library = backend, library or backend.xp

    def serves(self, routine: str, layout: Layout) -> bool:
        """Say whether to use its routine for a primitive that has another way too."""
        return routine == "qr" or hasattr(self._backend.drivers, routine)

    def linalg(self, name: str, x: Array, **options: object) -> list[Array]:
        """Call qr or one of the eigenvalue or singular value routines, by its standard name.

        NumPy stands in for one that the library lacks.
        """
        if routine := getattr(self._library.linalg, name, None):
            return results_of(routine(x, **options))
        if self._backend.is_lazy:
            raise NotImplementedError(f"{name}: {self._backend.name} has no linalg.{name}.")
        return self.by_numpy(name, x, **options)

    def by_numpy(self, name: str, x: Array, **options: object) -> list[Array]:
        """Call NumPy's routine of that name instead, on the host."""
        try:
            returned = getattr(np.linalg, name)(self._backend.to_numpy(x), **options)
        except np.linalg.LinAlgError as error:
            raise self.convergence_error(*error.args) from error
        return [self._backend.xp.asarray(y, device=device_of(x)) for y in results_of(returned)]

    def loses_small_values(self, x: Array, with_vectors: bool) -> bool:
        """Say whether its SVD of a graded matrix needs `graded_svd`."""
        is_on_host = self._backend.describe(x).device == "cpu" and not self._backend.is_lazy
        return (
            is_on_host and with_vectors and min(x.shape[-2:]) > graded_svd.LARGEST_BY_QR_ITERATION
        )

    def graded_svd(self, x: Array, results: Sequence[Array], marks: Array) -> list[Array]:
        """Decompose the marked matrices again, and put their results in place of these."""
        return graded_svd.on_host(self._backend, x, results, marks)

    def corrected_vectors(self, a: Array, values: Array, vectors: Array, spoiled: Array) -> Array:
        """Return the vectors of `eig`, with the marked ones corrected."""
        return eigenvector_refinement.on_host(self._backend, a, values, vectors, spoiled)

    # The standard has none of the next four, so NumPy computes them on the host.

    def schur(self, x: Array) -> Outcome:
        return self._on_host(host_schur.schur, x)

    def triangular_root(self, t: Array) -> Outcome:
        return self._on_host(host_triangular.root, t)

    def triangular_log(self, t: Array) -> Outcome:
        return self._on_host(host_triangular.logarithm, t)

    def triangular_sylvester(self, r: Array, s: Array, c: Array, *shift: Array) -> Outcome:
        return self._on_host(host_triangular.sylvester, r, s, c, *shift)

    def _on_host(self, routine: host_schur.Routine, *arrays: Array) -> Outcome:
        backend = self._backend
        returned = routine(*map(backend.to_numpy, arrays))
        *outputs, codes = (backend.xp.asarray(y, device=device_of(arrays[0])) for y in returned)
        return outputs, codes

    def has_double(self, x: Array) -> bool:
        """Say whether its device computes in double precision."""
        return True

    def matmul(self, a: Array, b: Array) -> Array:
        return self._library.matmul(a, b)

    def vecdot(self, a: Array, b: Array) -> Array:
        """Contract the last axes."""
        return self._library.vecdot(a, b)

    def lowers_precision(self, x: Array) -> bool:
        """Say whether a user's switch, TF32 or autocast, would affect `matmul` of this array."""
        return False

    def batch_limit(self, routine: str, x: Array) -> int | None:
        """Return the most matrices like those of `x` that one call may have, if limited."""
        return None

    def blocks_host(self, routine: str, dtype: str) -> bool:
        """Say whether the routine, on a GPU, cannot be captured in a graph."""
        return True


def results_of(returned: Any) -> list[Array]:
    return [*returned] if isinstance(returned, tuple | list) else [returned]
