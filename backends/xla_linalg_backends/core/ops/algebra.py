"""The terms in which derivatives are written."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import identity_like
from ..backend import Backend
from ..operation import Operation
from ..shapes import broadcast
from ..types import Array, Options, Shape
from .matmul import EXACT_MATMUL
from .triangular import SOLVE_TRIANGULAR


class Algebra:
    """Runs our operations on arrays that may be differentiated in turn.

    A failed matrix gives NaN. If there is a `caller`, `errstate` reports it under that name.
    `may_depend(x, source)` says False if a compiler is known to compute `x` without `source`.
    """

    def __init__(
        self,
        backend: Backend,
        caller: str = "",
        may_depend: Callable[[Array, Array], bool] = lambda x, source: True,
    ) -> None:
        self._backend, self._caller, self.may_depend = backend, caller, may_depend
        self.reports, self.speculates = bool(caller), backend.speculates
        self.has_branches = backend.has_branches
        self.differentiates_triangles = backend.differentiates_triangles
        self.xp, self.detach = backend.derivative_xp, backend.detach

    def silently(self) -> "Algebra":
        return Algebra(self._backend)

    # What is known about an array

    def is_watched(self, x: Array) -> bool:
        return self._backend.is_watched((x,))

    def expects_a_derivative(self, *arrays: Array) -> bool:
        """Say whether what is computed from these may be differentiated in turn."""
        backend: Any = self._backend
        return bool(
            backend.is_watched(arrays) and backend.recorder("").expects_a_derivative(arrays)
        )

    def is_concrete(self, x: Array) -> bool:
        """Say whether its values can be tested with no wait, although a transform may wrap them."""
        return self._backend.beneath(x) is not None

    def can_read(self, x: Array) -> bool:
        """Say whether it is concrete and not wrapped, so that shapes may depend on its values."""
        return not self.speculates and self._backend.can_read(x) and not self.is_watched(x)

    def may_choose_steps(self, x: Array) -> bool:
        """Say whether it is concrete, and no checkpoint will need the same steps when it is not."""
        return self._backend.is_plain(x) and self.is_concrete(x)

    def may_hold(self, marks: Array) -> bool:
        """Say False only if it is known that none of these marks is set."""
        return self._backend.may_hold(marks)

    # Operations

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Sequence[Array]:
        if self._caller:
            plan = self._backend.recorder(self._caller).planner.plan(operation, arrays, options)
        else:
            plan = self._backend.plan(operation, arrays, options, "")
        return plan.run(arrays, False)[0]

    def product(self, first: Array, *others: Array) -> Array:
        """Multiply from left to right."""
        for other in others:
            (first,) = self.run(EXACT_MATMUL, first, other)
        return first

    def to_basis(self, v: Array, x: Array) -> Array:
        return self.product(self.adjoint(v), x, v)

    def from_basis(self, v: Array, x: Array) -> Array:
        return self.product(v, x, self.adjoint(v))

    def summed_product(
        self, a: Array, b: Array, shape: Shape, matmul: Operation = EXACT_MATMUL
    ) -> Array:
        """Sum `a @ b` down to the batch of `shape`, without forming a product for each repeat."""
        xp = self.xp
        if not self.is_watched(a) and a.shape[:-2] == b.shape[:-2] == shape[:-2]:
            return self.run(matmul, a, b)[0]
        batch = broadcast([a.shape[:-2], b.shape[:-2]], [a.shape, b.shape])
        if axes := broadcast_axes(batch, shape[:-2]):
            depth = math.prod([batch[axis] for axis in axes]) * a.shape[-1]
            kept = [axis for axis in range(len(batch)) if axis not in axes]
            order = (*kept, *axes, len(batch), len(batch) + 1)

            def stacked(x: Array) -> Array:
                x = xp.permute_dims(xp.broadcast_to(x, (*batch, *x.shape[-2:])), order)
                return xp.reshape(x, (*shape[:-2], depth, x.shape[-1]))

            a, b = stacked(a.mT).mT, stacked(b)
        return self.run(matmul, a, b)[0]

    def divide(
        self, a: Array, b: Array, *, upper: bool, unit: bool = False, adjoint: bool = False
    ) -> Array:
        """Return A^-1 B for a triangle of `a`, or with `adjoint` A^-H B."""
        return self.run(SOLVE_TRIANGULAR, a, b, options=(upper, unit, adjoint))[0]

    def divide_right(self, b: Array, a: Array, *, upper: bool, adjoint: bool = False) -> Array:
        """Return B A^-1 for a triangle of `a`, or with `adjoint` B A^-H."""
        return self.divide(a.mT, b.mT, upper=not upper, adjoint=adjoint).mT

    # Parts of a matrix

    def adjoint(self, x: Array) -> Array:
        return self.xp.conj(x.mT)

    def hermitian_part(self, x: Array) -> Array:
        return (x + self.adjoint(x)) * 0.5

    def diagonal(self, x: Array) -> Array:
        return self.xp.linalg.diagonal(x)

    def plus_diagonal(self, x: Array, values: Array) -> Array:
        return x + identity_like(self.xp, x) * values[..., None, :]

    def triangle(self, x: Array, *, upper: bool, strict: bool = False) -> Array:
        return self.xp.triu(x, k=int(strict)) if upper else self.xp.tril(x, k=-int(strict))

    def unit_lower(self, x: Array) -> Array:
        return self.xp.tril(x, k=-1) + identity_like(self.xp, x)

    def lower_half(self, x: Array) -> Array:
        """Return the lower triangle, with half of its diagonal."""
        return (self.xp.tril(x) + self.xp.tril(x, k=-1)) * 0.5


class PlainAlgebra(Algebra):
    """For arrays that are known not to be watched, as in most backward passes."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.detach = lambda x: x

    def silently(self) -> Algebra:
        return self

    def is_watched(self, x: Array) -> bool:
        return False

    def expects_a_derivative(self, *arrays: Array) -> bool:
        return False

    def can_read(self, x: Array) -> bool:
        return self._backend.can_read(x)

    is_concrete = can_read

    def may_hold(self, marks: Array) -> bool:
        return not self._backend.can_read(marks) or bool(marks.any())


def first_rows(x: Array, count: int) -> Array:
    """torch's batched gradients cannot take a slice that leaves nothing out."""
    return x if count == x.shape[-2] else x[..., :count, :]


def first_columns(x: Array, count: int) -> Array:
    return x if count == x.shape[-1] else x[..., :count]


def broadcast_axes(wide: Shape, shape: Shape) -> tuple[int, ...]:
    """Return the axes of `wide` that broadcasting from `shape` has added or stretched."""
    added = len(wide) - len(shape)
    if not added and 1 not in shape:
        return ()
    stretched = (added + i for i, size in enumerate(shape) if size == 1 and wide[added + i] != 1)
    return (*range(added), *stretched)
