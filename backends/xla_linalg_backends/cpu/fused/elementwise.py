"""The steps of the elementwise functions."""

import math
from typing import Any

import numpy as np

from ...core.dtypes import INTEGERS, real_of
from ...fusion.graph import PREDICATES, names
from .steps import Labels, Step, Steps, Value, chosen, held_as, moved_as, of_parts, parts_of, table

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_BY_PARTS = names("add negative round subtract")
# How the answers for the two parts of a complex number combine.
_OF_BOTH_PARTS = {
    **dict.fromkeys(("equal", "isfinite"), "logical_and"),
    **dict.fromkeys(("not_equal", "isinf", "isnan"), "logical_or"),
}
_MAY_OVERFLOW = names(
    "abs add bitwise_invert bitwise_left_shift floor_divide multiply negative pow subtract"
)
_QUICK = names("add divide equal less less_equal maximum minimum multiply not_equal subtract")
_FUNCTION_NANOSECONDS = 8  # of the others, for a block
_LEAST_ROWS_COMPARED = 16
_ALL = slice(None)


def apply(steps: Steps, name: str, *operands: Value) -> Value:
    """Apply a function of `graph.UNARY` or `graph.BINARY`, or "exp2"."""
    x, dtype = operands[0], operands[0].dtype
    if name in _MIRRORED:
        return apply(steps, _MIRRORED[name], *operands[::-1])
    if name in ("square", "abs") and dtype.startswith("float"):
        operands = (x := steps.up_to_sign(x),)
    if name == "square":
        return apply(steps, "multiply", x, x)
    if parts_of(dtype) == 2:
        return _of_complex(steps, name, *operands)
    if name == "isnan":
        return apply(steps, "not_equal", x, x)
    if name == "reciprocal" and not dtype.startswith("float"):
        return astype(steps, apply(steps, name, astype(steps, x, "float64")), dtype)
    if name == "reciprocal":
        return apply(steps, "divide", steps.constant(1, dtype), x)
    if dtype == "bool" and not name.startswith("logical"):
        y = apply(steps, name, *(astype(steps, x, "int64") for x in operands))
        return astype(steps, y, dtype)
    y = instruction(steps, name, held_as(dtype), "bool" if name in PREDICATES else dtype, *operands)
    if name == "add" and dtype.startswith("float"):  # A solve skips the zeros that it knows of.
        zero = steps.constant(0, dtype)
        y = chosen(
            ((x.labels == zero.labels) & (operands[1].labels == zero.labels))[..., 0], zero, y
        )
    return _wrapped(steps, y) if name in _MAY_OVERFLOW else y


def instruction(steps: Steps, name: str, dtype: str, result: str, *operands: Value) -> Value:
    """Write one row for each entry."""
    shapes = {x.shape for x in operands}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    is_quick = name in _QUICK or name in ("where", "negative", "divide_prepared")
    reads = table([x.broadcast(shape) for x in operands], math.prod(shape))
    places: Any = _ALL
    if len(reads) >= _LEAST_ROWS_COMPARED and reads.shape[1] <= 2:
        # Pairwise distances and other symmetric matrices have each number twice.
        _, first, places = np.unique(_keys(reads), return_index=True, return_inverse=True)
        reads, places = (reads[first], places) if len(first) < len(reads) else (reads, _ALL)
    y = steps.new((len(reads),), result)
    time, parts = _FUNCTION_NANOSECONDS * (not is_quick), parts_of(result)
    operands_at = range(0, reads.shape[1] - parts + 1, parts)
    steps.steps.append(Step(name, dtype, y.labels, reads, nanoseconds=time, overwrites=operands_at))
    if name == "subtract" and len(reads) >= _LEAST_ROWS_COMPARED:
        _, first, twins = np.unique(_keys(np.sort(reads)), return_index=True, return_inverse=True)
        if len(first) < len(reads):
            steps.opposites.update(zip(y.labels.flat, y.labels[first[twins]].flat, strict=True))
    return y.at(places).reshaped(shape)


def _keys(reads: Labels) -> Labels:
    return np.asarray(reads[:, 0].astype(np.int64) << 32 | reads[:, -1])


def _of_complex(steps: Steps, name: str, *operands: Value) -> Value:
    z = operands[0]
    if name in ("real", "imag"):
        return z.part(name == "imag")
    if name == "conj":
        return of_parts(z.part(0), apply(steps, "negative", z.part(1)), z.dtype)
    if name not in _BY_PARTS and name not in _OF_BOTH_PARTS:
        result = real_of(z.dtype) if name == "abs" else z.dtype
        return instruction(steps, name, z.dtype, result, *operands)
    y = apply(steps, name, *(x.parts for x in operands))
    if name in _BY_PARTS:
        return Value(y.labels[..., 0], z.dtype)
    return apply(steps, _OF_BOTH_PARTS[name], y.at(..., 0), y.at(..., 1))


def _wrapped(steps: Steps, x: Value) -> Value:
    """Cut 64 bits back to those of a narrower integer."""
    if x.dtype not in INTEGERS or (bits := np.iinfo(x.dtype).bits) == 64:
        return x
    if x.dtype.startswith("u"):
        mask = steps.constant(2**bits - 1, "int64")
        return instruction(steps, "bitwise_and", "int64", x.dtype, x, mask)
    for name in ("bitwise_left_shift", "bitwise_right_shift"):
        x = instruction(steps, name, "int64", x.dtype, x, steps.constant(64 - bits, "int64"))
    return x


def where(steps: Steps, marks: Value, x: Value, y: Value) -> Value:
    kind = moved_as(x.dtype)
    found = instruction(steps, "where", kind, real_of(x.dtype), marks.parts, x.parts, y.parts)
    return Value(found.labels[..., 0], x.dtype)


def astype(steps: Steps, x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if parts_of(x.dtype) == 2:
        return Value(astype(steps, x.parts, real_of(dtype)).labels[..., 0], dtype)
    if parts_of(dtype) == 2:
        return of_parts(astype(steps, x, real_of(dtype)), steps.constant(0, real_of(dtype)), dtype)
    if dtype == "bool":
        return apply(steps, "not_equal", x, steps.constant(0, x.dtype))
    if x.dtype == "bool":
        return where(steps, x, steps.constant(1, dtype), steps.constant(0, dtype))
    if x.dtype not in INTEGERS or dtype not in INTEGERS:
        x = instruction(steps, f"to_{held_as(dtype)}", held_as(x.dtype), dtype, x)
    return _wrapped(steps, Value(x.labels, dtype))


def constant_power(steps: Steps, x: Value, exponent: float) -> Value | None:
    """Return a real number's power, if products or a root give it."""
    if exponent in (-0.5, -1, -2):
        power = constant_power(steps, x, -exponent)
        if power and exponent == -0.5:  # The root of -0 is -0.
            power = apply(steps, "abs", power)
        return power and apply(steps, "reciprocal", power)
    if exponent in (2, 3, 4):
        square = apply(steps, "square", x)
        other = square if exponent == 4 else x
        return square if exponent == 2 else apply(steps, "multiply", square, other)
    return apply(steps, "sqrt", x) if exponent == 0.5 else x if exponent == 1 else None
