"""The matrix product."""

from dataclasses import replace

from .arrays import without_repeats
from .backend import Backend
from .dtypes import Domain
from .operation import Output, Primitive
from .shapes import Cores
from .types import Array, Outcome


def _matmul(backend: Backend, a: Array, b: Array) -> Outcome:
    if 0 not in backend.strides(a) + backend.strides(b):
        return (backend.routines.matmul(a, b),), None
    xp = backend.xp
    product = backend.routines.matmul(*(without_repeats(backend, x, core_rank=2) for x in (a, b)))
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
