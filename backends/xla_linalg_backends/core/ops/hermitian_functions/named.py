"""sqrtmh, logmh, expmh and powmh, whose derivatives hold where eigenvalues repeat.

In the basis of the eigenvectors, let the chain T(E1, ..., Ek) have at [i0, ik] the sum of
f[w(i0), ..., w(ik)] E1[i0, i1] ... Ek[i(k-1), ik] over the indices between, with f's divided
differences. The first derivative is T(dA) (Daleckii and Krein). That of a chain is the sum of the
chains with dA put in at each place. And tr(E0 T(E1, ..., Ek)) stays as it is when all of the
matrices move round by one place, which gives the gradients.
"""

import math
from collections.abc import Sequence

from ...arrays import adjoint
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...operation import Composite, Output
from ...shapes import SQUARE, Cores
from ...types import Array, Outcome
from ..algebra import Algebra
from ..declaring import without_residuals
from ..matmul import exact_product
from ..spectral.eigh import EIGH
from .divided_differences import DividedDifferences
from .scalar_functions import raised, scalar_function

_TABLE_ENTRIES = 2**20  # A table of higher differences is made in parts, each with some 20 arrays.
# The kind of `scalar_function`, its power, the floor of the eigenvalues, and the eps of an input in
# half precision.
_OPTIONS = {"kind": str, "p": float, "floor": float | None, "input_eps": float}


def recomposed(backend: Backend, vectors: Array, values: Array) -> Array:
    """Return V diag(values) V^H, exactly Hermitian. One NaN value spreads to all of it."""
    half = exact_product(
        backend, vectors * (values * 0.5)[..., None, :], adjoint(backend.xp, vectors)
    )
    return half + adjoint(backend.xp, half)


def _with_factors(
    backend: Backend, x: Array, kind: str, p: float, floor: float | None, input_eps: float
) -> Outcome:
    xp, function = backend.xp, scalar_function(kind, p, input_eps)
    (values, vectors), codes = backend.run(EIGH, x)
    admitted = function.admitted(xp, raised(xp, values, floor))
    result = recomposed(backend, vectors, function.value(xp, admitted))

    def all_codes() -> Array:
        outside = xp.astype(xp.any(xp.isnan(admitted), axis=-1), xp.int32)
        own = outside * function.failure_code(x.shape[-1])
        return own if codes is None else xp.where(codes != 0, codes, own)

    return (result, vectors, values), all_codes


def _first_derivative(on: Algebra, at: Point, change: Array) -> Derivatives:
    """The derivative is self-adjoint, so one formula serves as the jvp and the vjp."""
    _, v, w = at.results
    direction = _stacked(on, [on.hermitian_part(change)])
    return on.run(CHAIN, at.operands[0], direction, v, w, options=at.options)


# It also returns the eigenvectors and eigenvalues, which the derivatives use again.
_WITH_FACTORS = Composite(
    "hermitian_function",
    SQUARE,
    _with_factors,
    outputs=(Output("nn"), Output("nn"), Output("n", real_of)),
    derivative=Derivative(
        _first_derivative,
        _first_derivative,
        options=_OPTIONS,
        saves_operands=(0,),
        residuals=2,
        hermitian=(0,),
    ),
)
SQRTMH, LOGMH, EXPMH, POWMH = (
    without_residuals(name, _WITH_FACTORS, _with_factors)
    for name in ("sqrtmh", "logmh", "expmh", "powmh")
)


def _rows(differences: DividedDifferences, w: Array, links: Sequence[Array], rows: slice) -> Array:
    """Return some rows of a chain of two or more, in the basis of the eigenvectors."""
    order = len(links)

    def on_axes(x: Array, first: int, count: int) -> Array:
        return x[
            (..., *[None] * first, *[slice(None)] * count, *[None] * (order + 1 - first - count))
        ]

    points = [on_axes(w if axis else w[..., rows], axis, 1) for axis in range(order + 1)]
    terms = differences.at(points)
    for axis, link in enumerate(links):
        terms = terms * on_axes(link if axis else link[..., rows, :], axis, 2)
    return differences.xp.sum(terms, axis=tuple(range(-order, -1)))


def _chain(
    backend: Backend,
    a: Array,
    directions: Array,
    v: Array,
    eigenvalues: Array,
    kind: str,
    p: float,
    floor: float | None,
    input_eps: float,
) -> Outcome:
    xp, on, n = backend.xp, Algebra(backend), a.shape[-1]
    differences = DividedDifferences(xp, scalar_function(kind, p, input_eps), floor)
    w, order = differences.points(eigenvalues), directions.shape[-3]
    links = [on.to_basis(v, directions[..., k, :, :]) for k in range(order)]
    if order == 1 or 0 in links[0].shape:
        inner = links[0] * differences.at([w[..., None], w[..., None, :]])
    else:
        step = max(1, _TABLE_ENTRIES // (math.prod(links[0].shape[:-2]) * n**order))
        parts = [
            _rows(differences, w, links, slice(i, min(i + step, n))) for i in range(0, n, step)
        ]
        inner = xp.concat(parts, axis=-2)
    smooth = floor is not None or differences.function.is_smooth_at_zero(order)
    if smooth or (on.is_concrete(eigenvalues) and not on.may_hold(eigenvalues == 0)):
        return (on.from_basis(v, inner),), None
    # The terms within the null space are infinite. A negative eigenvalue was rounded up to zero,
    # and so has none.
    null = eigenvalues == 0
    infinite = null[..., None] & null[..., None, :]
    for link in links:
        moves = link != 0 if order == 1 else xp.any(link, axis=(-2, -1), keepdims=True)
        infinite = infinite & moves
    failed = xp.any(infinite, axis=(-2, -1))
    inner = xp.where(failed[..., None, None], math.nan, inner)
    return (on.from_basis(v, inner),), lambda: xp.astype(failed, xp.int32)


def _stacked(on: Algebra, matrices: Sequence[Array]) -> Array:
    if len(matrices) == 1:
        return matrices[0][..., None, :, :]
    shape = on.xp.broadcast_shapes(*(x.shape for x in matrices))
    return on.xp.concat([on.xp.broadcast_to(x, shape)[..., None, :, :] for x in matrices], axis=-3)


def _unstacked(x: Array) -> list[Array]:
    return [x[..., k, :, :] for k in range(x.shape[-3])]


def _along(on: Algebra, at: Point, *directions: Array) -> Array:
    a, _, v, w = at.operands.values()
    return on.run(CHAIN, a, _stacked(on, directions), v, w, options=at.options)[0]


def _chain_jvp(on: Algebra, at: Point, da: Array, ddirections: Array, *_: Array) -> Derivatives:
    links, terms = _unstacked(at.operands[1]), []
    if at.wanted[0]:
        da = on.hermitian_part(da)
        terms += [_along(on, at, *links[:k], da, *links[k:]) for k in range(len(links) + 1)]
    for k, dlink in enumerate(_unstacked(ddirections) if at.wanted[1] or not terms else ()):
        terms.append(_along(on, at, *links[:k], dlink, *links[k + 1 :]))
    return (sum(terms[1:], terms[0]),)


def _chain_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    links, gh = _unstacked(at.operands[1]), on.adjoint(g)
    ga = gdirections = None
    if at.wanted[0]:
        first, *others = (_along(on, at, *links[k:], gh, *links[:k]) for k in range(len(links) + 1))
        ga = on.hermitian_part(sum(others, first))
    if at.wanted[1]:
        each = [_along(on, at, *links[k + 1 :], gh, *links[:k]) for k in range(len(links))]
        gdirections = on.adjoint(_stacked(on, each))
    return ga, gdirections


# The factors only serve the computation. Derivatives are with respect to the first two operands.
CHAIN = Composite(
    "hermitian_chain",
    Cores(("nn", "knn", "nn", "n")),
    _chain,
    bad_pivot="has an eigenvalue of zero, where this power has an infinite derivative. Give powmh "
    "a floor, which may be 0.",
    promoted_operands=3,
    outputs=(Output("nn"),),
    derivative=Derivative(
        _chain_jvp,
        _chain_vjp,
        options=_OPTIONS,
        saves_operands=(0, 1, 2, 3),
        saves_results=0,
        hermitian=(0,),
    ),
)
