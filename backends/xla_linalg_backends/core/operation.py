"""How an operation is declared."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from .derivative import Derivative
from .dtypes import Domain
from .shapes import Cores, Problem
from .types import Layout, Options, Outcome, Route, Shape

# The standard has these in the main namespace too, where they exist even without `linalg`.
AT_TOP_LEVEL = ("matmul", "matrix_transpose", "tensordot", "vecdot")

# Computes an operation from others. It is called as `Operation.portable` is.
Decomposition = Callable[..., Outcome]
# The rank of each operand in one problem of a batch, and the options of a call on that alone.
Stacked = tuple[tuple[int, ...], Options]

DECLARED: dict[str, "Operation"] = {}  # by key
_declaring = threading.Lock()  # Some are declared on a first call, in whichever thread makes it.


class Output(NamedTuple):
    """One output of an operation."""

    core: str  # its last axes, in the letters of the shape rule
    dtype: Callable[[str], str] = str  # from the dtype computed in
    # Its value for input with no entries. "operand" is the last one.
    when_empty: Literal["zeros", "ones", "eye", "range", "operand"] = "zeros"


class Shortcut(Protocol):
    """May offer a quicker decomposition than a composite's own, for a call without derivatives."""

    def planned(
        self, backend: Any, composite: "Composite", problem: Problem, layouts: Sequence[Layout]
    ) -> Route | Decomposition | None:
        """For an ordinary call."""

    def traced(self, problem: Problem, layouts: Sequence[Layout]) -> Decomposition | None:
        """For a graph."""


@dataclass(frozen=True, eq=False)
class Operation:
    """A function of arrays, with all that is common to every library and route.

    `portable(backend, *arrays, *options)` computes it from the library's routines and from other
    operations. It gets arrays of the dtype computed in.
    """

    name: str
    shapes: Callable[[Sequence[Shape], Options], Problem]
    portable: Callable[..., Outcome]
    domain: Domain = Domain.FLOATING
    bad_pivot: str = ""  # how an error describes a failing pivot, whose number fills the {}
    can_fail: bool = True
    promoted_operands: int = 2  # any further operands do not affect the dtype
    unpromoted: Literal["tolerance", "pivots", "factors"] = "tolerance"  # what such an operand is
    returns_view: bool = False
    # If its first operand is broadcast, each distinct matrix is computed once and not copied.
    skips_repeats: bool = False
    # Gives the options for a first operand that comes in this dtype of half precision.
    for_half: Callable[[Options, str], Options] = lambda options, dtype: options
    # A composite needs them only if it has a derivative of its own.
    outputs: tuple[Output, ...] = field(default=(), kw_only=True)
    # Without one, a composite is differentiated through its parts.
    derivative: Derivative | None = field(default=None, kw_only=True)
    # It names the operation in compiled graphs and in other processes. Its number counts only the
    # variants of one name, so it does not depend on the order of the imports.
    key: str = field(init=False)

    def __post_init__(self) -> None:
        with _declaring:
            variant = sum(other.name == self.name for other in DECLARED.values())
            object.__setattr__(self, "key", f"{self.name}/{variant}")
            DECLARED[self.key] = self

    @cached_property
    def cores(self) -> tuple[str, ...]:
        """The letters of each operand's last axes, if it works on stacked matrices."""
        assert isinstance(self.shapes, Cores)
        return self.shapes.operands


@dataclass(frozen=True, eq=False, kw_only=True)
class Primitive(Operation):
    """An operation that kernels may implement. `portable` never sees 1-D or empty operands."""

    routine: str = ""  # its key in routing tables, if not its name; inv_ex has that of inv
    decomposition: Decomposition | None = None  # for where no one kernel or routine serves it
    strict: int = 0  # How its kernel finds a nearly singular matrix, if it does: see ops/strict.py.
    in_place: bool = False  # Its GPU kernel is given its outputs: see `Backend.overwrite`.

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "routine", self.routine or self.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Operation):
    """An operation made of others, which `plan.tracing` finds.

    In place of its failure codes it may return a function that computes them, which spares a GPU
    those launches when nobody looks.
    """

    # Takes the calls that have just its operands, where a kernel does the whole in one launch.
    fused: Primitive | None = None
    shortcut: Shortcut | None = None
    # When a GPU that has no `fused` kernel for it generates some: for small matrices, if one can do
    # it all, or also several for large ones, if it has very many elementwise steps.
    generated: Literal["never", "when small", "always"] = "when small"
    # Does the work of `one_problem`, if its shape rule is no `Cores` or its options name axes.
    stacking: Callable[[Sequence[Shape], Options], Stacked | None] | None = None
    # The same for a call whose result is the sum of its problems' results.
    summing: Callable[[Sequence[Shape], Options], Stacked | None] | None = None

    def one_problem(self, shapes: Sequence[Shape], options: Options) -> Stacked | None:
        """Return None unless the call is a batch of problems, along the operands' leading axes."""
        if self.stacking:
            return self.stacking(shapes, options)
        ranks = self.shapes(shapes, options).core_ranks
        return (ranks, options) if ranks else None


@cache
def renamed(operation: Operation, name: str) -> Operation:
    """Return a copy whose failures are reported under another name."""
    return replace(operation, name=name)


def only_as_kernel(*arguments: object) -> NoReturn:
    """The `portable` of a primitive that is called only where it has a kernel."""
    raise NotImplementedError("this primitive has no portable implementation")
