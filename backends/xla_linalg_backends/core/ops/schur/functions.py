"""The principal root and logarithm of a general matrix, as Z f(T) Z^H.

Their power series are real, so the adjoint of the derivative along E is that along E^H, transposed
and conjugated. Unlike the derivative at A^H, this stays on one side of the branch cut.
"""

from collections.abc import Callable
from typing import Any

from ...arrays import adjoint, identity_like, is_complex, taxicab
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point, constant
from ...dtypes import complex_of
from ...operation import Composite, Output, Primitive
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..exponential import size_of
from . import sylvester
from .balancing import as_one_step, balanced
from .form import ByForms, Form, cores_of_form, from_units, in_units, product, values_and_noise
from .shortcuts import with_iteration, with_lapack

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


def _without_noise(
    backend: Backend, a: Array, units: Array, t: Array, z: Array, is_root: bool
) -> Outcome:
    """Undo the rounding errors in T that would change a function of it by far more than their size.

    They may put a negative eigenvalue below the cut, or make a repeated zero defective.
    """
    if 0 in t.shape:
        return (t,), None
    xp, a = backend.xp, in_units(a, units, units)
    eps, (values, noise) = xp.finfo(t.dtype).eps, values_and_noise(xp, a, t, z)
    is_on_cut = xp.abs(xp.imag(values)) <= xp.minimum(noise, xp.real(values) * -(eps**0.5))
    limits = xp.where(taxicab(xp, values) <= _COUPLED * noise, xp.sqrt(_COUPLED * noise), 0.0)
    couplings = xp.where(taxicab(xp, t) < limits * limits.mT, 0, t)
    values = xp.where(is_on_cut, xp.astype(xp.real(values), t.dtype), values)
    if is_root:  # It would divide the rounding errors between two such values by their roots.
        values = xp.where(taxicab(xp, values) < noise * eps, 0, values)
    return (xp.where(identity_like(xp, t) != 0, values, couplings),), None


_WITHOUT_NOISE = as_one_step(
    "schur_without_noise",
    _without_noise,
    cores_of_form("nn"),
    (Output("nn", complex_of),),
    is_root=bool,
)


def _declare(
    name: str, triangular: Primitive, along: Callable[..., Array], bad_pivot: str
) -> Composite:
    def by_form(backend: Backend, a: Array, units: Array, t: Array, z: Array) -> Outcome:
        (f,), codes = backend.run(triangular, t)
        return (from_units(product(backend, z, f, adjoint(backend.xp, z)), units, units),), codes

    def jvp(on: Algebra, at: Point, da: Array, *_: Array) -> Derivatives:
        return (along(on, at, on.xp.astype(da, at.operands[2].dtype, copy=False)),)

    def vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
        ga = on.adjoint(along(on, at, on.adjoint(g)))
        return (ga if is_complex(on.xp, at.operands[0]) else on.xp.real(ga),)

    with_form = Composite(
        f"{name}_with_form",
        Cores(cores_of_form("nn")),
        by_form,
        bad_pivot=bad_pivot,
        promoted_operands=1,
        unpromoted="factors",
        outputs=(Output("nn", complex_of),),
        derivative=Derivative(jvp, vjp, saves_operands=(0, 1, 2, 3)),
    )

    def finish(backend: Backend, a: Array, units: Array, t: Array, z: Array) -> Outcome:
        fixed = backend.detach(a) if backend.records else a
        (t,), _ = backend.run(_WITHOUT_NOISE, fixed, units, t, z, options=(triangular is _ROOT,))
        return backend.run(with_form, a, units, t, z)

    careful = Composite(name, SQUARE, ByForms(balanced, finish), bad_pivot=bad_pivot)
    return with_lapack(careful, name, complex_of)


def _saved_form(on: Algebra, at: Point) -> Form:
    """An eigenvalue that is lost in the noise becomes zero, which leaves no derivative."""
    xp, (a, units, t, z) = on.xp, at.operands.values()
    if 0 not in t.shape:
        values, noise = values_and_noise(xp, in_units(on.detach(a), units, units), t, z)
        t = xp.where(taxicab(xp, values) < noise, 0, t)
    return Form(a, units, t, z)


def _root_along(on: Algebra, at: Point, direction: Array) -> Array:
    """X X = A gives X dX + dX X = dA."""
    _, units, t, z = _saved_form(on, at)
    form = Form(at.results[0], units, on.silently().run(_ROOT, t)[0], z)
    return on.run(sylvester.WITH_FORMS, direction, *form, form.a, *form.transposed(on.xp)[1:])[0]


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
    xp, (a, units, t, z), n = on.xp, _saved_form(on, at), direction.shape[-1]
    if n == 0:
        return direction + 0

    # It is linear in E, so a large E need not cost roots, nor a small one underflow.
    direction = in_units(direction, units, units)
    size, unit = size_of(xp, direction), size_of(xp, t) / 16
    e = direction / size * unit
    inner = on.to_basis(z, e)
    if on.is_watched(a) or on.is_watched(e):  # Only the whole has a derivative.
        whole = _blocks(xp, xp.astype(in_units(a, units, units), e.dtype), e)
        ones = xp.ones_like(xp.concat([units, units], axis=-2))
        form = whole, ones, _blocks(xp, t, inner), _blocks(xp, z, xp.zeros_like(z))
        found = on.run(at.operation, *form)[0][..., :n, n:]
    else:
        found = on.from_basis(z, *on.silently().run(LOGARITHM_ALONG, t, inner))
    return from_units(found / unit * size, units, units)


_SQRTM = _declare(
    "sqrtm",
    _ROOT,
    _root_along,
    "has no principal square root: zero is a defective eigenvalue. Add a small multiple of the "
    "identity.",
)
SQRTM = with_iteration(_SQRTM, "denman_beavers", complex_of, triangular=_ROOT)
LOGM = _declare(
    "logm",
    _LOGARITHM,
    _logarithm_along,
    "has no principal logarithm: it is singular. Add a small multiple of the identity.",
)
