"""The principal root and logarithm of a general matrix, as Z f(T) Z^H.

Their power series are real, so the adjoint of the derivative along E is that along E^H, transposed
and conjugated. Unlike the derivative at A^H, this stays on one side of the branch cut.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...arrays import adjoint, identity_like, taxicab
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point, constant
from ...dtypes import complex_of
from ...operation import Composite, Output, Primitive
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..exponential import size_of
from . import sylvester
from .balancing import balanced
from .form import factors_of, first_failure, product, values_and_noise
from .shortcuts import ByParts, with_iteration, with_lapack

_COUPLED = 8  # A repeated zero gets errors from the other Schur vectors too.

_ROOT = Primitive(
    "triangular_root",
    SQUARE,
    lambda backend, t: backend.routines.triangular_root(t),
    outputs=(Output("nn"),),
    derivative=constant(),  # A derivative calls it too.
)
_LOGARITHM = Primitive(
    "triangular_log",
    SQUARE,
    lambda backend, t: backend.routines.triangular_log(t),
    outputs=(Output("nn"),),
)


def _without_noise(backend: Backend, a: Array, t: Array, z: Array) -> Outcome:
    """Undo the rounding errors in T that would change a function of it by far more than their size.

    They may put a negative eigenvalue below the cut, or make a repeated zero defective.
    """
    if 0 in t.shape:
        return (t,), None
    xp = backend.xp
    eps, (values, noise) = xp.finfo(t.dtype).eps, values_and_noise(xp, a, t, z)
    is_on_cut = xp.abs(xp.imag(values)) <= xp.minimum(noise, xp.real(values) * -(eps**0.5))
    limits = xp.where(taxicab(xp, values) <= _COUPLED * noise, xp.sqrt(_COUPLED * noise), 0.0)
    couplings = xp.where(taxicab(xp, t) < limits * limits.mT, 0, t)
    values = xp.where(is_on_cut, xp.astype(xp.real(values), t.dtype), values)
    return (xp.where(identity_like(xp, t) != 0, values, couplings),), None


# As an operation, its many steps are one generated kernel.
_WITHOUT_NOISE = Composite(
    "schur_without_noise", Cores(("nn", "nn", "nn")), _without_noise, promoted_operands=3
)


def _declare(
    name: str, triangular: Primitive, along: Callable[..., Array], bad_pivot: str
) -> Composite:
    def by_factors(backend: Backend, a: Array, t: Array, z: Array) -> Outcome:
        (f,), codes = backend.run(triangular, t)
        return (product(backend, z, f, adjoint(backend.xp, z)),), codes

    def jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
        return (along(on, at, da),)

    def vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
        return (on.adjoint(along(on, at, on.adjoint(g))),)

    # The Schur form and vectors only serve the computation.
    with_factors = Composite(
        f"{name}_with_factors",
        Cores(("nn", "nn", "nn")),
        by_factors,
        bad_pivot=bad_pivot,
        promoted_operands=3,
        outputs=(Output("nn"),),
        derivative=Derivative(jvp, vjp, saves_operands=(0, 1, 2)),
    )

    def whole(backend: Backend, x: Array) -> Outcome:
        x, units = balanced(backend, x)
        (t, z), of_factors = factors_of(backend, x)
        (t,), _ = backend.run(_WITHOUT_NOISE, backend.detach(x) if backend.records else x, t, z)
        (f,), codes = backend.run(with_factors, x, t, z)
        return (f * (units / units.mT),), partial(first_failure, backend, of_factors, codes)

    careful = Composite(name, SQUARE, whole, bad_pivot=bad_pivot, shortcut=ByParts())
    return with_lapack(careful, name, complex_of)


def _root_along(on: Algebra, at: Point, direction: Array) -> Array:
    """X X = A gives X dX + dX X = dA."""
    (_, t, z), (x,) = at.operands.values(), at.results
    factors = *on.silently().run(_ROOT, t), z
    return on.run(sylvester.WITH_FACTORS, x, x, direction, *factors, *factors, options=(False,))[0]


def _blocks(xp: Any, diagonal: Array, corner: Array) -> Array:
    top = xp.concat([diagonal, corner], axis=-1)
    return xp.concat([top, xp.concat([xp.zeros_like(corner), diagonal], axis=-1)], axis=-2)


def _corner_of_logarithm(backend: Backend, t: Array, corner: Array) -> Outcome:
    (whole,), codes = backend.run(_LOGARITHM, _blocks(backend.xp, t, corner))
    return (whole[..., : t.shape[-1], t.shape[-1] :],), codes


LOGARITHM_ALONG = Composite(
    "triangular_log_along", Cores(("nn", "nn")), _corner_of_logarithm, outputs=(Output("nn"),)
)


def _logarithm_along(on: Algebra, at: Point, direction: Array) -> Array:
    """It is the upper right block of log([[A, E], [0, A]]), whose Schur form follows from A's."""
    xp, (a, t, z), n = on.xp, at.operands.values(), direction.shape[-1]
    if n == 0:
        return direction + 0

    # It is linear in E, so a large E need not cost roots, nor a small one underflow.
    size, unit = size_of(xp, direction), size_of(xp, t) / 16
    e = direction / size * unit
    inner = on.to_basis(z, e)
    if on.is_watched(a) or on.is_watched(e):  # Only the whole has a derivative.
        operands = _blocks(xp, a, e), _blocks(xp, t, inner), _blocks(xp, z, xp.zeros_like(z))
        return on.run(at.operation, *operands)[0][..., :n, n:] / unit * size
    return on.from_basis(z, *on.silently().run(LOGARITHM_ALONG, t, inner)) / unit * size


_SQRTM = _declare(
    "sqrtm",
    _ROOT,
    _root_along,
    "has no principal square root: zero is a defective eigenvalue. Add a small multiple of the "
    "identity.",
)
SQRTM = with_iteration(_SQRTM, "denman_beavers", complex_of)
LOGM = _declare(
    "logm",
    _LOGARITHM,
    _logarithm_along,
    "has no principal logarithm: it is singular. Add a small multiple of the identity.",
)
