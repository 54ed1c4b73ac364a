"""Functions of a matrix, polar factors and generalized eigenproblems, from the standard's."""

from ..core.arrays import adjoint, hermitian_part
from ..core.ops.hermitian_functions.scalar_functions import raised, scalar_function
from ..core.ops.polar import real_part_or_nan
from ..core.types import Array
from .hermitian import eigh
from .library import Library


def of_hermitian(
    library: Library, x: Array, kind: str, p: float, floor: float | None, input_eps: float
) -> Array:
    xp, function = library.xp, scalar_function(kind, p, input_eps)
    values, vectors = eigh(library, x)
    mapped = function.value(xp, function.admitted(xp, raised(xp, values, floor)))
    return recomposed(library, vectors, mapped)


def recomposed(library: Library, vectors: Array, values: Array) -> Array:
    xp = library.xp
    weights = xp.astype(values, vectors.dtype)[..., None, :]
    return hermitian_part(xp, vectors * weights @ adjoint(xp, vectors))


def polar(library: Library, x: Array) -> tuple[Array, Array]:
    u, _, vh = library.linalg("svd")(x, full_matrices=False)
    unitary = u @ vh
    return unitary, hermitian_part(library.xp, adjoint(library.xp, unitary) @ x)


def nearest_rotation(library: Library, x: Array) -> Array:
    xp = library.xp
    u, _, vh = library.linalg("svd")(real_part_or_nan(xp, x), full_matrices=False)
    if x.shape[-1] == 0:
        return u
    sign = xp.round(library.linalg("det")(u @ vh))[..., None, None]
    return xp.concat([u[..., :-1], u[..., -1:] * sign], axis=-1) @ vh
