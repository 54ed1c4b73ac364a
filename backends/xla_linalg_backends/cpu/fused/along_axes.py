"""Reductions, scans, sorts and indexing. Each works along the last axis."""

import math

import numpy as np

from ...core.dtypes import ITEM_BYTES
from ...fusion.graph import COMBINED_BY
from .contractions import total
from .elementwise import apply, astype, where
from .steps import Steps, Value, chosen, joined, moved_as


def reduced(steps: Steps, name: str, x: Value) -> Value:
    if name == "sum" and x.dtype in ITEM_BYTES:
        return total(steps, x)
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


def sorted_order(steps: Steps, x: Value, descending: bool) -> Value:
    """Count the entries that come before each. The places are real numbers, as `taken` has them."""
    places, kind = np.arange(x.shape[-1]), moved_as(x.dtype)
    own, other = x.at(..., None), x.at(..., None, slice(None))
    is_ahead = apply(steps, "precedes", *((own, other) if descending else (other, own)))
    is_not_behind = apply(steps, "logical_not", is_ahead.swapped())
    is_before = chosen(places < places[:, None], is_not_behind, is_ahead)
    zero, numbers = steps.constant(0, kind), steps.constant(places, kind)
    ranks = total(steps, where(steps, is_before, steps.constant(1, kind), zero))
    has_rank = apply(steps, "equal", ranks.at(..., None, slice(None)), numbers.at(..., None))
    return total(steps, where(steps, has_rank, numbers, zero))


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
