"""Derivatives of V f(W) V^H. They never turn an eigenvector, so they hold where values repeat.

In the basis of the eigenvectors, let the chain T(E1, ..., Ek) have at [i0, ik] the sum of
f[w(i0), ..., w(ik)] E1[i0, i1] ... Ek[i(k-1), ik] over the indices between, with f's divided
differences. The first derivative is T(dA) (Daleckii and Krein). That of a chain is the sum of the
chains with dA put in at each place. And tr(E0 T(E1, ..., Ek)) stays as it is when all of the
matrices move round by one place, which gives the gradients.
"""

import math
from collections.abc import Sequence

from ...backend import Backend
from ...dtypes import real_of
from ...operation import Composite, Output
from ...shapes import Cores
from ...types import Array, Outcome
from ..hermitian_functions import FUNMH_PRODUCT_WITH_SLOPES, HERMITIAN_FUNCTIONS, WITH_FACTORS
from ..scalar_functions import scalar_function
from .algebra import Algebra, adjoint, diagonal, hermitian_part
from .divided_differences import DividedDifferences
from .rule import Derivatives, Point, Rule

_TABLE_ENTRIES = 2**20  # A table of higher differences is made in parts, each with some 20 arrays.
_PARAMETERS = ("str kind", "float p", "float? floor", "float input_eps")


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
    return terms.sum(tuple(range(-order, -1)))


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
    links = [on.product(adjoint(v), directions[..., k, :, :], v) for k in range(order)]
    if order == 1 or 0 in links[0].shape:
        inner = links[0] * differences.at([w[..., None], w[..., None, :]])
    else:
        step = max(1, _TABLE_ENTRIES // (math.prod(links[0].shape[:-2]) * n**order))
        parts = [_rows(differences, w, links, slice(i, i + step)) for i in range(0, n, step)]
        inner = xp.concat(parts, axis=-2)
    smooth = floor is not None or differences.function.is_smooth_at_zero(order)
    if smooth or (backend.can_read(eigenvalues) and eigenvalues.all()):
        return (on.product(v, inner, adjoint(v)),), None
    # The terms within the null space are infinite. A negative eigenvalue was rounded up to zero,
    # and so has none.
    null = eigenvalues == 0
    infinite = null[..., None] & null[..., None, :]
    for link in links:
        infinite = infinite.logical_and(link if order == 1 else link.any((-2, -1), True))
    failed = infinite.any((-2, -1))
    inner = xp.where(failed[..., None, None], math.nan, inner)
    return (on.product(v, inner, adjoint(v)),), lambda: failed.to(xp.int32)


# The factors only serve the computation. Derivatives are with respect to the first two operands.
CHAIN = Composite(
    "hermitian_chain",
    Cores(("nn", "knn", "nn", "n")),
    _chain,
    bad_pivot="has an eigenvalue of zero, where this power has an infinite derivative. Give powmh "
    "a floor, which may be 0.",
    promoted_operands=3,
)


def _stacked(on: Algebra, matrices: Sequence[Array]) -> Array:
    if len(matrices) == 1:
        return matrices[0].unsqueeze(-3)
    shape = on.xp.broadcast_shapes(*(x.shape for x in matrices))
    return on.xp.cat([x.expand(shape).unsqueeze(-3) for x in matrices], -3)


def _unstacked(x: Array) -> list[Array]:
    return [x.select(-3, k) for k in range(x.shape[-3])]


def _along(on: Algebra, at: Point, *directions: Array) -> Array:
    a, _, v, w = at.operands.values()
    return on.run(CHAIN, a, _stacked(on, directions), v, w, options=at.options)[0]


def _chain_jvp(on: Algebra, at: Point, da: Array, ddirections: Array, *_: Array) -> Derivatives:
    links, terms = _unstacked(at.operands[1]), []
    if at.wanted[0]:
        da = hermitian_part(da)
        terms += [_along(on, at, *links[:k], da, *links[k:]) for k in range(len(links) + 1)]
    for k, dlink in enumerate(_unstacked(ddirections) if at.wanted[1] or not terms else ()):
        terms.append(_along(on, at, *links[:k], dlink, *links[k + 1 :]))
    return (sum(terms[1:], terms[0]),)


def _chain_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    links, gh = _unstacked(at.operands[1]), adjoint(g)
    ga = gdirections = None
    if at.wanted[0]:
        first, *others = (_along(on, at, *links[k:], gh, *links[:k]) for k in range(len(links) + 1))
        ga = hermitian_part(sum(others, first))
    if at.wanted[1]:
        each = [_along(on, at, *links[k + 1 :], gh, *links[:k]) for k in range(len(links))]
        gdirections = adjoint(_stacked(on, each))
    return ga, gdirections


def _first_derivative(on: Algebra, at: Point, change: Array) -> Derivatives:
    """It is self-adjoint, so it takes tangents forward and gradients back."""
    _, v, w = at.results
    direction = _stacked(on, [hermitian_part(change)])
    return on.run(CHAIN, at.operands[0], direction, v, w, options=at.options)


_FUNCTION = Rule(
    WITH_FACTORS.name,
    WITH_FACTORS,
    _first_derivative,
    _first_derivative,
    parameters=_PARAMETERS,
    keeps=(0,),
    outputs=(Output("nn"), Output("nn"), Output("n", real_of)),
    by_products=2,
    serves=HERMITIAN_FUNCTIONS,
)
_CHAIN = Rule(
    CHAIN.name,
    CHAIN,
    _chain_jvp,
    _chain_vjp,
    parameters=_PARAMETERS,
    keeps=(0, 1, 2, 3),
    keeps_results=False,
    outputs=(Output("nn"),),
)


def _funmh_jvp(
    on: Algebra, at: Point, dv: Array, dx: Array, dvalues: Array, *_: Array
) -> Derivatives:
    """The tangent of V, which a repeated value may lack, has no part in it."""
    v, slopes = at.operands.values()
    inner = on.product(adjoint(v), hermitian_part(dx), v) * slopes
    return (on.product(v, on.plus_diagonal(inner, dvalues), adjoint(v)),)


def _funmh_vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    v, slopes = at.operands.values()
    inner = on.product(adjoint(v), hermitian_part(g), v)
    gx = on.product(v, inner * slopes, adjoint(v)) if at.wanted[1] else None
    return None, gx, diagonal(inner).real


_FUNMH = Rule(
    "funmh_product",
    FUNMH_PRODUCT_WITH_SLOPES,
    _funmh_jvp,
    _funmh_vjp,
    keeps=(0, 3),
    keeps_results=False,
    outputs=(Output("nn"),),
)
RULES = [_FUNCTION, _CHAIN, _FUNMH]
