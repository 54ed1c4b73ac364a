"""The real functions that we apply to the eigenvalues of a Hermitian matrix."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ...arrays import at_least
from ...errors import not_definite, not_semidefinite, zero_eigenvalue
from ...types import Array

# An eigenvalue this many n eps of the largest below zero is a rounded zero.
_ROUNDED_ZERO = 8


class ScalarFunction(ABC):
    # Taylor's series in (x - centre) / `unit` gains three bits a term within this distance.
    radius = 1 / 8
    takes_either_order = False  # of the two points of `slope`

    def admitted(self, xp: Any, values: Array) -> Array:
        """Return ascending eigenvalues as the function takes them: NaN outside its domain."""
        return values

    def failure_code(self, n: int) -> int:
        """Return the failure code of a matrix with an eigenvalue outside the domain."""
        return not_definite(n)

    def is_smooth_at_zero(self, order: int) -> bool:
        """Say whether its derivative of this order is finite there, if zero is in its domain."""
        return True

    @abstractmethod
    def value(self, xp: Any, x: Array) -> Array: ...

    @abstractmethod
    def slope(self, xp: Any, low: Array, high: Array) -> Array:
        """Return (f(high) - f(low)) / (high - low), or its limit, without cancellation."""

    def unit(self, centre: Array) -> Array | float:
        return centre

    @abstractmethod
    def size(self, xp: Any, centre: Array, order: int) -> Array:
        """Return the derivative of this order, over order! and `coefficient(order)`."""

    @abstractmethod
    def coefficient(self, order: int) -> float: ...


class Exponential(ScalarFunction):
    def value(self, xp: Any, x: Array) -> Array:
        return xp.exp(x)

    def slope(self, xp: Any, low: Array, high: Array) -> Array:
        step = low - high
        return xp.exp(high) * xp.where(step == 0, 1, xp.expm1(step) / step)

    def unit(self, centre: Array) -> float:
        return 1.0

    def size(self, xp: Any, centre: Array, order: int) -> Array:
        return xp.exp(centre)

    def coefficient(self, order: int) -> float:
        return 1 / math.factorial(order)


class Logarithm(ScalarFunction):
    def admitted(self, xp: Any, values: Array) -> Array:
        return xp.where(values > 0, values, math.nan)

    def value(self, xp: Any, x: Array) -> Array:
        return xp.log(x)

    def slope(self, xp: Any, low: Array, high: Array) -> Array:
        ratio = low / high  # Its rounding is harmless, since the quotient is smooth in it.
        underflows = ratio < xp.finfo(ratio.dtype).smallest_normal
        log = xp.where(underflows, xp.log(low) - xp.log(high), xp.log(ratio))
        return xp.where(ratio == 1, 1, log / (ratio - 1)) / high

    def size(self, xp: Any, centre: Array, order: int) -> Array:
        return centre**-order

    def coefficient(self, order: int) -> float:
        return (1 if order % 2 else -1) / order


@dataclass
class Power(ScalarFunction):
    p: float
    input_eps: float = 0.0  # of half precision, if the matrix came in it

    def __post_init__(self) -> None:
        self.radius /= max(1, abs(self.p))
        self.takes_either_order = self.p == 0.5

    def admitted(self, xp: Any, values: Array) -> Array:
        if self.p < 0:
            return xp.where(values != 0 if self.p.is_integer() else values > 0, values, math.nan)
        if self.p.is_integer():
            return values
        n = values.shape[-1]
        # Rounding the entries moves an eigenvalue by at most half an eps of the Frobenius norm.
        rounded = _ROUNDED_ZERO * n * xp.finfo(values.dtype).eps + 2 * n**0.5 * self.input_eps
        least = values[..., max(0, n - 1) :] * -rounded
        return xp.where(values < least, math.nan, at_least(xp, values, 0.0))

    def failure_code(self, n: int) -> int:
        if self.p > 0:
            return not_semidefinite(n)
        return zero_eigenvalue(n) if self.p.is_integer() else not_definite(n)

    def is_smooth_at_zero(self, order: int) -> bool:
        return self.p.is_integer() or not 0 < self.p < order

    def value(self, xp: Any, x: Array) -> Array:
        return xp.sqrt(x) if self.p == 0.5 else x**self.p

    def slope(self, xp: Any, low: Array, high: Array) -> Array:
        if self.p == 0:
            return low * 0
        if self.p == 0.5:
            roots = xp.sqrt(low) + xp.sqrt(high)
            return xp.where(roots == 0, 0, xp.reciprocal(roots))
        # The base is the point with the greater power, so that the ratio's power cannot overflow.
        from_high = (xp.abs(high) >= xp.abs(low)) == (self.p > 0)
        base, other = xp.where(from_high, high, low), xp.where(from_high, low, high)
        ratio = other / base
        rise = xp.expm1(self.p * xp.log(ratio))
        if self.p.is_integer():
            rise = xp.where(ratio < 0, ratio**self.p - 1, rise)
        same = (low == high) | (ratio == 1)
        return self.size(xp, base, 1) * xp.where(same, self.p, rise / (ratio - 1))

    def size(self, xp: Any, centre: Array, order: int) -> Array:
        """An infinite derivative at 0 counts as zero, which is right while the rank is fixed."""
        return xp.where(centre == 0, float(self.p == order), centre ** (self.p - order))

    def coefficient(self, order: int) -> float:
        return math.prod((self.p - k) / (k + 1) for k in range(order))


def scalar_function(kind: str, p: float, input_eps: float = 0.0) -> ScalarFunction:
    return (
        Power(p, input_eps) if kind == "power" else {"exp": Exponential, "log": Logarithm}[kind]()
    )


def raised(xp: Any, values: Array, floor: float | None) -> Array:
    if floor is None:
        return values
    limits = xp.finfo(values.dtype)
    # A floor that is not zero must stay finite and nonzero in this dtype.
    size = min(max(abs(floor), float(limits.smallest_normal)), float(limits.max))
    return at_least(xp, values, math.copysign(size, floor) if floor else floor)
