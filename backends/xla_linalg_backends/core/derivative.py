"""How an operation's derivative is declared.

A `d` before a name is a tangent. A `g` is the gradient of a real loss, defined as in torch: the
loss changes by Re sum(conj(gx) dx).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .types import Array, Options, Outcome, Shape

if TYPE_CHECKING:
    from .operation import Operation

Derivatives = Sequence[Array | None]  # None, or an end that comes early, stands for zero


class Point(NamedTuple):
    """What was saved of the call that is differentiated."""

    operation: Operation
    operands: Mapping[int, Array]  # by position
    results: Sequence[Array]
    options: Options
    shapes: Sequence[Shape]  # of all the operands
    dtypes: Sequence[Any]
    wanted: Sequence[bool]  # which operands have a tangent, or need a gradient


@dataclass(frozen=True, eq=False)
class Derivative:
    """The formulas for an operation that is differentiated as one step, not through its parts.

    `jvp(algebra, point, *tangents)` gets a tangent for each operand. `vjp(algebra, point,
    *gradients)` gets None for a result that the loss does not use, and may leave broadcast axes
    unsummed. No operand is a 1-D matrix. Both use only the Array API and `ops.algebra`, and read
    values only where that is free, so they can be traced and never wait for a device.
    """

    jvp: Callable[..., Derivatives]
    vjp: Callable[..., Derivatives]
    name: str = ""  # of the step in a graph, if the operation's name is not unique
    options: Mapping[str, object] = field(default_factory=dict)  # their names and types
    saves_operands: tuple[int, ...] = ()  # those that the formulas read
    saves_results: int | None = None  # how many they read, from the first, if not all
    residuals: int = 0  # how many last results only serve the formulas, and have no derivative
    # Operands of which one triangle is read: the lower, unless the option `upper` is set. The
    # formulas take them for Hermitian.
    hermitian: tuple[int, ...] = ()
    # `record(recorder, operation, *arrays)` may record other steps in place of this one, such as
    # one that leaves factors for the backward pass. If it returns None, this one is recorded.
    record: Callable[..., Outcome | None] | None = None


def constant(name: str = "", **options: object) -> Derivative:
    """Declare that the results do not vary with the operands."""
    return Derivative(lambda *_: (), lambda *_: (), name, options, saves_results=0)
