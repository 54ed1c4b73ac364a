"""Divided differences of any order, which stay accurate as their points run together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ...types import Array
from .scalar_functions import ScalarFunction, raised


@dataclass(frozen=True)
class DividedDifferences:
    """The divided differences of `function(max(x, floor))`."""

    xp: Any
    function: ScalarFunction
    floor: float | None

    def points(self, eigenvalues: Array) -> Array:
        """Return the eigenvalues as the function took them, but for the floor."""
        xp, floor = self.xp, self.floor
        admitted = self.function.admitted(xp, raised(xp, eigenvalues, floor))
        if floor is None:
            return admitted
        return xp.where((eigenvalues < floor) & ~xp.isnan(admitted), eigenvalues, admitted)

    def at(self, points: Sequence[Array]) -> Array:
        """Return f[points]. There are at least two, and they broadcast."""
        if len(points) > 2 or self.floor is not None or not self.function.takes_either_order:
            points = self._ascending(points)
        row = [self._first(low, high) for low, high in pairwise(points)]
        for order in range(2, len(points)):
            row = [
                self._higher(points[i : i + order + 1], after - before)
                for i, (before, after) in enumerate(pairwise(row))
            ]
        return row[0]

    def _ascending(self, points: Sequence[Array]) -> list[Array]:
        xp, ordered = self.xp, list[Array]()
        for x in points:
            for i, other in enumerate(ordered):
                ordered[i], x = xp.minimum(other, x), xp.maximum(other, x)
            ordered.append(x)
        return ordered

    def _first(self, low: Array, high: Array) -> Array:
        xp, floor = self.xp, self.floor
        start, end = raised(xp, low, floor), raised(xp, high, floor)
        slope = self.function.slope(xp, start, end)
        if floor is None:
            return slope
        partly = xp.where(high <= floor, 0, slope * ((end - start) / (high - low)))
        return xp.where(low >= floor, slope, partly)

    def _higher(self, points: Sequence[Array], rise: Array) -> Array:
        """`rise` is the difference of the two divided differences of one order less."""
        xp, function, low, high = self.xp, self.function, points[0], points[-1]
        centre, spread = low + (high - low) * 0.5, high - low
        result = rise / spread
        if function.coefficient(len(points) - 1) == 0:  # A polynomial of a lower degree.
            smooth = xp.where(xp.isnan(centre), centre, 0)
        else:
            reach = function.unit(centre) * function.radius
            offsets = [xp.where(spread == 0, 0, (x - centre) / reach) for x in points]
            series = function.size(xp, centre, len(points) - 1) * self._series(offsets)
            smooth = xp.where(spread <= 2 * abs(reach), series, result)
        if self.floor is None:
            return smooth
        return xp.where(low >= self.floor, smooth, xp.where(high < self.floor, 0, result))

    def _series(self, offsets: Sequence[Array]) -> Array:
        """The divided difference of x^(order + m) is the sum of all products of m of the points."""
        function, order = self.function, len(offsets) - 1
        terms = math.ceil(-math.log2(self.xp.finfo(offsets[0].dtype).eps) / 3) + order
        total: Array = function.coefficient(order)
        sums: list[Array] = [1.0] * len(offsets)  # over the first point, the first two, and so on
        for m in range(1, terms):
            for i, x in enumerate(offsets):
                sums[i] = sums[i] * x + sums[i - 1] if i else sums[i] * x
            total = total + sums[-1] * (function.coefficient(order + m) * function.radius**m)
        return total
