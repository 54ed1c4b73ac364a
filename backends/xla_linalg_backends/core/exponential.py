"""The matrix exponential: Taylor's polynomial of A / 2^s, squared s times.

Each matrix has its own s. kernels/exponential.hpp explains the choice, and has the same constants.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .arrays import at_least, identity_like, largest_part
from .backend import Backend
from .chunking import in_chunks
from .errors import not_finite
from .matmul import EXACT_MATMUL, exact_product
from .operation import Composed, Output, Part, Primitive
from .shapes import SQUARE, Cores
from .types import Array, Options, Outcome, Shape

Product = Callable[[Array, Array], Array]

_DEGREE = {32: 12, 64: 18}  # by the bits of a real number
_MOST_SPARED = {32: 20, 64: 280}

# On a GPU so many squarings are whole products, of which each matrix keeps those that it needs.
# Any further ones fall to a kernel that gives a matrix only one block.
_SQUARINGS_BY_PRODUCTS = 12


def scaled_exponential(
    xp: Any, product: Product, frobenius: Callable[[Array], Array], x: Array, identity: Array
) -> tuple[Array, Array]:
    """Return exp(x / 2^s) and s, from the standard's functions. NaN or inf makes both all NaN."""
    limits = xp.finfo(x.dtype)
    largest = xp.max(largest_part(xp, x), axis=(-2, -1))
    # The quarter keeps 2^-first in the normal range.
    first = xp.floor(xp.log2(at_least(xp, largest * 0.25, 1.0)))
    x = x * (2.0**-first)[..., None, None]
    square = product(x, x)
    cube = product(square, x)
    growth = xp.maximum(frobenius(square) ** (1 / 2), frobenius(cube) ** (1 / 3))
    more = xp.ceil(xp.log2(at_least(xp, growth, 2.0 ** -_MOST_SPARED[limits.bits])))
    squarings = at_least(xp, first + more, 0.0)
    rescale = (2.0 ** (first - squarings))[..., None, None]
    # One array at a time, which bounds the scratch memory.
    x = x * rescale
    square = square * rescale**2
    cube = cube * rescale**3
    degree = _DEGREE[limits.bits]
    total = cube * (1 / math.factorial(degree))
    for k in reversed(range(degree)):
        total = total + (identity, x, square)[k % 3] * (1 / math.factorial(k))
        if k and k % 3 == 0:
            total = product(total, cube)
    return total, squarings


def _square_repeatedly(backend: Backend, x: Array, counts: Array) -> Outcome:
    """This reads the counts, and so waits for a GPU."""
    xp, counts = backend.xp, counts[..., 0]
    common, most = max(0, int(xp.min(counts))), int(xp.max(counts))
    for _ in range(common):
        x = exact_product(backend, x, x)
    if not common:
        x = xp.asarray(x, copy=True)
    for step in range(common, most):
        unfinished = counts > step
        chosen = x[unfinished]
        x[unfinished] = exact_product(backend, chosen, chosen)
    return (x,), None


# Its second operand holds one count for each matrix.
SQUARINGS = Primitive(
    "squarings",
    Cores(("nn", "t")),
    _square_repeatedly,
    can_fail=False,
    promoted_operands=1,
    unpromoted="pivots",
    routine="squarings",
    outputs=(Output("nn"),),
)


def _of_chunk(backend: Backend, x: Array) -> Outcome:
    xp, product = backend.xp, partial(exact_product, backend)
    y, squarings = scaled_exponential(xp, product, backend.frobenius, x, identity_like(xp, x))
    failed = xp.isnan(squarings)
    counts = xp.astype(xp.where(failed, 0, squarings), xp.int32)[..., None]
    if not backend.can_read(x):
        for step in range(_SQUARINGS_BY_PRODUCTS):
            y = xp.where(counts[..., None] > step, product(y, y), y)
        counts = counts - _SQUARINGS_BY_PRODUCTS
    outputs, _ = backend.run(SQUARINGS, y, counts)
    return outputs, xp.astype(failed, xp.int32) * not_finite(x.shape[-1])


def _matrix_exp(backend: Backend, x: Array) -> Outcome:
    return in_chunks(backend, "matrix_exp", partial(_of_chunk, backend), x)


def _parts(shapes: Sequence[Shape], options: Options) -> list[Part]:
    (shape,) = shapes
    return [Part(EXACT_MATMUL, [shape, shape]), Part(SQUARINGS, [shape, (*shape[:-2], 1)])]


MATRIX_EXP = Primitive(
    "matrix_exp",
    SQUARE,
    _matrix_exp,
    routine="matrix_exp",
    outputs=(Output("nn"),),
    composed=Composed(_matrix_exp, _parts),
)
