"""Hermitian eigenvalues and singular values."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import ceil_div, rounded_up
from . import ByDtype

LARGEST = 512  # rows or columns, in a block

# The longest side that 1, 2, 4 and 8 lanes keep in registers. Each lane repeats the iteration, so
# the fewest that have registers enough are the fastest. A comment gives a size, and on an H100 the
# ns a matrix for the choice and for the next best.
LANES: dict[str, ByDtype[tuple[int, ...]]] = {
    "eigh": ByDtype(
        float32=(8, 14, 20, 24),  # 8: 0.55 to 0.67; 16: 7.1 to 7.9; 24: 33 to 40
        float64=(8, 10, 14),  # 8: 1.1 to 1.4; 10: 2.9 to 4.4; 14: 11 to 15
        complex64=(8, 10, 14),  # as float64, which takes as many registers
        complex128=(6, 8, 10),  # 6: 0.96 to 1.3; 8: 2.5 to 3.4; 10: 7.2 to 10
    ),
    "eigvalsh": ByDtype(
        float32=(16, 20, 28),  # 16: 2.6 to 2.9; 20: 6.4 to 6.9; 28: 24 to 27
        float64=(10, 14, 20, 24),  # 10: 1.5 to 1.8; 20: 19 to 31; 24: 50 to 63
        complex64=(10, 14, 18),
        complex128=(8, 10, 12, 16),  # 8: 1.2 to 1.5; 12: 6.7 to 11; 16: 22 to 27
    ),
    "svd": ByDtype(
        float32=(8, 12, 16),  # 8: 1.2 to 1.5; 12: 4.6 to 7.0; 16: 16 to 20
        float64=(7, 8, 12),  # 6: 1.3 to 1.8; 8: 4.0 to 5.4; 12: 17 to 24
        complex64=(6, 8, 12),
        complex128=(5, 6, 8),  # 6: 3.0 to 4.3; 8: 8.6 to 11
    ),
    "svdvals": ByDtype((12, 16, 22), (8, 12, 16, 20), (8, 12, 14), (6, 8, 12)),
}
LANES["pinv"] = LANES["svd"]
# On an H200, 20000x16x16 then compiles in 3.6 s to 4.2, and runs as fast. eigh would lose 15 %.
LOW_OPTIMISATION_FOR_SVD_FROM = 15

# Pairs of a largest order and the warps that reduce a Hermitian matrix in their registers, of which
# there must be an even number. With none, or above the last order, it is reduced in shared memory.
# A comment gives a batch of eigvalsh, and its us on an H200 with the choice and without.
REDUCTION_IN_REGISTERS: ByDtype[tuple[tuple[int, int], ...]] = ByDtype(
    float32=((40, 0), (64, 2), (128, 4)),  # 2000x64: 242 to 397; 500x100: 195 to 308
    float64=((40, 0), (64, 2), (104, 4)),  # 2000x64: 1072 to 1119, and eigh 2387 to 2675
    complex64=((40, 0), (64, 2), (104, 4)),  # 2000x64: 488 to 693; 500x100: 401 to 644
    complex128=(),  # 1000x64: 1194 with four warps, and 1145 without
)

LARGEST_SUBSET = 16  # eigenvalues that are found without the others
LARGEST_WITH_SUBSET = 320  # Near this order the grid tier finds the whole as soon.

LSTSQ_NRHS = 8  # at most, in one launch, which takes them one after another
LSTSQ_NRHS_IN_REGISTERS = 2
LSTSQ_LANE_BYTES = 512  # of its operands and right vectors

LARGE_BATCH, SMALL_BATCH = 4, 2  # matrices for each multiprocessor
# In shared memory, the largest size for 8 and 16 lanes a matrix in a large batch. On an H100, eigh
# of 10000x32x32 float32 takes 736 us so, and 877 with the next best.
SHARED_LANES = ByDtype((20, 32), (14, 22), (14, 22), (14, 22))
# Just above 32, a second warp would be nearly idle. These are the longest side that does without,
# and its lanes. On an H200, eigh of 6000x40x40 takes 810 us to 1164, and svd of 33 1178 to 1360.
EIGH_IN_A_WARP = ByDtype((40, 16), (32, 32), (32, 32), (32, 32))
SVD_IN_A_WARP = ByDtype((36, 32), (32, 32), (32, 32), (32, 32))
MOST_RESIDENT_WARPS = 8
# Whether an SVD that has a multiprocessor's shared memory to itself gets two threads a row. At
# 500x100x100 on an H200 that speeds complex64 up by about a tenth, and slows float64 as much.
TWO_THREADS_IF_ALONE = ByDtype(False, False, True, False)


def reduction_in_registers(
    call: Call, device: Device, least_warps: int = 0
) -> tuple[dict[str, int], int] | None:
    """Return the constants of block/spectral/reduction_in_registers.hpp, and its shared bytes."""
    limits = REDUCTION_IN_REGISTERS.at(call, device)
    warps = next((warps for largest, warps in limits if call.columns <= largest), 0)
    if not warps:
        return None
    capacity, warps = rounded_up(call.columns, 8), max(warps, rounded_up(least_warps, 2))
    words = call.item_bytes // 4
    registers = (ceil_div(capacity, 4 * warps) * (capacity // 8 + 2) + 4) * words + 16
    constants = {"capacity": capacity, "warps": warps}
    constants["resident_warps"] = 16 if registers <= 128 else 12 if registers <= 168 else 8
    return constants, 12 * (68 if rounded_up(capacity, 4 * warps) <= 64 else 132) * call.item_bytes
