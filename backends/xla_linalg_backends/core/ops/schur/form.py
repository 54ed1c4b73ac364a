"""The complex Schur form A = Z T Z^H."""

from collections.abc import Sequence
from typing import Any

from ...arrays import adjoint, taxicab
from ...backend import Backend
from ...derivative import Derivative, Derivatives
from ...dtypes import complex_of
from ...operation import Output, Primitive
from ...shapes import SQUARE
from ...types import Array
from ..matmul import exact_product

_NOISE = 12  # roundings in an eigenvalue of a small Schur form


def _refuse(*arguments: object) -> Derivatives:
    raise NotImplementedError(
        "schur: it has no derivative. Use eig, sqrtm, logm or solve_sylvester, or detach its input."
    )


SCHUR = Primitive(
    "schur",
    SQUARE,
    lambda backend, x: backend.routines.schur(x),
    skips_repeats=True,
    outputs=(Output("nn", complex_of), Output("nn", complex_of)),
    derivative=Derivative(_refuse, _refuse, saves_results=0),
)


def factors_of(backend: Backend, x: Array) -> tuple[Sequence[Array], Array | None]:
    """Return T and Z as constants, for a step that has the derivative with respect to x itself."""
    return backend.run(SCHUR, backend.detach(x) if backend.records else x)


def factors_of_adjoint(xp: Any, t: Array, z: Array) -> tuple[Array, Array]:
    """T^H is upper triangular too, once its rows and columns are reversed."""
    return xp.flip(adjoint(xp, t), axis=(-2, -1)), xp.flip(z, axis=-1)


def product(backend: Backend, left: Array, middle: Array, right: Array) -> Array:
    return exact_product(backend, exact_product(backend, left, middle), right)


def values_and_noise(xp: Any, a: Array, t: Array, z: Array) -> tuple[Array, Array]:
    """Return rows of the eigenvalues and of their rounding errors.

    Those are as large as the rows and columns that a Schur vector mixes, if it mixes any. A graded
    matrix's small row counts for as little as its place on the diagonal.
    """
    down, values = {"axis": -2, "keepdims": True}, xp.linalg.diagonal(t)[..., None, :]
    sizes, limits = taxicab(xp, a), xp.finfo(t.dtype)
    lines = xp.minimum(xp.max(sizes, axis=-1), xp.max(sizes, axis=-2))
    largest = xp.max(lines, axis=-1, keepdims=True) + float(limits.smallest_normal)
    lines = xp.maximum(lines * (lines / largest), xp.linalg.diagonal(sizes))
    weights, unit = xp.square(xp.real(z)) + xp.square(xp.imag(z)), _NOISE + t.shape[-1] / 4
    noise = xp.sum(weights * lines[..., None], **down) + taxicab(xp, values)
    return values, xp.where(xp.sum(xp.sign(weights), **down) > 1, noise * (unit * limits.eps), 0.0)


def first_failure(backend: Backend, earlier: Array | None, later: Array | None) -> Array | None:
    """A failed Schur form is NaN, so the later step has failed too, without knowing why."""
    if earlier is None or later is None:
        return later
    return backend.xp.where(earlier != 0, earlier, later)
