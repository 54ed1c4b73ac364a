"""The polar decomposition A = U H, and the nearest rotation. Both come from the SVD.

U^H dU is the solution Y of H Y + Y H = U^H dA - dA^H U, and so divides only by sums of H's
eigenvalues. It therefore holds where singular values repeat. The derivatives of Y solve that
Lyapunov equation again, with other right-hand sides.
"""

import math

from ..arrays import adjoint, hermitian_part, identity_like, is_complex
from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..dtypes import real_of
from ..operation import Composite, Output
from ..shapes import MATRIX, SQUARE, Cores
from ..types import Array, Outcome
from .algebra import Algebra
from .declaring import generated, without_residuals
from .lu.determinant import DET
from .matmul import exact_product
from .spectral.pairs import is_close, is_unresolved, largest, sums_of
from .spectral.scales import scales_of
from .spectral.svd import REDUCED_SVD

_NOT_UNIQUE = (
    "has a unitary factor that is not unique, to within rounding, and so has no derivative. Add a "
    "small multiple of the identity."
)


def _svd_with_sign(backend: Backend, x: Array, proper: bool) -> Outcome:
    """Return U V^H, the SVD, and the signs that its values take so that the determinant is 1."""
    xp = backend.xp
    (u, values, vh), codes = backend.run(REDUCED_SVD, x)
    unitary, signs = exact_product(backend, u, vh), None
    if proper and 0 not in x.shape:
        (determinant,), _ = backend.run(DET, unitary)
        last = xp.round(determinant)[..., None]
        signs = xp.concat([xp.ones_like(values[..., 1:]), last], axis=-1)
        u = u * signs[..., None, :]
        unitary = exact_product(backend, u, vh)
    return (unitary, u, values, vh, signs), codes


def _with_factors(backend: Backend, x: Array, proper: bool) -> Outcome:
    """Also return the eigenvectors and eigenvalues of the smaller of the two Hermitian factors."""
    (unitary, u, values, vh, signs), codes = _svd_with_sign(backend, x, proper)
    vectors = u if x.shape[-2] < x.shape[-1] else adjoint(backend.xp, vh)
    return (unitary, vectors, values if signs is None else values * signs), codes


def _when_tall(on: Algebra, a: Array, u: Array, v: Array, w: Array, da: Array) -> Array:
    h, along = on.product(on.adjoint(u), a), on.product(on.adjoint(u), da)
    du = on.product(u, *on.run(LYAPUNOV, h, along - on.adjoint(along), v, w, options=(True,)))
    if a.shape[-2] == a.shape[-1]:
        return du
    (inverse,) = on.run(LYAPUNOV, h, 2 * identity_like(on.xp, h), v, w, options=(False,))
    return du + on.product(da - on.product(u, along), inverse)


def _derivative(on: Algebra, at: Point, change: Array) -> Derivatives:
    """U is the gradient of tr(H), so its derivative is a Hessian: the jvp and the vjp at once."""
    a, (u, v, w) = at.operands[0], at.results
    if a.shape[-2] >= a.shape[-1]:
        return (_when_tall(on, a, u, v, w, change),)
    return (on.adjoint(_when_tall(on, on.adjoint(a), on.adjoint(u), v, w, on.adjoint(change))),)


POLAR_FACTOR_WITH_FACTORS = Composite(
    "polar_factor",
    MATRIX,
    _with_factors,
    outputs=(Output("mn"), Output("rr"), Output("r", real_of)),
    derivative=Derivative(
        _derivative, _derivative, options={"proper": bool}, saves_operands=(0,), residuals=2
    ),
)
POLAR_FACTOR = without_residuals("polar_factor", POLAR_FACTOR_WITH_FACTORS, _svd_with_sign)


def _polar(backend: Backend, x: Array) -> Outcome:
    (unitary,), codes = backend.run(POLAR_FACTOR, x, options=(False,))
    rest = exact_product(backend, adjoint(backend.xp, unitary), x)
    return (unitary, hermitian_part(backend.xp, rest)), codes


def _nearest_rotation(backend: Backend, x: Array) -> Outcome:
    """A finite imaginary part does not affect which real matrix is the nearest."""
    xp = backend.xp
    real = xp.real(x) + 0 * xp.imag(x) if is_complex(xp, x) else x
    return backend.run(POLAR_FACTOR, real, options=(True,))


POLAR = Composite("polar", MATRIX, _polar)
NEAREST_ROTATION = Composite("nearest_rotation", SQUARE, _nearest_rotation)


def _divide_by_sums(backend: Backend, numerators: Array, values: Array, scales: Array) -> Outcome:
    """Where a sum is zero to within rounding, the numerator must be too, or the matrix fails."""
    xp, n = backend.xp, values.shape[-1]
    amounts, sums = xp.abs(numerators), sums_of(xp, values, n)
    lost = is_unresolved(xp, xp.abs(sums), sums_of(xp, scales, n))
    noise = largest(xp, amounts) * (16 * xp.finfo(values.dtype).eps)
    failed = xp.any(lost & (amounts > noise), axis=(-2, -1))
    divisors = xp.where(failed[..., None, None], math.nan, xp.where(lost, math.inf, sums))
    return (numerators * xp.reciprocal(divisors),), xp.astype(failed, xp.int32)


SUM_QUOTIENTS = generated(
    "sum_quotients", Cores(("nn", "n", "n")), _divide_by_sums, Output("nn"), promoted_operands=1
)


def _lyapunov(backend: Backend, h: Array, b: Array, v: Array, w: Array, skew: bool) -> Outcome:
    """If `skew`, solve for the skew part of b, whose real diagonal is then zero exactly."""
    xp, on = backend.xp, Algebra(backend)
    inner = on.to_basis(v, b)
    if skew:
        inner = (inner - on.adjoint(inner)) * 0.5
    if on.is_concrete(w):
        sums = sums_of(xp, w, w.shape[-1])
        if not on.may_hold(is_close(xp, xp.abs(sums), xp.abs(w))):
            return (on.from_basis(v, inner * xp.reciprocal(sums)),), None
    (inner,), codes = backend.run(SUM_QUOTIENTS, inner, w, scales_of(on, v, w))
    return (on.from_basis(v, inner),), codes


def _solved(on: Algebra, at: Point, b: Array) -> Array:
    h, v, w = at.operands.values()
    return on.run(LYAPUNOV, h, b, v, w, options=at.options)[0]


def _lyapunov_jvp(on: Algebra, at: Point, dh: Array, db: Array, *_: Array) -> Derivatives:
    (y,) = at.results
    return (_solved(on, at, db - on.product(dh, y) - on.product(y, dh) if at.wanted[0] else db),)


def _lyapunov_vjp(on: Algebra, at: Point, gy: Array) -> Derivatives:
    yh, gb = on.adjoint(at.results[0]), _solved(on, at, gy)
    return -on.product(gb, yh) - on.product(yh, gb) if at.wanted[0] else None, gb


# The eigenvectors and eigenvalues of H only serve the computation.
LYAPUNOV = Composite(
    "lyapunov",
    Cores(("nn", "nn", "nn", "n")),
    _lyapunov,
    bad_pivot=_NOT_UNIQUE,
    promoted_operands=3,
    outputs=(Output("nn"),),
    derivative=Derivative(
        _lyapunov_jvp, _lyapunov_vjp, options={"skew": bool}, saves_operands=(0, 2, 3)
    ),
)
