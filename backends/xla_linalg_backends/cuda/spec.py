"""How a way to run a routine is declared: a kernel of ours, or a fallback."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from ..core.backend import Backend
from ..core.dtypes import ITEM_BYTES
from ..core.operation import Decomposition, Primitive
from ..core.plan.call import Call
from ..core.shapes import Problem
from ..core.types import Layout, Route
from .device import Device

if TYPE_CHECKING:
    from .grid.schedule import Schedule

MOST_WARPS = 16  # of a block
STATIC_BYTES = 1024  # of shared memory, which a block kernel may declare unless its spec says more

# A route, a decomposition into other routines, or the reason that the library's routine runs.
Found: TypeAlias = Route | Decomposition | str


class Vendor(Protocol):
    """The routes to cuBLAS and cuSOLVER. A method may return the reason that there is none."""

    def product(
        self, backend: Backend, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | str: ...

    def solver(self, request: Request, fallback: Fallback) -> Route | str: ...


class Request(NamedTuple):
    """A call, with all that a route for it is built from."""

    call: Call
    backend: Backend
    primitive: Primitive
    problem: Problem
    layouts: Sequence[Layout]
    vendor: Vendor


class Config(NamedTuple):
    """How a kernel is compiled and launched for one call. A task is a warp's work, or a block's."""

    constants: Mapping[str, int]  # the members of its C++ `Config`
    matrices_per_task: int = 1
    nrhs_per_task: int = 0  # 0 if a task takes all the right-hand sides
    warps: int = 0  # of a block, or 0 if tasks are single warps
    shared_bytes: int = 0  # dynamic, for a block
    scratch_bytes: int = 0  # global, for a block. It replaces dynamic shared memory if that is 0.
    # The C++ constants that these sizes assume, with their values. The compiler asserts them.
    assumes: Mapping[str, int] = {}
    low_optimisation: bool = False


@dataclass(kw_only=True, eq=False)
class Candidate:
    routines: tuple[str, ...]
    summary: str  # the reason that `explain` gives
    above: int = 0  # It takes more rows or columns than this, and up to the next.
    largest: float = math.inf
    when: Callable[[Call, Device], bool] = lambda call, device: True  # its other limits
    blocks_host: bool = False
    can_be_strict: bool = False

    def accepts(self, call: Call, device: Device) -> bool:
        if call.strict and not self.can_be_strict:
            return False
        size = max(call.rows, call.columns, 1)
        return self.above < size <= self.largest and self.when(call, device)


@dataclass(kw_only=True, eq=False)
class KernelSpec(Candidate):
    name: str  # of its C++ class
    file: str = ""  # the stem of its header, if that is not its own name in snake case
    configure: Callable[[Call, Device], Config | None]  # None if the call does not fit
    tiled: tuple[int, ...] = ()  # the operands that it copies in tiles. It indexes the others.
    static_bytes: int = STATIC_BYTES  # The compiler asserts this too.

    @property
    def stem(self) -> str:
        return snake_case(self.name)

    @property
    def header(self) -> str:
        return f"launch/entries/{self.file or self.stem}.hpp"

    def accepts(self, call: Call, device: Device) -> bool:
        within_limits = call.dtype in ITEM_BYTES and super().accepts(call, device)
        return within_limits and self.configure(call, device) is not None


@dataclass(kw_only=True, eq=False)
class GridSpec(Candidate):
    """A series of launches of the grid tier's kernels."""

    schedule: Callable[[Request, Device], Schedule]

    def accepts(self, call: Call, device: Device) -> bool:
        return call.dtype in ITEM_BYTES and super().accepts(call, device)


@dataclass(kw_only=True, eq=False)
class Fallback(Candidate):
    """A routine of the vendor or of the array library, or a decomposition."""

    # By default the library's routine runs. None passes the call on to the next candidate.
    find: Callable[[Request, Fallback], Found | None] = lambda request, self: self.summary


def snake_case(name: str) -> str:
    return re.sub("(?<=.)([A-Z])", r"_\1", name).lower()


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def rounded_up(value: int, unit: int) -> int:
    return ceil_div(value, unit) * unit


def power_of_two_from(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()
