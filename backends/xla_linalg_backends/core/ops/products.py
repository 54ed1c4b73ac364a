"""Products and powers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..arrays import device_of, identity_like
from ..backend import Backend
from ..dtypes import ITEM_BYTES, Domain
from ..fallback.sums import blocked_vecdot
from ..operation import Composite, Stacked
from ..shapes import SQUARE, Problem, broadcast, listed, normalized_axes
from ..types import Array, Axes, Outcome, Shape
from .lu.inverse import INV
from .matmul import MATMUL, exact_product


def _power(backend: Backend, x: Array, n: int) -> Outcome:
    xp = backend.xp
    if n in (0, 1):  # `where` makes a new array, and keeps a gradient's path to x.
        return (xp.where(xp.full((), n == 1, device=device_of(x)), x, identity_like(xp, x)),), None
    codes = None
    if n < 0:
        (x,), codes = backend.run(INV, x)
    result = x
    for bit in f"{abs(n):b}"[1:]:
        result = exact_product(backend, result, result)
        if bit == "1":
            result = exact_product(backend, result, x)
    return (result,), codes


POWER = Composite("matrix_power", SQUARE, _power, Domain.EXACT, can_fail=False)
NEGATIVE_POWER = replace(POWER, domain=Domain.FLOATING, can_fail=True, bad_pivot=INV.bad_pivot)


def contracted_axes(shapes: Sequence[Shape], axes: int | tuple[Axes, Axes]) -> tuple[Axes, Axes]:
    first, second = shapes
    if isinstance(axes, int):
        if not 0 <= axes <= min(len(first), len(second)):
            raise ValueError(f"cannot contract {axes} axes of shapes {listed(shapes)}.")
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = normalized_axes(axes[0], first), normalized_axes(axes[1], second)
    extents = [tuple(first[axis] for axis in left), tuple(second[axis] for axis in right)]
    if extents[0] != extents[1]:
        raise ValueError(
            f"needs contracted axes of equal sizes, but got {listed(extents)} "
            f"in shapes {listed(shapes)}."
        )
    return left, right


def _free_axes(shape: Shape, contracted: Axes) -> Axes:
    return tuple(axis for axis in range(len(shape)) if axis not in contracted)


class AsProduct(NamedTuple):
    """The matrix product that a tensordot is."""

    orders: tuple[Axes, Axes]  # of each operand's axes
    matrices: tuple[Shape, Shape]
    result: Shape


def as_product(shapes: Sequence[Shape], axes: int | tuple[Axes, Axes]) -> AsProduct:
    (a, b), (left, right) = shapes, contracted_axes(shapes, axes)
    rows, columns = _free_axes(a, left), _free_axes(b, right)
    down, across = [a[axis] for axis in rows], [b[axis] for axis in columns]
    k = math.prod(a[axis] for axis in left)
    matrices = (math.prod(down), k), (k, math.prod(across))
    return AsProduct((rows + left, right + columns), matrices, (*down, *across))


def _tensordot(backend: Backend, a: Array, b: Array, axes: int | tuple[Axes, Axes]) -> Outcome:
    xp, (orders, matrices, result) = backend.xp, as_product((a.shape, b.shape), axes)
    permuted = map(xp.permute_dims, (a, b), orders)
    (product,), _ = backend.run(MATMUL, *map(xp.reshape, permuted, matrices))
    return (xp.reshape(product, result),), None


def _stacked_tensors(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """The leading axes of the first operand are a batch, which shares the second."""
    left, right = contracted_axes(shapes, options[0])
    count = min(left, default=1)
    if not 0 < count <= len(shapes[0]):
        return None
    axes = tuple(axis - count for axis in left), right
    return (len(shapes[0]) - count, len(shapes[1])), (axes,)


def _summed_tensors(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """The first axes are contracted with each other."""
    pairs = [*zip(*contracted_axes(shapes, options[0]), strict=True)]
    if (0, 0) not in pairs:
        return None
    axes = tuple(tuple(pair[side] - 1 for pair in pairs if pair != (0, 0)) for side in (0, 1))
    return (len(shapes[0]) - 1, len(shapes[1]) - 1), (axes,)


def _tensordot_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    return MATMUL.shapes(as_product(shapes, options[0]).matrices, ())._replace(core_ranks=())


TENSORDOT = Composite(
    "tensordot",
    _tensordot_shapes,
    _tensordot,
    Domain.PRODUCT,
    can_fail=False,
    stacking=_stacked_tensors,
    summing=_summed_tensors,
)


def _vector_pair(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    (axis,) = options
    if axis >= 0 and len(shapes[0]) != len(shapes[1]):
        raise ValueError(
            f"axis {axis} is ambiguous for shapes {listed(shapes)}. Count it from the end."
        )
    own = [normalized_axes([axis], shape)[0] for shape in shapes]
    lengths = [shape[i] for shape, i in zip(shapes, own, strict=True)]
    if lengths[0] != lengths[1]:
        raise ValueError(f"needs equal lengths along axis {axis}, but got shapes {listed(shapes)}.")
    others = [shape[:i] + shape[i + 1 :] for shape, i in zip(shapes, own, strict=True)]
    return Problem(broadcast(others, shapes), {"k": lengths[0]})


def _stacked_vectors(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """A problem is a pair of vectors, or of matrices whose columns they are."""
    rank = -options[0] if options[0] < 0 else len(shapes[0]) - options[0]
    has_columns = rank == 2 and max(map(len, shapes)) > 2
    return ((rank, rank), (-rank,)) if rank == 1 or has_columns else None


def _vecdot(backend: Backend, a: Array, b: Array, axis: int) -> Outcome:
    xp = backend.xp
    if axis != -1:
        a, b = xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1)
    # Integers are exact, and half precision is added up in single.
    block = backend.longest_vecdot(a, b) if backend.dtype_name(a.dtype) in ITEM_BYTES else math.inf
    return (blocked_vecdot(xp, backend.routines.vecdot, a, b, block),), None


VECDOT = Composite(
    "vecdot", _vector_pair, _vecdot, Domain.PRODUCT, can_fail=False, stacking=_stacked_vectors
)


def _cross_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    problem = _vector_pair(shapes, options)
    if problem.sizes["k"] != 3:
        raise ValueError(
            f"needs length 3 along axis {options[0]}, but got shapes {listed(shapes)}."
        )
    return problem


def _cross(backend: Backend, a: Array, b: Array, axis: int) -> Outcome:
    xp = backend.xp
    a, b = xp.moveaxis(a, axis, -1), xp.moveaxis(b, axis, -1)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return (xp.stack(parts, axis=axis),), None


CROSS = Composite(
    "cross", _cross_shapes, _cross, Domain.PRODUCT, can_fail=False, stacking=_stacked_vectors
)


def _outer_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    if any(len(shape) != 1 for shape in shapes):
        raise ValueError(f"needs two 1-D arrays, but got shapes {listed(shapes)}.")
    return Problem((), {})


def _outer(backend: Backend, a: Array, b: Array) -> Outcome:
    return (a[:, None] * b[None, :],), None


OUTER = Composite(
    "outer",
    _outer_shapes,
    _outer,
    Domain.PRODUCT,
    can_fail=False,
    stacking=lambda shapes, _: ((1, 1), ()),
)
