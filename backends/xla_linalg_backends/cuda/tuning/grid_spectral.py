"""eigh and the SVD on the grid tier. The times are in us, on an H200."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, ceil_div
from . import ByDtype

LARGEST = 2048
JACOBI_ORDERS = 64, 32  # of a square. The first that fits shared memory is taken.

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
LARGEST_MERGE_IN_A_BLOCK = 128  # Larger ones take a launch for each phase.
# A value or a vector gets several lanes, as long as a multiprocessor has at most so many threads.
BISECTION_THREADS, MERGE_THREADS = 512, 1024
MERGE_LANES = 16, 4

# A Hermitian matrix moves to shared memory once its batch is at most so many times too large.
OVERFLOW = 3.0
BUNDLE = ByDtype(8, 4, 4, 4)  # columns
SLOTS_IN_A_WARP = 2  # A team is one warp if that needs at most so many.
LEAST_SLOTS = 1
BLOCK_ALONE_BYTES = 2**17  # Up to this size a barrier among blocks costs more than they gain.
LEAST_BUNDLES = 1  # of a block
MOST_TEAMS = 8
TEAM_WARPS = 16  # of a multiprocessor
SHRINKING = 0.75


def is_faster(call: Call, device: Device) -> bool:
    least = _LEAST_ORDERS[call.routine][call.count > _LARGE_BATCH * device.multiprocessors]
    return min(call.rows, call.columns) >= least.at(call, device)


def bisection_lanes(call: Call, device: Device) -> int:
    """Two lanes would find no more digits than one does."""
    return _lanes(call, device, (32, 16, 8, 4), BISECTION_THREADS)


def merge_lanes(call: Call, device: Device) -> int:
    return _lanes(call, device, MERGE_LANES, MERGE_THREADS)


def _lanes(call: Call, device: Device, choices: tuple[int, ...], threads: int) -> int:
    if device.has_slow_float64:  # Far fewer threads then keep it busy.
        threads //= 8
    values = call.count * min(call.rows, call.columns)
    return next((x for x in choices if x * values <= threads * device.multiprocessors), 1)


def blocks_and_warps(call: Call, device: Device, entries: int) -> tuple[int, int]:
    """Return how a step of a reduction reads so many entries of each matrix."""
    blocks = device.multiprocessors // call.count  # eigvalsh of 8x2048: 47560, to 54760 with twice
    if blocks < LEAST_BLOCKS:  # 60x1024: 26890, to 30091 with a block each
        blocks = 2 * device.multiprocessors // call.count
    blocks = min(blocks, MOST_BLOCKS, entries * call.item_bytes // BLOCK_BYTES)
    blocks = blocks if blocks >= LEAST_BLOCKS else 1
    neighbours = ceil_div(blocks * call.count, device.multiprocessors)
    return blocks, max(2, min(MOST_WARPS, RESIDENT_WARPS.at(call, device) // neighbours))
