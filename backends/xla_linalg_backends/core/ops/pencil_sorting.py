"""Sorts the rows and columns of a pencil (A, B) in mixed units, before B = L L^H reduces it.

L^-1 adds earlier rows of A to later ones. Once B has a unit diagonal, the rows of A must therefore
rise in scale, or the large ones would swamp the small. Other pencils keep their order.
"""

from ..arrays import mirrored, without_repeats
from ..backend import Backend
from ..dtypes import index_of
from ..fallback.grading import order_for_pencil, permuted, taken_rows
from ..operation import Composite, Output, Primitive, only_as_kernel
from ..shapes import Cores
from ..types import Array, Outcome

PENCIL = Cores(("nn", "nn"), names=("a", "b"))
_ROWS_AND_PLACES = Cores(("nn", "n"))


def _whole(backend: Backend, x: Array) -> Array:
    distinct = without_repeats(backend, x, core_rank=2)
    whole = mirrored(backend.xp, distinct)
    return whole if distinct is x else backend.xp.broadcast_to(whole, x.shape)


def _sort(backend: Backend, a: Array, b: Array) -> Outcome:
    xp, a = backend.xp, _whole(backend, a)
    if 0 in a.shape or 0 in b.shape:
        return (a, b), None
    order = order_for_pencil(xp, a, b)
    if backend.can_read(a) and xp.all(order[..., 1:] > order[..., :-1]):
        return (a, b), None
    whole = xp.broadcast_arrays(a, _whole(backend, b))
    places = xp.astype(xp.argsort(order, axis=-1), xp.int32)
    return (*(permuted(xp, x, order) for x in whole), places), None


def _take_rows(backend: Backend, x: Array, places: Array) -> Outcome:
    xp = backend.xp
    return (taken_rows(xp, x, xp.astype(places, xp.int64)),), None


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
