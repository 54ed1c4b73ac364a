"""Sums of products, divided into the blocks of native/fused/contractions.hpp."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.dtypes import real_of
from .steps import Labels, Step, Steps, Value, joined, parts_of

_LONGEST_RUNNING_SUM = 32


class Factor(NamedTuple):
    """Its last axis runs through the terms."""

    value: Value
    is_negated: bool = False
    is_conjugated: bool = False

    def terms(self, kept: slice) -> "Factor":
        return self._replace(value=self.value.at(..., kept))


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
        pieces = [slice(k, k + _LONGEST_RUNNING_SUM) for k in range(0, count, _LONGEST_RUNNING_SUM)]
        sums = [contract(steps, a.terms(kept), b.terms(kept)) for kept in pieces]
        sums += [] if start is None else [start.broadcast(shape)]
        return total(steps, joined([x.at(..., None) for x in sums], -1))

    left, right = (x.value.broadcast((*shape, count)).labels for x in (a, b))
    start = (steps.constant(0, dtype) if start is None else start).broadcast(shape)
    y, sign = steps.new(shape, dtype), -1 if a.is_negated != b.is_negated else 1
    if parts_of(dtype) == 1:
        tables = y.labels[..., 0], start.labels[..., 0], left[..., 0], right[..., 0]
        steps.steps += _blocks(dtype, sign, *_as_matrices(*tables))
    else:
        factors = Value(np.concatenate([left, right], -1), dtype)
        signs = sign, *(-1 if x.is_conjugated else 1 for x in (a, b))
        rows = math.prod(shape)
        steps.write(
            "contract_complex", real_of(dtype), rows, [y], [start, factors], arguments=signs
        )
    return y


def _as_matrices(y: Labels, start: Labels, a: Labels, b: Labels) -> tuple[Labels, ...]:
    """Return a stack of results and their starts, the terms of the rows, and of the columns."""

    def repeats(x: Labels, axis: int) -> bool:
        return not x.strides[axis] or bool((x == x.take([0], axis)).all())

    long = [axis for axis, extent in enumerate(y.shape) if extent > 1]
    across = [axis for axis in long if repeats(a, axis)]
    down = [axis for axis in long if axis not in across and repeats(b, axis)]
    m, n = (math.prod(y.shape[axis] for axis in axes) for axes in (down, across))
    if n == 1 or (m > 1 and m % 2 > n % 2):  # Blocks are wide, and most have two rows.
        a, b, m, n, down, across = b, a, n, m, across, down
    order = [axis for axis in range(y.ndim) if axis not in down + across] + down + across
    a, b = (x.transpose(*order, y.ndim).reshape(-1, m, n, x.shape[-1]) for x in (a, b))
    return *(x.transpose(order).reshape(-1, m, n) for x in (y, start)), a[:, :, 0], b[:, 0]


def _regions(m: int, n: int) -> Iterator[tuple[slice, int, slice, int]]:
    """Yield some rows and the height of their blocks, and some columns and the width."""
    pairs, triples, fours = m - m % 2, n - (0, 4, 2)[n % 3], n - n % 4
    if pairs:
        yield slice(pairs), 2, slice(triples), 3
        yield slice(pairs), 2, slice(triples, n), 2
    yield slice(pairs, m), 1, slice(fours), 4
    yield slice(pairs, m), 1, slice(fours, n), n % 4


def _blocks(dtype: str, sign: int, *matrices: Labels) -> Iterator[Step]:
    y, start, a, b = matrices
    stack, count = len(y), a.shape[-1]
    for rows, height, columns, width in _regions(*y.shape[1:]):
        _, m, n = y[:, rows, columns].shape
        if not m * n:
            continue
        grid = stack, m // height, n // width
        writes, starts = (
            x[:, rows, columns]
            .reshape(stack, -1, height, grid[2], width)
            .swapaxes(2, 3)
            .reshape(-1, height * width)
            for x in (y, start)
        )
        terms = np.empty((*grid, count, height + width), np.int32)
        terms[..., :height] = a[:, rows].reshape(stack, -1, 1, height, count).swapaxes(3, 4)
        terms[..., height:] = b[:, columns].reshape(stack, 1, -1, width, count).swapaxes(3, 4)
        reads = np.concatenate([starts, terms.reshape(len(writes), -1)], 1)
        yield Step(f"contract_{height}x{width}", dtype, writes, reads, (sign,))
