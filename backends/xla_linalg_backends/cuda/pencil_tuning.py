"""The teams that sort a pencil's rows, and restore the order of its eigenvectors' rows."""

from ..core.call import Call
from ..core.dtypes import ITEM_BYTES, real_of
from .kernel import MOST_WARPS, Kernel, rounded_up

ROUTINES = ("sort_pencil", "take_rows")

_STATIC_BYTES = 1024  # the most shared memory that a kernel has beside its room
_ENTRIES_PER_THREAD = 32


def select(call: Call, shared_bytes: int) -> Kernel | None:
    n = call.columns
    lanes = 4 if n <= 4 else 8 if n <= 16 else 32
    room = 0
    if call.routine == "sort_pencil":  # See sort_pencil.hpp.
        room = 2 * rounded_up(n * ITEM_BYTES[real_of(call.dtype)], 16) + rounded_up(4 * n, 16)
    if room > shared_bytes - _STATIC_BYTES:
        return None
    return Kernel(
        call.routine.title().replace("_", ""),
        {"lanes": lanes, "resident": True},
        "a pencil in mixed units is reduced in the order of its scales",
        matrices_per_task=32 // lanes,
        untiled=(0, 1),
        warps=min(MOST_WARPS, -(-n * n // (32 * _ENTRIES_PER_THREAD))),
        room_bytes=32 // lanes * room,
    )
