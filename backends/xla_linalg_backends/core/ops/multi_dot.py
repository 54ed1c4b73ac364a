"""The product of a chain of matrices, in the order that takes the fewest multiplications."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Backend
from ..dtypes import Domain
from ..operation import Composite
from ..shapes import Problem, broadcast, listed
from ..types import Array, Outcome, Shape
from .matmul import MATMUL

Splits = dict[tuple[int, int], int]


def _as_matrices(shapes: Sequence[Shape]) -> list[Shape]:
    first, *inner, last = map(tuple, shapes)
    return [
        (1, *first) if len(first) == 1 else first,
        *inner,
        (*last, 1) if len(last) == 1 else last,
    ]


def _shapes(shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
    matrices = _as_matrices(shapes)
    if any(len(shape) < 2 for shape in matrices):
        raise ValueError(
            f"needs matrices, or vectors at the two ends, but got shapes {listed(shapes)}."
        )
    for position in range(1, len(shapes)):
        if matrices[position - 1][-1] != matrices[position][-2]:
            raise ValueError(
                f"array {position - 1} needs as many columns as array {position} has rows, "
                f"but got shapes {listed(shapes)}."
            )
    batch = broadcast([shape[:-2] for shape in matrices], shapes)
    return Problem(batch, {}, core_ranks=tuple(min(2, len(shape)) for shape in shapes))


def cheapest_splits(shapes: Sequence[Shape]) -> Splits:
    """Return, for each part `[start:end]` of the chain, where its last product divides it."""
    matrices, count = _as_matrices(shapes), len(shapes)
    costs, splits = {(k, k + 1): 0 for k in range(count)}, {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            end = start + length
            batch = broadcast([shape[:-2] for shape in matrices[start:end]], shapes)
            entries = math.prod(batch) * matrices[start][-2] * matrices[end - 1][-1]
            costs[start, end], splits[start, end] = min(
                (costs[start, k] + costs[k, end] + entries * matrices[k][-2], k)
                for k in range(start + 1, end)
            )
    return splits


def ordered_product(
    multiply: Callable[[Array, Array], Array], matrices: Sequence[Array], splits: Splits
) -> Array:
    def product(start: int, end: int) -> Array:
        if end == start + 1:
            return matrices[start]
        split = splits[start, end]
        return multiply(product(start, split), product(split, end))

    return product(0, len(matrices))


def chain_product(multiply: Callable[[Array, Array], Array], arrays: Sequence[Array]) -> Array:
    first, *inner, last = arrays
    matrices = [
        first[None, :] if first.ndim == 1 else first,
        *inner,
        last[:, None] if last.ndim == 1 else last,
    ]
    y = ordered_product(multiply, matrices, cheapest_splits([x.shape for x in arrays]))
    y = y[..., 0, :] if first.ndim == 1 else y
    return y[..., 0] if last.ndim == 1 else y


def _multi_dot(backend: Backend, *arrays: Array) -> Outcome:
    return (chain_product(lambda a, b: backend.run(MATMUL, a, b)[0][0], arrays),), None


MULTI_DOT = Composite(
    "multi_dot", _shapes, _multi_dot, Domain.PRODUCT, can_fail=False, promoted_operands=sys.maxsize
)
