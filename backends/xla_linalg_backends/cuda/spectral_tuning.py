"""Which kernel finds a matrix's Hermitian eigenvalues or singular values, and with what team."""

from typing import NamedTuple

from ..core.call import SAME_BITS_UP_TO, Call
from ..core.dtypes import ITEM_BYTES, real_of
from .kernel import MOST_WARPS, Kernel, fits_in, rounded_up

HERMITIAN = ("eigh", "eigvalsh", "eigh_repair")
DECOMPOSITIONS = ("svd", "svdvals")
FUSED = ("pinv", "lstsq")  # Without a kernel they are composed from the SVD.
ROUTINES = HERMITIAN + DECOMPOSITIONS + FUSED

LARGEST = 512  # rows or columns

# For each routine and dtype, the longest side that 1, 2, 4 and 8 lanes keep in registers. Each lane
# repeats the iteration, so the fewest that have registers enough are the fastest. The comments give
# a size, and on an H100 the ns a matrix for the choice and for its runner-up.
LANE_LIMITS: dict[str, dict[str, tuple[int, ...]]] = {
    "eigh": {
        "float32": (8, 14, 20, 24),  # 8: 0.55 to 0.67; 16: 7.1 to 7.9; 24: 33 to 40
        "float64": (8, 10, 14),  # 8: 1.1 to 1.4; 10: 2.9 to 4.4; 14: 11 to 15
        "complex64": (8, 10, 14),  # as float64, which takes as many registers
        "complex128": (6, 8, 10),  # 6: 0.96 to 1.3; 8: 2.5 to 3.4; 10: 7.2 to 10
    },
    "eigvalsh": {
        "float32": (16, 20, 28),  # 16: 2.6 to 2.9; 20: 6.4 to 6.9; 28: 24 to 27
        "float64": (10, 14, 20, 24),  # 10: 1.5 to 1.8; 20: 19 to 31; 24: 50 to 63
        "complex64": (10, 14, 18),
        "complex128": (8, 10, 12, 16),  # 8: 1.2 to 1.5; 12: 6.7 to 11; 16: 22 to 27
    },
    "svd": {
        "float32": (8, 12, 16),  # 8: 1.2 to 1.5; 12: 4.6 to 7.0; 16: 16 to 20
        "float64": (7, 8, 12),  # 6: 1.3 to 1.8; 8: 4.0 to 5.4; 12: 17 to 24
        "complex64": (6, 8, 12),
        "complex128": (5, 6, 8),  # 6: 3.0 to 4.3; 8: 8.6 to 11
    },
    "svdvals": {
        "float32": (12, 16, 22),
        "float64": (8, 12, 16, 20),
        "complex64": (8, 12, 14),
        "complex128": (6, 8, 12),
    },
}

_STATIC_BYTES = 1024  # the most shared memory that a kernel has beside its room
_FEW = 4  # matrices
_MOST_FUSED_SIDES = 8  # A team takes those of lstsq one after another.
_MOST_SIDES_IN_REGISTERS = 2
_LANE_BYTES = 512  # of lstsq's operands and right vectors


class Arrangement(NamedTuple):
    lanes: int
    warps: int


def select(call: Call, shared_bytes: int, processors: int) -> Kernel | None:
    if max(call.rows, call.columns) > LARGEST:
        return None
    factor_once = call.distinct < call.count and min(call.rows, call.columns) > SAME_BITS_UP_TO
    if call.routine == "lstsq" and (call.sides > _MOST_FUSED_SIDES or factor_once):
        return None
    if call.routine == "lstsq" and (kernel := _least_squares_in_registers(call)):
        return kernel
    hermitian, vectors = call.routine in HERMITIAN, _has_vectors(call)
    constants: dict[str, int] = {"vectors": vectors}
    constants |= {} if hermitian else {"inverts": call.routine == "pinv"}
    family = "Eigh" if hermitian else "Svd"
    if lanes := _lanes_in_registers(call, processors):
        complete = bool(call.square_order) and call.rows != call.columns
        constants |= {"lanes": lanes, "m": call.rows, "n": call.columns, "complete": complete}
        return Kernel(f"Warp{family}", constants, fits_in(lanes), 32 // lanes)

    lanes, warps = _arrange(call, processors)
    free_bytes = shared_bytes - _STATIC_BYTES
    while lanes < 32 and 32 // lanes * (_room_bytes(call, lanes, True) + 256) > free_bytes:
        lanes *= 2
    resident = _room_bytes(call, lanes * warps, True) <= free_bytes
    if not resident:  # More loads in flight. eigh of 32x256x256 float32, on an H200: 7462 to 13071
        warps = MOST_WARPS
    room = _room_bytes(call, lanes * warps, resident)
    if lanes < 32:  # The teams of a warp start in different banks.
        run = min(64, lanes * call.item_bytes)
        room = (-(-room // run) | 1) * run
    if call.routine in FUSED and not resident:
        return None
    team = f"{lanes} lanes" if warps == 1 else f"{warps} warps"
    return Kernel(
        f"Team{family}",
        constants | {"lanes": lanes, "resident": resident},
        f"our kernel gives each matrix {team}, in {'shared' if resident else 'global'} memory",
        matrices_per_task=32 // lanes,
        untiled=(0, 1),
        warps=warps,
        room_bytes=32 // lanes * room,
        scratch_bytes=0 if resident else _matrix_bytes(call, resident=False),
    )


def vendor_is_faster(call: Call) -> bool:
    """Only in float32 does the vendor's eigh gain much from a batch. Its SVD would block.

    On an H200, our time in us to the vendor's, to which the check of eigenvectors adds up to 900.
    eigh, float32: 1x160: 1658 to 1253; 32x192: 2411 to 2734; 32x256: 7462 to 3557. float64: 32x256:
    11420 to 17199; 32x512: 86271 to 54531. eigvalsh, float32: 1x256: 2953 to 2131; 32x512: 18730 to
    32039.
    """
    if call.routine not in ("eigh", "eigvalsh"):
        return False
    single = call.dtype == "float32"
    if call.count <= _FEW:
        return call.columns > (160 if _has_vectors(call) or not single else 224)
    return _has_vectors(call) and call.columns > (224 if single else 320)


def starts_with_qr(call: Call) -> bool:
    """For a matrix that is too long for a kernel. The vendor is faster on a few broad ones."""
    return min(call.rows, call.columns) <= min(LARGEST, 64 * call.count)


def _has_vectors(call: Call) -> bool:
    return call.routine not in ("eigvalsh", "svdvals")


def _is_crowded(call: Call, processors: int) -> bool:
    return min(call.rows, call.columns) <= SAME_BITS_UP_TO or call.count > 4 * processors


def _lanes_in_registers(call: Call, processors: int) -> int:
    """Return 0 for a matrix that is better kept in memory."""
    longer, shorter = max(call.rows, call.columns), min(call.rows, call.columns)
    if call.routine in ("lstsq", "eigh_repair") or not _is_crowded(call, processors):
        return 0
    limits = LANE_LIMITS["svd" if call.routine == "pinv" else call.routine][call.dtype]
    # All of a tall matrix's left vectors are formed, wanted or not.
    if longer > max(limits[1], 2 * shorter) or longer > limits[-1]:
        return 0
    return 1 << next(step for step, limit in enumerate(limits) if longer <= limit)


def _least_squares_in_registers(call: Call) -> Kernel | None:
    m, n, sides = call.rows, call.columns, call.sides
    if m < n or n > LANE_LIMITS["svd"][call.dtype][1] or sides > _MOST_SIDES_IN_REGISTERS:
        return None
    for lanes in (1, 2, 4, 8):
        rows = -(-m // lanes) * (n + sides) + -(-n // lanes) * n
        if rows * call.item_bytes <= _LANE_BYTES:
            constants = {"lanes": lanes, "m": m, "n": n, "sides": sides}
            return Kernel("WarpLstsq", constants, fits_in(lanes), 32 // lanes)
    return None


def _arrange(call: Call, processors: int) -> Arrangement:
    """The comments give a float32 eigh, and the us for the choice and for its runner-up."""
    longer, shorter = max(call.rows, call.columns), min(call.rows, call.columns)
    # A narrow matrix has less work for its lanes than its longer side suggests.
    size = max(shorter, longer // 4)
    if _is_crowded(call, processors) and size <= 32 and call.routine != "eigh_repair":
        most_for_8, most_for_16 = (20, 32) if call.dtype == "float32" else (14, 22)
        lanes = 8 if size <= most_for_8 else 16 if size <= most_for_16 else 32
        return Arrangement(lanes, 1)  # 10000x32x32, H100: 736 to 877
    # A thread for each row (500x100x100, H200: 1016 to 1181), or two if there are few blocks.
    roomy = call.count <= 2 * processors and shorter > SAME_BITS_UP_TO
    return Arrangement(32, min(8, -(-longer // 32) * (1 + roomy)))


def _chunk_rows(call: Call, resident: bool) -> int:
    """Return `width` of entries/team_eigh.hpp."""
    in_chunks = call.routine in HERMITIAN and not (resident and _has_vectors(call))
    return 16 // call.item_bytes if in_chunks else 1


def _matrix_bytes(call: Call, resident: bool) -> int:
    """See team/place.hpp, as for the next."""
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    shapes = [(m, m if call.square_order else n)]
    shapes += [(n, n)] * (call.routine not in HERMITIAN and _has_vectors(call))
    width = _chunk_rows(call, resident)

    def pitch(rows: int) -> int:
        return (-(-rows // width) | 1) * width if resident else rounded_up(rows, 8)

    return sum(rounded_up(pitch(rows) * columns * call.item_bytes, 16) for rows, columns in shapes)


def _room_bytes(call: Call, threads: int, resident: bool) -> int:
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    item, real = call.item_bytes, ITEM_BYTES[real_of(call.dtype)]
    sides = 1 if call.routine in HERMITIAN else 2
    sizes = [m * item, n * item, n * item, (n + 1) * 2 * real, (sides - 1) * n * real]
    sizes += [4 * n, 16, 4 * sides * n * real] * _has_vectors(call)
    if call.routine in HERMITIAN:
        width = _chunk_rows(call, resident)
        padded = rounded_up(n, width)
        sizes += [2 * padded * item, max(padded, threads * width) * item]
    return sum(rounded_up(size, 16) for size in sizes) + resident * _matrix_bytes(call, resident)
