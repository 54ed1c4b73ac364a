"""Where the SIMD kernels beat the library's routines, and how long they take.

The limits are the largest of the orders 16, 24, 32, 48, 64 and 96 at which a kernel was faster than
both NumPy 2.4 and torch 2.13. They were measured on one core of an Ice Lake Xeon, with full tiles,
and with the libraries' BLAS held to the same instruction set as the kernel.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..core.plan.call import ITERATIONS, SAME_BITS_UP_TO, SUBSTITUTIONS, TRIANGULAR, UPDATES, Call

LARGEST_ORDER = 96  # `any_order` of operands.hpp holds no more.
LIBRARY_NANOSECONDS = 30_000  # about what the Python around a library's routine takes
LAPACK_NANOSECONDS = 1_000  # the same for cpu/lapack, beyond what a kernel's call takes
THREAD_NANOSECONDS = 50_000  # to start and join a thread
LEAST_PANEL = 16  # right-hand sides of a lane, which factors the matrix again for them
LONGEST_PRODUCT_AXIS = 12
LONGEST_BLAS_SUM = 8192  # A longer one drifts, and is added in blocks.
LONGEST_VECTOR_SUM = 8 * LONGEST_BLAS_SUM  # the same for NumPy's product with a vector

# library_calls.py. With its gradient, vecdot of 24000x8 takes 0.7 of torch's time in our kernels,
# and that of 16000x16 1.4 times.
LONGEST_TINY_SIDE, LEAST_ENTRIES_OF_TINY_PROBLEMS = 8, 2**14
MOST_PRODUCTS_IN_EINSUM = 2**15  # NumPy's own loop then takes less than our Python does.

# cpu/lapack. A term is one multiply-add.
LONGEST_LAPACK_SUM = 1024  # Along a thinner matrix MKL's running sums drift.
MOST_TERMS = 2**24  # of a product. Beside more, the Python around the library's own is nothing.
TERMS_OF_A_CALL = 2**17  # are counted for each matrix, since the library has a batched product
MOST_SMALL_MATRICES = 64  # of lstsq and matrix_exp. For more, a program is quicker.
# Of that program. It ties with LAPACK at 40x12, and takes 1.6 times as long at 64x16.
MOST_ROWS_IN_SIMD, MOST_ENTRIES_IN_SIMD = 64, 500
LEAST_SHARED_TERMS = 2**17  # that are worth waking the library's threads for
# The same for a norm or a substitution, which torch leaves to one thread. On a busy machine,
# waiting for another can take milliseconds.
LEAST_SHARED_ENTRIES = 2**21
LEAST_TERMS_FOR_LAPACKS_THREADS = 2**24  # of one matrix
LEAST_FUSED_ROW = 256  # Smaller tables stay in the cache, and a loop takes all their rows at once.
MOST_FOLDED_ENTRIES = 2**15  # of a constant that a program keeps, in place of its steps
PARTS_NANOSECONDS = 100_000  # about what the Python between a composite's steps takes

# Fused programs
LARGEST_FUSED_ORDER = 32  # up to which every kernel beats the libraries
# Of a thin matrix, in a single call. For 1000x100x10, `qr` with its gradient takes 6.6 ms so,
# and 23 by parts.
LONGEST_FUSED_SIDE, LEAST_THIN_MATRICES = 128, 8
MOST_REPEATED_WORK = 2**18  # The batch times n^3, up to which parts cost more than repeated calls.
MOST_FUSED_ENTRIES = 8320  # of an array in one problem, as in float32 on a GPU
MOST_TABLE_ENTRIES = 3 * 2**20  # of a program. This also keeps its slots' offsets within 31 bits.
LONGEST_FUSED_SCAN = 128
LONGEST_FUSED_SORT = 32
# A smaller matrix gains little without pivoting, and may well be symmetric by chance.
LEAST_ORDER_TRIED_AS_DEFINITE = 5
PASS_NANOSECONDS = 5000  # of the Python around a program,
STEP_NANOSECONDS = 1500  # and around the least of a library's calls
ORDINARY_NANOSECONDS = 10_000  # that a call between programs takes beyond the plain function's
LEAST_DECLINED_NANOSECONDS = 10_000  # A smaller loss is within the estimates' error.
LEAST_GAIN = 1.25  # of a program with full lanes, over its calls
LIBRARY_NANOSECONDS_PER_PRODUCT = 0.05  # in large matrices
# Of an operand that is thin or above order 16. For fewer, LAPACK and the parts beat idle lanes.
LEAST_GENERATED_ENTRIES = 2**15
TILE_BYTES = 36_000  # On a Zen 3, 16 kB is up to a tenth slower, and so is 100 kB.
MOST_BLOCKS_IN_A_TILE = 64
LEAST_BLOCKS_IN_A_ROW = 4  # of the last batch axis. In a shorter one, too many lanes would idle.
CHUNK_NANOSECONDS = 50_000  # the least that a thread claims at once
MOST_CHUNKS = 128  # Each keeps its share of the sums over the batch.


def substitution_limit(call: Call) -> int:
    """With few right-hand sides, the BLAS has finished before a kernel has filled its packs."""
    limit = 16 + 8 * call.nrhs * (1 if call.routine == "solve_triangular" else 2)
    # The BLAS's complex loop is slower, which a kernel makes use of in a long batch.
    return max(limit, 32) if call.dtype.startswith("complex") and call.count >= 128 else limit


def _by_entries(call: Call) -> float:
    """Return the order of a square matrix with as many entries as the largest that a lane holds."""
    return math.sqrt(max(call.rows * call.columns, call.square_order**2))


def _longest_axis(call: Call) -> float:
    return max(call.rows, call.nrhs, call.columns)


def _with_all_sides(call: Call) -> float:
    return math.sqrt(call.columns * max(call.columns, call.nrhs))


def _with_a_panel(call: Call) -> float:
    return math.sqrt(call.rows * max(call.columns, min(call.nrhs, LEAST_PANEL)))


class Family(NamedTuple):
    """Routines that behave alike. The limits are for float32, float64, complex64 and complex128."""

    routines: tuple[str, ...]
    cost: float  # a tile's nanoseconds for each entry and step
    avx512: tuple[int, ...]
    avx2: tuple[int, ...]
    baseline: tuple[int, ...]
    order: Callable[[Call], float] = _by_entries
    # The largest order, if the only other route is in Python. Up to it, even a lone matrix wins.
    unrivalled: int = 0
    largest_lone: int = SAME_BITS_UP_TO  # Up to this order it runs however many lanes idle.


_ALL = (LARGEST_ORDER,) * 4
_LU = ("inv", "inv_slogdet", "solve", "det", "slogdet", "lu_factor")
_LU_LIMITS = (96, 64, 64, 48), (96, 48, 48, 32), (64, 32, 64, 32)
_LDL_LIMITS = _ALL, (96, 64, 96, 64), (64, 32, 64, 32)  # on a Zen 3, against a loop over LAPACK
# These limits, from the orders 2, 4, 5, 6, 8 and 12, bound the cube root of m k n.
PRODUCT = Family(("matmul",), 1.0, (8, 5, 8, 6), (8, 6, 8, 5), (8, 5, 8, 5), _longest_axis)
FAMILIES = (
    Family(_LU, 1.0, *_LU_LIMITS),
    Family(("lu",), 1.2, *_LU_LIMITS),
    Family(("cholesky",), 0.5, _ALL, (96, 48, 96, 96), (64, 32, 96, 32)),
    # On a Zen 5 EPYC, against torch's AVX-512 routines and their screening. NumPy has none.
    Family(SUBSTITUTIONS, 0.5, _ALL, _ALL, (64, 32, 48, 32)),
    Family(("qr", "geqrf", "orgqr"), 1.5, _ALL, _ALL, (96, 96, 96, 64)),
    Family(("ormqr",), 1.5, (96, 64, 64, 64), (96, 64, 96, 64), _ALL, _with_a_panel),
    Family(("eigh",), 3.5, _ALL, (96, 64, 96, 96), (64, 64, 64, 64)),
    Family(("svd", "pinv"), 7.0, _ALL, (64, 96, 64, 96), (64, 64, 64, 64)),
    Family(("eigvalsh", "svdvals"), 2.0, _ALL, _ALL, _ALL),
    # On an EPYC without AVX-512, so AVX2's limits stand in. A 64 keeps half a tile from losing.
    Family(("eig",), 10.0, _ALL, _ALL, (96, 64, 96, 64)),
    Family(("eigvals",), 5.0, _ALL, _ALL, _ALL),
    # One float64 matrix of order 48 takes 1.2 ms, and 2.4 by LAPACK. At 64 a complex one loses.
    Family(("schur",), 10.0, _ALL, _ALL, _ALL, largest_lone=48),
    Family(("real_schur",), 10.0, _ALL, _ALL, _ALL, unrivalled=LARGEST_ORDER),
    Family(TRIANGULAR[:3], 0.5, _ALL, _ALL, _ALL, _longest_axis, unrivalled=256),
    Family(TRIANGULAR[3:], 2.0, _ALL, _ALL, _ALL, unrivalled=256),
    Family(ITERATIONS, 3.0, _ALL, _ALL, _ALL, _longest_axis, unrivalled=LARGEST_ORDER),
    Family(UPDATES, 0.5, _ALL, _ALL, _ALL, _with_all_sides, unrivalled=1024),
    Family(("ldl_factor", "ldl_solve"), 0.5, *_LDL_LIMITS, _with_all_sides, 1024),
    Family(("qr_pivoted",), 2.0, _ALL, _ALL, _ALL, _by_entries, 1024),
    Family(("solve_tridiagonal",), 3.0, _ALL, _ALL, _ALL, _longest_axis, 2**31 - 2),
    # They take the place of some dozens of array operations.
    Family(("sort_pencil", "take_rows"), 0.3, _ALL, _ALL, _ALL),
    PRODUCT,
)
FAMILY_OF = {routine: family for family in FAMILIES for routine in family.routines}


def pack_nanoseconds(call: Call, nrhs: int) -> float:
    """Estimate the time of the matrices that fill a pack, to within a factor of about two."""
    is_linear = call.routine in (*SUBSTITUTIONS, *UPDATES, "ldl_solve", "solve_tridiagonal")
    steps = nrhs if is_linear else max(min(call.rows, call.columns), nrhs)
    rows = 1 if call.routine == "solve_tridiagonal" else call.rows
    complexity = 2.5 if call.dtype.startswith("complex") else 1
    return FAMILY_OF[call.routine].cost * complexity * rows * call.columns * (8 + steps)


def useful_threads(nanoseconds: float, tasks: int) -> int:
    """With t threads a call takes about 1 / t of its time, plus t times the cost of a thread."""
    return max(1, min(tasks, math.isqrt(int(nanoseconds / THREAD_NANOSECONDS))))
