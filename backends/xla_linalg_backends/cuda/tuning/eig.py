"""General eigenproblems."""

from . import ByDtype

LARGEST = 128
LARGEST_TRIANGULAR = 4 * LARGEST  # Each derivative of the logarithm doubles the order.
# The largest n for 1, 2, 4, 8 and 16 lanes a Schur form. A diagonal has n / 2 entries on average.
TRIANGULAR_LANES = (3, 4, 8, 16, 24)
LARGEST_GENERATED_TRIANGULAR = 32

LARGEST_ITERATED = 32  # No generated kernel could take the matrices that it declines above this.
# A thread's patch has a quarter of the rows, within these limits. On an H200, the discrete Lyapunov
# equations of 20000x16x16 take 106 us with 4 rows and 127 with 8, and 10000x32x32 305 and 261.
# Sylvester equations of 100000x4x4 take 38 us with 4 rows, 57 with 2 and 52 with 1.
LEAST_PATCH_ROWS, MOST_PATCH_ROWS = 4, ByDtype(8, 8, 8, 4)

# The largest n for 1, 2, 4, 8 and 16 lanes a matrix. A larger one gets a block. Every lane repeats
# the making of each reflector, but fewer lanes leave less shared memory for other warps. A comment
# gives an n, and on an H100 the ns a matrix for the choice and for the next best.
LANES: ByDtype[tuple[int, ...]] = ByDtype(
    float32=(6, 6, 12, 24),  # 6: 3.8 to 3.9; 12: 21 to 24; 24: 144 to 152; 32: 306 to 333
    float64=(5, 5, 12, 16),  # 4: 2.1 to 2.6; 12: 41 to 46; 16: 85, a tie; 24: 288 to 307
    complex64=(5, 5, 12, 16),
    complex128=(4, 4, 12, 12, 16),  # 4: 3.0 to 3.5; 12: 83 to 85; 16: 184 to 218; 24: 741 to 838
)
# The largest n for a block of one warp. On an H200, 6000x33x33 float32 takes 2477 us to 3281.
ONE_WARP = ByDtype(40, 32, 32, 32)
# A block mostly waits for its last step. So if fewer than this many fit a multiprocessor, it pays
# to fit twice as many by keeping the Schur vectors in the output.
LEAST_RESIDENT_BLOCKS = 4
