"""How the derivatives of an operation are declared."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ...backend import Backend
from ...operation import Operation, Output, Primitive
from ...shapes import Cores
from ...types import Array, Options, Outcome, Shape

Derivatives = Sequence[Array | None]  # None, or an end that comes early, stands for zero


class Point(NamedTuple):
    """What was kept of the call that is differentiated."""

    operands: Mapping[int, Array]  # by position
    results: Sequence[Array]
    options: Options
    shapes: Sequence[Shape]  # of all the operands
    dtypes: Sequence[Any]
    wanted: Sequence[bool]  # which operands have a tangent, or need a gradient


@dataclass(frozen=True, eq=False)
class Rule:
    """An operation that a differentiating library sees as one step. No operand is a 1-D matrix.

    `jvp(algebra, point, *tangents)` gets a tangent for each operand. `vjp(algebra, point,
    *gradients)` gets None for a result that the loss does not use, and may leave broadcast axes
    unsummed. Neither looks at any value, so neither waits for a device.
    """

    name: str
    operation: Operation
    jvp: Callable[..., Derivatives]
    vjp: Callable[..., Derivatives]
    flags: tuple[str, ...] = ()  # the names of its boolean options
    keeps: tuple[int, ...] = ()  # the operands that the formulas read
    keeps_results: bool = True
    unread_results: int = 0  # how many of the last they do not read, which a caller may overwrite
    outputs: tuple[Output, ...] = ()  # of a composite; a primitive has its own
    parameters: tuple[str, ...] = ()  # the options after the flags, with their types: "float p"
    by_products: int = 0  # how many last results only serve the formulas, and have no derivative
    # Takes the arguments of `vjp`, and does all of `pull_back` in one launch.
    # It returns nothing where it has no kernel, or a higher derivative may follow.
    fused_vjp: Callable[..., Derivatives] | None = None
    # `record(recorder, *arrays, *options)` takes the place of one plain `recorder.apply`.
    record: Callable[..., Outcome] | None = None
    serves: tuple[Operation, ...] = ()  # the operations that it stands for, if not just its own

    @cached_property
    def cores(self) -> tuple[str, ...]:
        assert isinstance(self.operation.shapes, Cores)
        return self.operation.shapes.operands

    @cached_property
    def results(self) -> tuple[Output, ...]:
        return self.operation.outputs if isinstance(self.operation, Primitive) else self.outputs


class Recorder(Backend):
    """A backend whose arrays the library is watching."""

    records = True
    plain: Backend  # the one that computes

    @abstractmethod
    def apply(self, rule: Rule, arrays: Sequence[Array], options: Options) -> Outcome:
        """Run a rule's operation as one step."""

    @abstractmethod
    def expects_a_derivative(self, arrays: Sequence[Array]) -> bool:
        """Say whether to spend work now that a derivative would otherwise have to repeat."""

    @abstractmethod
    def tangent(self, x: Array) -> Array | None:
        """Return the tangent of x, if the innermost transform but for maps is forward mode."""


def constant(*arguments: object) -> Derivatives:
    return ()


def no_derivative(reason: str) -> Callable[..., Derivatives]:
    def formula(*arguments: object) -> Derivatives:
        raise NotImplementedError(reason)

    return formula
