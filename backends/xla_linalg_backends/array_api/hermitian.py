"""Hermitian eigenproblems, with the rows of a graded matrix sorted so that it keeps its digits."""

from collections.abc import Sequence

from array_api_compat import device

from ..core.arrays import adjoint
from ..core.fallback import grading
from ..core.types import Array
from . import triangles
from .library import Library


def eigh(library: Library, x: Array) -> tuple[Array, ...]:
    order = _order(library, x)
    values, vectors = library.linalg("eigh")(grading.permuted(library.xp, x, order))
    return values, grading.restored_rows(library.xp, vectors, order)


def eigvalsh(library: Library, x: Array) -> tuple[Array, ...]:
    return (library.linalg("eigvalsh")(grading.permuted(library.xp, x, _order(library, x))),)


def generalized(with_vectors: bool, library: Library, a: Array, b: Array) -> tuple[Array, ...]:
    """See core/pencil_sorting.py."""
    xp = library.xp

    def routine(b: Array) -> Sequence[Array]:
        order = grading.order_for_pencil(xp, a, b) if a.shape[-1] else _order(library, a)
        lower = library.linalg("cholesky")(grading.permuted(xp, b, order))

        def divided(x: Array, conjugated: bool = False) -> Array:
            return triangles.solve(library, lower, x, False, False, conjugated)

        reduced = divided(adjoint(xp, divided(grading.permuted(xp, a, order))))
        values, *vectors = (eigh if with_vectors else eigvalsh)(library, reduced)
        return [values, *(grading.restored_rows(xp, divided(y, True), order) for y in vectors)]

    a, b = xp.broadcast_arrays(a, triangles.hermitian(library, b))
    return tuple(library.screened(routine, b, b.ndim - 2))


def _order(library: Library, x: Array) -> Array:
    xp, n = library.xp, x.shape[-1]
    steps = xp.broadcast_to(xp.arange(n, device=device(x)), x.shape[:-1])
    if n == 0:
        return steps
    graded = grading.is_graded(xp, x, grading.tolerated_ratio(n))
    return xp.where(graded[..., None], grading.order_for_reflections(xp, xp.abs(x)), steps)
