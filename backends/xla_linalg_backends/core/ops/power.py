"""Integer powers, by repeated squaring."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..arrays import device_of, identity_like
from ..backend import Backend
from ..derivative import Derivative, Derivatives, Point
from ..dtypes import Domain
from ..operation import Composite, Output
from ..shapes import SQUARE, Cores, Problem
from ..types import Array, Outcome, Shape
from .algebra import Algebra
from .lu.inverse import INV
from .matmul import exact_product


def _steps(n: Any) -> list[bool]:
    """Say of each product whether it squares the last power, or multiplies it by the base."""
    return [squares for bit in f"{abs(n):b}"[1:] for squares in (True, False)[: 1 + int(bit)]]


def _power(backend: Backend, x: Array, n: int) -> Outcome:
    xp = backend.xp
    if n in (0, 1):  # `where` makes a new array, and keeps a gradient's path to x.
        return (xp.where(xp.full((), n == 1, device=device_of(x)), x, identity_like(xp, x)),), None
    (x,), codes = backend.run(INV, x) if n < 0 else ((x,), None)
    result = x
    for squares in _steps(n):
        result = exact_product(backend, result, result if squares else x)
    return (result,), codes


POWER = Composite("matrix_power", SQUARE, _power, Domain.EXACT, can_fail=False)
NEGATIVE_POWER = replace(POWER, domain=Domain.FLOATING, can_fail=True, bad_pivot=INV.bad_pivot)


# The same as one step, which keeps the powers that it multiplies.


class _CountingPowers(Cores):
    def __call__(self, shapes: Sequence[Shape], options: tuple[Any, ...]) -> Problem:
        problem = super().__call__(shapes, options)
        return problem._replace(sizes={**problem.sizes, "p": len(_steps(options[0]))})


def _powers(
    product: Callable[[Array, Array], Array], base: Array, steps: list[bool]
) -> list[Array]:
    powers = [base]
    for squares in steps:
        powers.append(product(powers[-1], powers[-1] if squares else base))
    return powers


def _with_lower_powers(backend: Backend, x: Array, n: int) -> Outcome:
    (x,), codes = backend.run(INV, x) if n < 0 else ((x,), None)
    *lower, result = _powers(partial(exact_product, backend), x, _steps(n))
    return (result, backend.xp.stack(lower, axis=-3)), codes


def _lower_powers(on: Algebra, at: Point) -> tuple[list[Array], list[bool], bool]:
    """Also return the steps, and whether the base is the inverse."""
    x, steps, inverts = at.operands[0], _steps(*at.options), at.operation.can_fail
    if on.is_watched(x):  # Those that were saved have no derivatives of their own.
        return _powers(on.product, on.run(INV, x)[0] if inverts else x, steps[:-1]), steps, inverts
    return [at.results[1][..., k, :, :] for k in range(len(steps))], steps, inverts


def _jvp(on: Algebra, at: Point, dx: Array) -> Derivatives:
    powers, steps, inverts = _lower_powers(on, at)
    base = powers[0]
    dpower = dbase = -on.product(base, dx, base) if inverts else dx
    for power, squares in zip(powers, steps, strict=True):
        right, dright = (power, dpower) if squares else (base, dbase)
        dpower = on.product(dpower, right) + on.product(power, dright)
    return (dpower,)


def _vjp(on: Algebra, at: Point, g: Array) -> Derivatives:
    powers, steps, inverts = _lower_powers(on, at)
    base, of_base = on.adjoint(powers[0]), []
    for power, squares in zip(map(on.adjoint, powers[::-1]), steps[::-1], strict=True):
        of_right, g = on.product(power, g), on.product(g, power if squares else base)
        if squares:
            g = g + of_right
        else:
            of_base.append(of_right)
    g = sum(of_base, g)
    return (-on.product(base, g, base) if inverts else g,)


POWER_BY_RULE, NEGATIVE_POWER_BY_RULE = (
    replace(
        operation,
        shapes=_CountingPowers(("nn",)),
        portable=_with_lower_powers,
        outputs=(Output("nn"), Output("pnn")),
        derivative=Derivative(_jvp, _vjp, name, {"n": int}, saves_operands=(0,), residuals=1),
    )
    for operation, name in ((POWER, "matrix_power"), (NEGATIVE_POWER, "negative_matrix_power"))
)
