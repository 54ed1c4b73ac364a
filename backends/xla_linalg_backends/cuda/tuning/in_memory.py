"""Routines on a matrix in memory. A number without a measurement is an estimate."""

# The largest size for 1, 2, 4, 8 and 16 lanes a matrix. A larger one gets a block.
LANES = (3, 6, 12, 20, 32)
TRIDIAGONAL_LANES = (6, 12, 24, 64, 128)
PAIRS_OF_A_WARP = 128  # of equations, in a block of several warps
# Of a system that one block solves. Blocks that share one do twice the work: on an H200, 1000
# float32 systems of 2048 rows take 100 us in one block each, and 146 in several.
LONGEST_BAND_BYTES = 16384
SEGMENT_BYTES = 2048  # of each band, which a block takes of a longer one
SEGMENT_WARPS = 4
TALL = 4  # rows for each column, from which qr_pivoted starts with a plain QR
