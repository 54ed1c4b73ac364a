"""qr_pivoted, ldl_factor and ldl_solve. A pivot depends on the last step, so blocks cooperate."""

from typing import Any

from ...core.dtypes import real_of
from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, ceil_div, rounded_up
from .copies import ENTRY, IDENTITY, ZERO, Checks, finish, load
from .matrices import Matrices
from .qr import multiply_by_q
from .schedule import STATIC_BYTES, Schedule


def _shared_bytes(call: Call, vectors: int = 1) -> int:
    """For so many columns, and an index for each column of the matrix."""
    return rounded_up(vectors * (call.rows | 1) * call.item_bytes, 16) + _index_bytes(call)


def _index_bytes(call: Call) -> int:
    return rounded_up(4 * call.columns, 16)


def fits(call: Call, device: Device, rows: int) -> bool:
    has_sides = call.nrhs > 0 or call.routine != "ldl_solve"
    return has_sides and _shared_bytes(call) + STATIC_BYTES <= device.shared_bytes


def _cooperating(on: Schedule) -> dict[str, Any]:
    """Return how to launch a warp for each column, as far as the card can hold them."""
    parts = min(on.most_cooperating, ceil_div(on.call.columns, MOST_WARPS))
    return {"warps": MOST_WARPS, "parts": parts, "cooperative": parts > 1}


def _counter(on: Schedule) -> Matrices:
    return load(on, on.allocate(1, 1), wanted=(ZERO,) * 3).viewed_as(4)


def qr_pivoted(on: Schedule) -> None:
    (a,), (q, r, order), checks = on.inputs, on.outputs, Checks(on)
    v, taus = on.allocate(a.rows, r.rows), on.allocate(1, r.rows)
    with on.temporaries():
        columns = on.allocate(a.columns, a.rows)
        squares = on.allocate(2, a.columns, real_of(on.call.dtype))
        on.launch(
            "pivoted_qr:PivotedQr",
            (a, columns, squares, _counter(on), v, taus, r, order, checks.reserve(1)),
            shared_bytes=_shared_bytes(on.call),
            **_cooperating(on),
        )
    multiply_by_q(on, load(on, q, wanted=IDENTITY), v, taus, adjoint=False, is_identity=True)
    finish(on, q, checks)
    finish(on, r, checks)


def ldl_factor(on: Schedule) -> None:
    (a,), (ld, pivots), checks = on.inputs, on.outputs, Checks(on)
    load(on, ld, a, (ENTRY, ENTRY, ZERO), checks)
    operands = ld, pivots, on.allocate(1, 2 * a.rows), _counter(on)
    on.launch("ldl:LdlFactor", operands, shared_bytes=_shared_bytes(on.call), **_cooperating(on))
    finish(on, ld, checks)


def ldl_solve(on: Schedule) -> None:
    (ld, b, pivots), call = on.inputs, on.call
    transposed = ld.transposed()
    if call.distinct == call.count:  # Copies of a repeated matrix could far outgrow the operands.
        transposed = load(on, on.allocate(ld.rows, ld.rows), transposed, (ZERO, ENTRY, ENTRY))
    most = (on.free_bytes - _index_bytes(call)) // rounded_up((call.rows | 1) * call.item_bytes, 16)
    width = min(most, ceil_div(call.nrhs, on.most_cooperating))
    on.launch(
        "ldl:LdlSolve",
        (transposed, b, pivots, *on.outputs, on.codes),
        (width,),
        warps=MOST_WARPS,
        parts=ceil_div(call.nrhs, width),
        shared_bytes=_shared_bytes(call, width),
    )
