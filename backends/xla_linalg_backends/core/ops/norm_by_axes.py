"""NumPy's `norm`, which is a vector or a matrix norm by the number of its axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..backend import Backend
from ..operation import Composite
from ..shapes import MATRIX, Problem, normalized_axes
from ..types import Array, Axes, Outcome, Shape
from .norms import ENTRYWISE_NORM, MATRIX_ORDERS, SPECTRAL_NORM, SPECTRAL_ORDERS, VECTOR_NORM

Order = float | str | None


def matrix_axes(shape: Shape, axes: Axes | None, order: Order) -> Axes:
    """Return the axes of the rows and the columns, or none if it is a vector norm."""
    if axes is None and order is None:
        return ()
    axes = tuple(range(len(shape))) if axes is None else normalized_axes(axes, shape)
    if len(axes) not in (1, 2):
        raise ValueError(f"needs one or two axes, but got {axes} of shape {shape}. Choose `axis`.")
    if len(axes) == 1 and isinstance(order, str):
        raise ValueError(f"ord {order!r} needs two axes, but got {axes} of shape {shape}.")
    if len(axes) == 2 and order is not None and order not in MATRIX_ORDERS:
        raise ValueError(f"ord must be one of {MATRIX_ORDERS} for two axes, but got {order!r}.")
    return axes if len(axes) == 2 else ()


def _matrices(shapes: Sequence[Shape], options: tuple[Any, ...]) -> list[Shape]:
    """Return the operand's shape with its matrix axes last, or nothing for a vector norm."""
    (shape,), (axes, _, order) = shapes, options
    pair = matrix_axes(shape, axes, order)
    batch = [size for axis, size in enumerate(shape) if axis not in pair]
    return [(*batch, *(shape[axis] for axis in pair))] if pair else []


def _shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    matrices = _matrices(shapes, options)
    return MATRIX(matrices, ())._replace(core_ranks=()) if matrices else Problem((), {})


def _norm(backend: Backend, x: Array, axes: Axes | None, keepdims: bool, order: Order) -> Outcome:
    xp, pair = backend.xp, matrix_axes(tuple(x.shape), axes, order)
    if not pair:
        return VECTOR_NORM.portable(backend, x, axes, keepdims, 2.0 if order is None else order)
    kind = SPECTRAL_NORM if order in SPECTRAL_ORDERS else ENTRYWISE_NORM
    (norm,), codes = kind.portable(
        backend, xp.moveaxis(x, pair, (-2, -1)), keepdims, order or "fro"
    )
    return (xp.moveaxis(norm, (-2, -1), pair) if keepdims else norm,), codes


NORM = Composite("norm", _shapes, _norm, can_fail=False)
# For the orders that, over two axes, take the singular values.
FALLIBLE_NORM = replace(NORM, can_fail=True)
