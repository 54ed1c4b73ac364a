"""Norms. Those that need no singular values are norms of the blocks' norms, at any size."""

import math
from functools import partial

import dask.array as da

from ..core.ops.norms.norms import SPECTRAL_ORDERS, VECTOR_NORM, Order, matrix_axes
from ..core.shapes import MATRIX, normalized_axes
from ..core.types import Array, Axes
from . import stacked
from .request import Request, layout, widened
from .tasks import Job, only_output


def vector_norm(
    request: Request, x: Array, axes: Axes | None, keepdims: bool, order: float
) -> Array:
    axes = tuple(range(x.ndim)) if axes is None else normalized_axes(axes, x.shape)
    return _reduced(request, widened(x), axes, keepdims, order).astype(_dtype(request, x))


def entrywise_norm(request: Request, x: Array, keepdims: bool, order: float | str) -> Array:
    rows, columns = x.ndim - 2, x.ndim - 1
    if isinstance(order, str):
        return vector_norm(request, x, (rows, columns), keepdims, 2.0)
    sums = _reduced(request, widened(x), (columns if math.isinf(order) else rows,), True, 1.0)
    extreme = _reduced(request, sums, (rows, columns), keepdims, math.copysign(math.inf, order))
    return extreme.astype(_dtype(request, x))


def norm(request: Request, x: Array, axes: Axes | None, keepdims: bool, order: Order) -> Array:
    pair = matrix_axes(x.shape, axes, order)
    if not pair:
        return vector_norm(request, x, axes, keepdims, 2.0 if order is None else float(order))
    x = da.moveaxis(x, pair, (-2, -1))
    if order in SPECTRAL_ORDERS:
        problem = MATRIX([layout(request.backend, x, x.shape).shape], ())
        options = ((-2, -1), keepdims, order)
        (y,) = stacked.outputs(request._replace(operands=[x], options=options, problem=problem))
    else:
        y = entrywise_norm(request, x, keepdims, order or "fro")
    return da.moveaxis(y, (-2, -1), pair) if keepdims else y


def _dtype(request: Request, x: Array) -> object:
    alone = request._replace(operation=VECTOR_NORM, operands=[x], options=(None, False, 2.0))
    return alone.traced([()])[0].dtype


def _reduced(request: Request, x: Array, axes: Axes, keepdims: bool, order: float) -> Array:
    dtype = _dtype(request, x)
    return da.reduction(
        x,
        partial(_block_norm, order=order),
        partial(_block_norm, order=order or 1.0),  # Order 0 counts, and counts add up.
        axis=axes,
        keepdims=keepdims,
        dtype=dtype,
        name=request.operation.name,
        meta=request.meta(x.ndim if keepdims else x.ndim - len(axes), dtype),
    )


def _block_norm(
    block: Array, axis: Axes, keepdims: bool, order: float, computing_meta: bool = False
) -> Array:
    if computing_meta:  # Dask asks for a sample of the result, and must not start a GPU's kernel.
        return block
    return only_output(block, job=Job(VECTOR_NORM.key, (tuple(axis), keepdims, order)))
