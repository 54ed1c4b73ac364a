"""eigh and the SVD on the grid tier. The times are in us, on an H200."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, ceil_div
from . import ByDtype
from .grid import uses_tensor_cores

LARGEST = 2048
JACOBI_ORDERS = 64, 32  # of a square. The first that fits shared memory is taken.

# The least order for a small batch, and for a large one. A comment gives float32's times for the
# grid and for a block each. Below about 100, an SVD would need more scratch memory than it may.
# Below 72, what eigh gains does not repay the compilation of a dozen kernels.
_LEAST_ORDERS = {
    "eigvalsh": (
        ByDtype(184, 72, 144, 72),  # 40x128: 295 to 199; 1x192: 506 to 544
        ByDtype(208, 105, 112, 72),  # 600x192: 2899 to 2747; float64 500x100: 1047 to 849
    ),
    "eigh": (
        ByDtype(72, 72, 72, 72),  # 40x96: 401 to 596
        ByDtype(88, 72, 80, 72),  # 600x64: 667 to 516; 600x96: 1120 to 1385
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
BISECTION_THREADS = 512  # eigvalsh of 40x352: 1364, to 1470 with half and 1395 with twice
MERGE_THREADS = 512  # eigh of 40x176: 815 to 919 with twice
MERGE_LANES = 16, 4

# A Hermitian matrix moves to shared memory once its batch is at most so many times too large.
# eigvalsh of 8x2048: 33234, to 36341 with half and 37608 with twice.
OVERFLOW = ByDtype(3, 3, 3, 6)  # complex128 2x2048: 51264 to 60044 with half
BUNDLE = ByDtype(8, 4, 4, 4)  # columns. 40x176: 526 to 606 with half
# Up to this size, a barrier among blocks costs more than they gain. 1x160: 407 to 435 with twice
BLOCK_ALONE_BYTES = 2**16
MOST_TEAMS = 8  # 40x176: 526, to 621 with half and 552 with twice
SHRINKING = 0.75  # A launch leaves at most so much of the order to the next.


def is_faster(call: Call, device: Device) -> bool:
    least = _LEAST_ORDERS[call.routine][call.count > _LARGE_BATCH * device.multiprocessors]
    if call.routine == "eigvalsh" and call.count <= 2 and call.rows >= 128:
        return True  # If it is graded, 1x128 takes 2820 in a block, which is thrice torch's time.
    return min(call.rows, call.columns) >= least.at(call, device)


def starts_jacobi_from_vectors(call: Call) -> bool:
    """Whether eigvalsh finds those of a graded matrix, which takes seven matrices of scratch."""
    return call.count <= 8 and 7 * call.count * call.columns**2 * call.item_bytes <= 2**28


def orthonormalizes(call: Call, device: Device) -> bool:
    """That needs products that are summed in a wider type."""
    return call.dtype in ("float32", "complex64") and uses_tensor_cores(device)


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
