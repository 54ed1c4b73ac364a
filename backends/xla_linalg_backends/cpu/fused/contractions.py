"""Sums of products, divided into the blocks of native/fused/contractions.hpp."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.dtypes import real_of
from .steps import Labels, Step, Steps, Value, joined, parts_of

_LONGEST_RUNNING_SUM = 32
_ALL = slice(None)


class Factor(NamedTuple):
    """Its last axis runs through the terms."""

    value: Value
    is_negated: bool = False
    is_conjugated: bool = False

    def terms(self, kept: slice) -> "Factor":
        return self._replace(value=self.value.at(..., kept))

    def in_pieces(self, count: int) -> "Factor":
        """Divide the first terms among the entries of a new axis."""
        shape = *self.value.shape[:-1], -1, _LONGEST_RUNNING_SUM
        return self._replace(value=self.value.at(..., slice(count)).reshaped(shape))


def total(steps: Steps, x: Value) -> Value:
    """Sum real or complex numbers along the last axis."""
    parts = x.parts.swapped()
    ones = steps.constant(1, parts.dtype).broadcast(parts.shape[-1:])
    return Value(contract(steps, Factor(ones), Factor(parts)).labels[..., 0], x.dtype)


def contract(steps: Steps, a: Factor, b: Factor, start: Value | None = None) -> Value:
    """Return the sum of the products, plus `start`. The factors broadcast."""
    *leading, count = np.broadcast_shapes(a.value.shape, b.value.shape)
    shape, dtype = tuple(leading), a.value.dtype
    if count > _LONGEST_RUNNING_SUM:
        a, b = (x._replace(value=x.value.broadcast((*x.value.shape[:-1], count))) for x in (a, b))
        end = count - count % _LONGEST_RUNNING_SUM
        sums = [contract(steps, a.in_pieces(end), b.in_pieces(end))]
        if end < count:
            start = contract(steps, a.terms(slice(end, None)), b.terms(slice(end, None)), start)
        sums += [] if start is None else [start.broadcast(shape).at(..., None)]
        return total(steps, joined(sums, -1))

    a, b = (x._replace(value=x.value.broadcast((*shape, count))) for x in (a, b))
    start = (steps.constant(0, dtype) if start is None else start).broadcast(shape)
    y = steps.new(shape, dtype)
    steps.write_later(y.labels, partial(_needed_blocks, y, start, a, b))
    return y


def _needed_blocks(
    y: Value, start: Value, a: Factor, b: Factor, is_live: NDArray[np.bool_]
) -> list[Step]:
    """Rows and columns that no result needs would leave the blocks part empty."""
    values, is_needed = [y, start, a.value, b.value], np.asarray(is_live[y.labels].any(-1))
    for axis in () if is_needed.all() else range(is_needed.ndim):
        kept = is_needed.any(tuple(k for k in range(is_needed.ndim) if k != axis))
        values = [Value(x.labels.compress(kept, axis), x.dtype) for x in values]
    y, start, left, right = values
    return [*_blocks(*_as_matrices(y, start, a._replace(value=left), b._replace(value=right)))]


def _as_matrices(
    y: Value, start: Value, a: Factor, b: Factor
) -> tuple[Value, Value, Factor, Factor]:
    """Return a stack of results and their starts, the terms of the rows, and of the columns."""

    def repeats(x: Factor, axis: int) -> bool:
        labels = x.value.labels
        return not labels.strides[axis] or bool((labels == labels.take([0], axis)).all())

    rank, long = len(y.shape), [axis for axis, extent in enumerate(y.shape) if extent > 1]
    across = [axis for axis in long if repeats(a, axis)]
    down = [axis for axis in long if axis not in across and repeats(b, axis)]
    m, n = (math.prod(y.shape[axis] for axis in axes) for axes in (down, across))
    # Blocks are wide. Real ones have two rows if they can, and complex ones two columns.
    if n == 1 or (m > 1 and (m % 2 > n % 2 if parts_of(y.dtype) == 1 else n % 2 > m % 2)):
        a, b, m, n, down, across = b, a, n, m, across, down
    order = [axis for axis in range(rank) if axis not in down + across] + down + across
    y, start = (x.permuted(order).reshaped((-1, m, n)) for x in (y, start))
    left, right = (x.value.permuted([*order, rank]).reshaped((*y.shape, -1)) for x in (a, b))
    return y, start, a._replace(value=left.at(_ALL, _ALL, 0)), b._replace(value=right.at(_ALL, 0))


def _regions(m: int, n: int, is_complex: bool) -> Iterator[tuple[slice, int, slice, int]]:
    """Yield some rows and the height of their blocks, and some columns and the width."""
    pairs, triples = (0 if is_complex else m - m % 2), n - (0, 4, 2)[n % 3]
    yield slice(pairs), 2, slice(triples), 3
    yield slice(pairs), 2, slice(triples, n), 2
    widest = 2 if is_complex else 3 if n % 4 and not n % 3 else 4
    yield slice(pairs, m), 1, slice(n - n % widest), widest
    yield slice(pairs, m), 1, slice(n - n % widest, n), n % widest


def _blocks(y: Value, start: Value, a: Factor, b: Factor) -> Iterator[Step]:
    (stack, *shape), count, parts = y.shape, a.value.shape[-1], parts_of(y.dtype)
    name = "contract_complex" if parts == 2 else "contract"
    signs = (a.is_negated != b.is_negated, a.is_conjugated, b.is_conjugated)
    for rows, height, columns, width in _regions(shape[0], shape[1], parts == 2):
        _, m, n = y.at(_ALL, rows, columns).shape
        if not m * n:
            continue
        # The blocks that follow one another share the longer side's factors, which stay cached.
        grid, order = (stack, m // height, n // width), (0, 2, 1) if m < n else (0, 1, 2)
        writes, starts = (
            x.labels[:, rows, columns].reshape(stack, -1, height, grid[2], width * parts)
            for x in (y, start)
        )
        terms: Labels = np.empty((*grid, count, height + width, parts), np.int32)
        left = a.value.labels[:, rows].reshape(stack, -1, 1, height, count, parts)
        right = b.value.labels[:, columns].reshape(stack, 1, -1, width, count, parts)
        terms[..., :height, :], terms[..., height:, :] = left.swapaxes(3, 4), right.swapaxes(3, 4)
        writes, starts, terms = (
            x.reshape(*grid, -1).transpose(*order, 3).reshape(math.prod(grid), -1)
            for x in (writes.swapaxes(2, 3), starts.swapaxes(2, 3), terms)
        )
        reads, arguments = np.concatenate([starts, terms], 1), tuple(1 - 2 * x for x in signs)
        block = f"{name}_{height}x{width}"
        yield Step(block, real_of(y.dtype), writes, reads, arguments, overwrites=(0,))
