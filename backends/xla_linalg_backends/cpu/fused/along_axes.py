"""Reductions, scans, sorts and indexing. Each works along the last axis."""

import math
from collections.abc import Iterator

import numpy as np

from ...core.dtypes import ITEM_BYTES
from ...fusion.graph import COMBINED_BY
from .contractions import total
from .elementwise import apply, astype, where
from .steps import Steps, Value, held_as, joined, moved_as

# The rows that native/fused/permutation.hpp exchanges. If most of them move, `take` is the quicker:
# by a fifth at 8, and by up to a half at 16.
_EXCHANGED = range(5, 9)


def reduced(steps: Steps, name: str, x: Value) -> Value:
    if name == "sum" and x.dtype in ITEM_BYTES:
        return total(steps, x)
    if name == "any":  # of booleans or of numbers
        y = steps.new(x.shape[:-1], "bool")
        distinct = Value(np.unique(x.rows(y.labels.size), axis=1), x.dtype)
        steps.write("any", moved_as(x.dtype), y.labels.size, [y], [distinct])
        return y
    if name.startswith("arg"):
        return _place_of(steps, name.removeprefix("arg"), x)
    while half := x.shape[-1] // 2:
        first, second = x.at(..., slice(0, 2 * half, 2)), x.at(..., slice(1, 2 * half, 2))
        pairs = apply(steps, COMBINED_BY[name], first, second)
        x = joined([pairs, x.at(..., slice(2 * half, None))], -1)
    return x.at(..., 0)


def _place_of(steps: Steps, name: str, x: Value) -> Value:
    count = x.shape[-1]
    is_it = apply(steps, "equal", x, reduced(steps, name, x).at(..., None))
    is_it = apply(steps, "logical_or", is_it, apply(steps, "isnan", x))
    places = steps.constant(np.arange(count + 1), "float32")
    places = where(steps, is_it, places.at(slice(count)), places.at(count))
    return astype(steps, reduced(steps, "min", places), "int64")


def scanned(steps: Steps, name: str, x: Value) -> Value:
    totals = [x.at(..., slice(1))]
    for k in range(1, x.shape[-1]):
        totals.append(apply(steps, COMBINED_BY[name], totals[-1], x.at(..., slice(k, k + 1))))
    return joined(totals, -1)


def in_order(steps: Steps, x: Value, descending: bool) -> tuple[Value, Value]:
    """Sort stably. Return the entries, and the places that they had as real numbers."""
    keys, count = astype(steps, x, "int64") if x.dtype == "bool" else x, x.shape[-1]
    # A descending sort is an ascending one between two reversals.
    direction = slice(None, None, -1 if descending else 1)
    places = steps.constant(np.arange(count), moved_as(keys.dtype)).broadcast(x.shape)
    state = [Value(y.labels.copy(), y.dtype) for y in (keys.at(..., direction), places)]
    for pairs in _network(count):
        operands = [y.at(..., pairs) for y in state]
        results, rows = (
            [steps.new(y.shape, y.dtype) for y in operands],
            operands[0].labels.size // 2,
        )
        steps.write("exchange", held_as(keys.dtype), rows, results, operands, overwrites=(0,))
        for y, result in zip(state, results, strict=True):
            y.labels[..., pairs, :] = result.labels
    keys, places = (y.at(..., direction) for y in state)
    if descending:
        places = apply(steps, "subtract", steps.constant(count - 1, places.dtype), places)
    return astype(steps, keys, x.dtype), places


def _network(count: int) -> Iterator[list[tuple[int, int]]]:
    """Yield the pairs of each layer of Batcher's merge exchange (Knuth, TAOCP, 5.2.2 M)."""
    powers = [1 << k for k in reversed(range((count - 1).bit_length()))]
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            if pairs := [(i, i + distance) for i in range(count - distance) if i & p == bit]:
                yield pairs


def as_places(steps: Steps, indices: Value, x: Value) -> Value:
    """Turn integers into what `taken` needs for them to index an array, and check them."""
    # As a number without a sign, a negative index is beyond the end too.
    indices, last = astype(steps, indices, "uint64"), steps.constant(x.shape[-1] - 1, "uint64")
    is_outside = apply(steps, "less", last, indices)
    steps.write("refuse_if_marked", "bool", is_outside.labels.size, [], [is_outside])
    indices = Value(apply(steps, "minimum", indices, last).labels, "int64")
    return astype(steps, indices, moved_as(x.dtype))


def taken(steps: Steps, x: Value, places: Value) -> Value:
    """The other axes broadcast. The places are in range, and of a real dtype as wide as x's."""
    shape, count = np.broadcast_shapes((*x.shape[:-1], 1), places.shape), x.shape[-1]
    rank, y = len(shape), steps.new(shape, x.dtype)
    places = places.reshaped((1,) * (rank - len(places.shape)) + places.shape)
    # The results that have one place share a row.
    order = sorted(range(rank), key=lambda axis: places.shape[axis] == 1)
    rows = math.prod(places.shape)
    candidates = x.at(..., None, slice(None)).broadcast((*shape, count)).permuted([rank, *order])
    candidates = Value(candidates.labels.reshape(count, rows, -1).swapaxes(0, 1), x.dtype)
    results, operands = [y.permuted(order)], [places, candidates]
    steps.write("take", places.dtype, rows, results, operands, arguments=(y.labels.size // rows,))
    return y


def permuted_rows(steps: Steps, x: Value, origins: Value) -> Value:
    """Reorder each matrix. The origins of its rows are as the places of `taken`."""
    if (n := x.shape[-2]) not in _EXCHANGED:
        return taken(steps, x.swapped(), origins.at(..., None, slice(None))).swapped()
    batch = np.broadcast_shapes(x.shape[:-2], origins.shape[:-1])
    operands = origins.broadcast((*batch, n)), x.broadcast((*batch, *x.shape[-2:]))
    y, rows = steps.new(operands[1].shape, x.dtype), math.prod(batch)
    shape = n, y.labels.size // (rows * n)
    steps.write("permute", origins.dtype, rows, [y], operands, arguments=shape, overwrites=(n,))
    return y
