"""The routines of kernels/in_memory/ldl.hpp in the standard's functions, a column at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ..arrays import adjoint, device_of, mirrored, taxicab
from ..backend import Backend
from ..errors import bad_exchange, not_finite
from ..types import Array, Outcome
from .pivots import first_marked
from .screening import screened

_ALPHA = (1 + 17**0.5) / 8


def _exchanged(xp: Any, x: Array, first: Array, second: Array) -> Array:
    """Exchange two rows, whose indices have the shape (..., 1, 1)."""
    rows = xp.arange(x.shape[-2], device=device_of(x))[:, None]
    order = xp.where(rows == first, second, xp.where(rows == second, first, rows))
    return xp.take_along_axis(x, order, axis=-2)


def _divided(xp: Any, block: tuple[Array, ...], x: Array, y: Array) -> tuple[Array, Array, Array]:
    """Solve with a block of D, and mark a singular one. Unless it is a pair, y has no effect."""
    first, below, last, is_pair = block
    size = xp.where(is_pair, taxicab(xp, below), xp.real(first))
    is_singular, size = size == 0, xp.where(size == 0, 1, size)
    first, last = (xp.where(is_pair, xp.real(d) / size, 1) for d in (first, last))
    below, y = xp.where(is_pair, below / size, 0), xp.where(is_pair, y, 0)
    determinant = first * last - xp.real(below * xp.conj(below))
    is_singular, determinant = (
        is_singular | (determinant == 0),
        xp.where(determinant == 0, 1, determinant),
    )
    top, bottom = last * x - xp.conj(below) * y, first * y - below * x
    return top / determinant / size, bottom / determinant / size, is_singular


def _pivot(xp: Any, a: Array, wanted: Array) -> tuple[Array, Array]:
    """Return the row that moves to the pivot's last row, and whether the pivot is 2x2."""
    rows = xp.arange(a.shape[-1], device=device_of(a))[:, None]
    head, column = xp.abs(xp.real(a[..., :1, :1])), xp.where(rows > 0, taxicab(xp, a[..., :1]), 0)
    in_column, row = (
        xp.max(column, axis=-2, keepdims=True),
        xp.argmax(column, axis=-2, keepdims=True),
    )
    other = xp.take_along_axis(a, row, axis=-2).mT
    in_row = xp.max(xp.where(rows != row, taxicab(xp, other), 0), axis=-2, keepdims=True)
    bound = _ALPHA * in_column * (in_column / xp.where(in_row == 0, 1, in_row))
    wanted = wanted & (head < _ALPHA * in_column) & ((head == 0) | (head < bound))
    is_small = xp.abs(xp.real(xp.take_along_axis(other, row, axis=-2))) < _ALPHA * in_row
    return xp.where(wanted, row, 0), wanted & is_small


def by_columns(xp: Any, x: Array) -> Sequence[Array]:
    a, n, columns, pivots = mirrored(xp, x), x.shape[-1], [], list[Array]()
    pending = xp.zeros_like(a[..., :1])  # the second column of multipliers of a 2x2 pivot
    is_second = pending[..., :1, :] != 0
    for k in range(n):
        row, is_pair = _pivot(xp, a, ~is_second)
        pivot = xp.where(is_pair, -(row + k + 1), row + k + 1)
        pivots.append(xp.where(is_second, pivots[-1], pivot) if k else pivot)
        for _ in range(2):
            a = _exchanged(xp, a, xp.astype(is_pair, row.dtype), row).mT
        head, column, beside = a[..., :1, :1], a[..., 1:, :1], min(1, n - k - 1)
        following = a[..., beside : beside + 1]
        block = (
            head,
            a[..., beside : beside + 1, :1],
            following[..., beside : beside + 1, :],
            is_pair,
        )
        own, later, _ = _divided(xp, block, xp.conj(column), xp.conj(following[..., 1:, :]))
        in_block = is_pair & (xp.arange(n - k - 1, device=device_of(x))[:, None] == 0)
        own = xp.where(is_second, pending[..., 1:, :], xp.where(in_block, 0, own))
        stored = xp.astype(xp.real(head), x.dtype), xp.where(in_block, column, xp.conj(own))
        columns.append(xp.concat([xp.zeros_like(x[..., :k, :1]), *stored], axis=-2))
        a, pending, is_second = a[..., 1:, 1:] - column * own.mT, later, is_pair
    exchanges = xp.astype(xp.concat(pivots, axis=-1)[..., 0, :], xp.int32)
    return xp.concat(columns, axis=-1), exchanges


def factor(backend: Backend, x: Array) -> Outcome:
    return screened(backend, lambda clean: (backend.factors.ldl_factor(clean), None), x, "lower")


class Steps(NamedTuple):
    """What the pivots say of each step, as columns. One that is not valid exchanges nothing."""

    is_valid: Array
    is_pair: Array  # A 2x2 block starts here.
    is_second: Array
    own: Array  # the rows that it exchanges
    other: Array


def steps_of(xp: Any, pivots: Array) -> Steps:
    n = pivots.shape[-1]
    rows = xp.arange(n, device=device_of(pivots))[:, None]
    pivots = xp.astype(pivots, rows.dtype)[..., None]
    marks = [pivots[..., :1, :] < 0]
    for k in range(1, n):
        marks.append((pivots[..., k : k + 1, :] < 0) & ~marks[-1])
    is_pair = xp.concat(marks, axis=-2)
    is_second = xp.roll(is_pair, 1, axis=-2) & (rows > 0)
    own, other = rows + xp.astype(is_pair, rows.dtype), xp.abs(pivots) - 1
    is_repeated = pivots == xp.roll(pivots, -1, axis=-2)
    is_valid = is_second | ((own <= other) & (other < n) & (~is_pair | is_repeated))
    own, other = (xp.where(is_valid & ~is_second, i, rows) for i in (own, other))
    return Steps(is_valid, is_pair, is_second, own, other)


def _solve(backend: Backend, b: Array, pivots: Array, ld: Array) -> Outcome:
    xp, n = backend.xp, ld.shape[-1]
    rows, up = xp.arange(n, device=device_of(ld))[:, None], partial(xp.roll, shift=-1, axis=-2)
    is_valid, is_pair, is_second, own, other = steps_of(xp, pivots)
    lower = xp.where((rows > rows.mT) & ~(is_pair.mT & (rows == rows.mT + 1)), ld, 0)

    def exchanged(x: Array, k: int) -> Array:
        return _exchanged(xp, x, own[..., k : k + 1, :], other[..., k : k + 1, :])

    for k in range(n - 1):
        b = exchanged(b, k)
        b = b - lower[..., k : k + 1] * b[..., k : k + 1, :]
    diagonal, below = (xp.linalg.diagonal(x)[..., None] for x in (ld, up(ld)))
    top, bottom, is_singular = _divided(xp, (diagonal, below, up(diagonal), is_pair), b, up(b))
    b, upper = xp.where(is_second, xp.roll(bottom, 1, axis=-2), top), adjoint(xp, lower)
    for k in reversed(range(n - 1)):
        known = backend.sum(upper[..., k : k + 1, :].mT * b, (-2,))
        b = exchanged(xp.where(rows == k, b - known, b), k)
    codes = first_marked(xp, (is_singular & ~is_second)[..., 0])
    return (b,), xp.where(xp.all(is_valid, axis=(-2, -1)), codes, bad_exchange(n))


def solve(backend: Backend, ld: Array, b: Array, pivots: Array) -> Outcome:
    xp, n = backend.xp, ld.shape[-1]
    batch = xp.broadcast_shapes(ld.shape[:-2], b.shape[:-2], pivots.shape[:-1])
    b, pivots = xp.broadcast_to(b, (*batch, *b.shape[-2:])), xp.broadcast_to(pivots, (*batch, n))
    is_finite = xp.all(xp.isfinite(xp.tril(ld)), axis=(-2, -1))
    outputs, codes = _solve(backend, b, pivots, xp.tril(ld))
    return outputs, xp.where(is_finite | (codes == bad_exchange(n)), codes, not_finite(n))
