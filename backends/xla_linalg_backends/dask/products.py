"""Products, transposes and diagonals, which work on matrices of any size as they are split."""

from collections.abc import Sequence
from functools import partial

from ..core.errors import blamed_on
from ..core.ops.einsum import labelled
from ..core.ops.matmul import MATMUL
from ..core.ops.multi_dot import chain_product
from ..core.ops.products import contracted_axes
from ..core.types import Array, Axes
from .chunks import chunks_of, rechunked, require_known
from .grid import Labels, aligned, batch_labels, own_labels
from .request import Request, checked, widened
from .tasks import only_output


def matmul(request: Request, a: Array, b: Array) -> Array:
    rows, columns = ("m",) * (a.ndim > 1), ("n",) * (b.ndim > 1)
    labels = [(*batch_labels(a.ndim - 2), *rows, "k"), (*batch_labels(b.ndim - 2), "k", *columns)]
    return _summed(request, labels, batch_labels(len(request.problem.batch)) + rows + columns)


def multi_dot(request: Request, *arrays: Array) -> Array:
    """Each product is summed over its blocks before the next begins."""

    def multiply(a: Array, b: Array) -> Array:
        step = checked(MATMUL, (a, b), ())
        return matmul(step, *step.operands)

    return chain_product(multiply, arrays)


def tensordot(request: Request, a: Array, b: Array, axes: int | tuple[Axes, Axes]) -> Array:
    left, right = own_labels("left", a.ndim), list(own_labels("right", b.ndim))
    ranks_only = [(1,) * a.ndim, (1,) * b.ndim]  # The sizes are checked, and may be unknown.
    for i, j in zip(*contracted_axes(ranks_only, axes), strict=True):
        right[j] = left[i]
    free = tuple(label for label in (*left, *right) if (label in left) != (label in right))
    return _summed(request, [left, tuple(right)], free)


def einsum(request: Request, *arguments: Array) -> Array:
    *operands, subscripts = arguments
    terms, result = labelled(subscripts, [x.ndim for x in operands])
    *labels, kept = (
        tuple(f"batch {x}" for x in term) for term in (*terms, result)
    )  # All broadcast.
    return _summed(request, labels, kept)


def vecdot(request: Request, a: Array, b: Array, axis: int) -> Array:
    labels = [_vectors_along(axis, x.ndim) for x in (a, b)]
    return _summed(request, labels, batch_labels(len(request.problem.batch)))


def cross(request: Request, a: Array, b: Array, axis: int) -> Array:
    def whole(x: Array) -> Array:
        return rechunked(x, [(3,) if i == axis % x.ndim else c for i, c in enumerate(chunks_of(x))])

    labels = [_vectors_along(axis, x.ndim) for x in (a, b)]
    return _summed(request._replace(operands=[whole(a), whole(b)]), labels, max(labels, key=len))


def outer(request: Request, a: Array, b: Array) -> Array:
    return _summed(request, [("m",), ("n",)], ("m", "n"))


def transpose(request: Request, x: Array) -> Array:
    batch = batch_labels(x.ndim - 2)
    return _summed(request, [(*batch, "m", "n")], (*batch, "n", "m"))


def diagonal(request: Request, x: Array, offset: int) -> Array:
    batch = batch_labels(x.ndim - 2)
    return _summed(_on_main_diagonal(request, x, offset), [(*batch, "n", "n")], (*batch, "n"))


def trace(request: Request, x: Array, offset: int, dtype: object) -> Array:
    batch = batch_labels(x.ndim - 2)
    return _summed(_on_main_diagonal(request, x, offset), [(*batch, "n", "n")], batch)


def _on_main_diagonal(request: Request, x: Array, offset: int) -> Request:
    """Cut out the square whose main diagonal is the one at this offset."""
    with blamed_on(request.operation.name):
        require_known(x, 2)
    x = x[..., max(0, -offset) :, max(0, offset) :]
    n = min(x.shape[-2:])
    return request._replace(operands=[x[..., :n, :n]], options=(0, *request.options[1:]))


def _vectors_along(axis: int, rank: int) -> Labels:
    batch, axis = batch_labels(rank - 1), axis % rank
    return (*batch[:axis], "k", *batch[axis:])


def _summed(request: Request, labels: Sequence[Labels], result: Labels) -> Array:
    """Run the operation on each set of blocks, and add up over the labels that `result` lacks."""
    grid = aligned(request, labels)
    split = tuple(
        label for label, sizes in grid.chunks.items() if label not in result and len(sizes) > 1
    )
    dtype = _dtype(request)
    if not split:
        return grid.map(only_output, result, request.meta(len(result), dtype))
    wide = [widened(x) for x in grid.operands]
    meta = request.meta(len(result + split), _dtype(request._replace(operands=wide)))
    task = partial(only_output, new_axes=len(split))
    terms = grid._replace(operands=wide).map(task, result, meta, split)
    return terms.sum(axis=tuple(range(len(result), terms.ndim)), dtype=terms.dtype).astype(dtype)


def _dtype(request: Request) -> str:
    return request.traced([x.shape for x in request.operands])[0].dtype
