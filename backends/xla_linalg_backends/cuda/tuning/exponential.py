"""The matrix exponential."""

from . import ByDtype

# A lane keeps four sets of its rows in registers. On an H100, 20000 float64 matrices of order 24
# take 477 us so, and 914 in blocks. Unrolled for 32x32, the kernel takes five seconds to compile.
LARGEST_IN_REGISTERS = ByDtype(24, 24, 24, 12)
ONE_LANE_BYTES = 128  # of a matrix that a single lane takes
