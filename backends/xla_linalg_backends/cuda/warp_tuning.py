"""Which kernel keeps a matrix within one warp, and how its lanes are arranged."""

import math

from ..core.plan.call import SUBSTITUTIONS, Call, variant_constants
from .kernel import Kernel, fits_in, power_of_two_from, rounded_up

LARGEST = 32  # rows or columns: a warp has so many lanes

# For each kernel and dtype, the largest n that 1, 2, 4, 8, 16 and 32 lanes a matrix serve.
# Measured on an H200 with 64 MiB of input, which a copy takes 35 us for. The comments give the
# kernel's time in us for the choice at a size and for its runner-up.
LANE_LIMITS = {
    "Inverse": {
        "float32": (8, 10, 12, 20, 20, 32),  # 8: 42 to 52; 16: 71 to 81; 32: 111 to 119
        "float64": (7, 7, 10, 12, 16, 32),  # 7: 45 to 66; 8: 51, a tie; 32: 108 to 194
        "complex64": (7, 7, 10, 10, 16, 32),  # 7: 54 to 72; 8: 53 to 65; 32: 184 to 366
        "complex128": (5, 5, 5, 8, 16, 32),  # 5: 38 to 64; 8: 54, a tie; 16: 80 to 94
    },
    "SolveVector": {
        "float32": (10, 10, 12, 16, 16, 32),  # 8: 29 to 42; 16: 47 to 63; 32: 62 to 77
        "float64": (8, 10, 12, 12, 16, 32),  # 8: 30 to 36; 16: 44 to 55; 32: 64 to 70
        "complex64": (8, 10, 12, 12, 16, 32),  # 8: 34 to 41; 16: 54 to 63; 32: 81 to 124
        "complex128": (5, 5, 5, 8, 16, 32),  # 5: 29 to 52; 8: 37 to 40; 16: 54 to 72
    },
    "Det": {
        "float32": (10, 10, 12, 16, 16, 32),  # 8: 27 to 38; 16: 44 to 47; 32: 60 to 66
        "float64": (8, 8, 12, 12, 16, 32),  # 8: 28 to 32; 16: 42, a tie; 32: 58 to 74
        "complex64": (8, 8, 12, 12, 16, 32),  # 8: 29 to 35; 16: 48, a tie; 32: 72 to 106
        "complex128": (5, 6, 8, 12, 16, 32),  # 5: 24 to 33; 8: 31, a tie; 16: 44, a tie
    },
    "CholeskyFactor": {  # Up to 16 nearly all choices tie, near the copy's time.
        "float32": (8, 10, 20, 24, 32, 32),  # 32: 46 to 48
        "float64": (8, 10, 10, 24, 32, 32),  # 24: 49 to 54; 32: 58 to 64
        "complex64": (8, 10, 10, 24, 32, 32),  # 24: 50 to 57; 32: 62 to 69
        "complex128": (7, 7, 8, 16, 24, 32),  # 24: 67 to 72
    },
    "Qr": {  # It writes twice what a copy does.
        "float32": (8, 10, 20, 24, 32, 32),  # 8: 68 to 85; 16: 113 to 126; 32: 166 to 207
        "float64": (5, 10, 12, 16, 24, 32),  # 8: 78 to 84; 16: 112 to 140; 24: 190 to 231
        "complex64": (5, 10, 12, 16, 24, 32),  # 8: 84 to 86; 16: 128 to 170; 24: 244 to 288
        "complex128": (5, 6, 8, 12, 16, 32),  # 5: 68 to 83; 8: 80 to 103; 12: 143 to 177
    },
}

# A lane can also hold two rows of a square matrix, up to these orders. Such a kernel takes seconds
# to compile, so it is kept for a crowd. The comments give an order, and on an H100 the us for 10000
# matrices with it and with a block for each.
_CROWD = 512
TWO_ROW_LIMITS = {
    "Inverse": {"float32": 48, "float64": 34},  # float32, 33: 150 to 422; 48: 489 to 648
    "SolveVector": {"float32": 48, "float64": 36},  # float64, 33: 167 to 396; 40: 523 to 484
    "Det": {"float32": 48, "float64": 40},  # float32, 33: 94 to 252; float64, 40: 252 to 367
    "CholeskyFactor": {"float32": 48, "float64": 40},  # 48: 138 to 217; float64, 40: a tie
    "Qr": {"float32": 48, "float64": 40, "complex64": 40},  # 48: 481 to 979; complex64: 908 to 1145
}

_LARGEST_GRADIENT = 16  # Beyond it, the products outlast their launches.
_LEAST_BYTES_PER_LANE = 32  # Fewer leave too few loads in flight to fill the memory bus.
_PRODUCT_TILE_BYTES = 4096  # for both operands of a warp's products
# Square ones differ, by the bytes of a row. On an H100, the kernel's us for 100000 in float32:
_SQUARE_TILE_BYTES = {16: 1024, 32: 16384}  # 4x4: 4.0 to 6.1; 8x8: 28.8 to 33.1
_LARGEST_DOUBLE_COMPLEX_PRODUCT = 28  # 10000 of order 29: 196 us to cuBLAS's 160
_MOST_ROWS_PER_LANE = 16  # of a product; each takes four registers
_WARPS_TO_FILL_A_GPU = 8192
_LEAST_SIDES_PER_WARP = 128  # Each warp that shares a matrix's columns prepares it again.

# A solve that repeats its matrices factors them in a launch of its own, from this size and number
# of repeats. Below them the kernel's wait for memory hides the factorisation, or the launch does.
_FACTOR_ONCE_ROWS, _FACTOR_ONCE_REPEATS = 9, 4096


def select(call: Call) -> Kernel | None:
    """Return the kernel for a call, if there is one.

    Up to 32x32 the batch does not affect the arithmetic, and so not the bits of a result.
    """
    m, n, routine = call.rows, call.columns, call.routine
    if routine in ("lu_det", "lu_slogdet"):
        return Kernel("LuDet", variant_constants(call), "a warp reads the pivots", untiled=(0, 1))
    if routine == "matmul":
        return _matmul(call)
    if max(m, n) > _largest(call):
        return None
    repeats = call.count - call.distinct
    if routine == "solve" and n >= _FACTOR_ONCE_ROWS and repeats >= _FACTOR_ONCE_REPEATS:
        return None
    match routine:
        case "inv" | "inv_slogdet":
            return _square("Inverse", call)
        case "det" | "slogdet":
            return _square("Det", call)
        case "lu_factor" if m == n:
            return _square("LuFactor", call, like="Det")
        case "pivot_ratio":
            return _square("PivotRatio", call, like="Det")
        case "inverse_gradient" if n <= _LARGEST_GRADIENT:
            kernel = _kernel("InverseGradient", call, 1 if n <= 4 else power_of_two_from(n))
            return kernel._replace(untiled=(2,))
        case "cholesky":
            return _square("CholeskyFactor", call)
        case "solve" if call.sides == 1:
            return _square("SolveVector", call)
        case "solve":
            return _by_columns("SolveColumns", call, _lanes("Inverse", call), untiled=1)
        case _ if routine in SUBSTITUTIONS and call.sides == 1:
            return _square("SubstituteVector", call, like="SolveVector")
        case _ if routine in SUBSTITUTIONS:
            return _by_columns("SubstituteColumns", call, _lanes("Inverse", call), untiled=1)
        case "qr" | "geqrf":
            q_columns = call.sides if routine == "qr" else 0
            return _kernel("Qr", call, _lanes("Qr", call), m=m, q_columns=q_columns)
        case "orgqr" | "ormqr" if call.sizes["t"]:
            lanes, count = _lanes("Qr", call), call.sizes["t"]
            return _by_columns("ReflectColumns", call, lanes, untiled=2, m=m, reflectors=count)
    return None


def chunk_bytes(columns: int, item_bytes: int) -> int:
    """Return the width of a tile's copies, as `chunk_width` in tile.hpp has it."""
    return math.gcd(columns * item_bytes, 16)


def _largest(call: Call) -> int:
    table = {
        **dict.fromkeys(("inv", "inv_slogdet"), "Inverse"),
        **dict.fromkeys(("det", "slogdet"), "Det"),
        **dict.fromkeys(("qr", "geqrf"), "Qr"),
        "solve": "SolveVector" if call.sides == 1 else "Inverse",
        "cholesky": "CholeskyFactor",
    }.get(call.routine)
    if table is None or call.rows != call.columns or call.distinct < _CROWD:
        return LARGEST
    return TWO_ROW_LIMITS[table].get(call.dtype, LARGEST)


def _lanes(table: str, call: Call) -> int:
    size, limits = max(call.rows, call.columns), LANE_LIMITS[table][call.dtype]
    return next((1 << step for step, limit in enumerate(limits) if size <= limit), 32)


def _kernel(name: str, call: Call, lanes: int, rounds: int = 1, **constants: int) -> Kernel:
    constants = {"lanes": lanes, "rounds": rounds, "n": call.columns, **constants}
    return Kernel(name, constants | variant_constants(call), fits_in(lanes), 32 // lanes * rounds)


def _square(name: str, call: Call, like: str = "") -> Kernel:
    rounds = max(1, _LEAST_BYTES_PER_LANE // (call.columns**2 * call.item_bytes))
    return _kernel(name, call, _lanes(like or name, call), rounds)


def _by_columns(name: str, call: Call, least_lanes: int, untiled: int, **constants: int) -> Kernel:
    # A lane for each column keeps the stores coalesced.
    lanes = max(least_lanes, power_of_two_from(min(call.sides, 32)))
    kernel = _kernel(name, call, lanes, **constants)
    warps = -(-call.count // kernel.matrices_per_task)
    wanted = max(1, call.sides * warps // _WARPS_TO_FILL_A_GPU)
    sides = rounded_up(wanted, _LEAST_SIDES_PER_WARP)
    return kernel._replace(sides_per_task=sides, untiled=(untiled,))


def _matmul(call: Call) -> Kernel | None:
    m, k, n, item_bytes = call.rows, call.sizes["k"], call.columns, call.item_bytes
    if max(m, k, n) > LARGEST or (
        item_bytes == 16 and min(m, k, n) > _LARGEST_DOUBLE_COMPLEX_PRODUCT
    ):
        return None
    tile_bytes = _PRODUCT_TILE_BYTES
    if m == k == n and item_bytes < 16:
        tile_bytes = _SQUARE_TILE_BYTES.get(n * item_bytes, tile_bytes)
    fitting = tile_bytes / ((m + n) * k * item_bytes)
    matrices = min(256, power_of_two_from(math.floor(fitting) + 1) // 2 or 1)
    chunks = n * item_bytes // chunk_bytes(n, item_bytes)
    # Enough lanes down a column to store 128 bytes together, and to keep the warp busy.
    lanes_down = max(math.ceil(8 / chunks), 32 // (chunks * matrices))
    rows = min(_MOST_ROWS_PER_LANE, math.ceil(m / lanes_down))
    lanes, rounds = max(1, 32 // matrices), max(1, matrices // 32)
    return _kernel("Matmul", call, lanes, rounds, m=m, k=k, rows=rows)
