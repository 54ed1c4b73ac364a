"""The operations for which NumPy or torch has a function that already keeps our contract.

Their steps would take several times as long in Python as that function does in a small call.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..core.arrays import PRODUCT_ELEMENTS
from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.fallback.sums import LONGEST_RUNNING_SUM
from ..core.operation import Composite, Operation
from ..core.ops.einsum import EINSUM, contraction
from ..core.ops.matmul import MATMUL
from ..core.ops.multi_dot import MULTI_DOT, cheapest_splits, ordered_product
from ..core.ops.products import CROSS, OUTER, TENSORDOT, VECDOT, as_product
from ..core.ops.structure import DIAGONAL, TRACE
from ..core.types import Array, Layout, Options, Outcome, Route, Runner, Shape, dense_strides
from . import tuning
from .long_products import numpy_product

Function = Callable[..., Array]


def library_route(
    backend: Backend, operation: Operation, layouts: Sequence[Layout], options: Options
) -> Route | None:
    function = library_function(backend.name, operation, layouts, options)
    if function is None:
        return None
    adopt, scope = backend.adopt, backend.scope
    finish = adopt if operation.returns_view else backend.finish

    def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
        with scope("cpu"):
            return (finish(function(*map(adopt, arrays))),), None

    reason = "the library's own function is the quickest way"
    return Route(f"{backend.name}:{operation.name}", reason, True, lambda: run)


def library_function(
    library: str, operation: Operation, layouts: Sequence[Layout], options: tuple[Any, ...]
) -> Function | None:
    """Return None if its sums could drift, it would copy a broadcast array, or we are quicker.

    The function looks the library's up in each call, since `accelerate` may have replaced that.
    """
    for x in layouts:
        is_plain = x.dtype in ITEM_BYTES and not x.autocast and x.shape and 0 not in x.shape
        repeats = any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True))
        if repeats or not is_plain:
            return None
    module, shapes, is_torch = sys.modules[library], [x.shape for x in layouts], library == "torch"
    first = shapes[0]
    if operation is MATMUL:
        is_stacked = min(map(len, shapes)) > 1 and shapes[1][-1] > 1
        suits = is_torch and is_stacked and first[-1] <= tuning.LONGEST_BLAS_SUM
        return operator.matmul if suits else None
    if operation is VECDOT:
        (axis,) = options
        if not is_torch:
            is_adjacent = all(x.strides[axis] == 1 for x in layouts)
            adds_well = first[axis] <= LONGEST_RUNNING_SUM * (16 if is_adjacent else 1)
            return (lambda a, b: module.vecdot(a, b, axis=axis)) if adds_well else None
        products = math.prod(operation.shapes(shapes, options).batch) * first[axis]
        adds_well = max(map(len, shapes)) > 1 or first[axis] <= tuning.LONGEST_BLAS_SUM
        fits = products <= max(PRODUCT_ELEMENTS, math.prod(first))
        return (lambda a, b: module.linalg.vecdot(a, b, dim=axis)) if adds_well and fits else None
    if operation is CROSS and is_torch and len(first) == len(shapes[1]):
        return lambda a, b: module.linalg.cross(a, b, dim=options[0])
    if operation is OUTER:
        return lambda a, b: (module if is_torch else module.multiply).outer(a, b)
    if operation in (DIAGONAL, TRACE) and -first[-2] < options[0] < first[-1]:
        diagonal = operator.methodcaller("diagonal", options[0], -2, -1)
        if operation is DIAGONAL:
            return diagonal
        adds_well = is_torch or min(first[-2:]) <= LONGEST_RUNNING_SUM
        return (lambda x: diagonal(x).sum(-1)) if adds_well and options[1] is None else None
    if operation is TENSORDOT:
        return _tensordot(module, shapes, *options)
    if operation is MULTI_DOT and all(len(x) > 1 and x[:-2] == first[:-2] for x in shapes):
        adds_well = max(max(x[-2:]) for x in shapes) <= tuning.LONGEST_BLAS_SUM
        if adds_well and not kernels_are_quicker(MULTI_DOT, shapes, options):
            operands = [*map(operator.itemgetter, range(len(shapes)))]
            product = ordered_product(_multiplied, operands, cheapest_splits(shapes))
            return lambda *arrays: product(arrays)
    if operation is EINSUM and not is_torch and len(shapes) == 2:
        plan = contraction(options[0], tuple(shapes))
        products = math.prod(plan.sizes.values())
        adds_well = products <= LONGEST_RUNNING_SUM * math.prod(plan.shapes[-1])
        if adds_well and products <= tuning.MOST_PRODUCTS_IN_EINSUM:
            return lambda a, b: module.einsum(options[0], a, b)
    return None


def _multiplied(left: Function, right: Function) -> Function:
    return lambda arrays: left(arrays) @ right(arrays)


def _tensordot(module: Any, shapes: Sequence[Shape], axes: Any) -> Function | None:
    """NumPy's own works out the product's shapes in each call."""
    (left, right), ((m, k), (_, n)), result = as_product(shapes, axes)
    is_torch = module.__name__ == "torch"
    permute = module.permute if is_torch else module.ndarray.transpose

    def product(a: Array, b: Array) -> Array:
        rows, columns = permute(a, left).reshape(m, k), permute(b, right).reshape(k, n)
        return numpy_product(rows, columns).reshape(result)

    if k > tuning.LONGEST_BLAS_SUM and (is_torch or m == n == 1):
        return None
    return (lambda a, b: module.tensordot(a, b, axes)) if is_torch else product


def long_tensordot(backend: Backend, layouts: Sequence[Layout], axes: Any) -> Route | None:
    """The extension reads only pointers, so operands that lie as its matrices do need no views."""
    orders, matrices, result = as_product([x.shape for x in layouts], axes)
    if matrices[0][1] <= tuning.LONGEST_BLAS_SUM or backend.is_lazy:
        return None
    for x, order in zip(layouts, orders, strict=True):
        if x.strides != dense_strides(x.shape) or order != tuple(sorted(order)):
            return None
    pairs = zip(layouts, matrices, strict=True)
    flat = [x._replace(shape=shape, strides=dense_strides(shape)) for x, shape in pairs]
    route = backend.planner.select(MATMUL, MATMUL.shapes(matrices, ()), flat, ())
    if not isinstance(route, Route) or route.name != "lapack:matmul":
        return None

    def prepare() -> Runner:
        multiply = route.prepare()

        def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
            return (backend.finish(multiply(arrays, False)[0][0].reshape(result)),), None

        return run

    return route._replace(prepare=prepare)


def kernels_are_quicker(composite: Composite, shapes: Sequence[Shape], options: Options) -> bool:
    """They are for many tiny problems, over which a library's inner loops are too short."""
    ranks, _ = composite.one_problem(shapes, options) or ((), ())
    cores = [x[len(x) - rank :] for x, rank in zip(shapes, ranks, strict=False)]
    is_tiny = 0 < max((n for core in cores for n in core), default=0) <= tuning.LONGEST_TINY_SIDE
    return is_tiny and max(map(math.prod, shapes)) >= tuning.LEAST_ENTRIES_OF_TINY_PROBLEMS
