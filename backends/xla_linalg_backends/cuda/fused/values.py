"""Values of one problem as C++ expressions. Nothing here costs anything until an entry is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.dtypes import real_of
from ...core.types import Axes, Shape

if TYPE_CHECKING:
    from .places import Place

TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "Index",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "xp::Unsigned",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}


class Loop(NamedTuple):
    name: str
    trips: int


class Index(NamedTuple):
    """A place along one axis. It is always in range."""

    text: str
    is_fixed: bool = True  # a constant, once the loops have unrolled
    loops: frozenset[Loop] = frozenset()  # that it depends on
    slot: str = ""  # if it is the lane's own index in this slot


Indices = tuple[Index, ...]
ZERO = Index("0")


def derived(text: str, *sources: Index, is_fixed: bool = True) -> Index:
    is_fixed &= all(i.is_fixed for i in sources)
    return Index(text, is_fixed, frozenset().union(*(i.loops for i in sources)))


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent > 1]


def trips(index: Indices) -> int:
    """Return how many entries a statement's loops reach through this index."""
    return math.prod(loop.trips for loop in frozenset().union(*(i.loops for i in index)))


def flattened(index: Sequence[Index], shape: Shape) -> Index:
    """Return the place in C order."""
    terms = [(i, math.prod(shape[axis + 1 :])) for axis, i in enumerate(index) if i != ZERO]
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    text = " + ".join(i.text + f" * {stride}" * (stride > 1) for i, stride in terms)
    return derived(f"({text})", *index) if terms else ZERO


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape
    dtype: str
    at: Callable[[Indices], str]  # gives the expression of an entry
    cost: int = 0  # roughly the instructions that each read repeats
    is_pattern: bool = False  # It follows from indices and constants alone, as an identity does.
    places: list[Place] = field(default_factory=list)  # that hold all its entries, if any do

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def words(dtype: str) -> int:
    """Return the registers that a number takes."""
    return max(1, item_bytes(dtype) // 4)


def is_complex(dtype: str) -> bool:
    return dtype != real_of(dtype)


def literal(number: complex, dtype: str) -> str:
    name = TYPES[dtype]
    if is_complex(dtype):
        real, imaginary = (literal(part, real_of(dtype)) for part in (number.real, number.imag))
        return f"{name}{{{real}, {imaginary}}}"
    if dtype == "bool":
        return "true" if number else "false"
    if not dtype.startswith("float"):
        whole = int(number.real)
        digits = str(whole) if abs(whole) < 2**31 else f"{whole % 2**64}ull"
        return digits if dtype == "int32" and abs(whole) < 2**31 else f"({name})({digits})"
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(number.real)
    if np.isnan(rounded):
        return f"not_a_number<{name}>()"
    if np.isinf(rounded):
        return "-" * int(rounded < 0) + f"infinity<{name}>()"
    return str(rounded) + "f" * (dtype == "float32")


def constant(number: complex, dtype: str) -> Value:
    return Value((), dtype, lambda _: literal(number, dtype), is_pattern=True)


def positions(shape: Shape, axis: int, dtype: str = "int32") -> Value:
    """Return each entry's own index along an axis."""
    form = "{}" if dtype == "int32" else f"({TYPES[dtype]})({{}})"
    return Value(shape, dtype, lambda index: form.format(index[axis].text), is_pattern=True)


def stretched(x: Value, index: Indices) -> str:
    """Read x at an index of a shape that it broadcasts to."""
    own = index[len(index) - len(x.shape) :]
    return x.at(tuple(i if extent > 1 else ZERO for i, extent in zip(own, x.shape, strict=True)))


def applied(function: str, dtype: str, *operands: Value, cost: int = 1) -> Value:
    """Return a C++ function of each entry, where the operands broadcast."""
    return Value(
        np.broadcast_shapes(*(x.shape for x in operands)),
        dtype,
        lambda index: f"{function}({', '.join(stretched(x, index) for x in operands)})",
        cost + sum(x.cost for x in operands),
        all(x.is_pattern for x in operands),
    )


def compared(name: str, x: Value, y: Value) -> Value:
    return applied(f"xp::{name}", "bool", x, y)


def where(condition: Value, x: Value, y: Value) -> Value:
    return applied("xp::where", x.dtype, condition, x, y)


def converted(x: Value, dtype: str) -> Value:
    return applied(f"xp::astype<{TYPES[dtype]}>", dtype, x, cost=0)


def conjugated(x: Value) -> Value:
    return applied("xp::conj", x.dtype, x, cost=0) if is_complex(x.dtype) else x


def identity(rows: int, columns: int, dtype: str) -> Value:
    diagonal = compared("equal", *(positions((rows, columns), axis) for axis in (0, 1)))
    return where(diagonal, constant(1, dtype), constant(0, dtype))


def view(x: Value, shape: Shape, source: Callable[[Indices], Sequence[Index]]) -> Value:
    return Value(shape, x.dtype, lambda index: x.at(tuple(source(index))), x.cost, x.is_pattern)


def broadcast(x: Value, shape: Shape) -> Value:
    return Value(shape, x.dtype, lambda index: stretched(x, index), x.cost, x.is_pattern)


def permuted(x: Value, axes: Axes) -> Value:
    shape = tuple(x.shape[axis] for axis in axes)
    return view(x, shape, lambda index: [index[axes.index(axis)] for axis in range(len(axes))])


def transposed(x: Value) -> Value:
    return permuted(x, (1, 0))


def adjoint(x: Value) -> Value:
    return conjugated(transposed(x))


def sliced(x: Value, axis: int, kept: range) -> Value:
    def source(index: Indices) -> Indices:
        i = index[axis]
        if i.text.isdigit():
            i = Index(str(kept[int(i.text)]))
        elif kept != range(len(kept)):
            step = f"{kept.step} * " * (kept.step != 1)
            i = derived(f"({kept.start} + {step}{i.text})", i)
        return replaced(index, axis, i)

    return view(x, (*x.shape[:axis], len(kept), *x.shape[axis + 1 :]), source)


def replaced(index: Indices, axis: int, i: Index) -> Indices:
    return (*index[:axis], i, *index[axis + 1 :])


def reshaped(x: Value, shape: Shape) -> Value:
    """An axis that is neither split nor merged keeps its index, and so its layout."""

    def source(index: Indices) -> list[Index]:
        found = []
        for axis, extent in enumerate(x.shape):
            # The shortest run of new axes that covers this one.
            first, end, before = 0, len(shape), math.prod(x.shape[:axis])
            after = x.size // before // extent
            while first < end and before % shape[first] == 0:
                before, first = before // shape[first], first + 1
            while first < end and after % shape[end - 1] == 0:
                after, end = after // shape[end - 1], end - 1
            i = flattened(index[first:end], shape[first:end])
            if before * after > 1:
                text = i.text + f" / {after}" * (after > 1) + f" % {extent}" * (before > 1)
                i = derived(f"({text})", i)
            found.append(i if extent > 1 else ZERO)
        return found

    return x if shape == x.shape else view(x, shape, source)


def joined(parts: Sequence[Value], axis: int) -> Value:
    """Every part is read, as its reads may be collective. The compiler drops what it can."""
    if len(parts) == 1:
        return parts[0]
    low, high = (joined(x, axis) for x in (parts[: len(parts) // 2], parts[len(parts) // 2 :]))
    split, rest = low.shape[axis], high.shape[axis]

    def at(index: Indices) -> str:
        i = index[axis]
        if i.text.isdigit():
            part, place = (low, int(i.text)) if int(i.text) < split else (high, int(i.text) - split)
            return part.at(replaced(index, axis, Index(str(place))))
        in_low = derived(f"in_range<{split}>({i.text})", i) if split > 1 else ZERO
        in_high = derived(f"in_range<{rest}>({i.text} - {split})", i) if rest > 1 else ZERO
        first, second = (
            low.at(replaced(index, axis, in_low)),
            high.at(replaced(index, axis, in_high)),
        )
        return f"xp::where({i.text} < {split}, {first}, {second})"

    shape = (*low.shape[:axis], split + rest, *low.shape[axis + 1 :])
    return Value(shape, low.dtype, at, 1 + low.cost + high.cost, low.is_pattern and high.is_pattern)


def taken(x: Value, places: Value, axis: int) -> Value:
    """The standard's `take_along_axis`."""

    def at(index: Indices) -> str:
        if x.shape[axis] == 1:
            return stretched(x, index)
        sources = [i for i, extent in zip(index, places.shape, strict=True) if extent > 1]
        text = f"in_range<{x.shape[axis]}>({stretched(places, index)})"
        return stretched(
            x, replaced(index, axis, derived(text, *sources, is_fixed=places.is_pattern))
        )

    shape = np.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), places.shape)
    return Value(shape, x.dtype, at, 2 + x.cost + places.cost, x.is_pattern and places.is_pattern)
