"""Stands for a float argument, so that a new value needs no new trace.

Its arithmetic is repeated on the host by the guard. A use that needs the value itself makes the
guard require that value.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partialmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import ARITHMETIC, COMPARISONS, Traced, leaves

if TYPE_CHECKING:
    from .recording import Recording

_NUMBERS = (bool, int, float, complex, np.float32, np.float64, np.int32, np.int64)


class Scalar:
    __array_priority__ = 999.0

    def __init__(self, value: Any, variable: str, backend: Recording) -> None:
        self.value, self.variable, self.backend = value, variable, backend

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` believes it. C code would read a real subclass's value unnoticed."""
        return type(self.value)

    def fixed(self) -> Any:
        self.backend.fixed[self.variable] = self.value
        return self.value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} has no attribute {name!r}")
        return getattr(self.fixed(), name)

    def __bool__(self) -> bool:
        return bool(_derived(operator.ne, self, 0))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if any(isinstance(x, Traced) or self.backend.is_array(x) for x in args):
            return self.backend.library_call(function, args, kwargs)
        return applied(function, *args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        first = next(x for x in leaves((args, kwargs)) if type(x) is cls)
        return first.backend.library_call(function, args, kwargs or {})


def applied(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function of numbers, such as `math.exp`. Some of them may be stand-ins."""
    kinds = {*map(type, args)}
    if Scalar in kinds and kinds <= {*_NUMBERS, Scalar} and not kwargs:
        return _derived(function, *args)
    return function(*map(_fixed, args), **kwargs)


def _fixed(x: Any) -> Any:
    return x.fixed() if type(x) is Scalar else x


def _derived(function: Callable[..., Any], *operands: Any) -> Any:
    backend = next(x.backend for x in operands if type(x) is Scalar)
    guard = backend.guard
    value = function(*(x.value if type(x) is Scalar else x for x in operands))
    listed = ", ".join(x.variable if type(x) is Scalar else guard.constant(x) for x in operands)
    variable = guard.define(f"{guard.constant(function)}({listed})")
    if not isinstance(value, float | complex | np.inexact):
        guard.require_value(variable, value)
        return value
    if function is operator.pow:  # A negative base may make it complex.
        guard.require(f"type({variable}) is {guard.constant(type(value))}")
    return Scalar(value, variable, backend)


def _binary(x: Scalar, short: str, is_reflected: bool, other: Any) -> Any:
    function, order = getattr(operator, short), -1 if is_reflected else 1
    if type(other) in (*_NUMBERS, Scalar):
        return _derived(function, *(x, other)[::order])
    if isinstance(other, Traced) or x.backend.is_array(other):
        return x.backend.operator((ARITHMETIC | COMPARISONS)[short], *(x, other)[::order])
    return function(*(x.fixed(), other)[::order])


def _unary(x: Scalar, function: Callable[..., Any]) -> Any:
    return _derived(function, x)


def _of_value(x: Scalar, function: Callable[..., Any], *args: Any) -> Any:
    return function(x.fixed(), *args)


for _short in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Scalar, f"__{_short}__", partialmethod(_binary, _short, False))
    setattr(Scalar, f"__r{_short}__", partialmethod(_binary, _short, True))
for _short in COMPARISONS:
    setattr(Scalar, f"__{_short}__", partialmethod(_binary, _short, False))
_function: Any
for _function in (operator.neg, operator.pos, abs):
    setattr(Scalar, f"__{_function.__name__}__", partialmethod(_unary, _function))
for _function in (
    float,
    int,
    complex,
    hash,
    repr,
    format,
    round,
    math.floor,
    math.ceil,
    math.trunc,
):
    setattr(Scalar, f"__{_function.__name__}__", partialmethod(_of_value, _function))
