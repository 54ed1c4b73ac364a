"""Vector and matrix norms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...backend import Backend
from ...derivative import Derivative, Derivatives, Point
from ...dtypes import real_of
from ...operation import Composite, Output, Stacked
from ...shapes import MATRIX, Problem, normalized_axes
from ...types import Array, Axes, Options, Outcome, Shape
from ..algebra import Algebra
from ..polar import POLAR_FACTOR, POLAR_FACTOR_WITH_FACTORS
from ..spectral.svd import SVDVALS
from .entrywise import entrywise_norm

SPECTRAL_ORDERS = ("nuc", 2, -2)
MATRIX_ORDERS = ("fro", 1, -1, math.inf, -math.inf, *SPECTRAL_ORDERS)
Order = float | str | None


def _vector_norm(
    backend: Backend, x: Array, axes: Axes | None, keepdims: bool, order: float
) -> Outcome:
    axes = tuple(range(x.ndim)) if axes is None else normalized_axes(axes, x.shape)
    norm = entrywise_norm(backend, x, axes, order)
    if keepdims or not axes:
        return (norm,), None
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    return (backend.xp.reshape(norm, tuple(kept)),), None


def _vector_norm_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    normalized_axes(options[0] or (), shapes[0])
    return Problem((), {})


def _stacking(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Stacked | None:
    """A problem is a vector or a matrix."""
    (shape,), (axes, *others) = shapes, options
    axes = range(len(shape)) if axes is None else normalized_axes(axes, shape)
    axes = tuple(axis - len(shape) for axis in axes)
    rank = -min(axes, default=0)
    return ((rank,), (axes, *others)) if rank in (1, 2) else None


VECTOR_NORM = Composite(
    "vector_norm", _vector_norm_shapes, _vector_norm, can_fail=False, stacking=_stacking
)


def _entrywise_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    if isinstance(order, str):
        norm = entrywise_norm(backend, x, (x.ndim - 2, x.ndim - 1), 2)
    else:
        summed, compared = (-1, -2) if math.isinf(order) else (-2, -1)
        sums = entrywise_norm(backend, x, (summed,), 1)
        norm = entrywise_norm(backend, sums, (compared,), math.copysign(math.inf, order))
    return (norm if keepdims else norm[..., 0, 0],), None


def _nuclear_with_gradient(backend: Backend, x: Array) -> Outcome:
    """Return the nuclear norm and its gradient, the polar factor, which is smooth at ties."""
    (unitary, _, values), codes = backend.run(POLAR_FACTOR_WITH_FACTORS, x, options=(False,))
    return (backend.sum(values, (-1,))[..., 0], unitary), codes


def _nuclear_gradient(on: Algebra, at: Point) -> Array:
    return on.run(POLAR_FACTOR, at.operands[0], options=(False,))[0]


def _nuclear_jvp(on: Algebra, at: Point, da: Array) -> Derivatives:
    xp = on.xp
    return (xp.real(xp.sum(xp.conj(_nuclear_gradient(on, at)) * da, axis=(-2, -1))),)


def _nuclear_vjp(on: Algebra, at: Point, gnorm: Array) -> Derivatives:
    # The factor that was saved has no derivative of its own.
    higher = on.expects_a_derivative(at.operands[0])
    unitary = _nuclear_gradient(on, at) if higher else at.results[1]
    return (unitary * gnorm[..., None, None],)


_NUCLEAR_NORM = Composite(
    "nuclear_norm",
    MATRIX,
    _nuclear_with_gradient,
    outputs=(Output("", real_of), Output("mn")),
    derivative=Derivative(_nuclear_jvp, _nuclear_vjp, saves_operands=(0,), residuals=1),
)


def _spectral_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    if order == "nuc" and backend.records and Algebra(backend).expects_a_derivative(x):
        (norm, _), codes = backend.run(_NUCLEAR_NORM, x)
        return (norm[..., None, None] if keepdims else norm,), codes
    (values,), codes = backend.run(SVDVALS, x)
    if isinstance(order, str):
        norm = backend.sum(values, (-1,))
    elif values.shape[-1] == 0:
        norm = entrywise_norm(backend, values, (-1,), order)
    else:
        norm = values[..., :1] if order > 0 else values[..., -1:]
    return (norm[..., None] if keepdims else norm[..., 0],), codes


ENTRYWISE_NORM = Composite("matrix_norm", MATRIX, _entrywise_norm, can_fail=False)
SPECTRAL_NORM = Composite("matrix_norm", MATRIX, _spectral_norm)


def matrix_norm_for(order: object) -> Composite:
    return SPECTRAL_NORM if order in SPECTRAL_ORDERS else ENTRYWISE_NORM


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


def _shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    (shape,), (axes, _, order) = shapes, options
    if not (pair := matrix_axes(shape, axes, order)):
        return Problem((), {})
    batch = [size for axis, size in enumerate(shape) if axis not in pair]
    return MATRIX([(*batch, *(shape[axis] for axis in pair))], ())._replace(core_ranks=())


def _norm(backend: Backend, x: Array, axes: Axes | None, keepdims: bool, order: Order) -> Outcome:
    xp, pair = backend.xp, matrix_axes(tuple(x.shape), axes, order)
    if not pair:
        return VECTOR_NORM.portable(backend, x, axes, keepdims, 2.0 if order is None else order)
    x = xp.moveaxis(x, pair, (-2, -1))
    (norm,), codes = matrix_norm_for(order).portable(backend, x, keepdims, order or "fro")
    return (xp.moveaxis(norm, (-2, -1), pair) if keepdims else norm,), codes


# NumPy's `norm`, which is a vector or a matrix norm by the number of its axes.
NORM = Composite("norm", _shapes, _norm, can_fail=False, stacking=_stacking)
# For the orders that, over two axes, take the singular values.
FALLIBLE_NORM = replace(NORM, can_fail=True)


def entrywise_reduction(
    composite: Composite, shape: Shape, options: Options
) -> tuple[Axes, bool, float] | None:
    """Return the axes, `keepdims` and order of a call that is a vector norm of entries."""
    if composite not in (VECTOR_NORM, ENTRYWISE_NORM, NORM, FALLIBLE_NORM):
        return None
    given: tuple[Any, ...] = ((-2, -1), *options) if composite is ENTRYWISE_NORM else options
    axes, keepdims, order = given
    of_matrices = composite is not VECTOR_NORM and matrix_axes(shape, axes, order)
    if of_matrices and order not in (None, "fro"):
        return None
    axes = tuple(range(len(shape))) if axes is None else normalized_axes(axes, shape)
    return axes, keepdims, 2.0 if order in (None, "fro") else order


def euclidean_reduction(
    composite: Composite, shape: Shape, options: Options
) -> tuple[Axes, bool] | None:
    """Return the axes and `keepdims` of a call that is the 2-norm of entries."""
    found = entrywise_reduction(composite, shape, options)
    return found[:2] if found and found[2] == 2 else None
