"""The passes that begin and end a routine: see kernels/grid/copies.hpp."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..spec import ceil_div
from .matrices import ABSENT, Matrices
from .schedule import Schedule

# What a copy has below, on and above its diagonal.
ZERO, ONE, ENTRY, NONZERO_ENTRY = range(4)
WHOLE, IDENTITY = (ENTRY, ENTRY, ENTRY), (ZERO, ONE, ZERO)

_STRIP_ROWS, _WARPS = 16, 8


def by_strips(x: Matrices, warps: int = _WARPS) -> dict[str, Any]:
    """Return how to launch a kernel that has a block for each strip of x."""
    return {"warps": warps, "parts": ceil_div(x.rows, _STRIP_ROWS)}


class Checks:
    """The severities that the blocks of a routine leave for its last launch."""

    def __init__(self, on: Schedule) -> None:
        # At most one for each strip of a matrix, and as many again for all else.
        self._places = on.allocate(1, 2 * ceil_div(on.call.rows, _STRIP_ROWS) + 1, "int32")
        self._count = 0

    def reserve(self, count: int) -> Matrices:
        self._count += count
        assert self._count <= self._places.columns
        return self._places[:, self._count - count : self._count]

    @property
    def severities(self) -> Matrices:
        return replace(self._places, columns=self._count)


def load(
    on: Schedule,
    target: Matrices,
    source: Matrices = ABSENT,
    wanted: tuple[int, ...] = WHOLE,
    checks: Checks | None = None,
    rows: Matrices = ABSENT,
    squares: Sequence[Matrices] = (),
) -> Matrices:
    """Fill and return the target. `rows` says from which row of the source each comes."""
    strips = by_strips(target)
    severities = checks.reserve(strips["parts"]) if checks else ABSENT
    numbers = *wanted, on.call.columns
    on.launch("copies:Load", (target, source, rows, severities, *squares), numbers, **strips)
    return target


def permutation(on: Schedule, pivots: Matrices, checks: Checks) -> tuple[Matrices, Matrices]:
    """Return the row of A that each row of P A is, and the inverse of that."""
    n = pivots.columns
    orders, parts = on.allocate(2, n, "int32"), ceil_div(n, 32 * _WARPS)
    on.launch(
        "copies:Permutation",
        (orders, pivots, checks.reserve(parts)),
        warps=_WARPS,
        parts=parts,
        shared_bytes=4 * n,
    )
    return orders[:1], orders[1:]


def finish(
    on: Schedule,
    target: Matrices,
    checks: Checks,
    source: Matrices = ABSENT,
    rows: Matrices = ABSENT,
    columns: Matrices = ABSENT,
) -> None:
    """Report failures, and make their results NaN. Others come from the source, if there is one."""
    operands = target, source, rows, columns, checks.severities, on.codes
    strips = by_strips(target, _WARPS if source.rows else 1)  # Then most have nothing to do.
    on.launch("copies:Finish", operands, (on.call.columns,), **strips)
