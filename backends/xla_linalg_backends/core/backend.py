"""What an adapter provides for one array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Protocol

from .errors import LinAlgError
from .fallback.sums import LONGEST_RUNNING_SUM, blocked_sum
from .operation import Composed, Operation, Primitive
from .plan.planner import Planner
from .shapes import Problem
from .types import Array, Axes, Layout, Options, Outcome, Route, Runner, Shape


class Factors(Protocol):
    """LAPACK's factorisations and their uses.

    They get finite, non-empty matrices of one batch shape and of a dtype computed in. They leave
    them unchanged, and do not raise for a bad pivot.
    """

    def lu_factor(self, x: Array) -> tuple[Array, Array]: ...
    def lu_solve(self, lu: Array, pivots: Array, b: Array, adjoint: bool) -> Array: ...
    def solve_triangular(self, a: Array, b: Array, upper: bool, unit: bool) -> Array: ...

    def cholesky(self, x: Array) -> Outcome:
        """Factor from the lower triangle."""

    def geqrf(self, x: Array) -> tuple[Array, Array]: ...

    def orgqr(self, vectors: Array, tau: Array) -> Array:
        """Return as many columns of Q as `vectors` has. It is zero from its diagonal up."""

    def ormqr(self, vectors: Array, tau: Array, c: Array, adjoint: bool) -> Array:
        """Multiply from the left."""


class Routines(Protocol):
    """The library's other routines, and what is known about all of them."""

    # What `xp.linalg` raises when an iteration does not converge.
    convergence_error: type[Exception]

    def serves(self, routine: str, layout: Layout) -> bool:
        """Say whether to use its routine for a primitive that could be composed from others."""

    def spectral(self, name: str, x: Array, **options: object) -> Any:
        """Call qr or one of the eigenvalue or singular value routines, by its standard name."""

    def by_numpy(self, name: str, x: Array, **options: object) -> Any:
        """Call NumPy's routine of that name instead, on the host."""

    def has_double(self, x: Array) -> bool:
        """Say whether its device computes in double precision."""

    def matmul(self, a: Array, b: Array) -> Array: ...

    def vecdot(self, a: Array, b: Array) -> Array:
        """Contract the last axes."""

    def lowers_precision(self, x: Array) -> bool:
        """Say whether a user's switch, TF32 or autocast, would affect `matmul` of this array."""

    def batch_limit(self, routine: str, x: Array) -> int | None:
        """Return the most matrices like those of `x` that one call may have, if limited."""

    def blocks_host(self, routine: str, problem: Problem, dtype: str) -> bool:
        """Say whether the routine, on a GPU, cannot be captured in a graph."""


class Kernels(Protocol):
    """Our own implementations of primitives, for one device."""

    def route(
        self,
        backend: "Backend",
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Composed | str:
        """Return the route to a kernel, or the way to several, or the reason that there is none."""


class Backend(ABC):
    """One array library."""

    name: str
    xp: Any  # its array-api-compat namespace
    factors: Factors
    # Its inv, solve, det and so on, which factor by LU and go on in one call. They take input as
    # `Factors` do, return an `Outcome`, and exist where `routines.serves` says so.
    drivers: Any
    routines: Routines
    error_type: type[LinAlgError] = LinAlgError
    records = False  # Derivatives may flow through its arrays: see `derivatives.recording`.

    def __init__(self) -> None:
        self.planner = Planner(self)

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Outcome:
        """Run one operation as part of another, which answers for its failures."""
        return self.planner.plan(operation, arrays, options).run(arrays, operation.can_fail)

    def overwrite(
        self, primitive: Primitive, operands: Sequence[Array], outputs: Sequence[Array]
    ) -> Array | None:
        """Run a kernel that writes into C-contiguous arrays of ours, and return its codes."""
        plan = self.planner.plan(primitive, operands, ())
        return plan.run((*operands, *outputs), primitive.can_fail)[1]

    @cached_property
    def without_kernels(self) -> "Backend":
        """A twin on which every call takes the library's routine."""
        twin = type(self)()
        twin.kernels = lambda device: "the library's routine was asked for"  # type: ignore[method-assign]
        return twin

    # Describing arrays

    @abstractmethod
    def signature(self, arrays: Sequence[Array]) -> Hashable:
        """Return, quickly, a key that is equal only for arrays with equal descriptions."""

    @abstractmethod
    def describe(self, x: Array) -> Layout:
        """Return the layout, or raise TypeError for a kind of array that we do not take."""

    @abstractmethod
    def dtype_name(self, dtype: Any) -> str: ...

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def default_float(self) -> str:
        return "float64"

    @abstractmethod
    def can_read(self, x: Array) -> bool:
        """Say whether looking at the values is free, as it is on the CPU."""

    def is_plain(self, x: Array) -> bool:
        """Say whether it is the library's own dense array, whose values are computed at once."""
        return False

    def frobenius(self, x: Array) -> Array:
        """Return each matrix's norm in one fast pass, so that it may overflow or underflow."""
        return self.xp.linalg.vector_norm(x, axis=(-2, -1))

    def norm_bounds(self, x: Array) -> tuple[float, float]:
        """Return the least and greatest `frobenius` of what `can_read`. NaN spreads to both."""
        return 0.0, math.inf

    # Long sums

    def adds_in_pairs(self, x: Array, axes: Axes) -> bool:
        """Say whether `xp.sum` over these axes is known not to drift."""
        return False

    def sum(self, x: Array, axes: Axes, dtype: Any = None) -> Array:
        """Sum over the axes without drift, and keep them."""
        if self.adds_in_pairs(x, axes):
            return self.xp.sum(x, axis=axes, dtype=dtype, keepdims=True)
        return blocked_sum(self.xp, x, axes, dtype)

    def longest_vecdot(self, a: Array, b: Array) -> float:
        """Return the length of the last axes up to which `routines.vecdot` does not drift."""
        return math.inf if self.adds_in_pairs(a, (-1,)) else LONGEST_RUNNING_SUM

    # Derivatives and tracing

    def is_watched(self, arrays: Sequence[Array]) -> bool:
        """Say whether the library must see a call on these, to differentiate, map or trace it."""
        return False

    def recorder(self, caller: str) -> "Backend":
        """Return the backend for watched arrays. It reports failures as `caller`'s, if any."""
        return self

    def in_backward_pass(self) -> bool:
        return False

    def is_traced(self) -> bool:
        """Say whether calls are being compiled into a graph, and not run."""
        return False

    def beneath(self, x: Array) -> Array | None:
        """Return the plain array that transforms have wrapped, if `can_read` it."""
        return x if self.can_read(x) else None

    def detach(self, x: Array) -> Array:
        return x

    # Working on arrays

    @abstractmethod
    def scope(self, device: str) -> AbstractContextManager[object]:
        """Return the context in which portable code runs."""

    def adopt(self, x: Array) -> Array:
        """Return an argument as the library's plain array type."""
        return x

    @abstractmethod
    def convert(self, x: Array, dtype: str) -> Array:
        """Return the values as an addressable array of this dtype."""

    @abstractmethod
    def finish(self, x: Array) -> Array:
        """Return a result in C order."""

    @abstractmethod
    def strides(self, x: Array) -> Shape:
        """Return the strides, in any unit."""

    # Running kernels

    @abstractmethod
    def kernels(self, device: str) -> Kernels | str:
        """Return our kernels for a device, or the reason that it has none."""

    @abstractmethod
    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        """Return a function that makes uninitialised C-contiguous arrays."""

    def scratch_allocator(self, size: int, device: str) -> Callable[[], Array]:
        """The same for so many bytes, of which only the `pointer` is taken."""
        return self.allocator((size,), "uint8", device)

    @staticmethod
    @abstractmethod
    def pointer(x: Array) -> int: ...

    def stream_getter(self, device: str) -> Callable[[], int]:
        """Return a function that gives the handle of the device's current stream."""
        return int

    def safe_in_graphs(self, run: Runner, device: str) -> Runner:
        """Return a runner whose memory nothing else gets while a captured graph refers to it."""
        return run

    def ordered_across_streams(self, run: Runner, device: str) -> Runner:
        """Return a runner whose calls of the library's cuSOLVER routines never overlap."""
        return run

    def is_capturing(self, device: str) -> bool:
        return False

    def synchronize(self, device: str) -> None:
        """Wait for all of the device's streams."""
        return
