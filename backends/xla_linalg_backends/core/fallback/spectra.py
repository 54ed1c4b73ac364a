"""The eigenvalue problems, the SVD and QR, by the routines of the library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..arrays import scaled
from ..backend import Backend
from ..dtypes import complex_of, real_of
from ..types import Array, Outcome
from . import graded_eigh
from .chunking import in_chunks, isolated
from .eigenvector_refinement import refine
from .graded_svd import with_small_values
from .retrying import with_retries
from .scaling import is_ordinary, range_scale
from .screening import Read, screened


@dataclass(frozen=True)
class _Scaled:
    """A routine of the library, which gets only finite matrices in a safe range."""

    name: str
    dtypes: tuple[Callable[[str], str], ...]  # of each result, from that of the matrix
    grows: int = 0  # the one result that is proportional to the matrix
    read: Read = "all"
    iterates: bool = True  # Only then are its results checked, which waits for the device.
    # Takes the backend, the matrix and the results, and returns better results.
    refine: Callable[[Backend, Array, Sequence[Array]], list[Array]] | None = None
    # Takes the backend, a solver for ordinary matrices, whether there are vectors, and the matrix.
    graded: Callable[..., Sequence[Array]] | None = None

    def __call__(self, backend: Backend, x: Array, **options: object) -> Outcome:
        return in_chunks(backend, self.name, partial(self._on_chunk, backend, options), x)

    def _on_chunk(self, backend: Backend, options: dict[str, object], x: Array) -> Outcome:
        ordinary = is_ordinary(backend, x, self.read)
        solver: graded_eigh.Solver = partial(
            self._in_range if ordinary else self._on_finite, backend, options
        )
        if self.graded:
            solver = partial(self.graded, backend, solver, len(self.dtypes) > 1)
        routine = partial(isolated, backend, lambda x: (solver(x), None))
        return routine(x) if ordinary else screened(backend, routine, x, self.read)

    def _on_finite(self, backend: Backend, options: dict[str, object], x: Array) -> list[Array]:
        xp = backend.xp
        scale = range_scale(backend, xp.tril(x) if self.read == "lower" else x)
        if scale is None:
            return self._in_range(backend, options, x)
        results = self._in_range(backend, options, x * scale[..., None, None])
        y = results[self.grows]
        results[self.grows] = scaled(xp, y, 1 / scale[(..., *[None] * (y.ndim - scale.ndim))])
        return results

    def _in_range(self, backend: Backend, options: dict[str, object], x: Array) -> list[Array]:
        run = partial(with_retries, backend) if self.iterates else backend.routines.linalg
        returned, dtype = run(self.name, x, **options), backend.dtype_name(x.dtype)
        results = [
            backend.convert(y, of(dtype)) for y, of in zip(returned, self.dtypes, strict=True)
        ]
        if self.refine and (backend.has_loops or not backend.is_lazy):
            return self.refine(backend, x, results)
        return results


def _with_refined_vectors(backend: Backend, x: Array, results: Sequence[Array]) -> list[Array]:
    return [results[0], refine(backend, x, *results)]


eigh = _Scaled("eigh", (real_of, str), read="lower", graded=graded_eigh.solve)
eigvalsh = _Scaled("eigvalsh", (real_of,), read="lower", graded=graded_eigh.solve)
eig = _Scaled("eig", (complex_of, complex_of), refine=_with_refined_vectors)
eigvals = _Scaled("eigvals", (complex_of,))
svd = _Scaled("svd", (str, real_of, str), grows=1, refine=with_small_values)
svdvals = _Scaled("svdvals", (real_of,), refine=with_small_values)
qr = _Scaled("qr", (str, str), grows=1, iterates=False)
