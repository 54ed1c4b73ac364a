"""How many threads share a general eigenproblem, and where they keep it."""

from ..core.dtypes import ITEM_BYTES, complex_of
from ..core.plan.call import Call
from .kernel import Kernel, rounded_up

ROUTINES = ("eig", "eigvals")
LARGEST = 128

# By the bytes of an element, the largest n that so many lanes a matrix serve. A larger one gets a
# block. Every lane repeats the making of each reflector, but fewer leave less shared memory for
# other warps. The comments give a size, and on an H100 the ns a matrix for the choice and the next.
LANE_LIMITS = {
    4: {1: 6, 4: 12, 8: 24},  # 6: 3.8 to 3.9; 12: 21 to 24; 24: 144 to 152; 32: 306 to 333
    8: {1: 5, 4: 12, 8: 16},  # float64, 4: 2.1 to 2.6; 12: 41 to 46; 16: 85, a tie; 24: 288 to 307
    16: {1: 4, 4: 12, 16: 16},  # 4: 3.0 to 3.5; 12: 83 to 85; 16: 184 to 218; 24: 741 to 838
}
ROWS_PER_WARP = 32  # of a block

_WARP = 32
_SPARE_ROWS = 2  # `spare_rows` of eig/vectors.hpp
_RESERVED_BYTES = 1024  # of shared memory, which the driver keeps for each block


def select(call: Call, shared_bytes: int, processors: int) -> Kernel | None:
    """Return the kernel for a call, if there is one.

    The batch decides only where the Schur vectors are kept, so it has no say in a matrix's bits.
    """
    n = call.columns
    if n > LARGEST:
        return None
    limits = LANE_LIMITS[call.item_bytes]
    lanes = next((lanes for lanes, limit in limits.items() if n <= limit), _WARP)
    resident = lanes < _WARP or _keeps_vectors_resident(call, shared_bytes, processors)
    room = _room_bytes(call, lanes, resident)
    fits = room + _RESERVED_BYTES <= shared_bytes
    team = {1: "one thread", _WARP: "a block"}.get(lanes, f"{lanes} lanes")
    return Kernel(
        "Eig",
        {"lanes": lanes, "with_vectors": call.routine == "eig", "resident": resident},
        f"our kernel runs the QR iteration on each matrix, in {team}",
        matrices_per_task=_WARP // lanes,
        untiled=(0,),
        warps=-(-n // ROWS_PER_WARP) if lanes == _WARP else 1,
        room_bytes=room if fits else 0,
        scratch_bytes=0 if fits else room,
    )


def _keeps_vectors_resident(call: Call, shared_bytes: int, processors: int) -> bool:
    """A block mostly waits for its last step, so it pays to fit twice as many where few do."""
    blocks = shared_bytes // (_room_bytes(call, _WARP, resident=True) + _RESERVED_BYTES)
    return call.routine == "eigvals" or blocks >= min(4, call.count / processors)


def _room_bytes(call: Call, lanes: int, resident: bool) -> int:
    """See entries/eig.hpp."""
    n, pitch = call.columns, call.columns | 1
    entries = n * (pitch + (call.routine == "eig") * (_SPARE_ROWS + resident * pitch))
    team_pitch = (-(-entries // lanes) | 1) * lanes
    team_bytes = pitch * ITEM_BYTES[complex_of(call.dtype)] + team_pitch * call.item_bytes
    return rounded_up(_WARP // lanes * team_bytes, 16)
