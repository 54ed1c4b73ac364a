"""The backend of stand-ins, on which operations and their derivatives turn into nodes."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.backend import Backend
from ..core.dtypes import SUPPORTED, complex_of
from ..core.fallback.routines import Routines
from ..core.operation import Composite, Operation, Primitive
from ..core.ops.matmul import MATMUL
from ..core.plan.planner import Planner
from ..core.plan.runners import run_composite, run_routine
from ..core.shapes import Problem
from ..core.types import Array, Axes, Layout, Options, Outcome, Runner, Shape
from . import elementwise, functions, graph, indexing
from .arrays import Traced, TraceError, leaves
from .functions.creation import asarray
from .graph import Node
from .whole_calls import is_one_routine

ELEMENTWISE = graph.UNARY | graph.BINARY | {"positive"}
# These say nothing about an array, so the library's own serve.
_FACTS = SUPPORTED | graph.names("e inf isdtype nan newaxis pi")


class TracingBackend(Backend):
    """Its arrays stand for those of `target`, whose dtypes and promotion rules they have.

    A primitive becomes a call, and so does a composite that it `keeps_whole`. Other composites are
    traced through. If it `records`, they take the path that can be differentiated.
    """

    placement: Any = None  # what a stand-in gives as its `device`
    checks_indices = False  # Our own code has none that are out of range.
    shape_type: type[Shape] = tuple

    def __init__(
        self,
        target: Backend,
        device: str = "cpu",
        *,
        records: bool = False,
        has_branches: bool = False,
    ) -> None:
        self.has_branches = has_branches
        self.differentiates_triangles = target.differentiates_triangles
        self.target, self.name, self.device, self.records = target, target.name, device, records
        self.xp = self.namespace = _namespace(self)
        self.routines, self.planner = Routines(self), TracingPlanner(self)

    def wrap(self, node: Node) -> Traced:
        return Traced(graph.detach(node) if self.is_detaching() else node, self)

    def keeps_whole(self, operation: Operation, problem: Problem) -> bool:
        if self.records:
            return operation.derivative is not None
        return is_one_routine(operation, problem)

    # As a backend

    def describe(self, x: Array) -> Layout:
        return Layout(x.shape, self.strides(x), x.node.dtype, self.device)

    def dtype_name(self, dtype: Any) -> str:
        return self.target.dtype_name(dtype)

    def dtype(self, name: str) -> Any:
        dtype = self.target.dtype(name)
        return np.dtype(dtype) if self.name == "numpy" else dtype

    def default_float(self) -> str:
        return self.target.default_float()

    def adds_in_pairs(self, x: Array, axes: Axes) -> bool:
        return True

    def is_watched(self, arrays: Sequence[Array]) -> bool:
        return self.records

    def expects_a_derivative(self, arrays: Sequence[Array]) -> bool:
        return self.records

    def detach(self, x: Array) -> Array:
        return x.sharing(graph.detach(x.node))

    def convert(self, x: Array, dtype: str) -> Array:
        return self.array(x, dtype)

    def finish(self, x: Array) -> Array:
        return self.wrap(x.node)

    # Operands

    def promoted(self, first: str, second: str) -> str:
        if first == second:
            return first
        return self.dtype_name(self.target.xp.result_type(self.dtype(first), self.dtype(second)))

    def default_dtype(self, number: Any) -> str:
        if isinstance(number, int):
            return "bool" if isinstance(number, bool) else "int64"
        real = self.default_float()
        return complex_of(real) if isinstance(number, complex | np.complex64) else real

    def operand(self, x: Any) -> Any:
        """Return a Python number as it is, and anything else as a stand-in."""
        if isinstance(x, np.generic):
            return x.item() if self.name == "torch" else self.array(x)
        return x if isinstance(x, int | float | complex) else self.array(x)

    def node(self, x: Any, dtype: str) -> Node:
        """Convert what `operand` has returned."""
        if isinstance(x, Traced):
            return graph.astype(x.node, dtype)
        if "int" in dtype and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
            raise OverflowError(f"{x} is out of range for {dtype}.")
        return graph.constant(x, dtype)

    def array(self, x: Any, dtype: str | None = None) -> Traced:
        """Return a stand-in for anything that `asarray` takes."""
        if isinstance(x, np.generic):
            x = self.wrap(graph.constant(x.item(), x.dtype.name))
        elif isinstance(x, int | float | complex):
            return self.wrap(self.node(x, dtype or self.default_dtype(x)))
        elif isinstance(x, list | tuple) and any(hasattr(y, "backend") for y in leaves(x)):
            x = asarray(self, x)
        elif not isinstance(x, Traced):
            x = self.capture(x, dtype)
        found: Traced = x
        if dtype in (None, found.node.dtype):
            return found
        return self.wrap(graph.astype(found.node, dtype or ""))

    def known_values(self, x: Any) -> Any:
        """Return them as a NumPy array, if they are on the host and cannot change."""
        is_known = isinstance(x, list | tuple | range | bool | float)
        if is_known and not any(hasattr(y, "shape") for y in leaves(x)):
            return np.asarray(x)
        return x if isinstance(x, np.ndarray) else None

    # What stand-ins leave to it

    read, written = staticmethod(indexing.read), staticmethod(indexing.written)

    def operator(self, name: str, *operands: Any) -> Any:
        if name == "matmul":
            return self.run(MATMUL, *map(self.array, operands))[0][0]
        return elementwise.apply(self, name, *operands, standard=False)

    def update(self, x: Traced, new: Traced) -> Traced:
        """Finish an operator such as `+=`."""
        dtype, found = x.node.dtype, new.node.dtype
        if elementwise.category(found) > elementwise.category(dtype):
            raise TypeError(f"cannot write {found} into an array of {dtype}.")
        return x.overwrite(graph.broadcast(self.node(new, dtype), x.shape))

    # The rest matters only to a user's function: see `recording`.

    def class_of(self, x: Traced) -> type:
        return Traced

    def is_detaching(self) -> bool:
        return False

    def require_device(self, device: Any) -> None:
        return

    def capture(self, x: Any, dtype: str | None) -> Traced:
        raise TraceError(f"needs a stand-in or a number, but got {type(x).__name__}.")

    def attribute(self, x: Traced, name: str) -> Any:
        raise AttributeError(name)

    def library_call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A NumPy scalar's operators come this way."""
        return self.operator({"power": "pow"}.get(function.__name__, function.__name__), *args)


def _namespace(on: TracingBackend) -> Any:
    xp = ModuleType("traced")
    vars(xp).update(
        {name: getattr(on.target.xp, name) for name in _FACTS if hasattr(on.target.xp, name)},
        **{name: partial(elementwise.apply, on, name) for name in ELEMENTWISE},
        **{name: partial(function, on) for name, function in functions.BY_NAME.items()},
        where=partial(elementwise.where, on),
        clip=partial(elementwise.clip, on, standard=True),
        matmul=partial(on.operator, "matmul"),
        linalg=SimpleNamespace(**{name: partial(x, on) for name, x in functions.OF_LINALG.items()}),
    )
    return xp


class TracingPlanner(Planner):
    _backend: TracingBackend

    def _prepare(
        self, operation: Operation, problem: Problem, layouts: Sequence[Layout], options: Options
    ) -> Runner:
        on = self._backend

        def call(*arrays: Traced) -> Outcome:
            called = graph.call(operation, [x.node for x in arrays], options)
            codes = on.wrap(graph.codes(called)) if operation.can_fail else None
            return [*map(on.wrap, graph.results(called))], codes

        if not isinstance(operation, Primitive):
            shortcut = operation.shortcut if isinstance(operation, Composite) else None
            quicker = shortcut and shortcut.traced(problem, layouts)

            def run(arrays: Sequence[Array], with_codes: bool) -> Outcome:
                # The answers may change in a trace, once it meets an array that needs a gradient.
                if on.keeps_whole(operation, problem):
                    return call(*arrays)
                parts = quicker if quicker and not on.records else operation.portable
                is_view = operation.returns_view
                return run_composite(on, parts, is_view, on.device, options, arrays, with_codes)

            return run
        if problem.missing:
            return partial(run_routine, on, operation, on.device, problem, call, ())
        return lambda arrays, with_codes: call(*arrays)
