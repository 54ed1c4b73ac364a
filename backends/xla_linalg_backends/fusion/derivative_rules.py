"""The gradients of elementwise functions and of reductions, with torch's conventions.

A rule gets the gradient `g` of the result `z`, which may have further leading axes, and returns
that of an operand with its broadcast axes unsummed.
"""

import math
from collections.abc import Callable
from typing import Any

from ..core.arrays import is_complex
from ..core.types import Array, Axes

# The derivative of each holomorphic function of `x`. Its conjugate multiplies the gradient.
_SLOPES: dict[str, Callable[[Any, Array, Array], Array]] = {
    "cos": lambda xp, x, z: -xp.sin(x),
    "cosh": lambda xp, x, z: xp.sinh(x),
    "erf": lambda xp, x, z: xp.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "erfc": lambda xp, x, z: xp.exp(-(x * x)) * (-2 / math.sqrt(math.pi)),
    "exp": lambda xp, x, z: z,
    "expm1": lambda xp, x, z: z + 1,
    "reciprocal": lambda xp, x, z: -(z * z),
    "sin": lambda xp, x, z: xp.cos(x),
    "sinh": lambda xp, x, z: xp.cosh(x),
    "square": lambda xp, x, z: 2 * x,
    "tan": lambda xp, x, z: 1 + z * z,
    "tanh": lambda xp, x, z: 1 - z * z,
}
# The same where its reciprocal is simpler.
_INVERSE_SLOPES: dict[str, Callable[[Any, Array, Array], Array]] = {
    "acos": lambda xp, x, z: -xp.sqrt(1 - x * x),
    "acosh": lambda xp, x, z: xp.sqrt(x + 1) * xp.sqrt(x - 1),
    "asin": lambda xp, x, z: xp.sqrt(1 - x * x),
    "asinh": lambda xp, x, z: xp.sqrt(1 + x * x),
    "atan": lambda xp, x, z: 1 + x * x,
    "atanh": lambda xp, x, z: 1 - x * x,
    "log": lambda xp, x, z: x,
    "log10": lambda xp, x, z: x * math.log(10),
    "log1p": lambda xp, x, z: x + 1,
    "log2": lambda xp, x, z: x * math.log(2),
    "sqrt": lambda xp, x, z: 2 * z,
}
_STEPS = ("ceil", "floor", "round", "trunc", "floor_divide")


def of_unary(xp: Any, name: str, g: Array, z: Array, x: Array) -> Array | None:
    """None stands for zero."""
    if name in _SLOPES:
        return g * xp.conj(_SLOPES[name](xp, x, z))
    if name in _INVERSE_SLOPES:
        return g / xp.conj(_INVERSE_SLOPES[name](xp, x, z))
    match name:
        case "abs":
            return g * xp.sign(x)
        case "astype" | "real":
            return xp.astype(g if is_complex(xp, x) else xp.real(g), x.dtype)
        case "conj":
            return xp.conj(g)
        case "imag":
            return xp.astype(g, x.dtype) * 1j
        case "negative":
            return -g
        case "sign" if is_complex(xp, x):
            return xp.where(x == 0, 0, (g - z * z * xp.conj(g)) / (2 * xp.abs(x)))
    assert name in (*_STEPS, "sign"), name
    return None


def of_binary(
    xp: Any, name: str, first: bool, g: Array, z: Array, x: Array, y: Array
) -> Array | None:
    """Return the gradient of `x` if `first`, and otherwise that of `y`."""
    own, other = (x, y) if first else (y, x)
    match name:
        case "add":
            return g
        case "subtract":
            return g if first else -g
        case "multiply":
            return g * xp.conj(other)
        case "divide":
            return g / xp.conj(y) if first else -g * xp.conj(z / y)
        case "pow" if first:
            return xp.where(y == 0, 0, g * xp.conj(y * x ** (y - 1)))
        case "pow":
            flat = (x == 0) & (xp.real(y) >= 0) & (xp.imag(y) == 0)
            return g * xp.conj(xp.where(flat, 0, z * xp.log(x)))
        case "maximum" | "minimum":
            loses = own < other if name == "maximum" else own > other
            return xp.where(loses, 0, xp.where(x == y, g * 0.5, g))
        case "atan2":
            square = x * x + y * y
            return g * (y if first else -x) * xp.where(square == 0, 0, 1 / square)
        case "hypot":
            return g * (own / z)
        case "logaddexp":
            return g / (1 + xp.exp(other - own))
        case "remainder":
            return g if first else -g * xp.floor_divide(x, y)
        case "copysign":
            return g * xp.where(x == 0, 0, z / x) if first else None
        case "nextafter":
            return xp.where(x != y, g, 0) if first else None
    assert name in _STEPS, name
    return None


def of_reduction(xp: Any, name: str, axes: Axes, g: Array, z: Array, x: Array) -> Array:
    """The axes count from the end, and `g` and `z` have kept them."""

    def count(marks: Array) -> Array:
        return xp.sum(xp.astype(marks, xp.real(x).dtype), axis=axes, keepdims=True)

    if name == "sum":
        return g
    if name == "prod":  # Each entry gets the product of the others, some of which may be zero.
        zero = x == 0
        factors = xp.where(zero, 1, x)
        others = xp.prod(factors, axis=axes, keepdims=True) / factors
        return g * xp.conj(xp.where(count(zero) > xp.astype(zero, count(zero).dtype), 0, others))
    ties = x == z
    return g / count(ties) * xp.astype(ties, x.dtype)


def of_scan(xp: Any, name: str, axis: int, g: Array, x: Array) -> Array:
    """The axis counts from the end."""

    def sums_after(terms: Array) -> Array:
        return xp.flip(xp.cumulative_sum(xp.flip(terms, axis=axis), axis=axis), axis=axis)

    if name == "sum":
        return sums_after(g)
    # The first zero counts as one for its own gradient. No entry after it has any.
    zeros = xp.cumulative_sum(xp.astype(x == 0, xp.int32), axis=axis)
    first = (x == 0) & (zeros == 1)
    terms = g * xp.conj(xp.cumulative_prod(xp.where(first, 1, x), axis=axis))
    before = sums_after(xp.where(zeros == 0, terms, 0)) / xp.conj(x)
    return xp.where(zeros == 0, before, xp.where(first, sums_after(terms), 0))
