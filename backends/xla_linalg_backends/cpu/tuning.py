"""Where the SIMD kernels beat the library's routines, and how long they take.

The limits are the largest of the orders 16, 24, 32, 48, 64 and 96 at which a kernel was faster than
both NumPy 2.4 and torch 2.13. They were measured on one core of an Ice Lake Xeon, with full tiles,
and with the libraries' BLAS held to the same instruction set as the kernel.
"""

import math
from typing import NamedTuple

from ..core.dtypes import ITEM_BYTES, real_of
from ..core.plan.call import SAME_BITS_UP_TO, SUBSTITUTIONS, Call
from .extension import VECTOR_BYTES
from .job import LEAST_PANEL

LARGEST_ORDER = 96  # `AnyOrder` of selection.hpp holds no more.

# About what the Python around a library's routine takes.
_LIBRARY_NANOSECONDS = 30_000


class Family(NamedTuple):
    """Routines that behave alike. The limits are for float32, float64, complex64 and complex128."""

    routines: tuple[str, ...]
    cost: float  # in the unit of `tile_nanoseconds`
    avx512: tuple[int, ...]
    avx2: tuple[int, ...]
    baseline: tuple[int, ...]


_LU = ("inv", "inv_slogdet", "solve", "det", "slogdet", "lu_factor")
_FAMILIES = (
    Family(_LU, 1.0, (96, 64, 64, 48), (96, 48, 48, 32), (64, 32, 64, 32)),
    Family(("cholesky",), 0.5, (96, 96, 96, 96), (96, 48, 96, 96), (64, 32, 96, 32)),
    # On a Zen 5 EPYC, against torch's AVX-512 routines and their screening. NumPy has none.
    Family(SUBSTITUTIONS, 0.5, (96, 96, 96, 96), (96, 96, 96, 96), (64, 32, 48, 32)),
    Family(("qr", "geqrf", "orgqr"), 1.5, (96, 96, 96, 96), (96, 96, 96, 96), (96, 96, 96, 64)),
    Family(("ormqr",), 1.5, (96, 64, 64, 64), (96, 64, 96, 64), (96, 96, 96, 96)),
    Family(("eigh",), 3.5, (96, 96, 96, 96), (96, 64, 96, 96), (64, 64, 64, 64)),
    Family(("svd", "pinv"), 7.0, (96, 96, 96, 96), (64, 96, 64, 96), (64, 64, 64, 64)),
    Family(("eigvalsh", "svdvals"), 2.0, (96, 96, 96, 96), (96, 96, 96, 96), (96, 96, 96, 96)),
    # On an EPYC without AVX-512, so AVX2's limits stand in. A 64 keeps half a tile from losing.
    Family(("eig",), 10.0, (96, 96, 96, 96), (96, 96, 96, 96), (96, 64, 96, 64)),
    Family(("eigvals",), 5.0, (96, 96, 96, 96), (96, 96, 96, 96), (96, 96, 96, 96)),
    # They take the place of some dozens of array operations.
    Family(("sort_pencil", "take_rows"), 0.3, (96,) * 4, (96,) * 4, (96,) * 4),
    # These limits, from the orders 2, 4, 5, 6, 8 and 12, bound the cube root of m k n.
    Family(("matmul",), 1.0, (8, 5, 8, 6), (8, 6, 8, 5), (8, 5, 8, 5)),
)
_FAMILY_OF = {routine: family for family in _FAMILIES for routine in family.routines}
_LONGEST_PRODUCT_AXIS = 12


def lanes(dtype: str, instruction_set: str) -> int:
    return VECTOR_BYTES[instruction_set] // ITEM_BYTES[real_of(dtype)]


def has_kernel(call: Call) -> bool:
    if call.routine not in _FAMILY_OF or call.dtype not in ITEM_BYTES:
        return False
    return _order(call) <= LARGEST_ORDER and (
        call.routine != "lu_factor" or call.rows == call.columns
    )


def library_is_faster(call: Call, instruction_set: str) -> bool:
    limits = getattr(_FAMILY_OF[call.routine], instruction_set)
    limit: int = limits[list(ITEM_BYTES).index(call.dtype)]
    if call.routine == "matmul":
        axes = call.rows, call.nrhs, call.columns
        return max(axes) > _LONGEST_PRODUCT_AXIS or math.prod(axes) > limit**3
    width = lanes(call.dtype, instruction_set)
    tiles = -(-call.count // width)
    if (
        _order(call) <= SAME_BITS_UP_TO
        or tiles * tile_nanoseconds(call, call.nrhs) < _LIBRARY_NANOSECONDS
    ):
        return False
    # A kernel's lead falls about as 1 / order, and lanes that idle or repeat a matrix use it up.
    return _order(call) > limit * call.distinct / (tiles * width)


def tile_nanoseconds(call: Call, nrhs: int) -> float:
    """Estimate a tile's time, to within a factor of about two."""
    depth = max(min(call.rows, call.columns), nrhs)
    if call.routine in SUBSTITUTIONS:
        depth = nrhs
    complexity = 2.5 if call.dtype.startswith("complex") else 1
    return _FAMILY_OF[call.routine].cost * complexity * call.rows * call.columns * (8 + depth)


def _order(call: Call) -> float:
    """Return the order of a square matrix with as many entries as the largest that a lane holds."""
    if call.routine == "matmul":
        return max(call.rows, call.nrhs, call.columns)
    if call.routine == "ormqr":
        return math.sqrt(call.rows * max(call.columns, min(call.nrhs, LEAST_PANEL)))
    return math.sqrt(max(call.rows * call.columns, call.square_order**2))
