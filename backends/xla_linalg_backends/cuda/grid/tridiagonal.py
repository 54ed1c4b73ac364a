"""A long tridiagonal system, by segments: see kernels/grid/tridiagonal.hpp."""

from ...core.dtypes import real_of
from ..spec import ceil_div
from ..tuning import in_memory as tuning
from .schedule import Schedule

_REDUCES, _JOINS, _SUBSTITUTES = range(3)
_EQUATION = 7  # entries of `CyclicReduction::Equation`


def entries_for(pairs: int) -> int:
    """Return the size of the workspace in which so many pairs of equations are reduced."""
    return 2 * (pairs + 1) * _EQUATION


def solve(on: Schedule) -> None:
    call, warps = on.call, tuning.SEGMENT_WARPS
    pairs = tuning.SEGMENT_BYTES // (2 * call.item_bytes)
    segments = ceil_div(call.columns, 2 * pairs)
    operands = (
        *on.inputs,
        *on.outputs,
        on.allocate(call.nrhs, entries_for(segments)),
        on.allocate(call.nrhs, 3 * warps * segments, real_of(call.dtype)),
        on.allocate(call.nrhs, 1, "int32"),
        on.codes,
    )
    for launch in (_REDUCES, _JOINS, _SUBSTITUTES):
        joins = launch == _JOINS
        on.launch(
            "tridiagonal:Tridiagonal",
            operands,
            (launch, pairs, segments),
            warps=8 if joins else warps,
            parts=call.nrhs * (1 if joins else segments),
            shared_bytes=0 if joins else entries_for(pairs) * call.item_bytes,
        )
