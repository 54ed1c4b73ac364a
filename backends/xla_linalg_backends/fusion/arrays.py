"""The arrays that a function is traced on. They have a shape and a dtype, but no values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partialmethod
from typing import TYPE_CHECKING, Any, NoReturn

from ..core.types import Shape
from .graph import Node

if TYPE_CHECKING:
    from .backend import TracingBackend

_OUT_OF_PLACE = "Make a new array, as in `x = x + y`, or copy it first."


class TraceError(TypeError):
    """Code that `fuse` cannot follow. The message ends with what to do about it."""


class UnknownAttribute(TraceError, AttributeError):
    pass


def unknown(name: str, kind: type[TraceError] = TraceError) -> TraceError:
    return kind(
        f"{name} cannot be traced. Write it with the functions of xla_linalg.namespace(x), or call "
        "it outside the fused function."
    )


@dataclass(eq=False)
class _Memory:
    """What an array would share with its views."""

    is_input: bool = False
    writes: int = 0


class Traced:
    """A stand-in for an array of the backend's target library."""

    __slots__ = ("_indexed", "_memory", "_node", "_writes_seen", "backend")
    __array_priority__ = 1000.0  # CuPy's arrays then leave an operator to us.

    def __init__(self, node: Node, backend: TracingBackend, *, is_input: bool = False) -> None:
        self._node, self.backend = node, backend
        self._memory, self._writes_seen = _Memory(is_input), 0
        self._indexed: tuple[Traced, Any] | None = None  # the array and key that it is a view of

    @property
    def node(self) -> Node:
        if self._writes_seen != self._memory.writes:
            if self._indexed is None:
                raise TraceError(
                    f"this array may share memory with one that was written to. {_OUT_OF_PLACE}"
                )
            whole, key = self._indexed
            self._node, self._writes_seen = whole[key].node, self._memory.writes
        return self._node

    def sharing(self, node: Node, key: Any = None) -> Traced:
        """Return an array that may share its memory, and that is `self[key]` if there is a key."""
        view = self.backend.wrap(node)
        view._memory, view._writes_seen = self._memory, self._memory.writes
        view._indexed = None if key is None else (self, key)
        return view

    def overwrite(self, node: Node) -> Traced:
        """Give it new values, as a write in place does."""
        if self._memory.is_input:
            raise TraceError(f"it writes to an array that it did not make. {_OUT_OF_PLACE}")
        if self.backend.is_detaching():
            raise TraceError(f"it writes to an array while gradients are off. {_OUT_OF_PLACE}")
        if self._indexed:
            whole, key = self._indexed
            whole[key] = self.backend.wrap(node)
        else:
            self._memory.writes += 1
        self._node, self._writes_seen = node, self._memory.writes
        return self

    @property
    def shape(self) -> Shape:
        return self._node.shape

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
        return f"Traced(shape={self.shape}, dtype={self._node.dtype})"

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of shape () has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[i, ...] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Traced:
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
        return first.backend.library_call(function, args, kwargs or {})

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

    __int__ = __index__ = __complex__ = __float__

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


def _operator(x: Traced, name: str, *others: Any) -> Traced:
    return x.backend.operator(name, x, *others)


def _reflected(x: Traced, name: str, other: Any) -> Traced:
    return x.backend.operator(name, other, x)


def _in_place(x: Traced, name: str, other: Any) -> Traced:
    return x.backend.update(x, x.backend.operator(name, x, other))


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
