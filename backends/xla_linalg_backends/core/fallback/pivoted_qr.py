"""QR with column pivoting. Reflections find the order, and then plain QR runs."""

from functools import partial

from ..arrays import device_of, largest_part, power_of_two_below
from ..backend import Backend
from ..operation import Operation
from ..types import Array, Outcome
from .screening import screened


def _order(backend: Backend, x: Array) -> Array:
    xp, (m, n), chosen = backend.xp, x.shape[-2:], []
    order = xp.broadcast_to(xp.arange(n, device=device_of(x)), (*x.shape[:-2], 1, n))
    for k in range(min(m, n - 1)):
        x = x / power_of_two_below(xp, xp.max(largest_part(xp, x), axis=(-2, -1), keepdims=True))
        squares = backend.sum(xp.real(x * xp.conj(x)), (-2,))
        longest = xp.argmax(squares, axis=-1, keepdims=True)
        chosen.append(xp.take_along_axis(order, longest, axis=-1))
        column, square = (
            xp.take_along_axis(x, longest, axis=-1),
            xp.max(squares, axis=-1, keepdims=True),
        )
        is_taken = xp.arange(1, n - k, device=device_of(x)) == longest
        x, order = (xp.where(is_taken, y[..., :1], y[..., 1:]) for y in (x, order))
        head, length = column[..., :1, :], xp.sqrt(square)
        phase = xp.where(head == 0, 1, head / xp.abs(head))
        along = backend.sum(xp.conj(column) * x, (-2,)) + xp.conj(phase) * length * x[..., :1, :]
        half_square = xp.where(square == 0, 1, square + length * xp.abs(head))  # of the vector
        x = x[..., 1:, :] - column[..., 1:, :] * (along / half_square)
    return xp.concat([*chosen, order], axis=-1)


def _factor(qr: Operation, backend: Backend, x: Array) -> Outcome:
    xp, order = backend.xp, _order(backend, x)
    (q, r), _ = backend.run(qr, xp.take_along_axis(x, order, axis=-1))
    return (q, r, xp.astype(order[..., 0, :], xp.int32)), None


def factor(qr: Operation, backend: Backend, x: Array) -> Outcome:
    return screened(backend, partial(_factor, qr, backend), x)
