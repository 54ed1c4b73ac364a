"""The terms in which derivatives are written."""

import math
from collections.abc import Sequence
from typing import Any

from ...arrays import identity_like
from ...backend import Backend
from ...operation import Operation
from ...types import Array, Options, Shape
from ..matmul import EXACT_MATMUL
from ..triangular import SOLVE_TRIANGULAR


class Algebra:
    """Runs our operations on arrays that may be watched in turn.

    A failed matrix gives NaN. If there is a `caller`, `errstate` reports it under that name.
    """

    def __init__(self, backend: Backend, caller: str = "", xp: Any = None) -> None:
        self._backend, self._caller = backend, caller
        self.reports = bool(caller)
        self.xp = xp or backend.xp
        self.detach = backend.detach

    def is_watched(self, x: Array) -> bool:
        return self._backend.is_watched((x,))

    def can_read(self, x: Array) -> bool:
        return self._backend.can_read(x) and not self.is_watched(x)

    def expects_a_derivative(self, *arrays: Array) -> bool:
        """Say whether what is computed from these may be differentiated in turn."""
        backend: Any = self._backend
        return bool(
            backend.is_watched(arrays) and backend.recorder("").expects_a_derivative(arrays)
        )

    def can_peek(self, x: Array) -> bool:
        """Say whether its values can be seen with no wait, to spare work that changes nothing."""
        return self._backend.beneath(x) is not None

    def may_hold(self, marks: Array) -> bool:
        """Say False only if it is known that none of these marks is set."""
        plain = self._backend.beneath(marks)
        return plain is None or bool(plain.any())

    def silently(self) -> "Algebra":
        return Algebra(self._backend, xp=self.xp)

    @property
    def is_traced(self) -> bool:
        return self._backend.is_traced()

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Sequence[Array]:
        backend = self._backend
        if self._caller or backend.is_watched(arrays):
            backend = backend.recorder(self._caller)
        return backend.planner.plan(operation, arrays, options).run(arrays, False)[0]

    def run_fused(self, operation: Operation, *arrays: Array) -> Sequence[Array]:
        """Run a step that has no derivative of its own, and so return nothing if it is watched."""
        backend = self._backend
        if backend.is_watched(arrays):
            return ()
        return backend.planner.plan(operation, arrays, ()).run(arrays, False)[0]

    def product(self, first: Array, *others: Array) -> Array:
        """Multiply from left to right."""
        for other in others:
            (first,) = self.run(EXACT_MATMUL, first, other)
        return first

    def summed_product(
        self, a: Array, b: Array, shape: Shape, matmul: Operation = EXACT_MATMUL
    ) -> Array:
        """Sum `a @ b` down to the batch of `shape`, without forming a product for each repeat."""
        batch = tuple(self.xp.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
        if axes := broadcast_axes(batch, shape[:-2]):
            depth = math.prod([batch[axis] for axis in axes]) * a.shape[-1]
            order = [axis for axis in range(len(batch)) if axis not in axes]
            order += [*axes, len(batch), len(batch) + 1]
            left, b = (
                x.expand(*batch, -1, -1).permute(order).reshape(*shape[:-2], depth, x.shape[-1])
                for x in (a.mT, b)
            )
            a = left.mT
        return self.run(matmul, a, b)[0]

    def divide(
        self, a: Array, b: Array, *, upper: bool, unit: bool = False, adjoint: bool = False
    ) -> Array:
        """Return A^-1 B for a triangle of `a`, or with `adjoint` A^-H B."""
        return self.run(SOLVE_TRIANGULAR, a, b, options=(upper, unit, adjoint))[0]

    def divide_right(self, b: Array, a: Array, *, upper: bool, adjoint: bool = False) -> Array:
        """Return B A^-1 for a triangle of `a`, or with `adjoint` B A^-H."""
        return self.divide(a.mT, b.mT, upper=not upper, adjoint=adjoint).mT

    def triangle(self, x: Array, *, upper: bool, strict: bool = False) -> Array:
        return self.xp.triu(x, k=int(strict)) if upper else self.xp.tril(x, k=-int(strict))

    def unit_lower(self, x: Array) -> Array:
        return self.xp.tril(x, k=-1) + identity_like(self.xp, x)

    def plus_diagonal(self, x: Array, values: Array) -> Array:
        return x + identity_like(self.xp, x) * values[..., None, :]


def adjoint(x: Array) -> Array:
    return x.mT.conj()


def hermitian_part(x: Array) -> Array:
    return (x + adjoint(x)) * 0.5


def diagonal(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


def first_columns(x: Array, count: int) -> Array:
    return x.narrow(-1, 0, count)


def broadcast_axes(wide: Shape, shape: Shape) -> tuple[int, ...]:
    """Return the axes of `wide` that broadcasting from `shape` has added or stretched."""
    added = len(wide) - len(shape)
    stretched = (added + i for i, size in enumerate(shape) if size == 1 and wide[added + i] != 1)
    return (*range(added), *stretched)
