"""What an adapter provides for one array library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .errors import LinAlgError
from .fallback.sums import LONGEST_RUNNING_SUM, blocked_sum
from .formula import Formula, ResultBatches
from .operation import Composite, Decomposition, Operation, Primitive
from .plan.planner import Plan, Planner
from .shapes import Problem
from .types import Array, Axes, Layout, Options, Outcome, Route, Runner, Shape, dense_strides

if TYPE_CHECKING:
    from ..cuda.side_streams import SideStreams
    from .fallback.factors import Factors
    from .fallback.routines import Routines

NO_SCOPE = nullcontext()
STEPS_WITHOUT_LOOPS = 64


class Kernels(Protocol):
    """Our own implementations of primitives, for one device."""

    def route(
        self,
        backend: "Backend",
        primitive: Primitive,
        problem: Problem,
        layouts: Sequence[Layout],
        options: Options,
    ) -> Route | Decomposition | str:
        """Return the route to a kernel, or a decomposition, or the reason that there is none."""

    def composite_route(
        self, backend: "Backend", composite: Composite, layouts: Sequence[Layout], options: Options
    ) -> Route | None:
        """Return the route to a routine for a whole composite that has no `fused` primitive."""

    def generated(
        self,
        backend: "Backend",
        formula: Formula,
        layouts: Sequence[Layout],
        batches: ResultBatches,
    ) -> Route | None:
        """Return the route to one kernel that computes a formula, if that is worth having."""

    def fused(self) -> Any:
        """Return the `Kernels` of fusion/schedule.py, or the reason that nothing does."""


class Backend(ABC):
    """One array library. The defaults need only the standard, and no access to memory."""

    name: str
    xp: Any  # its array-api-compat namespace
    factors: "Factors"
    # Its inv, solve, det and so on, if it does not offer its LU factors. They take input as
    # `Factors` do, and return an `Outcome`.
    drivers: Any = None
    routines: "Routines"
    error_type: type[LinAlgError] = LinAlgError
    has_scalars = False  # `finish` turns an array of shape () into one.
    is_lazy = False  # Values cannot be read at all, even by waiting, as under `jax.jit`.
    # It traces for kernels that skip what only the marks of a `where` need, if none is set.
    has_branches = False
    speculates = False  # It traces, but answers `may_hold`: see cpu/lapack/speculation.py.
    has_loops = False  # Though it is lazy, `repeated` can stop on a value.
    # A Hermitian operand's derivative lies in the triangle that is read, and is not Hermitian.
    differentiates_triangles = False
    records = False  # Derivatives may flow through its arrays: see plan/recording.py.

    def __init__(self) -> None:
        self.planner = Planner(self)

    def plan(
        self, operation: Operation, arrays: Sequence[Array], options: Options, caller: str
    ) -> Plan:
        """Plan a call on arrays that may be watched. If so, it reports failures as `caller`'s."""
        return self.planner.plan(operation, arrays, options)

    def run(self, operation: Operation, *arrays: Array, options: Options = ()) -> Outcome:
        """Run one operation as part of another. Failures come back as codes, and do not raise."""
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

    def computing(self, arrays: Sequence[Array]) -> "Backend":
        """Return the backend whose routes a call on these arrays takes in the end."""
        return self

    # Describing arrays

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        """Return, quickly, a key that is equal only for arrays with equal descriptions."""
        return tuple(map(self.describe, arrays))

    def matcher(self, arrays: Sequence[Array]) -> Callable[[Sequence[Array]], bool]:
        """Return a quick test that arrays of the same classes have the signature of these."""
        signature, key = self.signature, self.signature(arrays)
        return lambda others: signature(others) == key

    @abstractmethod
    def describe(self, x: Array) -> Layout:
        """Return the layout, or raise TypeError for a kind of array that we do not take."""

    @abstractmethod
    def dtype_name(self, dtype: Any) -> str: ...

    def dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def default_float(self) -> str:
        return "float64"

    def can_read(self, x: Array) -> bool:
        """Say whether reading the values is free, as on the CPU, and NumPy's methods work too."""
        return False

    def is_plain(self, x: Array) -> bool:
        """Say whether it is the library's own dense array, whose values are computed at once."""
        return False

    def is_zero(self, codes: Array) -> bool:
        """Say whether all of these integers on the host are."""
        return not codes.any()

    def frobenius(self, x: Array) -> Array:
        """Return each matrix's norm in one fast pass, so that it may overflow or underflow."""
        return self.xp.linalg.vector_norm(x, axis=(-2, -1))

    def norm_bounds(self, x: Array) -> tuple[float, float]:
        """Return the least and greatest `frobenius` of a readable array. NaN spreads to both."""
        return 0.0, math.inf

    def is_finite(self, x: Array) -> bool:
        """Say, from one fast pass, that readable matrices hold no NaN or inf. It errs to False."""
        return self.norm_bounds(x)[1] < math.inf

    def bounds(self, x: Array) -> tuple[float, float]:
        """Return the least and greatest entry of a readable, real array. NaN spreads to both."""
        return (float(x.min()), float(x.max())) if x.ndim else (float(x), float(x))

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

    @property
    def derivative_xp(self) -> Any:
        """The namespace for the formulas of derivatives, which write to no array."""
        return self.xp

    def beneath(self, x: Array) -> Array | None:
        """Return the plain array inside the wrappers of transforms, if its values can be read."""
        return x if self.can_read(x) else None

    def may_hold(self, marks: Array) -> bool:
        """Say False only if it is known that none of these marks is set."""
        plain = self.beneath(marks)
        return plain is None or bool(self.derivative_xp.any(plain))

    def detach(self, x: Array) -> Array:
        return x

    # Working on arrays

    def scope(self, device: str) -> AbstractContextManager[object]:
        """Return the context in which portable code runs."""
        return NO_SCOPE

    def adopt(self, x: Array) -> Array:
        """Return an argument as the library's plain array type."""
        return x

    def to_numpy(self, x: Array) -> Array:
        """Return the values on the host."""
        return np.from_dlpack(x, device="cpu")

    def convert(self, x: Array, dtype: str) -> Array:
        """Return the values as an addressable array of this dtype."""
        return self.xp.astype(x, self.dtype(dtype), copy=False)

    def finish(self, x: Array) -> Array:
        """Return a result in C order."""
        return x

    def repeated(
        self,
        step: Callable[..., Sequence[Array]],
        arrays: Sequence[Array],
        goes_on: Callable[..., Array],
    ) -> Sequence[Array]:
        """Take `step(k, *arrays)` for k = 0, 1, ... while `goes_on(k, *arrays)`.

        For lazy arrays, a library that lacks loops takes a fixed number of steps.
        """
        k = 0
        while k < STEPS_WITHOUT_LOOPS if self.is_lazy else goes_on(k, *arrays):
            k, arrays = k + 1, step(k, *arrays)
        return arrays

    def strides(self, x: Array) -> Shape:
        """Return the strides, in any unit."""
        return dense_strides(tuple(size or 1 for size in x.shape))

    # Lists of arrays

    def stack_key(self, x: Array) -> Hashable:
        """Return a key that is equal for arrays that may be stacked, or None if this may not."""
        return (x.shape, x.dtype, str(x.device)) if self.is_plain(x) else None

    def stack(self, arrays: Sequence[Array]) -> Array:
        return self.xp.stack(arrays)

    def unstack(self, x: Array) -> Sequence[Array]:
        return [*x]

    def side_streams(self, device: str) -> "SideStreams | None":
        """Return those of a GPU, if calls may overlap on it."""
        return None

    # Running kernels

    def kernels(self, device: str) -> Kernels | str:
        """Return our kernels for a device, or the reason that it has none."""
        return "our kernels cannot reach this library's memory"

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        """Return a function that makes uninitialised C-contiguous arrays."""
        raise NotImplementedError

    def scratch_allocator(self, size: int, device: str) -> Callable[[], Array]:
        """The same for so many bytes, of which only the `pointer` is taken."""
        return self.allocator((size,), "uint8", device)

    @staticmethod
    def pointer(x: Array) -> int:
        raise NotImplementedError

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
