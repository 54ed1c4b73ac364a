"""Vector and matrix norms."""

import math
from collections.abc import Sequence
from typing import Any

from ..arrays import is_complex, power_of_two_below
from ..backend import Backend
from ..operation import Composite, Part
from ..shapes import MATRIX, Problem, normalized_axes
from ..spectral import SVDVALS
from ..types import Array, Axes, Outcome, Shape

SPECTRAL_ORDERS = ("nuc", 2, -2)
MATRIX_ORDERS = ("fro", 1, -1, math.inf, -math.inf, *SPECTRAL_ORDERS)

# torch's own norm adds up in order, so its error grows with the length. `sum` adds in pairs.
_LONGEST_RUNNING_SUM = 256


def _norm(backend: Backend, magnitudes: Array, axes: Axes, order: float) -> Array:
    """Reduce non-negative numbers over at least one axis, and keep the axes."""
    xp = backend.xp
    if order == 0:
        return xp.sum(xp.sign(magnitudes), axis=axes, keepdims=True)
    if order == 1 or any(magnitudes.shape[axis] == 0 for axis in axes):
        total = xp.sum(magnitudes, axis=axes, keepdims=True)
        return total if order > 0 else total + math.inf
    dominant = (xp.max if order > 0 else xp.min)(magnitudes, axis=axes, keepdims=True)
    if math.isinf(order):
        return dominant
    # Scale so that no power overflows. A power of two is exact, but would not tame a high order.
    dominant = backend.detach(dominant)
    if order == 2:
        scale = power_of_two_below(xp, dominant)
    else:
        scale = xp.where(xp.isfinite(dominant) & (dominant > 0), dominant, 1)
    ratios = magnitudes / scale
    if backend.records:  # The library's norm has the subgradient 0 at zero.
        return scale * xp.linalg.vector_norm(ratios, axis=axes, keepdims=True, ord=order)
    # torch refuses an exponent beyond the dtype's range, whose edge gives the same powers.
    edge = float(xp.finfo(ratios.dtype).max)
    power, root = (max(-edge, min(edge, exponent)) for exponent in (order, 1 / order))
    return scale * xp.sum(ratios**power, axis=axes, keepdims=True) ** root


def _norm_of_entries(backend: Backend, x: Array, axes: Axes, order: float) -> Array:
    xp = backend.xp
    if order != 2 or not backend.can_read(x) or 0 in x.shape:
        return _norm(backend, xp.abs(x), axes, order)
    # Where looking is free, scale only the vectors that need it.
    if math.prod(x.shape[axis] for axis in axes) <= _LONGEST_RUNNING_SUM:
        norm = xp.linalg.vector_norm(x, axis=axes, keepdims=True)
    else:
        squares = x.real * x.real + x.imag * x.imag if is_complex(xp, x) else x * x
        norm = xp.sqrt(xp.sum(squares, axis=axes, keepdims=True))
    limits = xp.finfo(norm.dtype)
    least = math.sqrt(limits.smallest_normal) / limits.eps
    if not least < norm.min() <= norm.max() < math.inf:
        doubtful = xp.squeeze(~(norm > least) | (norm == math.inf), axis=axes)
        last = tuple(range(-len(axes), 0))
        vectors = xp.moveaxis(x, axes, last)[doubtful]
        xp.moveaxis(norm, axes, last)[doubtful] = _norm(backend, xp.abs(vectors), last, 2)
    return norm


def _vector_norm(
    backend: Backend, x: Array, axes: Axes | None, keepdims: bool, order: float
) -> Outcome:
    xp = backend.xp
    axes = tuple(range(x.ndim)) if axes is None else normalized_axes(axes, x.shape)
    if not axes:  # Each entry is a vector.
        return (_norm(backend, xp.abs(x[..., None]), (-1,), order)[..., 0],), None
    norm = _norm_of_entries(backend, x, axes, order)
    return (norm if keepdims else xp.squeeze(norm, axis=axes),), None


def _vector_norm_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    normalized_axes(options[0] or (), shapes[0])
    return Problem((), {})


def _entrywise_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    if isinstance(order, str):
        norm = _norm_of_entries(backend, x, (x.ndim - 2, x.ndim - 1), 2)
    else:
        summed, compared = (-1, -2) if math.isinf(order) else (-2, -1)
        sums = _norm(backend, backend.xp.abs(x), (summed,), 1)
        norm = _norm(backend, sums, (compared,), math.copysign(math.inf, order))
    return (norm if keepdims else norm[..., 0, 0],), None


def _spectral_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    (values,), codes = backend.run(SVDVALS, x)
    if isinstance(order, str) or values.shape[-1] == 0:
        norm = _norm(backend, values, (-1,), 1 if isinstance(order, str) else order)
    else:
        norm = values[..., :1] if order > 0 else values[..., -1:]
    return (norm[..., None] if keepdims else norm[..., 0],), codes


VECTOR_NORM = Composite("vector_norm", _vector_norm_shapes, _vector_norm, can_fail=False)
ENTRYWISE_NORM = Composite("matrix_norm", MATRIX, _entrywise_norm, can_fail=False)
SPECTRAL_NORM = Composite(
    "matrix_norm", MATRIX, _spectral_norm, parts=lambda shapes, options: [Part(SVDVALS, shapes)]
)
