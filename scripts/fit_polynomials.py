"""Prints the coefficients of cpu/native/elementary/polynomials.hpp."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

_NODES = 240
_LAWSON_STEPS = 60


class Problem(NamedTuple):
    """`weight` turns the polynomial's error into the relative error of the whole function."""

    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    interval: tuple[float, float]
    tolerance: float = 0.25  # in units of epsilon


def odd(function: Callable[[Any], Any], limit: float) -> Problem:
    """function(x) = x + x^3 p(x^2), for |x| up to the limit."""
    return Problem(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (0, limit**2),
    )


def problems(is_single: bool) -> dict[str, Problem]:
    # The margins allow for the rounding in the reduction of the argument.
    octave, octant, mantissa = 0.501 * np.log(2), 0.2505 * np.pi, 1.01 * (3 - np.sqrt(8))
    return {
        "exp": Problem(
            lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / abs(mp.expm1(x)), (-octave, octave)
        ),
        "atanh": odd(mp.atanh, mantissa),
        "atanh_tail": Problem(
            lambda z: (odd(mp.atanh, mantissa).target(z) - mp.mpf(1) / 3) / z,
            lambda z: z**2,
            (0, mantissa**2),
            0.25 / (110 if is_single else 760),  # pow multiplies it by as much.
        ),
        "sin": odd(mp.sin, octant),
        "cos": Problem(
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            lambda z: z**2 / mp.cos(mp.sqrt(z)),
            (0, octant**2),
        ),
        "sinh": odd(mp.sinh, 1),
        "atan": odd(mp.atan, 1),
        "erf": Problem(
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            (0, 1),
        ),
        "erfc": Problem(
            lambda t: _scaled_erfc(3 * (1 + t) / (1 - t)) - 1,
            lambda _: 1,
            (-2.5 / 3.5, 7.25 / 13.25 if is_single else 24.5 / 30.5),
        ),
    }


def _scaled_erfc(x: Any) -> Any:
    return mp.exp(x**2) * (1 + 2 * x) * mp.erfc(x)


def minimax(problem: Problem, terms: int) -> tuple[Any, float]:
    """Return the coefficients and the largest weighted error.

    Lawson's reweighted least squares runs in float64, on a residual of higher precision.
    """
    low, high = map(mp.mpf, problem.interval)
    nodes = np.array([mp.cospi(mp.mpf(i + 0.5) / _NODES) for i in range(_NODES)])
    points = (nodes * (high - low) + (high + low)) / 2
    targets = np.array([problem.target(x) for x in points])
    weights = np.array([float(problem.weight(x)) for x in points])
    basis = np.polynomial.chebyshev.chebvander(nodes.astype(float), terms - 1) * weights[:, None]
    in_powers = _chebyshev_in_powers(low, high, terms)
    coefficients = np.zeros(terms, object)

    def residual() -> Any:
        return (targets - np.polyval(coefficients[::-1], points)).astype(float) * weights

    for steps in (1, 1, _LAWSON_STEPS):
        errors, emphasis = residual(), np.ones(_NODES)
        for _ in range(steps):
            roots = np.sqrt(emphasis)
            change = np.linalg.lstsq(basis * roots[:, None], errors * roots, rcond=1e-19)[0]
            emphasis *= abs(errors - basis @ change)
            emphasis = emphasis / emphasis.max() + 1e-12
        coefficients = coefficients + change @ in_powers
    return coefficients, abs(residual()).max()


def _chebyshev_in_powers(low: Any, high: Any, terms: int) -> Any:
    rows = np.zeros((terms, terms), object)
    offset, slope = (low + high) / (low - high), 2 / (high - low)
    rows[0, 0], rows[1, :2] = mp.mpf(1), (offset, slope)
    for k in range(2, terms):
        rows[k] = 2 * (rows[k - 1] * offset + np.roll(rows[k - 1], 1) * slope) - rows[k - 2]
    return rows


def main() -> None:
    mp.mp.dps = 60
    for c_type, dtype, suffix in (("float", np.float32, "f"), ("double", np.float64, "")):
        for name, problem in problems(dtype is np.float32).items():
            fits = (minimax(problem, terms) for terms in count(2))
            bound = problem.tolerance * np.finfo(dtype).eps
            shortest = next(coefficients for coefficients, error in fits if error < bound)
            listed = ", ".join(f"{dtype(c)!s}{suffix}" for c in shortest)
            print(f"  static constexpr {c_type} {name}[] = {{{listed}}};")


if __name__ == "__main__":
    main()
