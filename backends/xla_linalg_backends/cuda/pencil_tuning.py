"""The teams that sort a pencil's rows, and restore the order of its eigenvectors' rows."""

from ..core.dtypes import ITEM_BYTES, real_of
from ..core.plan.call import Call
from .kernel import MOST_WARPS, Kernel, rounded_up

ROUTINES = ("sort_pencil", "take_rows")

_STATIC_BYTES = 1024  # the most shared memory that a kernel has beside its room
_ENTRIES_PER_THREAD = 8
_REASON = "a pencil in mixed units is reduced in the order of its scales"


def select(call: Call, shared_bytes: int) -> Kernel | None:
    n = call.columns
    if call.routine == "take_rows":
        matrices = 64 if n <= 4 else 8 if n <= 16 else 1
        return Kernel(
            "TakeRows",
            {"matrices": matrices},
            _REASON,
            matrices_per_task=matrices,
            untiled=(0, 1),
            warps=_warps_for(matrices * n * n),
        )
    lanes = 4 if n <= 4 else 8 if n <= 16 else 32
    # See sort_pencil.hpp.
    room = 2 * rounded_up(n * ITEM_BYTES[real_of(call.dtype)], 16) + rounded_up(4 * n, 16)
    if room > shared_bytes - _STATIC_BYTES:
        return None
    return Kernel(
        "SortPencil",
        {"lanes": lanes, "resident": True},
        _REASON,
        matrices_per_task=32 // lanes,
        untiled=(0, 1),
        warps=_warps_for(n * n) if lanes == 32 else 1,
        room_bytes=32 // lanes * room,
    )


def _warps_for(entries: int) -> int:
    return min(MOST_WARPS, -(-entries // (32 * _ENTRIES_PER_THREAD)))
