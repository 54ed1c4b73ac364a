"""Which kernel finds a matrix's Hermitian eigenvalues or singular values, and with what team."""

from typing import NamedTuple

from ..core.call import Call
from ..core.dtypes import ITEM_BYTES, real_of
from .kernel import Kernel, rounded_up

HERMITIAN = ("eigh", "eigvalsh")
DECOMPOSITIONS = ("svd", "svdvals")
_FUSED = ("pinv", "lstsq")  # Without a kernel they are composed from the SVD.
ROUTINES = HERMITIAN + DECOMPOSITIONS + _FUSED

LARGEST = 512  # rows or columns

# For each family and dtype, the longest side that 1, 4, 8, 16 and 32 lanes a matrix serve. One lane
# keeps the matrix in registers. Past the last limit a matrix has several warps.
LANE_LIMITS = {
    "eigh": {
        "float32": (6, 8, 16, 24, 32),
        "float64": (4, 8, 16, 24, 32),
        "complex64": (4, 8, 16, 24, 32),
        "complex128": (4, 8, 16, 24, 32),
    },
    "svd": {
        "float32": (5, 8, 16, 24, 32),
        "float64": (4, 8, 16, 24, 32),
        "complex64": (4, 8, 16, 24, 32),
        "complex128": (4, 8, 16, 24, 32),
    },
}

_LANES = (1, 4, 8, 16, 32)
_MOST_WARPS = 16  # `block::most_warps`
_STATIC_BYTES = 1024  # the most shared memory that a kernel has beside its room
_SAME_BITS_UP_TO = 16  # values: the batch may not affect the team, and so the order of its sums
_MOST_FUSED_SIDES = 8  # lstsq takes them one after another.


class Arrangement(NamedTuple):
    lanes: int
    warps: int
    resident: bool  # the matrices are kept in shared memory, if they fit


def select(call: Call, shared_bytes: int, processors: int) -> Kernel | None:
    if max(call.rows, call.columns) > LARGEST:
        return None
    if call.routine == "lstsq" and (call.sides > _MOST_FUSED_SIDES or call.distinct < call.count):
        return None
    hermitian, vectors = call.routine in HERMITIAN, _has_vectors(call)
    constants = {"vectors": vectors} | ({} if hermitian else {"inverts": call.routine == "pinv"})
    family = "Eigh" if hermitian else "Svd"
    lanes, warps, resident = _arrange(call, processors)
    if lanes == 1:
        complete = bool(call.square_order) and call.rows != call.columns
        sizes = {"m": call.rows, "n": call.columns, "complete": complete}
        reason = "each matrix fits our kernel, in one thread"
        return Kernel(f"Thread{family}", constants | sizes, reason, 32)

    matrices, room = _matrix_bytes(call, resident=True), _vector_bytes(call)
    while lanes < 32 and 32 // lanes * (room + matrices) > shared_bytes - _STATIC_BYTES:
        lanes *= 2
    resident &= room + matrices <= shared_bytes - _STATIC_BYTES
    if call.routine in _FUSED and not resident:
        return None
    team = f"{lanes} lanes" if warps == 1 else f"{warps} warps"
    return Kernel(
        f"Team{family}",
        constants | {"lanes": lanes, "resident": resident},
        f"our kernel gives each matrix {team}, in {'shared' if resident else 'global'} memory",
        matrices_per_task=32 // lanes,
        untiled=(0, 1),
        warps=warps,
        room_bytes=32 // lanes * (room + resident * matrices),
        scratch_bytes=0 if resident else _matrix_bytes(call, resident=False),
    )


def vendor_is_faster(call: Call) -> bool:
    return call.routine == "eigh" and call.columns > 192


def starts_with_qr(call: Call) -> bool:
    """For a matrix that is too long for a kernel. The library is faster on a few broad ones."""
    return min(call.rows, call.columns) <= min(LARGEST, 64 * call.count)


def _has_vectors(call: Call) -> bool:
    return call.routine not in ("eigvalsh", "svdvals")


def _arrange(call: Call, processors: int) -> Arrangement:
    longer, shorter = max(call.rows, call.columns), min(call.rows, call.columns)
    hermitian = call.routine in HERMITIAN
    limits = LANE_LIMITS["eigh" if hermitian else "svd"][call.dtype]
    # A narrow matrix has less work for its lanes than its longer side suggests.
    size = max(shorter, longer // 4)
    if longer <= limits[0] and call.routine != "lstsq":
        return Arrangement(1, 0, False)
    crowded = shorter <= _SAME_BITS_UP_TO or call.count > 4 * processors
    if crowded and size <= limits[-1]:
        lanes = next(x for x, most in zip(_LANES[1:], limits[1:], strict=True) if size <= most)
        return Arrangement(lanes, 1, True)
    rows = longer + shorter * (_has_vectors(call) and not hermitian)
    return Arrangement(32, min(_MOST_WARPS, -(-rows // 32) + _has_vectors(call)), True)


def _matrix_bytes(call: Call, resident: bool) -> int:
    """See team/place.hpp, as for the next."""
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    shapes = [(m, m if call.square_order else n)]
    shapes += [(n, n)] * (call.routine not in HERMITIAN and _has_vectors(call))
    return sum(
        rounded_up((rows | 1 if resident else rounded_up(rows, 8)) * columns * call.item_bytes, 16)
        for rows, columns in shapes
    )


def _vector_bytes(call: Call) -> int:
    m, n = max(call.rows, call.columns), min(call.rows, call.columns)
    item, real = call.item_bytes, ITEM_BYTES[real_of(call.dtype)]
    sides = 1 if call.routine in HERMITIAN else 2
    sizes = [m * item, n * item, n * item, (n + 1) * 2 * real, (sides - 1) * n * real]
    sizes += [4 * n, 16, 4 * sides * n * real] * _has_vectors(call)
    return sum(rounded_up(size, 16) for size in sizes)
