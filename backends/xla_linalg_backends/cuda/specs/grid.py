"""The routines that give a matrix several blocks, in a series of launches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...core.plan.call import REFLECTIONS, SUBSTITUTIONS, Call
from ..device import Device
from ..grid import cholesky, lu, pivoted, qr, solves
from ..grid.schedule import Schedule
from ..spec import MOST_WARPS, Candidate, GridSpec, Request
from ..tuning import grid as tuning

# A panel must fit one block, and a block takes whole rows of a matrix in each pass over it.
LARGEST, MOST_NRHS = 4096, 16384
_SMALLEST = 33
_WITH_RHS = (*SUBSTITUTIONS, "ormqr")


def is_faster(table: tuning.Crossover, call: Call, device: Device) -> bool:
    if call.routine in _WITH_RHS and call.nrhs < tuning.LEAST_NRHS:
        return False
    order: float = (call.rows * call.columns) ** (1 / 2)
    if call.routine in SUBSTITUTIONS + REFLECTIONS:
        steps = call.sizes.get("t", call.columns)
        order = (call.rows * steps * min(call.nrhs, call.rows)) ** (1 / 3)
    least = table.large_batch if call.count >= device.multiprocessors else table.small_batch
    is_large = round(order) >= least.at(call, device)
    is_large |= call.count == 1 and round(order) >= table.lone.at(call, device)
    vendor_from = table.vendor_from.at(call, device) * call.count**2
    # For an inverse, cuSOLVER would exchange the rows of an identity and ignore its zeros.
    return is_large and (call.rows < vendor_from or call.routine == "lu_inverse")


def spec(routines: tuple[str, ...], plan: Callable[[Schedule], None], **limits: Any) -> GridSpec:
    def schedule(request: Request, device: Device) -> Schedule:
        on = Schedule(request, device)
        plan(on)
        return on

    summary = "our kernels share each matrix among blocks, which update it by products"
    return GridSpec(routines=routines, summary=summary, schedule=schedule, **limits)


def _where_faster(
    routines: tuple[str, ...],
    plan: Callable[[Schedule], None],
    table: tuning.Crossover,
    panel: Callable[[Call, Device, int], object] = lambda call, device, rows: True,
) -> GridSpec:
    def takes(call: Call, device: Device) -> bool:
        return (
            min(call.rows, call.columns, call.sizes.get("t", _SMALLEST)) >= _SMALLEST
            and call.nrhs <= MOST_NRHS
            # It would copy a repeated matrix for each of its right-hand sides.
            and (call.distinct == call.count or call.routine not in _WITH_RHS)
            and is_faster(table, call, device)
            and bool(panel(call, device, call.rows))
        )

    can_be_strict = plan in (lu.lu_factor, cholesky.cholesky)
    return spec(routines, plan, largest=LARGEST, when=takes, can_be_strict=can_be_strict)


def _suits_pivoted_qr(call: Call, device: Device, rows: int) -> bool:
    """While a matrix fits shared memory, the grid gains only if it has a warp for each column."""
    is_few = call.count * call.columns <= device.multiprocessors * MOST_WARPS
    return pivoted.fits(call, device, rows) and (is_few or is_faster(tuning.PIVOTED, call, device))


CANDIDATES: list[Candidate] = [
    _where_faster(("lu_factor",), lu.lu_factor, tuning.LU, lu.panel),
    _where_faster(("cholesky",), cholesky.cholesky, tuning.CHOLESKY),
    _where_faster(("geqrf",), qr.geqrf, tuning.GEQRF, qr.panel),
    _where_faster(("qr",), qr.qr, tuning.QR, qr.panel),
    _where_faster(REFLECTIONS, qr.reflect, tuning.REFLECT),
    _where_faster((*SUBSTITUTIONS, "lu_inverse"), solves.substitute, tuning.SUBSTITUTE),
    *(
        replace(
            _where_faster((plan.__name__,), plan, table, suits),
            summary="our kernels share each matrix or its right-hand sides among blocks",
        )
        for plan, table, suits in (
            (pivoted.qr_pivoted, tuning.QR_PIVOTED, _suits_pivoted_qr),
            (pivoted.ldl_factor, tuning.PIVOTED, pivoted.fits),
            (pivoted.ldl_solve, tuning.PIVOTED, pivoted.fits),
        )
    ),
]
