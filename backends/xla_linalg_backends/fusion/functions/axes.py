"""Reads the arguments that name axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...core import shapes
from ...core.types import Array, Axes, Shape

if TYPE_CHECKING:
    pass


def integers(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given if isinstance(given, Sequence) else (given,)))


def normalized(axis: Any, shape: Shape) -> Axes:
    if axis is None:
        return tuple(range(len(shape)))
    return shapes.normalized_axes(integers(axis), shape)


def only_axis(axis: int | None, x: Array) -> int:
    if axis is None and x.ndim != 1:
        raise ValueError(f"needs an axis for an array of shape {x.shape}.")
    return normalized(axis or 0, x.shape)[0]


def without_axes(shape: Shape, axes: Axes) -> Shape:
    return tuple(n for i, n in enumerate(shape) if i not in axes)


def along(x: Array, axis: int, item: Any) -> Array:
    return x[(*[slice(None)] * normalized(axis, x.shape)[0], item, ...)]
