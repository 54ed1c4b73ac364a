"""Which kernel gives a matrix a whole block, and where the vendor's routines are faster."""

from typing import NamedTuple

from ..core.plan.call import REFLECTIONS, SAME_BITS_UP_TO, SUBSTITUTIONS, Call, variant_constants
from .kernel import MOST_WARPS, Kernel, power_of_two_from, rounded_up

_SOLVES = (*SUBSTITUTIONS, "lu_inverse")

KERNELS = {
    "lu_factor": "BlockLu",
    "lu_repair": "BlockLu",
    "cholesky": "BlockCholesky",
    "geqrf": "BlockQr",
    **dict.fromkeys(_SOLVES, "BlockSubstitute"),
    **dict.fromkeys(REFLECTIONS, "BlockReflect"),
}

# The vendor takes the matrices one at a time, each on the whole GPU. By the bytes of an element,
# it is faster for a lone matrix from this size, and for b matrices from this size times b^0.6.
# The comments give a batch and a size in float64, and on an H200 our time in us to the vendor's.
VENDOR_FROM = {
    "BlockLu": {4: 384, 8: 272, 16: 192},  # 1x256: 531 to 545; 2x512: 2116 to 2040
    "BlockCholesky": {4: 272, 8: 224, 16: 136},  # 1x256: 213 to 171; 2x384: 481 to 388
    "BlockQr": {4: 384, 8: 288, 16: 192},  # 1x256: a tie; 1x384: 1723 to 1261; 2x512: 3224 to 3412
    "BlockSubstitute": {4: 448, 8: 448, 16: 320},  # one column, 1x512: 268 to 246
    "BlockReflect": {4: 448, 8: 384, 16: 192},  # 1x384: 641 to 427; 2x512: 1011 to 961
}

_NARROWEST = 4
MOST_ROWS, MOST_COLUMNS = 2**27, 2**30  # The kernels index them, and a panel, in 32 bits.
_STATIC_BYTES = 10 * 1024  # the most shared memory that a kernel has beside its room
_MOST_SIDES, _LEAST_SIDES = 512, 32  # of one task


class Arrangement(NamedTuple):
    width: int  # the columns of a panel, which are halved until it fits
    span: int  # the columns that a thread updates at once
    warps: int
    resident: bool  # the matrix is kept in shared memory, if it fits


def select(call: Call, shared_bytes: int, processors: int) -> Kernel | None:
    """Return the kernel for a call, unless the matrix has too many rows or columns to count."""
    if call.rows >= MOST_ROWS or max(call.columns, call.sides) >= MOST_COLUMNS:
        return None
    steps = min(call.rows, call.columns)
    count = processors if steps <= SAME_BITS_UP_TO else call.count
    sides, columns = 0, call.columns
    if call.routine in _SOLVES + REFLECTIONS:
        # A small batch fills the GPU by sharing out its columns.
        tasks = max(1, processors // count, -(-call.sides // _MOST_SIDES))
        sides = rounded_up(max(1, -(-call.sides // tasks)), _LEAST_SIDES)
        columns = min(sides, call.sides)
    width, span, warps, resident = _arrange(call, columns, count / processors)
    width = min(width, max(_NARROWEST, power_of_two_from(steps)))
    free_bytes = shared_bytes - _STATIC_BYTES
    panel_fits = _panel_bytes(call, _NARROWEST) <= free_bytes
    while panel_fits and _panel_bytes(call, width) > free_bytes:
        width //= 2
    room = _panel_bytes(call, width)
    resident &= room + _matrix_bytes(call, columns) <= free_bytes
    constants = {"width": width, "span": span, "resident": resident, **variant_constants(call)}
    if call.routine in _SOLVES:
        constants["inverts"] = call.routine == "lu_inverse"
        constants["permutes_last"] = constants["inverts"] and resident and columns == call.sides
    return Kernel(
        KERNELS[call.routine],
        constants,
        f"our kernel gives each matrix a block, with panels of {width} columns",
        sides_per_task=sides,
        untiled=(0, 1, 2),
        warps=warps,
        room_bytes=panel_fits * room + resident * _matrix_bytes(call, columns),
        scratch_bytes=0 if panel_fits else rounded_up(room, 16),
    )


def vendor_is_faster(call: Call) -> bool:
    # It applies a repeated matrix to all of its columns in one call.
    calls = call.distinct if call.routine in (*_SOLVES, "ormqr") else call.count
    area = call.rows * min(call.rows, call.columns)
    size: float = VENDOR_FROM[KERNELS[call.routine]][call.item_bytes] * calls**0.6
    return area >= size**2


def _arrange(call: Call, columns: int, load: float) -> Arrangement:
    """Follow a sweep of all four choices on an H200. `load` counts matrices for each processor.

    The comments give a float32 batch, and the kernel's time in us for the choice and without it.
    """
    kernel, item_bytes, size = KERNELS[call.routine], call.item_bytes, max(call.rows, columns)
    reflects, crowded = kernel in ("BlockQr", "BlockReflect"), load > 2

    if kernel == "BlockSubstitute" and item_bytes == 16 and columns >= 96:
        return Arrangement(16, 1, MOST_WARPS, True)  # complex128, H100, 1000x113x113: 944 to 1569

    if item_bytes == 16 or (crowded and (size <= 48 or kernel == "BlockQr")):
        width = 8  # LU of 5000x40x40: 109 to 137
    elif item_bytes == 4 and size >= 200 and (kernel == "BlockCholesky" or columns == 1):
        width = 32  # Cholesky of 32x512x512: 561 to 648
    else:
        width = 16

    # Two columns halve the reads of the panel, if registers allow. QR of 32x512x512: 2271 to 3014
    doubled = columns > 1 and (width * item_bytes <= 64 or (reflects and item_bytes <= 8))

    # Shared memory is quicker, but fewer blocks fit. 100 columns of 500x100x100: 114 to 166
    most_bytes = 90_000 if kernel == "BlockSubstitute" else 44_000 if item_bytes == 4 else 14_000
    resident = not crowded or _matrix_bytes(call, columns) <= most_bytes

    # A thread for each row, and more where the batch leaves the GPU room.
    needed = -(-size // 32)
    if crowded and size <= (64 if columns == 1 else 48):
        needed = 1  # one column of 2000x64x64: 40 to 57
    elif kernel == "BlockSubstitute" and item_bytes > 4 and columns > 32:
        needed *= 2  # These fill shared memory with fewer blocks.
    narrow = size <= 256 if kernel == "BlockQr" else kernel != "BlockLu" and 1 < columns <= 64
    most_warps = MOST_WARPS // 2 if narrow else MOST_WARPS
    warps = min(most_warps, max(needed, min(int(MOST_WARPS / load), 4 * needed)))
    return Arrangement(width, 1 + doubled, warps, resident)


def _panel_bytes(call: Call, width: int) -> int:
    """See block/panel.hpp. An LU solve keeps two lists of rows behind the panel."""
    pitch = 16 * (width * call.item_bytes // 16 | 1)
    return max(call.rows, width) * pitch + 8 * call.rows * (
        call.routine in ("lu_solve", "lu_inverse")
    )


def _matrix_bytes(call: Call, columns: int) -> int:
    """See block/workspace.hpp."""
    pitch = columns if columns <= 8 else (columns + 7) // 16 * 16 + 8
    return rounded_up(call.rows * pitch * call.item_bytes, 16)
