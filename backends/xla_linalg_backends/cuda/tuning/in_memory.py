"""Routines on a matrix in memory. These numbers are estimates, and have not been tuned."""

# The largest size for 1, 2, 4, 8 and 16 lanes a matrix. A larger one gets a block.
LANES = (3, 6, 12, 20, 32)
TRIDIAGONAL_LANES = (6, 12, 24, 64, 128)
PAIRS_OF_A_WARP = 128  # of equations, in a block of several warps
