"""The matrix product."""

from dataclasses import replace

from ..arrays import adjoint, without_repeats
from ..backend import Backend
from ..dtypes import ITEM_BYTES, Domain
from ..fallback.sums import blocked_vecdot
from ..operation import Output, Primitive
from ..shapes import Cores
from ..types import Array, Outcome

_LONG_DOT = 8192


def _product(backend: Backend, a: Array, b: Array) -> Array:
    """On the CPU, a library's product of one row and one column may be a plain running sum."""
    xp, routines = backend.xp, backend.routines
    is_long_dot = a.shape[-1] > _LONG_DOT and a.shape[-2] == 1 == b.shape[-1]
    if not is_long_dot or not backend.can_read(a) or routines.lowers_precision(a):
        return routines.matmul(a, b)
    if backend.dtype_name(a.dtype) not in ITEM_BYTES:
        return routines.matmul(a, b)
    row, column = adjoint(xp, a).mT, b.mT  # vecdot conjugates it again.
    block = backend.longest_vecdot(row, column)
    return blocked_vecdot(xp, routines.vecdot, row, column, block)[..., None]


def _matmul(backend: Backend, a: Array, b: Array) -> Outcome:
    if 0 not in backend.strides(a) + backend.strides(b):
        return (_product(backend, a, b),), None
    xp = backend.xp
    product = _product(backend, *(without_repeats(backend, x, core_rank=2) for x in (a, b)))
    batch = xp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if tuple(product.shape[:-2]) != tuple(batch):
        product = xp.broadcast_to(product, (*batch, *product.shape[-2:]))
    return (product,), None


MATMUL = Primitive(
    "matmul",
    Cores(("mk", "kn"), optional="mn"),
    _matmul,
    Domain.PRODUCT,
    can_fail=False,
    routine="matmul",
    outputs=(Output("mn"),),
)

# For composites, which keep their precision whatever the user's switches say.
EXACT_MATMUL = replace(MATMUL, domain=Domain.EXACT)


def exact_product(backend: Backend, a: Array, b: Array) -> Array:
    return backend.run(EXACT_MATMUL, a, b)[0][0]
