"""The pivoted factors, the Cholesky update and the tridiagonal solve: fused/in_memory.hpp."""

import math
from collections.abc import Sequence

from ...core.dtypes import real_of
from ...core.plan.call import UPDATES
from ...core.types import Shape
from ..grid.tridiagonal import entries_for
from ..spec import ceil_div, rounded_up
from . import values
from .calls import Invocation, Site
from .direct import SUCCESS, multiply_adds, nan_unless
from .places import Shared
from .values import TYPES, Value, compared, constant, item_bytes, positions, where, words


class _Routine:
    """A call whose arguments are `ColumnMajor` matrices, in the order in which they are made."""

    def __init__(self, site: Site) -> None:
        self._writer, self._call = site.writer, Invocation(site.writer, "info")
        self._arguments: list[str] = []
        self.info = self._call.member("", (), "int32")

    def new(self, shape: Shape, dtype: str) -> Value:
        """The result hides where it lies, since other routines would take that for a `Tile`."""
        return values.broadcast(self._argument(shape, dtype), shape)

    def copy(self, x: Value) -> Value:
        self._writer.copied(x, target := self._argument(x.shape, x.dtype))
        self._call.object(target)
        return values.broadcast(target, x.shape)

    def _argument(self, shape: Shape, dtype: str) -> Value:
        rows, columns, writer = shape[0], math.prod(shape[1:]), self._writer
        kind = f"ColumnMajor<{TYPES[dtype]}, {rows}, {columns}, Lanes>"
        size = 32 // writer.lanes * ((rows | 1) * columns | 1) * item_bytes(dtype)
        place = Shared(writer.name("matrix"), kind, rounded_up(size, 16), split=1)
        self._call.also_writes(x := writer.stored(shape, dtype, place))
        self._arguments.append(f"{place.name}[group]")
        return x

    def write(self, name: str, dtype: str, work: int, repeated_work: int, *options: str) -> None:
        expression = f"{name}<Lanes>({', '.join([*self._arguments, *options])})"
        self._call.write(expression, work, 24 + 16 * words(dtype), repeated_work)

    def checked(self, x: Value) -> Value:
        return nan_unless(compared("equal", self.info, SUCCESS), x)


def _triangle(kept: str, x: Value) -> Value:
    rows, columns = (positions(x.shape, axis) for axis in (0, 1))
    return where(compared(kept, rows, columns), x, constant(0, x.dtype))


def _steps(site: Site, x: Value, count: int) -> int:
    """Return the instructions of so many steps, each of which updates half of a matrix."""
    return count * (150 + 2 * ceil_div(x.size, site.writer.lanes) * multiply_adds(x))


def cholesky_update(site: Site, factor: Value, v: Value) -> Sequence[Value]:
    routine, (n, k) = _Routine(site), v.shape
    factor, _ = routine.copy(factor), routine.copy(v)
    downdates = str(site.call.routine == UPDATES[1]).lower()
    routine.write("update_cholesky", v.dtype, 400, _steps(site, v, n) + 80 * n * k, downdates)
    return routine.checked(_triangle("greater_equal", factor)), routine.info


def ldl_factor(site: Site, a: Value) -> Sequence[Value]:
    routine, n = _Routine(site), a.shape[0]
    a, pivots, _ = routine.copy(a), routine.new((n,), "int32"), routine.new((2 * n,), a.dtype)
    routine.write("ldl_factor", a.dtype, 900, _steps(site, a, n))
    return routine.checked(_triangle("greater_equal", a)), pivots, routine.info


def ldl_solve(site: Site, ld: Value, b: Value, pivots: Value) -> Sequence[Value]:
    routine = _Routine(site)
    _, x, _ = (routine.copy(y) for y in (ld, b, values.converted(pivots, "int32")))
    routine.write("ldl_solve", b.dtype, 900, _steps(site, b, 3 * pivots.size))
    return routine.checked(x), routine.info


def qr_pivoted(site: Site, a: Value) -> Sequence[Value]:
    routine, (m, n), dtype = _Routine(site), a.shape, a.dtype
    a, r, order = routine.copy(a), routine.new((min(m, n), n), dtype), routine.new((n,), "int32")
    routine.new((m + n,), dtype), routine.new((n,), real_of(dtype))
    routine.write("qr_pivoted", dtype, 1200, _steps(site, a, 5 * min(m, n)))
    q = values.sliced(a, 1, range(min(m, n)))
    return routine.checked(q), routine.checked(_triangle("less_equal", r)), order, routine.info


def solve_tridiagonal(site: Site, *operands: Value) -> Sequence[Value]:
    routine = _Routine(site)
    *_, x = map(routine.copy, operands)
    (n, k), pairs = x.shape, ceil_div(x.shape[0], 2)
    routine.new((entries_for(pairs),), x.dtype)
    merges = site.writer.slots(pairs) + min(n, site.writer.lanes).bit_length()
    routine.write("solve_tridiagonal", x.dtype, 900, 300 * k * merges * multiply_adds(x))
    return routine.checked(x), routine.info
