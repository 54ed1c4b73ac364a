"""A v = w B v for a positive definite B = L L^H, as the eigenproblem of L^-1 A L^-H.

In the basis of the eigenvectors, dA - dB (w[i] + w[j]) / 2 does what dA does for eigh. Besides,
V moves by -V dB / 2, which keeps V^H B V = I and needs no gap between the values.
"""

from collections.abc import Sequence
from functools import partial

from ...arrays import adjoint, at_least, device_of, mirrored, without_repeats
from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import index_of
from ...fallback.grading import permuted, scales_of_pencil, taken_rows
from ...operation import Composite, Output, Primitive
from ...shapes import Cores
from ...types import Array, Options, Outcome, Select
from ..algebra import Algebra
from ..cholesky import CHOLESKY
from ..declaring import fused
from ..triangular import SOLVE_TRIANGULAR
from .basis import values_only, with_choice_of_basis
from .eigh import EIGH, EIGVALSH, aligned
from .spectrum import Spectrum

_INDEFINITE = (
    "has a b that is not positive definite (pivot {}). Add a small multiple of the identity to b."
)
_WITH_L, _WITH_ADJOINT = (False, False, False), (False, False, True)
_PENCIL = Cores(("nn", "nn"), names=("a", "b"))


def _whole(backend: Backend, x: Array) -> Array:
    distinct = without_repeats(backend, x, core_rank=2)
    whole = mirrored(backend.xp, distinct)
    return whole if distinct is x else backend.xp.broadcast_to(whole, x.shape)


def _sort(backend: Backend, a: Array, b: Array) -> Outcome:
    """Sort the rows and columns of a pencil in mixed units. Other pencils keep their order.

    L^-1 adds earlier rows of A to later ones. Once B has a unit diagonal, the rows of A must
    therefore rise in scale, or the large ones would swamp the small.
    """
    if backend.has_branches and SORT_PENCIL.fused:  # A CPU's programs have a routine for it.
        return backend.run(SORT_PENCIL.fused, a, b)
    xp, a = backend.xp, _whole(backend, a)
    if 0 in a.shape or 0 in b.shape:
        return (a, b), None
    scales, is_graded = scales_of_pencil(xp, a, b)
    if not backend.may_hold(is_graded):
        return (a, b), None
    order = xp.argsort(xp.where(is_graded, scales, 0), axis=-1, stable=True)
    whole = xp.broadcast_arrays(a, _whole(backend, b))
    places = xp.astype(xp.argsort(order, axis=-1), xp.int32)
    return (*(permuted(xp, x, order) for x in whole), places), None


def _take_rows(backend: Backend, x: Array, places: Array) -> Outcome:
    xp = backend.xp
    return (taken_rows(xp, x, xp.astype(places, xp.int64)),), None


# Gives all of A, the lower triangle of B, and the place to which each row went. It may leave out
# the places if no row moved.
_SORTED = Output("nn"), Output("nn"), Output("n", index_of)
SORT_PENCIL = fused(
    "sort_pencil", _PENCIL, _sort, *_SORTED, can_fail=False, returns_view=True, generated="always"
)
# With those places, it gives the rows of the eigenvectors their first order.
TAKE_ROWS = fused(
    "take_rows",
    Cores(("nn", "n")),
    _take_rows,
    Output("nn"),
    can_fail=False,
    promoted_operands=1,
    unpromoted="pivots",
)


def _generalized(ordinary: Primitive, backend: Backend, a: Array, b: Array) -> Outcome:
    xp = backend.xp
    (a, b, *places), _ = backend.run(SORT_PENCIL, a, b)
    (lower,), of_b = backend.run(
        CHOLESKY, without_repeats(backend, b, core_rank=2), options=(False,)
    )
    lower = lower if lower.shape == b.shape else xp.broadcast_to(lower, b.shape)

    def divided(x: Array, options: Options = _WITH_L) -> Array:
        return backend.run(SOLVE_TRIANGULAR, lower, x, options=options)[0][0]

    del b  # Like `a`, it may be a copy as large as the batch.
    # A failed factor is NaN, and so then is all that follows.
    a = divided(a)
    a = divided(adjoint(xp, a))
    (values, *vectors), codes = backend.run(ordinary, a)
    del a

    def all_codes() -> Array | None:
        if of_b is None or codes is None:
            return codes
        return xp.where(of_b != 0, _unsorted(backend, of_b, *places) if places else of_b, codes)

    vectors = [divided(y, _WITH_ADJOINT) for y in vectors]
    if vectors and places:
        vectors = [*backend.run(TAKE_ROWS, *vectors, *places)[0]]
    return (values, *vectors), all_codes


def _unsorted(backend: Backend, codes: Array, places: Array) -> Array:
    """Number a failing pivot by its row in the caller's matrix."""
    xp, n = backend.xp, places.shape[-1]
    rows = xp.arange(1, n + 1, dtype=xp.int32, device=device_of(places))
    found = xp.max(xp.where(places + 1 == codes[..., None], rows, 0), axis=-1)
    return xp.where(codes <= n, found, codes)


def _means(values: Array) -> Array:
    halves = values * 0.5
    return halves[..., None] + halves[..., None, :]


def _spectrum(on: Algebra, a: Array, b: Array, values: Array, v: Array) -> Spectrum:
    def scales(select: Select) -> Array:
        xp = on.xp
        weights, sizes = on.detach(xp.real(v * xp.conj(v))), xp.abs(on.detach(values))
        of_a, of_b = (
            xp.sum(weights * xp.abs(on.diagonal(on.detach(x)))[..., None], axis=-2) for x in (a, b)
        )
        return select(xp.maximum(of_a, sizes * at_least(xp, of_b, 1.0)))

    return Spectrum(on, values, scales, normal=False)


def _in_basis(on: Algebra, values: Array, v: Array, da: Array, db: Array) -> tuple[Array, Array]:
    of_a, of_b = (on.to_basis(v, on.hermitian_part(d)) for d in (da, db))
    return of_a - of_b * _means(values), of_b


def _align(on: Algebra, results: Sequence[Array], *arrays: Array) -> Sequence[Array]:
    (values, v), (a, b, da, db) = results, arrays
    spectrum = _spectrum(on, a, b, values, v)
    return values, *aligned(spectrum, lambda: _in_basis(on, values, v, da, db)[0], v)


def _jvp(on: Algebra, at: Point, da: Array, db: Array) -> Derivatives:
    values, v = at.results
    inner, of_b = _in_basis(on, values, v, da, db)
    terms = _spectrum(on, at.operands[0], at.operands[1], values, v).tangent_terms(inner)
    return on.xp.real(on.diagonal(inner)), on.product(v, terms.product() - of_b * 0.5)


def _vjp(on: Algebra, at: Point, gvalues: Array, gv: Array | None) -> Derivatives:
    values, v = at.results
    spectrum = _spectrum(on, at.operands[0], at.operands[1], values, v)
    wants_a, wants_b, *_ = at.wanted
    if gv is None:
        return (
            spectrum.weighted_sum(v, gvalues, on.adjoint(v)) if wants_a else None,
            spectrum.weighted_sum(v, -gvalues * values, on.adjoint(v)) if wants_b else None,
        )
    of_a, projected = spectrum.hermitian_gradient(v, gvalues, gv)
    of_b = -of_a * _means(values) - on.hermitian_part(projected) * 0.5
    return on.from_basis(v, of_a) if wants_a else None, on.from_basis(v, of_b) if wants_b else None


EIGH_GENERALIZED = Composite(
    "eigh_generalized",
    _PENCIL,
    partial(_generalized, EIGH),
    bad_pivot=_INDEFINITE,
    outputs=EIGH.outputs,
    derivative=with_choice_of_basis(
        Derivative(_jvp, _vjp, "eigh_generalized", saves_operands=(0, 1), hermitian=(0, 1)),
        _PENCIL,
        EIGH.outputs,
        _align,
    ),
)
EIGVALSH_GENERALIZED = values_only(
    "eigvalsh_generalized", EIGH_GENERALIZED, partial(_generalized, EIGVALSH)
)
