"""eigh and the SVD on the grid tier."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS
from . import ByDtype

LARGEST = 2048
LARGEST_FOR_JACOBI = 512  # One block has the matrix, and its time grows as n^3.

PANEL = 16  # columns
RESIDENT_WARPS = ByDtype(20, 16, 16, 16)
BLOCK_BYTES = 2**16  # of the matrix, at least, for each block of a step
LEAST_BLOCKS, MOST_BLOCKS = 4, 32  # that share a matrix
SHARING_WARPS = 8
BISECTION_WARPS = MERGE_WARPS = 4
LARGEST_PLAIN_MERGE = 32


def blocks_and_warps(call: Call, device: Device, entries: int) -> tuple[int, int]:
    """Return how a step of a reduction reads so many entries of each matrix."""
    resident = RESIDENT_WARPS.at(call, device)
    slots = resident // SHARING_WARPS * device.multiprocessors
    blocks = min(MOST_BLOCKS, slots // call.count, entries * call.item_bytes // BLOCK_BYTES)
    if blocks < LEAST_BLOCKS:
        blocks = 1
    neighbours = -(-blocks * call.count // device.multiprocessors)
    return blocks, max(2, min(MOST_WARPS, resident // neighbours))


def is_faster(call: Call, device: Device) -> bool:
    return min(call.rows, call.columns) >= 128
