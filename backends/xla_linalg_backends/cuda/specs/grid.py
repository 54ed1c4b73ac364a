"""The routines that give a matrix several blocks, in a series of launches."""

from collections.abc import Callable

from ...core.dtypes import ITEM_BYTES
from ...core.plan.call import REFLECTIONS, SUBSTITUTIONS, Call
from ..device import Device
from ..grid import cholesky, exponential, lu, qr, solves
from ..grid.schedule import Schedule
from ..spec import Candidate, GridSpec, Request

# The kernels index a matrix in 32 bits, and a block takes whole rows of it in each pass.
LARGEST, MOST_NRHS = 4096, 16384
_SMALLEST = 33


def is_faster(call: Call, device: Device) -> bool:
    return False


def _spec(
    routines: tuple[str, ...],
    plan: Callable[[Schedule], None],
    panel: Callable[[Call, Device, int], object] = lambda call, device, rows: True,
) -> GridSpec:
    def fits(call: Call, device: Device) -> bool:
        return (
            call.dtype in ITEM_BYTES
            and min(call.rows, call.columns, call.sizes.get("t", _SMALLEST)) >= _SMALLEST
            and call.nrhs <= MOST_NRHS
            # It would copy a repeated matrix for each of its right-hand sides.
            and (call.distinct == call.count or call.routine not in (*SUBSTITUTIONS, "ormqr"))
            and is_faster(call, device)
            and bool(panel(call, device, call.rows))
        )

    def schedule(request: Request, device: Device) -> Schedule:
        on = Schedule(request, device)
        plan(on)
        return on

    return GridSpec(
        routines=routines,
        summary="our kernels share each matrix among blocks, which update it by products",
        largest=LARGEST,
        when=fits,
        schedule=schedule,
    )


CANDIDATES: list[Candidate] = [
    _spec(("cholesky",), cholesky.cholesky),
    _spec(("lu_factor",), lu.lu_factor, lu.panel),
    _spec((*SUBSTITUTIONS, "lu_inverse"), solves.substitute),
    _spec(("geqrf",), qr.geqrf, qr.panel),
    _spec(("qr",), qr.qr, qr.panel),
    _spec(REFLECTIONS, qr.reflect),
    _spec(("matrix_exp",), exponential.matrix_exp),
]
