"""The arrays that a function is traced on. They have a shape and a dtype, but no values."""

from __future__ import annotations

import dis
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from ..core.thread_variable import ThreadVariable
from ..core.types import Shape
from .graph import Node
from .libraries import is_users

if TYPE_CHECKING:
    from .backend import TracingBackend

_OUT_OF_PLACE = (
    "Make a new array, as in `x = x + y`, or copy it first with xp.asarray(x, copy=True)."
)

_IN_PLACE = re.compile(r"__i\w+__|\w*[^_]_")  # torch's names, such as __iand__ and add_

# The errors raised in this thread's trace. It is None outside one.
trace_errors = ThreadVariable["list[TraceError] | None"]("xla_linalg_trace_errors", None)


class _TypeTests(threading.local):
    def __init__(self) -> None:
        self.frames: list[object] = []  # those that are in a call of `isinstance`, except our own


type_tests = _TypeTests()


class TraceError(TypeError):
    """Code that `fuse` cannot follow. The message ends with what to do about it."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        # The user's line, if the function may go on. It is then raised once that has returned.
        self.pending_at: TracebackType | None = None
        if (errors := trace_errors.get()) is not None:
            errors.append(self)


def users_line() -> TracebackType:
    frame: Any = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return TracebackType(None, frame, frame.f_lasti, frame.f_lineno)


@contextmanager
def collecting_errors() -> Iterator[None]:
    """Trace within it. It then raises what the function did not get to see, or has caught."""
    errors: list[TraceError] = []
    with trace_errors.set_to(errors):
        yield
    for error in errors:  # The plain function would not have gone into that handler.
        if error.pending_at:
            raise error.with_traceback(error.pending_at)
        if error.__traceback__ and is_users(error.__traceback__.tb_frame):
            raise error


def unknown(name: str) -> TraceError:
    return TraceError(
        f"{name} cannot be traced. Write it with the functions of xla_linalg.namespace(x), or call "
        "it outside the fused function."
    )


class View(NamedTuple):
    """How an array follows the one that it is a view of."""

    read: Callable[[], Traced]
    write: Callable[[Traced], object]


@dataclass(eq=False)
class _Memory:
    """What an array would share with its views."""

    is_input: bool = False
    writes: int = 0


class Traced:
    """A stand-in for an array of the backend's target library."""

    __slots__ = ("_memory", "_node", "_view", "_writes_seen", "backend")
    __array_priority__ = 1000.0  # CuPy's arrays then leave an operator to us.

    def __init__(self, node: Node, backend: TracingBackend, *, is_input: bool = False) -> None:
        self._node, self.backend = node, backend
        self._memory, self._writes_seen = _Memory(is_input), 0
        self._view: View | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` gets the library's class. C code that believed it would crash."""
        caller: Any = sys._getframe(1)
        if caller.f_code.co_name == "__instancecheck__":
            caller = caller.f_back
        is_match = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "MATCH_CLASS"
        return self.backend.class_of(self) if is_match or caller in type_tests.frames else Traced

    @property
    def node(self) -> Node:
        if self._writes_seen != self._memory.writes:
            if self._view is None:
                raise TraceError(
                    f"this array may share memory with one that was written to. {_OUT_OF_PLACE}"
                )
            self._node, self._writes_seen = self._view.read().node, self._memory.writes
        return self._node

    def sharing(self, node: Node, view: View | None = None) -> Traced:
        """Return an array that may share its memory, and surely does if there is a `view`."""
        other = self.backend.wrap(node)
        other._memory, other._writes_seen, other._view = self._memory, self._memory.writes, view
        return other

    def overwrite(self, node: Node) -> Traced:
        """Give it new values, as a write in place does."""
        if self._memory.is_input:
            raise TraceError(
                f"it writes to an argument, or to an array that it did not compute. {_OUT_OF_PLACE}"
            )
        if self.backend.is_detaching() and self.node.kind != "detach":
            raise TraceError(f"it writes to an array while gradients are off. {_OUT_OF_PLACE}")
        new = self.backend.wrap(node)
        if self._view:
            self._view.write(new)
        else:
            self._memory.writes += 1
        self._node, self._writes_seen = new.node, self._memory.writes
        return self

    def is_numpy_scalar(self) -> bool:
        """NumPy computes a scalar, which cannot change, in place of an array of shape ()."""
        is_computed = self._node.kind not in ("input", "constant") and not self._memory.writes
        return self.backend.name == "numpy" and not self.ndim and is_computed and not self._view

    @property
    def shape(self) -> Shape:
        return self.backend.shape_type(self._node.shape)

    @property
    def ndim(self) -> int:
        return self._node.ndim

    @property
    def dtype(self) -> Any:
        return self.backend.dtype(self._node.dtype)

    @property
    def device(self) -> Any:
        return self.backend.placement

    @property
    def mT(self) -> Any:
        return self.backend.xp.matrix_transpose(self)

    def __repr__(self) -> str:
        return f"Traced(shape={self._node.shape}, dtype={self._node.dtype})"

    def __format__(self, specification: str) -> str:
        return repr(self) if not specification else format(float(self), specification)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.backend.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.overwrite(self.backend.written(self, key, value))

    def __copy__(self, memo: object = None) -> Traced:
        return self.backend.wrap(self.node)

    __deepcopy__ = __copy__
    __hash__ = object.__hash__

    # The library's own spelling

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.backend.attribute(self, name)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return self.backend.namespace

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.backend.library_call(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.backend.library_call(function, args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        first = next(x for x in leaves((args, kwargs)) if isinstance(x, cls))
        try:
            return first.backend.library_call(function, args, kwargs or {})
        except TraceError as error:
            # After a TypeError, torch takes `x += y` for `x = x + y`, and the write would be lost.
            if _IN_PLACE.fullmatch(function.__name__):
                error.pending_at = users_line()
            raise

    # What needs values

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "it branches on an array's values, which are not known yet. Compute both sides and "
            "choose with xp.where, or branch outside the fused function."
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "it turns an array into a Python number, but its values are not known yet. Keep it as "
            "an array and use xp's functions on it, or read it outside the fused function."
        )

    __int__ = __index__ = __complex__ = __round__ = __float__

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            "it passes an array to code that needs its values, which are not known yet. Use the "
            "functions of xla_linalg.namespace(x), or call that code outside the fused function."
        )

    __dlpack__ = __array__


def recording_of(arrays: Iterable[object]) -> Any:
    """Return the backend of the first stand-in, if there is any."""
    return next((x.backend for x in arrays if isinstance(x, Traced)), None)


def leaves(tree: Any) -> Iterator[Any]:
    """Yield what nested tuples, lists and dicts hold."""
    if isinstance(tree, tuple | list | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def _operator(x: Traced, name: str, *others: Any) -> Any:
    plain = int, float, complex, list, tuple, range
    if not all(isinstance(y, plain) or hasattr(y.__class__, "dtype") for y in others):
        return NotImplemented  # An object of the user's may have the reflected operator.
    return x.backend.operator(name, x, *others)


def _reflected(x: Traced, name: str, other: Any) -> Any:
    return x.backend.operator(name, other, x)


def _in_place(x: Traced, name: str, other: Any) -> Any:
    new = x.backend.operator(name, x, other)
    return new if x.is_numpy_scalar() else x.backend.update(x, new)


ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_UNARY = {"neg": "negative", "pos": "positive", "invert": "bitwise_invert", "abs": "abs"}

for _short, _name in (ARITHMETIC | COMPARISONS | _UNARY).items():
    setattr(Traced, f"__{_short}__", partialmethod(_operator, _name))
for _short, _name in ARITHMETIC.items():
    setattr(Traced, f"__r{_short}__", partialmethod(_reflected, _name))
    setattr(Traced, f"__i{_short}__", partialmethod(_in_place, _name))
