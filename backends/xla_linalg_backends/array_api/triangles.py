"""Functions that read one triangle of a matrix, for libraries that read both."""

from ..core.arrays import adjoint, is_complex
from ..core.types import Array
from .library import Library


def hermitian(library: Library, x: Array, upper: bool = False) -> Array:
    """Mirror one triangle. JAX would average the two, and so answer for another matrix."""
    xp = library.xp
    strict = xp.triu(x, k=1) if upper else xp.tril(x, k=-1)
    real = xp.astype(xp.real(x), x.dtype) if is_complex(xp, x) else x
    return xp.where(library.identity_like(x) == 1, real, strict + adjoint(xp, strict))


def triangle(library: Library, x: Array, upper: bool, unit: bool = False, *others: bool) -> Array:
    xp = library.xp
    part = xp.triu(x, k=int(unit)) if upper else xp.tril(x, k=-int(unit))
    return part + library.identity_like(x) if unit else part


def solve(library: Library, a: Array, b: Array, upper: bool, unit: bool, conjugated: bool) -> Array:
    xp, general = library.xp, library.linalg("solve")
    a = adjoint(xp, a) if conjugated else a
    if upper != conjugated:
        return general(a, b)
    # Reversed, it is upper triangular: LU then exchanges no rows, and only substitution is left.
    rows = -1 if b.ndim == 1 else -2
    return xp.flip(general(xp.flip(a, axis=(-2, -1)), xp.flip(b, axis=rows)), axis=rows)


def cholesky_solve(library: Library, factor: Array, b: Array, upper: bool) -> Array:
    halfway = solve(library, factor, b[:, None] if b.ndim == 1 else b, upper, False, upper)
    x = solve(library, factor, halfway, upper, False, not upper)
    return x[..., 0] if b.ndim == 1 else x


def cholesky_inverse(library: Library, factor: Array, upper: bool) -> Array:
    v = solve(library, factor, library.identity_like(factor), upper, False, not upper)
    return v @ adjoint(library.xp, v)
