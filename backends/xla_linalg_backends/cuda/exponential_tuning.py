"""Which kernel computes a matrix exponential."""

from ..core.plan.call import Call
from .kernel import MOST_WARPS, Kernel, fits_in, power_of_two_from, rounded_up

ROUTINES = ("matrix_exp", "squarings", "keep_square")

# A lane keeps four sets of its rows in registers. On an H100, 20000 float64 matrices of order 24
# take 477 us so, and 914 in blocks.
_LANE_BYTES, _ROW_BYTES = 128, 192  # of a set: a whole matrix, or one row
_LARGEST_IN_REGISTERS = 24  # Unrolled for 32x32, the kernel takes five seconds to compile.
# By the bytes of an element. Beyond this order cuBLAS, which has the whole GPU, does the products.
# Their 200 launches take an H100 2.1 ms, as blocks do for 32 matrices of these orders.
_LARGEST_IN_A_BLOCK = {4: 248, 8: 192, 16: 128}
_PATCH = 4  # `side` of block/padded.hpp
_STATIC_BYTES = 1024  # the shared memory that the kernel has beside its room, at most


def select(call: Call, shared_bytes: int) -> Kernel | None:
    """Return the kernel for a call, if there is one. The batch has no say in it."""
    n, item_bytes = call.columns, call.item_bytes
    if call.routine == "keep_square":
        reason = "our kernel gives each row a warp"
        return Kernel("KeepSquare", {}, reason, sides_per_task=1, untiled=(0, 1, 2, 3))
    if call.routine == "squarings":
        return _in_a_block(call, shared_bytes, squares_only=True)
    if n <= _LARGEST_IN_REGISTERS and n * item_bytes <= _ROW_BYTES:
        lanes = 1 if n * n * item_bytes <= _LANE_BYTES else power_of_two_from(n)
        return Kernel("Exponential", {"lanes": lanes, "n": n}, fits_in(lanes), 32 // lanes)
    if n <= _LARGEST_IN_A_BLOCK[item_bytes]:
        return _in_a_block(call, shared_bytes, squares_only=False)
    return None


def _in_a_block(call: Call, shared_bytes: int, squares_only: bool) -> Kernel:
    order = rounded_up(call.columns, _PATCH)
    # Two matrices and two rows for their diagonals, or five matrices.
    room = (2 * order + 2 if squares_only else 5 * order) * order * call.item_bytes
    fits = room <= shared_bytes - _STATIC_BYTES
    return Kernel(
        "BlockExponential",
        {"squares_only": squares_only},
        "our kernel gives each matrix a block, which squares it as often as it needs",
        untiled=(0, 1, 2),
        warps=min(MOST_WARPS, -(-((order // _PATCH) ** 2) // 32)),
        room_bytes=room * fits,
        scratch_bytes=0 if fits else room,
    )
