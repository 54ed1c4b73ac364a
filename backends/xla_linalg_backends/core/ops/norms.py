"""Vector and matrix norms."""

import math
from collections.abc import Sequence
from typing import Any

from ..arrays import is_complex, power_of_two_below
from ..backend import Backend
from ..fallback.sums import LONGEST_RUNNING_SUM
from ..operation import Composite
from ..shapes import MATRIX, Problem, normalized_axes
from ..types import Array, Axes, Outcome, Shape
from .entry_norms import EntryNorms
from .spectral import SVDVALS

SPECTRAL_ORDERS = ("nuc", 2, -2)
MATRIX_ORDERS = ("fro", 1, -1, math.inf, -math.inf, *SPECTRAL_ORDERS)


def _entry_norms(backend: Backend) -> EntryNorms:
    def exactly_below(magnitude: Array) -> Array:
        return power_of_two_below(backend.xp, magnitude)

    return EntryNorms(
        backend.xp,
        backend.sum,
        exactly_below,
        backend.detach,
        backend.records or backend.is_differentiated,
    )


def _norm_of_entries(backend: Backend, x: Array, axes: Axes, order: float) -> Array:
    xp = backend.xp
    if order != 2 or not axes or not backend.can_read(x) or 0 in x.shape:
        return _entry_norms(backend).vector_norm(x, axes, order)
    # Where looking is free, scale only the vectors that need it.
    if math.prod(x.shape[axis] for axis in axes) <= LONGEST_RUNNING_SUM:
        norm = xp.linalg.vector_norm(x, axis=axes, keepdims=True)
    else:
        squares = x.real * x.real + x.imag * x.imag if is_complex(xp, x) else x * x
        norm = xp.sqrt(backend.sum(squares, axes))
    limits = xp.finfo(norm.dtype)
    least = math.sqrt(limits.smallest_normal) / limits.eps
    if not least < norm.min() <= norm.max() < math.inf:
        doubtful = xp.squeeze(~(norm > least) | (norm == math.inf), axis=axes)
        last = tuple(range(-len(axes), 0))
        vectors = xp.moveaxis(x, axes, last)[doubtful]
        xp.moveaxis(norm, axes, last)[doubtful] = _entry_norms(backend).vector_norm(
            vectors, last, 2
        )
    return norm


def _vector_norm(
    backend: Backend, x: Array, axes: Axes | None, keepdims: bool, order: float
) -> Outcome:
    axes = tuple(range(x.ndim)) if axes is None else normalized_axes(axes, x.shape)
    norm = _norm_of_entries(backend, x, axes, order)
    return (norm if keepdims or not axes else backend.xp.squeeze(norm, axis=axes),), None


def _vector_norm_shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    normalized_axes(options[0] or (), shapes[0])
    return Problem((), {})


def _entrywise_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    if isinstance(order, str):
        norm = _norm_of_entries(backend, x, (x.ndim - 2, x.ndim - 1), 2)
    else:
        norm = _entry_norms(backend).matrix_norm(x, order)
    return (norm if keepdims else norm[..., 0, 0],), None


def _nuclear_norm(backend: Backend, x: Array) -> Outcome:
    (values,), codes = backend.run(SVDVALS, x)
    return (backend.sum(values, (-1,))[..., 0],), codes


NUCLEAR_NORM = Composite("nuclear_norm", MATRIX, _nuclear_norm)


def _spectral_norm(backend: Backend, x: Array, keepdims: bool, order: float | str) -> Outcome:
    if isinstance(order, str):
        (norm,), codes = backend.run(NUCLEAR_NORM, x)
        return (norm[..., None, None] if keepdims else norm,), codes
    (values,), codes = backend.run(SVDVALS, x)
    if values.shape[-1] == 0:
        norm = _norm_of_entries(backend, values, (-1,), order)
    else:
        norm = values[..., :1] if order > 0 else values[..., -1:]
    return (norm[..., None] if keepdims else norm[..., 0],), codes


VECTOR_NORM = Composite("vector_norm", _vector_norm_shapes, _vector_norm, can_fail=False)
ENTRYWISE_NORM = Composite("matrix_norm", MATRIX, _entrywise_norm, can_fail=False)
SPECTRAL_NORM = Composite("matrix_norm", MATRIX, _spectral_norm)
