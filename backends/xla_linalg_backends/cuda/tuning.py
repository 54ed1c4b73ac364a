"""The routing table: which kernel serves a primitive, and how its lanes are arranged."""

import math
from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES
from ..core.shapes import Problem
from ..core.types import Options

LARGEST = 32  # rows or columns: a warp has so many lanes

# For each kernel and dtype, the largest n that 1, 2, 4, 8, 16 and 32 lanes a matrix serve.
LANE_LIMITS = {
    "Inverse": {
        "float32": (5, 6, 8, 16, 16, 32),
        "float64": (4, 4, 7, 8, 16, 32),
        "complex64": (4, 4, 8, 8, 16, 32),
        "complex128": (3, 4, 4, 8, 16, 32),
    },
}
for _name in ("SolveVector", "Det", "CholeskyFactor"):
    LANE_LIMITS[_name] = LANE_LIMITS["Inverse"]

_LEAST_BYTES_PER_LANE = 32  # Fewer leave too few loads in flight to fill the memory bus.
_PRODUCT_TILE_BYTES = 4096  # for both operands of a warp's products
_MOST_ROWS_PER_LANE = 16  # of a product; each takes four registers


class Kernel(NamedTuple):
    """A C++ class of `kernels/entries`, and the constants that it is compiled with."""

    name: str
    lanes: int  # that share a matrix
    rounds: int  # matrices that they take in turn
    constants: dict[str, int]

    @property
    def matrices_per_warp(self) -> int:
        return 32 // self.lanes * self.rounds


def select(routine: str, problem: Problem, dtype: str, options: Options) -> Kernel | str:
    """Return the kernel for a call, or the reason that there is none.

    The batch plays no part, so a matrix gives the same bits whatever batch it is in.
    """
    if routine not in ("inv", "inv_slogdet", "det", "slogdet", "solve", "cholesky", "matmul"):
        return f"we have no kernel for {routine}"
    if dtype not in ITEM_BYTES:
        return f"we have no kernel for {dtype}"
    sizes, n = problem.sizes, problem.sizes["n"]
    if max(sizes.values() if routine == "matmul" else [n]) > LARGEST:
        return f"our kernels end at {LARGEST} rows and columns"
    match routine:
        case "inv" | "inv_slogdet":
            return _square("Inverse", n, dtype, with_slogdet=routine == "inv_slogdet")
        case "det" | "slogdet":
            return _square("Det", n, dtype, logarithmic=routine == "slogdet")
        case "cholesky":
            return _square("CholeskyFactor", n, dtype, upper=any(options))
        case "solve" if sizes["k"] == 1:
            return _square("SolveVector", n, dtype)
        case "solve":
            # A lane for each column keeps the stores coalesced.
            lanes = max(_square("Inverse", n, dtype).lanes, _power_of_two_from(min(sizes["k"], 32)))
            return Kernel("SolveColumns", lanes, 1, {"n": n})
        case _:
            return _matmul(sizes["m"], sizes["k"], n, ITEM_BYTES[dtype])


def chunk_bytes(columns: int, item_bytes: int) -> int:
    """Return the width of a tile's copies, as `chunk_width` in tile.hpp has it."""
    return math.gcd(columns * item_bytes, 16)


def _square(name: str, n: int, dtype: str, **constants: int) -> Kernel:
    lanes = 2 ** next(step for step, limit in enumerate(LANE_LIMITS[name][dtype]) if n <= limit)
    rounds = max(1, _LEAST_BYTES_PER_LANE // (n * n * ITEM_BYTES[dtype]))
    return Kernel(name, lanes, rounds, {"n": n, **constants})


def _matmul(m: int, k: int, n: int, item_bytes: int) -> Kernel:
    fitting = _PRODUCT_TILE_BYTES / ((m + n) * k * item_bytes)
    matrices = min(256, _power_of_two_from(math.floor(fitting) + 1) // 2 or 1)
    chunks = n * item_bytes // chunk_bytes(n, item_bytes)
    # Enough lanes down a column to store 128 bytes together, and to keep the warp busy.
    lanes_down = max(math.ceil(8 / chunks), 32 // (chunks * matrices))
    rows = min(_MOST_ROWS_PER_LANE, math.ceil(m / lanes_down))
    constants = {"m": m, "k": k, "n": n, "rows": rows}
    return Kernel("Matmul", max(1, 32 // matrices), max(1, matrices // 32), constants)


def _power_of_two_from(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()
