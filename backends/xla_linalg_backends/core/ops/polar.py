"""The polar decomposition and the nearest rotation. Both are U V^H of the SVD."""

from typing import Any

from ..arrays import adjoint, hermitian_part, is_complex
from ..backend import Backend
from ..operation import Composite
from ..shapes import MATRIX, SQUARE
from ..types import Array, Outcome
from .lu import DET
from .matmul import exact_product
from .spectral import REDUCED_SVD


def _factors(backend: Backend, x: Array, proper: bool) -> Outcome:
    """Return U V^H and the SVD. If `proper`, the least value takes the determinant's sign."""
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    unitary = exact_product(backend, u, vh)
    if proper and 0 not in x.shape:
        (determinant,), _ = backend.run(DET, unitary)
        sign = backend.xp.round(determinant)[..., None]
        u = backend.xp.concat([u[..., :-1], u[..., -1:] * sign[..., None]], axis=-1)
        values = backend.xp.concat([values[..., :-1], values[..., -1:] * sign], axis=-1)
        unitary = exact_product(backend, u, vh)
    return (unitary, u, values, vh), codes


def _alone(backend: Backend, x: Array, proper: bool) -> Outcome:
    outputs, codes = _factors(backend, x, proper)
    return outputs[:1], codes


def _with_factors(backend: Backend, x: Array, proper: bool) -> Outcome:
    """Also return the eigenvectors and eigenvalues of the smaller of the two Hermitian factors."""
    (unitary, u, values, vh), codes = _factors(backend, x, proper)
    return (unitary, u if x.shape[-2] < x.shape[-1] else adjoint(backend.xp, vh), values), codes


POLAR_FACTOR = Composite("polar_factor", MATRIX, _alone)
POLAR_FACTOR_WITH_FACTORS = Composite("polar_factor", MATRIX, _with_factors)


def _polar(backend: Backend, x: Array) -> Outcome:
    (unitary,), codes = backend.run(POLAR_FACTOR, x, options=(False,))
    rest = exact_product(backend, adjoint(backend.xp, unitary), x)
    return (unitary, hermitian_part(backend.xp, rest)), codes


def real_part_or_nan(xp: Any, x: Array) -> Array:
    """Every real matrix is equally far from the imaginary part, if that is finite."""
    return xp.real(x) + 0 * xp.imag(x) if is_complex(xp, x) else x


def _nearest_rotation(backend: Backend, x: Array) -> Outcome:
    return backend.run(POLAR_FACTOR, real_part_or_nan(backend.xp, x), options=(True,))


POLAR = Composite("polar", MATRIX, _polar)
NEAREST_ROTATION = Composite("nearest_rotation", SQUARE, _nearest_rotation)
