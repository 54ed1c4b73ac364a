"""Solves with one triangle of a matrix, by sums of products that leave out the known zeros."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from ...core.errors import not_finite
from .contractions import Factor, contract
from .elementwise import apply, where
from .steps import Steps, Value, parts_of

_ALL = slice(None)
_PANEL_ROWS, _LEAST_ORDER_IN_PANELS = 4, 12
# These start from the same row, and fill the blocks of the sums.
_COMPLEX_COLUMNS, _REAL_COLUMNS, _COLUMNS_OF_A_PANEL = 2, 4, 6


def with_cholesky_factor(
    steps: Steps, codes: Value, is_upper: bool, factor: Value, b: Value | None = None
) -> list[Value]:
    """Return what `solve` does, or without `b` what `inv` does. The codes are the factor's own.

    Its diagonal holds square roots, so their reciprocals are finite.
    """
    n, zero = factor.shape[-1], steps.constant(0, codes.dtype)
    inverses = apply(steps, "reciprocal", factor.at(..., range(n), range(n)).part(0))

    def divide(x: Value, i: int) -> Value:
        parts = apply(steps, "multiply", x.parts, inverses.at(..., i, None, None))
        return Value(parts.labels[..., 0], x.dtype)

    b = steps.constant(np.eye(n), factor.dtype) if b is None else b
    x = substituted(steps, Factor(factor), b, not is_upper, divide)
    failed = apply(steps, "not_equal", codes, zero)
    nan = steps.constant(np.nan * (1 + 1j) if parts_of(x.dtype) == 2 else np.nan, x.dtype)
    return [
        where(steps, failed.at(..., None, None), nan, x),
        where(steps, failed, steps.constant(not_finite(n), codes.dtype), zero),
    ]


def substituted(
    steps: Steps,
    matrix: Factor,
    b: Value,
    is_forward: bool,
    divide: Callable[[Value, int], Value] | None = None,
) -> Value:
    """Solve with the lower triangle, or else the upper. The diagonal is 1, or `divide(x, row)`'s.

    The last row is always divided, so that a divisor's NaN reaches each column.
    """
    n, nrhs = b.shape[-2:]
    shape = (*np.broadcast_shapes(matrix.value.shape[:-2], b.shape[:-2]), n, nrhs)
    order = [*range(n)][:: 1 if is_forward else -1]
    is_zero = b.labels == steps.constant(0, b.dtype).labels
    is_zero = is_zero.reshape(-1, n, nrhs, parts_of(b.dtype)).all((0, 3))[order[:-1]]
    zeros = np.logical_and.accumulate(is_zero).sum(0)  # that each column starts with
    columns = np.argsort(zeros, kind="stable")
    x, starts = b.broadcast(shape).swapped().at(..., columns, _ALL), zeros[columns].tolist()

    # Several rows at once share the loads of the unknowns, and hide the latency of their sums.
    height, width = 1, _COMPLEX_COLUMNS if parts_of(b.dtype) == 2 else _REAL_COLUMNS
    if n >= _LEAST_ORDER_IN_PANELS and parts_of(b.dtype) == 1:
        height, width = _PANEL_ROWS, _COLUMNS_OF_A_PANEL

    def subtract_known(rows: list[int], first: int, end: int) -> None:
        active = range(sum(start < end for start in starts))
        for start, group in groupby(active, lambda j: max(first, starts[j - j % width])):
            own, known = [*group], order[start:end]
            kept = slice(own[0], own[-1] + 1)
            if known:
                entries = matrix.value.at(..., None, rows, _ALL).at(..., known)
                solved = x.at(..., kept, None, _ALL).at(..., known)
                factors = Factor(entries, True, matrix.is_conjugated), Factor(solved)
                x.labels[..., kept, rows, :] = contract(
                    steps, *factors, x.at(..., kept, rows)
                ).labels

    for place, i in enumerate(order):
        first = place - place % height
        if place == first:
            subtract_known(order[first : first + height], 0, first)
        subtract_known([i], first, place)
        if divide and (count := sum(start <= place for start in starts)):
            x.labels[..., :count, i, :] = divide(x.at(..., slice(count), i), i).labels
    return x.at(..., np.argsort(columns), _ALL).swapped()
