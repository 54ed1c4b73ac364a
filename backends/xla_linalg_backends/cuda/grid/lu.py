"""Recursive LU with partial pivoting, in place in its result."""

from typing import Any

from ...core.dtypes import real_of
from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, ceil_div, rounded_up
from ..tuning import grid as tuning
from .copies import Checks, by_strips, load
from .products import halves, solve, subtract_product
from .schedule import STATIC_BYTES, Schedule


def panel(call: Call, device: Device, rows: int) -> dict[str, Any] | None:
    """Return how to launch the widest panel of so many rows that fits a block."""
    for width in tuning.PANELS.at(call, device):
        slots = tuning.THREAD_BYTES // (width * call.item_bytes)
        warps = ceil_div(rows, 32 * slots)
        shared_bytes = rounded_up(4 * rows, 16) + rows * (width + 1) * call.item_bytes
        if warps <= MOST_WARPS and shared_bytes <= device.shared_bytes - STATIC_BYTES:
            constants = {"width": width, "slots": slots, "avoids_spills": True}
            warps = max(warps, tuning.LEAST_PANEL_WARPS)
            return {"warps": warps, "shared_bytes": shared_bytes, "constants": constants}
    return None


def lu_factor(on: Schedule) -> None:
    (a,), (lu, pivots), checks = on.inputs, on.outputs, Checks(on)
    strips, real = by_strips(lu)["parts"], real_of(on.call.dtype)
    squares = [on.allocate(1, strips, real)] if on.call.strict else []
    load(on, lu, a, checks=checks, squares=squares)

    def eliminate(start: int, middle: int, stop: int) -> None:
        done, rest = slice(start, middle), slice(middle, stop)
        solve(on, lu[done, done], lu[done, rest], unit=True)
        subtract_product(on, lu[middle:, rest], lu[middle:, done], lu[done, rest])

    def factor(start: int, stop: int) -> None:
        how = panel(on.call, on.device, lu.rows - start)
        assert how
        if stop - start <= how["constants"]["width"]:
            is_aligned = lu.is_aligned and lu[:, stop:].is_aligned
            how["constants"]["chunk"] = 16 // lu.item_bytes if is_aligned else 1
            on.launch("lu:LuPanel", (lu[start:], pivots[:, start:stop]), (start,), **how)
            return
        middle = start + halves(stop - start)[0].stop
        factor(start, middle)
        eliminate(start, middle, stop)
        factor(middle, stop)

    factor(0, pivots.columns)
    eliminate(0, pivots.columns, lu.columns)
    operands = lu, pivots, a, checks.severities, on.codes, *squares
    on.launch("lu:LuFinish", operands, warps=MOST_WARPS)
