"""The backend for one run of a user's function on stand-ins."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import registry
from ..core.backend import Backend
from ..core.errstate import Mode, state
from ..core.operation import Operation
from ..core.plan.planner import Plan
from ..core.shapes import Problem
from ..core.types import Array, Options, Shape
from . import graph
from .arrays import Traced, TraceError
from .backend import TracingBackend
from .evaluate import copy_of
from .graph import Node
from .guard import Guard
from .scalars import Scalar
from .whole_calls import is_quicker_whole

_LEFT_OVER = (
    "this array is left over from tracing a fused function. Return it, and do not store it."
)


class Spelling(Protocol):
    """A library's own names for things, in terms of the standard's and of our `linalg`."""

    def namespace(self, on: Recording) -> Any:
        """Return what `xla_linalg.namespace` gives for stand-ins."""

    def replacement(self, on: Recording, member: Any) -> Any:
        """Return what stands for a library's module or function, if anything must."""

    def attribute(self, on: Recording, x: Traced, name: str) -> Any: ...

    def call(
        self, on: Recording, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any: ...


class Input(NamedTuple):
    node: Node
    variable: str  # the guard's name for it
    value: Any  # in the call that was traced


class Check(NamedTuple):
    """A call whose failures `errstate` wants reported."""

    operation: Operation
    plan: Plan
    mode: Mode | None  # if the function chose one itself
    codes: Node


class Recording(TracingBackend):
    checks_indices = True
    traces_literals = False  # whether `torch.tensor([...])` and the like give stand-ins

    def __init__(
        self, target: Backend, device: str, sample: Array, guard: Guard, spelling: Spelling
    ) -> None:
        super().__init__(target, device)
        self.placement, self.guard, self.spelling = getattr(sample, "device", None), guard, spelling
        self.inputs: list[Input] = []
        self.checks: list[Check] = []
        self.is_translating = False  # within a call of one of the library's own functions
        self.replaced: set[Mode] = (
            set()
        )  # the modes in which our routines took the place of its own
        self.captured: list[Array] = []
        self.is_finished = False
        self.fixed: dict[str, Any] = {}  # the floats whose values were read, by their variables
        self._shared: dict[Hashable, tuple[Node, object]] = {}
        self.delegate, self._had_gradients = Delegate(self), self.gradients_are_on()
        self._had_autocast = self._autocast_is_on()
        self.shape_type = type(sample.shape)
        bases = type(sample).__mro__
        self._class = next((x for x in bases if x.__name__ in ("Tensor", "ndarray")), bases[0])
        self.namespace = spelling.namespace(self)

    # Inputs

    def argument(self, x: Array, variable: str, shape: Shape | None = None) -> Traced:
        self.records |= self._had_gradients and x.requires_grad
        dtype = self.target.describe(x).dtype
        node = graph.array_input(len(self.inputs), shape or tuple(x.shape), dtype)
        self.inputs.append(Input(node, variable, x))
        return Traced(node, self, is_input=True)

    def class_of(self, x: Traced) -> type:
        """An argument may be of a subclass, as a parameter is."""
        node = x.node
        is_argument = node.kind == "input" and not self.is_finished
        return type(self.inputs[node.params[0]].value) if is_argument else self._class

    def is_array(self, x: object) -> bool:
        return registry.find(type(x)) is self.target and not isinstance(x, np.generic)

    def node(self, x: Any, dtype: str) -> Node:
        if type(x) is not Scalar:
            return super().node(x, dtype)
        if "int" in dtype or dtype == "bool":
            return super().node(x.fixed(), dtype)
        if (key := (x.variable, dtype)) not in self._shared:
            variable, value = x.variable, x.value
            if isinstance(value, np.generic):
                variable, value = self.guard.define(f"{variable}.item()"), value.item()
            self.inputs.append(Input(graph.scalar(len(self.inputs), dtype), variable, value))
            self._shared[key] = self.inputs[-1].node, x
        return self._shared[key][0]

    def operand(self, x: Any) -> Any:
        if type(x) is Scalar and self.name == "torch":  # NumPy's numbers count as Python's there.
            return x
        return super().operand(x)

    def array(self, x: Any, dtype: str | None = None) -> Traced:
        if type(x) is Scalar and isinstance(x.value, np.generic):
            return self.wrap(self.node(x, dtype or x.value.dtype.name))
        if isinstance(x, Traced) and x.backend is not self:
            raise TraceError(_LEFT_OVER)
        return super().array(x, dtype)

    def capture(self, x: Any, dtype: str | None) -> Traced:
        """Make an input of an array that the function has made, as its values are now."""
        if not isinstance(x, list | tuple | range) and not hasattr(x, "shape"):
            raise TypeError(f"needs an array or a number, but got {registry.class_name(x)}.")
        if isinstance(x, np.ndarray) and x.dtype == object:
            raise TraceError("it puts traced values in a NumPy array. Use xp.asarray or xp.stack.")
        key = _contents(x), dtype
        if key[0] is None or key not in self._shared:
            with self.target.scope(self.device):
                moved = self._moved(x, None if dtype is None else self.target.dtype(dtype))
            self.captured.append(moved)
            # It keeps x, whose id the key may hold.
            self._shared[key] = self.argument(moved, self.guard.constant(moved)).node, x
        return Traced(self._shared[key][0], self, is_input=hasattr(x, "shape"))

    def _moved(self, x: Any, dtype: Any) -> Array:
        if self.name == "torch" and self.is_array(x):
            return x.to(self.placement, dtype, copy=True)
        if self.name == "cupy":
            return copy_of(self.target.xp.asarray(x, dtype=dtype))
        return self.target.xp.asarray(x, dtype=dtype, device=self.placement, copy=True)

    def known_values(self, x: Any) -> Any:
        if self.name == "torch" and self.is_array(x) and x.is_cpu:
            return x.numpy(force=True)
        return super().known_values(x)

    # The state around a step

    def wrap(self, node: Node) -> Traced:
        if self.is_finished:
            raise TraceError(_LEFT_OVER)
        if self._autocast_is_on() and not self._had_autocast:
            raise TraceError("it switches autocast on. Do that outside the fused function.")
        return super().wrap(node)

    def _autocast_is_on(self) -> bool:
        if self.name != "torch":
            return False
        from ..torch._compat import autocast_is_on

        return bool(autocast_is_on())

    def gradients_are_on(self) -> bool:
        return self.name == "torch" and bool(self.target.xp.is_grad_enabled())

    def is_detaching(self) -> bool:
        return self.records and not self.gradients_are_on()

    def require_device(self, device: Any) -> None:
        if device is not None and not self.is_device(device):
            raise TraceError(
                f"it asks for an array on {device}, beside those on {self.placement}. Move it "
                "outside the fused function."
            )

    def is_device(self, device: Any) -> bool:
        return device == self.placement or str(device) in (self.device, self.device.split(":")[0])

    def keeps_whole(self, operation: Operation, problem: Problem) -> bool:
        if not self.records and is_quicker_whole(operation, problem, self.device):
            return True
        return operation.derivative is not None or super().keeps_whole(operation, problem)

    def attribute(self, x: Traced, name: str) -> Any:
        return self.spelling.attribute(self, x, name)

    def library_call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self.spelling.call(self, function, args, kwargs)


class Delegate:
    """Takes whole calls of `linalg` in place of a backend, and answers for `errstate`."""

    def __init__(self, on: Recording) -> None:
        self._on, self._outer = on, state.get()

    def call(self, operation: Operation, arrays: Sequence[Any], options: Options) -> Sequence[Any]:
        on, current = self._on, state.get()
        reports = current.mode != "nan" and (current.mode != "auto" or on.device == "cpu")
        if on.is_translating and operation.can_fail:
            on.replaced.add(current.mode)
        arrays = [*map(on.array, arrays)]
        plan = on.planner.plan(operation, arrays, options)
        outputs, codes = plan.run(arrays, reports and operation.can_fail)
        if reports and operation.can_fail and codes is not None:
            mode = None if current is self._outer else current.mode
            on.checks.append(Check(operation, plan._replace(run=_checked), mode, codes.node))
        return outputs

    def call_ex(self, operation: Operation, arrays: Sequence[Any], options: Options) -> list[Any]:
        outputs, codes = self._on.run(operation, *map(self._on.array, arrays), options=options)
        return [*outputs, codes]


def _checked(arrays: Sequence[Array], with_codes: bool) -> tuple[Sequence[Array], Array]:
    """Stand for a call that has run already, and whose codes are passed."""
    return (), arrays[0]


def _contents(x: Any) -> Hashable:
    """Return a key that is equal only for equal values, or None if that would take a wait."""
    if isinstance(x, np.ndarray):
        return x.shape, x.dtype, x.tobytes()
    if hasattr(x, "is_inference"):
        return None if x.is_inference() else (id(x), x._version)
    return None if hasattr(x, "shape") else repr(np.asarray(x, object).tolist())
