"""Sorts the rows and columns of a pencil (A, B) in mixed units, before B = L L^H reduces it.

L^-1 adds earlier rows of A to later ones. Once B has a unit diagonal, the rows of A must therefore
rise in scale, or the large ones would swamp the small. Other pencils keep their order.
"""

from .arrays import mirrored, without_repeats
from .backend import Backend
from .dtypes import index_of
from .grading import order_for_pencil, permuted, taken_rows
from .operation import Composite, Output, Primitive, only_as_kernel
from .shapes import Cores
from .types import Array, Outcome

PENCIL = Cores(("nn", "nn"), names=("a", "b"))
_ROWS_AND_PLACES = Cores(("nn", "n"))
_EVEN_SUMS = 5.0  # The sums go as the roots of the diagonal entries.


def _whole(backend: Backend, x: Array) -> Array:
    distinct = without_repeats(backend, x, core_rank=2)
    whole = mirrored(backend.xp, distinct)
    return whole if distinct is x else backend.xp.broadcast_to(whole, x.shape)


def _may_be_graded(backend: Backend, a: Array, b: Array) -> Array:
    """A quick test, by the sums of the rows. Overflow and NaN make it true."""
    xp = backend.xp
    units = xp.real(xp.linalg.diagonal(b)) ** -0.5
    sums = backend.routines.vecdot(xp.abs(a), units[..., None, :]) * units
    # NumPy is slow to reduce a short last axis.
    sums = backend.finish(xp.moveaxis(sums, -1, 0))
    return ~(xp.min(sums, axis=0) * _EVEN_SUMS > xp.max(sums, axis=0))


def _sorted(backend: Backend, a: Array, b: Array) -> list[Array]:
    xp = backend.xp
    order = order_for_pencil(xp, a, b)
    places = xp.astype(xp.argsort(order, axis=-1), xp.int32)
    return [permuted(xp, a, order), permuted(xp, mirrored(xp, b), order), places]


def _sort(backend: Backend, a: Array, b: Array) -> Outcome:
    xp, a = backend.xp, _whole(backend, a)
    if 0 in a.shape or 0 in b.shape:
        return (a, b), None
    if not backend.can_read(a):
        return _sorted(backend, *xp.broadcast_arrays(a, b)), None
    chosen = _may_be_graded(backend, a, b)
    if not xp.any(chosen):
        return (a, b), None
    a, b = xp.broadcast_arrays(a, b)
    steps = xp.arange(a.shape[-1], dtype=xp.int32, device=a.device)
    outputs = [xp.asarray(x, copy=True) for x in (a, b, xp.broadcast_to(steps, a.shape[:-1]))]
    for y, part in zip(outputs, _sorted(backend, a[chosen], b[chosen]), strict=True):
        y[chosen] = part
    return outputs, None


def _take_rows(backend: Backend, x: Array, places: Array) -> Outcome:
    xp = backend.xp
    if not backend.can_read(x):
        return (taken_rows(xp, x, xp.astype(places, xp.int64)),), None
    moved = xp.any(places[..., 1:] < places[..., :-1], axis=-1)
    y = xp.asarray(x, copy=True)
    y[moved] = taken_rows(xp, x[moved], xp.astype(places[moved], xp.int64))
    return (y,), None


# Gives all of A, the lower triangle of B, and the place to which each row went. It may leave out
# the places if no row moved.
SORT_PENCIL = Composite(
    "sort_pencil",
    PENCIL,
    _sort,
    can_fail=False,
    returns_view=True,
    fused=Primitive(
        "sort_pencil",
        PENCIL,
        only_as_kernel,
        can_fail=False,
        routine="sort_pencil",
        outputs=(Output("nn"), Output("nn"), Output("n", index_of)),
    ),
)
# With those places, it gives the rows of the eigenvectors their first order.
TAKE_ROWS = Primitive(
    "take_rows",
    _ROWS_AND_PLACES,
    _take_rows,
    can_fail=False,
    promoted_operands=1,
    unpromoted="pivots",
    routine="take_rows",
    outputs=(Output("nn"),),
)
