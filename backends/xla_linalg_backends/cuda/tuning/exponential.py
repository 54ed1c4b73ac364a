"""The matrix exponential."""

from . import ByDtype

# A lane keeps four sets of its rows in registers. On an H100, 20000 float64 matrices of order 24
# take 477 us so, and 914 in blocks. Unrolled for 32x32, the kernel takes five seconds to compile.
LARGEST_IN_REGISTERS = ByDtype(24, 24, 24, 12)
ONE_LANE_BYTES = 128  # of a matrix that a single lane takes
# Beyond this order cuBLAS, which has the whole GPU, does the products. Their 200 launches take an
# H100 2.1 ms, as blocks do for 32 matrices of these orders. With slow float64 they are halved.
LARGEST_IN_A_BLOCK = ByDtype(248, 192, 192, 128, slow=(96, 64))
