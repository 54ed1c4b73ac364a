"""Elementwise functions of stand-ins, with the promotion rules of the library they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.dtypes import INTEGERS, complex_of
from . import graph
from .arrays import COMPARISONS, Traced
from .graph import Node

if TYPE_CHECKING:
    from .backend import TracingBackend

BOOL, INTEGER, REAL, COMPLEX = range(4)

_FLOATING = graph.names(
    "acos acosh asin asinh atan atan2 atanh copysign cos cosh divide erf erfc exp expm1 hypot log "
    "log10 log1p log2 logaddexp nextafter reciprocal signbit sin sinh sqrt tan tanh"
)
_NOT_COMPLEX = graph.names(
    "atan2 ceil copysign erf erfc floor floor_divide greater greater_equal hypot less less_equal "
    "logaddexp maximum minimum nextafter remainder signbit trunc"
)
_KEEP_INTEGERS = graph.names("ceil floor round trunc")
# The dtype has no arithmetic of its own.
_OF_BOOLEANS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    "bitwise_xor": "logical_xor",
    "bitwise_invert": "logical_not",
}


def category(dtype: str) -> int:
    if dtype == "bool":
        return BOOL
    return INTEGER if dtype in INTEGERS else COMPLEX if dtype.startswith("complex") else REAL


def common_dtype(backend: TracingBackend, operands: Sequence[Any], standard: bool = True) -> str:
    """Promote stand-ins and Python numbers.

    A number counts only if it is of a higher category than the arrays. Outside the `standard`
    namespace, torch treats a tensor of shape () in the same way.
    """
    arrays = [x.node for x in operands if isinstance(x, Traced)]
    numbers = [backend.default_dtype(x) for x in operands if not isinstance(x, Traced)]
    yields = not standard and backend.name == "torch"
    ranks = (
        [x.dtype for x in arrays if x.ndim or not yields],
        [x.dtype for x in arrays if yields and not x.ndim],
        numbers,
    )
    return reduce(_with_weaker, [reduce(backend.promoted, rank) for rank in ranks if rank])


def _with_weaker(dtype: str, weaker: str) -> str:
    if category(weaker) <= category(dtype):
        return dtype
    return complex_of(dtype) if category(dtype) == REAL else weaker


def apply(backend: TracingBackend, name: str, *given: Any, standard: bool = True) -> Traced:
    operands = [backend.operand(x) for x in given]
    dtype = _computed_in(backend, name, operands, common_dtype(backend, operands, standard))
    if name == "pow" and "int" in dtype and (backend.name, backend.device) == ("torch", "cpu"):
        exponent = operands[1]  # torch refuses a negative number, but not a tensor of those.
        if isinstance(exponent, int) and exponent < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed.")
    nodes = [backend.node(x, dtype) for x in operands]
    may_share = name in ("real", "imag", "conj") or (name == "positive" and backend.name == "torch")
    if may_share and isinstance(operands[0], Traced):
        return operands[0].sharing(_node(name, nodes))
    return backend.wrap(_node(name, nodes))


def _computed_in(backend: TracingBackend, name: str, operands: Sequence[Any], dtype: str) -> str:
    kind, is_torch = category(dtype), backend.name == "torch"
    if (
        (kind == COMPLEX and name in _NOT_COMPLEX)
        or (kind > INTEGER and name.startswith("bitwise"))
        or (kind == BOOL and name in ("subtract", "negative"))
    ):
        raise TypeError(f"{name}: does not take {dtype}. Convert it with astype.")
    if name.startswith("logical"):
        return "bool"
    if kind <= INTEGER and name in _FLOATING and (is_torch or name != "reciprocal"):
        if name == "divide" or backend.name not in ("numpy", "cupy"):
            return backend.default_float()
        return np.result_type(dtype, np.float16).name
    if kind == INTEGER and name in COMPARISONS.values() and not is_torch:
        limits = np.iinfo(dtype)
        if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
            return "int64"
    if kind == BOOL and name in ("square", "pow", "floor_divide", "remainder"):
        return "int64" if is_torch else "int8"
    if kind == BOOL and not is_torch:
        return {"conj": "int8", "reciprocal": "int8", "round": "float16"}.get(name, dtype)
    return dtype


def _node(name: str, operands: Sequence[Node]) -> Node:
    x = operands[0]
    kind = category(x.dtype)
    if name == "positive" or (kind <= INTEGER and name in _KEEP_INTEGERS):
        return x
    if kind <= INTEGER and name in ("isfinite", "isinf", "isnan"):
        return graph.broadcast(graph.constant(name == "isfinite", "bool"), x.shape)
    if kind == BOOL and name in ("abs", "sign"):
        return x
    return graph.elementwise(_OF_BOOLEANS.get(name, name) if kind == BOOL else name, *operands)


def where(
    backend: TracingBackend, condition: Any, x1: Any, x2: Any, /, *, standard: bool = True
) -> Traced:
    choices = [backend.operand(x1), backend.operand(x2)]
    dtype = common_dtype(backend, choices, standard)
    marks = backend.node(backend.operand(condition), "bool")
    return backend.wrap(graph.where(marks, *(backend.node(x, dtype) for x in choices)))


def clip(
    backend: TracingBackend, x: Any, /, min: Any = None, max: Any = None, *, standard: bool = False
) -> Traced:
    """An entry on a bound keeps its whole derivative, as in torch. `maximum` would halve it."""
    x = backend.finish(backend.array(x))
    dtype = x.node.dtype
    for bound, beyond in ((min, "less"), (max, "greater")):
        if bound is not None:
            bound = backend.operand(bound)
            marks = apply(backend, beyond, x, bound, standard=False)
            if isinstance(bound, Traced) or bound != bound:
                marks = apply(backend, "logical_or", marks, apply(backend, "isnan", bound))
            x = where(backend, marks, bound, x, standard=False)
    return backend.array(x, dtype if standard and backend.name != "torch" else None)
