"""eigh and the SVD on the grid tier. The times are in us, on an H200."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, ceil_div
from . import ByDtype

LARGEST = 2048
LARGEST_FOR_JACOBI = 512  # One block has the matrix, and its time grows as n^3.

# The least order for a small batch, and for a large one. A comment gives float32's times for the
# grid and for a block each. Below about 100, an SVD would need more scratch memory than it may.
_LEAST_ORDERS = {
    "eigvalsh": (
        ByDtype(416, 304, 336, 256),  # 40x352: 2792 to 2408; 1x512: 4541 to 5608
        ByDtype(208, 96, 128, 88),  # 600x192: 3022 to 2731
    ),
    "eigh": (
        ByDtype(112, 96, 112, 104),  # 40x96: 784 to 678; 40x128: 998 to 1130
        ByDtype(120, 80, 88, 72),  # 600x96: 1580 to 1104; 600x128: 2251 to 2641
    ),
    "svdvals": (
        ByDtype(224, 184, 184, 136),  # 40x192: 1988 to 1329; 40x288: 3714 to 5425
        ByDtype(176, 96, 128, 80),  # 600x128: 2182 to 1570; 600x192: 5703 to 6808
    ),
    "svd": (
        ByDtype(112, 96, 104, 88),  # 40x96: 1217 to 1049; 40x128: 1571 to 1790
        ByDtype(104, 96, 96, 72),  # 600x96: 2551 to 3549
    ),
}
_LARGE_BATCH = 2  # matrices for each multiprocessor

PANEL = 16  # columns. eigvalsh of 640x512 takes 28635, to 32742 with 8 and 29356 with 32.
RESIDENT_WARPS = ByDtype(20, 16, 16, 16)  # The same takes 30791 with 16.
BLOCK_BYTES = 2**16  # of the matrix, at least, for each block of a step
LEAST_BLOCKS, MOST_BLOCKS = 4, 32  # that share a matrix
BISECTION_WARPS = MERGE_WARPS = 4
LARGEST_PLAIN_MERGE = 32  # Larger ones multiply by tiles.


def is_faster(call: Call, device: Device) -> bool:
    least = _LEAST_ORDERS[call.routine][call.count > _LARGE_BATCH * device.multiprocessors]
    return min(call.rows, call.columns) >= least.at(call, device)


def blocks_and_warps(call: Call, device: Device, entries: int) -> tuple[int, int]:
    """Return how a step of a reduction reads so many entries of each matrix."""
    blocks = device.multiprocessors // call.count  # eigvalsh of 8x2048: 47560, to 54760 with twice
    if blocks < LEAST_BLOCKS:  # 60x1024: 26890, to 30091 with a block each
        blocks = 2 * device.multiprocessors // call.count
    blocks = min(blocks, MOST_BLOCKS, entries * call.item_bytes // BLOCK_BYTES)
    blocks = blocks if blocks >= LEAST_BLOCKS else 1
    neighbours = ceil_div(blocks * call.count, device.multiprocessors)
    return blocks, max(2, min(MOST_WARPS, RESIDENT_WARPS.at(call, device) // neighbours))
