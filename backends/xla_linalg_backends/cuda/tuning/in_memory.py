"""Routines on a matrix in memory. These numbers are estimates, and have not been tuned."""

# The largest size for 1, 2, 4, 8 and 16 lanes a matrix. A larger one gets a block.
LANES = (3, 6, 12, 20, 32)
TRIDIAGONAL_LANES = (6, 12, 24, 64, 128)
PAIRS_OF_A_WARP = 128  # of equations, in a block of several warps
LONGEST_BAND_BYTES = 8192  # of a system that one block solves
SEGMENT_BYTES = 2048  # of each band, which a block takes of a longer one
SEGMENT_WARPS = 4
TALL = 4  # rows for each column, from which qr_pivoted starts with a plain QR
