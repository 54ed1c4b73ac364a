"""Which kernel finds a matrix's Hermitian eigenvalues or singular values, and with what team."""

from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES, real_of
from ..core.ops.cutoffs import is_default
from ..core.plan.call import SAME_BITS_UP_TO, Call
from .kernel import MOST_WARPS, Kernel, fits_in, rounded_up

HERMITIAN = ("eigh", "eigvalsh", "eigh_repair")
DECOMPOSITIONS = ("svd", "svdvals")
FUSED = ("pinv", "lstsq", "lstsq_factors")  # Without a kernel they are composed from the SVD.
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

# The order above which cuSOLVER is faster, for a lone matrix and for a crowd. The comments give a
# batch and an order, and on an H100 our time in us to the vendor's with its checks.
_VENDOR_ABOVE = {
    "eigh": {
        "float32": (168, 448),  # 1x200: 2700 to 1919; 32x384: 16737 to 23675
        "float64": (136, 368),  # 1x160: 2908 to 2175; 32x384: 27640 to 24114
        "complex64": (168, 392),  # 1x160: 2019 to 2260; 1x200: 4310 to 2350; 32x384: 25699 to 27279
        "complex128": (120, 320),  # 1x160: 4322 to 2457; 32x256: 14823 to 23933
    },
    "eigvalsh": {
        "float32": (464, LARGEST),  # 1x384: 2822 to 3547; 1x512: 5608 to 4813
        "float64": (232, LARGEST),  # 1x200: 1612 to 1849; 1x256: 2445 to 2205
        "complex64": (296, LARGEST),  # 1x256: 1775 to 2157; 1x384: 4626 to 3465
        "complex128": (200, LARGEST),  # 1x200: a tie; 32x512: 35182 to 66055
    },
}
_FEW = 5  # So many matrices take the vendor less time in turn. 2x256 float64: 4686 to 13281
_GROWTH = {"eigh": 0.4, "eigvalsh": 1.0}  # of the lone order, as a power of their number
_QUICK_FLOAT32 = 256  # Up to here its batches of float32 are quick. eigh of 32x256: 6164 to 3524
_QUICK_ABOVE = 224  # eigh of 32x224: a tie

_STATIC_BYTES = 1024  # the most shared memory that a kernel has beside its room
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
    constants |= {} if hermitian else {"triangle": _starts_with_triangle(call)}
    constants |= _cutoff_constants(call)
    family = "Eigh" if hermitian else "Svd"
    if lanes := _lanes_in_registers(call, processors):
        complete = bool(call.square_order) and call.rows != call.columns
        constants |= {"lanes": lanes, "m": call.rows, "n": call.columns, "complete": complete}
        return Kernel(f"Warp{family}", constants, fits_in(lanes), 32 // lanes)

    lanes, warps = _arrange(call, shared_bytes, processors)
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
        f"Block{family}",
        constants | {"lanes": lanes, "resident": resident},
        f"our kernel gives each matrix {team}, in {'shared' if resident else 'global'} memory",
        matrices_per_task=32 // lanes,
        untiled=(0, 1),
        warps=warps,
        room_bytes=32 // lanes * room,
        scratch_bytes=0 if resident else _matrix_bytes(call, resident=False),
    )


def vendor_is_faster(call: Call) -> bool:
    """Its SVD would block."""
    if call.routine not in _VENDOR_ABOVE:
        return False
    n, (lone, crowd) = call.columns, _VENDOR_ABOVE[call.routine][call.dtype]
    if (call.routine, call.dtype) == ("eigh", "float32") and _QUICK_ABOVE < n <= _QUICK_FLOAT32:
        return True
    in_turn: float = lone * call.count ** _GROWTH[call.routine]
    return n > (in_turn if call.count <= _FEW else crowd)


def vendor_takes_turns(count: int, n: int, dtype: str) -> bool:
    return count <= _FEW and not (dtype == "float32" and n <= _QUICK_FLOAT32)


def starts_with_qr(call: Call) -> bool:
    """For a matrix that is too long for a kernel. The vendor is faster on a few broad ones."""
    return min(call.rows, call.columns) <= min(LARGEST, 64 * call.count)


def _has_vectors(call: Call) -> bool:
    return call.routine not in ("eigvalsh", "svdvals")


def _starts_with_triangle(call: Call) -> bool:
    """See spectral/singular_values.hpp. Only a decomposition shows its small singular values."""
    n, m = sorted((call.rows, call.columns))
    return call.routine in DECOMPOSITIONS and n > 2 and m >= 8 * n // 5


def _cutoff_constants(call: Call) -> dict[str, int]:
    if call.routine == "lstsq_factors":
        return {"solves": False, "default_cutoff": bool(call.options[0])}
    if call.routine == "lstsq":
        return {"solves": True, "default_cutoff": is_default(call.options[0])}
    return {}


def _is_crowded(call: Call, processors: int) -> bool:
    return min(call.rows, call.columns) <= SAME_BITS_UP_TO or call.count > 4 * processors


def _lanes_in_registers(call: Call, processors: int) -> int:
    """Return 0 for a matrix that is better kept in memory."""
    longer, shorter = max(call.rows, call.columns), min(call.rows, call.columns)
    if call.routine in ("lstsq", "lstsq_factors", "eigh_repair") or not _is_crowded(
        call, processors
    ):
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
            constants = {"lanes": lanes, "m": m, "n": n, "nrhs": sides} | _cutoff_constants(call)
            return Kernel("WarpLstsq", constants, fits_in(lanes), 32 // lanes)
    return None


def _arrange(call: Call, shared_bytes: int, processors: int) -> Arrangement:
    """The comments give a float32 eigh, and the us for the choice and for its runner-up."""
    longer, shorter = max(call.rows, call.columns), min(call.rows, call.columns)
    # A narrow matrix has less work for its lanes than its longer side suggests.
    size = max(shorter, longer // 4)
    if _is_crowded(call, processors) and size <= 32 and call.routine != "eigh_repair":
        most_for_8, most_for_16 = (20, 32) if call.dtype == "float32" else (14, 22)
        lanes = 8 if size <= most_for_8 else 16 if size <= most_for_16 else 32
        return Arrangement(lanes, 1)  # 10000x32x32, H100: 736 to 877
    # A thread for each row (500x100x100, H200: 1016 to 1181), or two if a multiprocessor has
    # few blocks, as it has in a small batch or if its shared memory holds only one. The latter
    # speeds complex64 up by about a tenth at 500x100x100 on an H200, and slows float64 as much.
    alone = call.routine not in HERMITIAN and 2 * _matrix_bytes(call, True) > shared_bytes
    alone &= call.dtype == "complex64"
    roomy = (alone or call.count <= 2 * processors) and shorter > SAME_BITS_UP_TO
    return Arrangement(32, min(8, -(-longer // 32) * (1 + roomy)))


def _matrix_bytes(call: Call, resident: bool) -> int:
    """See block/spectral/workspace.hpp, as for the next."""
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    shapes = [(m, m if call.square_order else n)]
    shapes += [(n, n)] * (call.routine not in HERMITIAN and _has_vectors(call))
    if resident and call.routine in HERMITIAN:
        return rounded_up(n * call.item_bytes, 16) * (n + _has_vectors(call))
    return sum(
        rounded_up((rows | 1 if resident else rounded_up(rows, 8)) * columns * call.item_bytes, 16)
        for rows, columns in shapes
    )


def _room_bytes(call: Call, threads: int, resident: bool) -> int:
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    item, real = call.item_bytes, ITEM_BYTES[real_of(call.dtype)]
    sides = 1 if call.routine in HERMITIAN else 2

    def total(*sizes: int) -> int:
        return sum(rounded_up(size, 16) for size in sizes)

    column, reflectors = total(n * item), total(m * item, n * item)
    if call.routine in HERMITIAN:
        kept, reduction = reflectors, 3 * column + max(column, 16 * threads)
    else:
        kept, reduction = total(n * real), reflectors + column
    kept += resident * _matrix_bytes(call, resident) + total((n + 1) * 2 * real)
    iteration = _has_vectors(call) * total(4 * n, 16, 4 * sides * n * real)
    return kept + max(reduction, iteration)  # The one's vectors lie over the other's.
