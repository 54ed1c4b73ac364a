"""The direct routines that keep a matrix in the registers of one warp."""

from typing import NamedTuple

from . import ByDtype

LARGEST = 32  # rows or columns, with a row in each lane
LARGE_BATCH = 512  # A kernel with two rows in a lane takes seconds to compile, so it needs so many.


class Tuning(NamedTuple):
    # The largest n for 1, 2, 4, 8 and 16 lanes a matrix. Measured on an H200 with 64 MiB of input,
    # which a copy takes 35 us for. A comment gives an n, and the us for the choice and the next.
    lanes: ByDtype[tuple[int, ...]]
    # The largest square matrix, with two rows in a lane. A comment gives an n, and on an H100 the
    # us for 10000 matrices so and with a block for each. The gain is in barriers saved, and the
    # price is arithmetic on idle rows, so slow float64 goes without.
    two_rows: ByDtype[int]


INVERSE = Tuning(
    ByDtype(
        float32=(8, 10, 12, 20),  # 8: 42 to 52; 16: 71 to 81; 32: 111 to 119
        float64=(7, 7, 10, 12, 16),  # 7: 45 to 66; 8: 51, a tie; 32: 108 to 194
        complex64=(7, 7, 10, 10, 16),  # 7: 54 to 72; 8: 53 to 65; 32: 184 to 366
        complex128=(5, 5, 5, 8, 16),  # 5: 38 to 64; 8: 54, a tie; 16: 80 to 94
    ),
    ByDtype(48, 34, 32, 32, slow=(32, 32)),  # float32, 33: 150 to 422; 48: 489 to 648
)
SOLVE = Tuning(
    ByDtype(
        float32=(10, 10, 12, 16),  # 8: 29 to 42; 16: 47 to 63; 32: 62 to 77
        float64=(8, 10, 12, 12, 16),  # 8: 30 to 36; 16: 44 to 55; 32: 64 to 70
        complex64=(8, 10, 12, 12, 16),  # 8: 34 to 41; 16: 54 to 63; 32: 81 to 124
        complex128=(5, 5, 5, 8, 16),  # 5: 29 to 52; 8: 37 to 40; 16: 54 to 72
    ),
    ByDtype(48, 36, 32, 32, slow=(32, 32)),  # float64, 33: 167 to 396; 40: 523 to 484
)
DET = Tuning(
    ByDtype(
        float32=(10, 10, 12, 16),  # 8: 27 to 38; 16: 44 to 47; 32: 60 to 66
        float64=(8, 8, 12, 12, 16),  # 8: 28 to 32; 16: 42, a tie; 32: 58 to 74
        complex64=(8, 8, 12, 12, 16),  # 8: 29 to 35; 16: 48, a tie; 32: 72 to 106
        complex128=(5, 6, 8, 12, 16),  # 5: 24 to 33; 8: 31, a tie; 16: 44, a tie
    ),
    ByDtype(48, 40, 32, 32, slow=(32, 32)),  # float32, 33: 94 to 252; float64, 40: 252 to 367
)
CHOLESKY = Tuning(
    ByDtype(  # Up to 16 nearly all choices tie, near the copy's time.
        float32=(8, 10, 20, 24, 36),  # 32: 46 to 48; 6000 of 33: 42 to 47
        float64=(8, 10, 10, 24, 32),  # 24: 49 to 54; 32: 58 to 64
        complex64=(8, 10, 10, 24, 32),  # 24: 50 to 57; 32: 62 to 69
        complex128=(7, 7, 8, 16, 24),  # 24: 67 to 72
    ),
    ByDtype(48, 40, 32, 32, slow=(32, 32)),  # float32, 48: 138 to 217; float64, 40: a tie
)
QR = Tuning(
    ByDtype(  # It writes twice what a copy does.
        float32=(8, 10, 20, 24, 35),  # 8: 68 to 85; 32: 166 to 207; 6000 of 33: 111 to 165
        float64=(5, 10, 12, 16, 24),  # 8: 78 to 84; 16: 112 to 140; 24: 190 to 231
        complex64=(5, 10, 12, 16, 24),  # 8: 84 to 86; 16: 128 to 170; 24: 244 to 288
        complex128=(5, 6, 8, 12, 16),  # 5: 68 to 83; 8: 80 to 103; 12: 143 to 177
    ),
    ByDtype(48, 40, 40, 32, slow=(32, 32)),  # float32, 48: 481 to 979; complex64, 40: 908 to 1145
)

# From so many columns of complex128, less optimisation saves a quarter of the wait and spills less.
# On an H100, inv of 10000x32x32 then takes 739 us, and otherwise 818.
LOW_OPTIMISATION_FROM = 25
# The same for inv in float32. On an H200, 10000x48x48 takes 342 us to 464, and compiles in 3.6 s
# to 5.0.
LOW_OPTIMISATION_FOR_INVERSES_FROM = 41

LEAST_BYTES_PER_LANE = 32  # Fewer leave too few loads in flight to fill the memory bus.
WARPS_TO_FILL_A_MULTIPROCESSOR = 8192 / 132  # Tuned as 8192 for a whole H100.
LEAST_NRHS_PER_WARP = 128  # Each warp that shares a matrix's columns prepares the matrix again.

# A solve that repeats its matrices factors them in a launch of its own, from this size and number
# of repeats. Below them the kernel's wait for memory hides the factorisation, or the launch does.
FACTOR_ONCE_ROWS, FACTOR_ONCE_REPEATS = 9, 4096

PRODUCT_TILE_BYTES = 4096  # for both operands of a warp's products
# Square ones differ, by the bytes of a row. On an H100, the kernel's us for 100000 in float32:
SQUARE_TILE_BYTES = {16: 1024, 32: 16384}  # 4x4: 4.0 to 6.1; 8x8: 28.8 to 33.1
# The limit on a product's shortest axis. 10000 complex128 of order 29: 196 us to cuBLAS's 160
PRODUCT_SHORTEST_AXIS = ByDtype(32, 32, 32, 28)
PRODUCT_ROWS_PER_LANE = 16  # at most, since each takes four registers
