"""The direct routines that give a matrix a whole block, from a sweep of their choices on an H200.

Unless it says otherwise, a comment gives a float32 batch, and the us with the choice and without.
"""

import math
from typing import NamedTuple

from . import ByDtype

LARGE_BATCH = 2  # matrices for each multiprocessor
MOST_NRHS, LEAST_NRHS = 512, 32  # of one block
WIDEST_FROM = 200  # the order for float32 panels of 32 columns. Cholesky of 32x512x512: 561 to 648
# In a large batch, one warp serves up to this order, or to the second with a single column.
ONE_WARP_UP_TO = 48, 64  # one column of 2000x64x64: 40 to 57
VENDOR_GROWTH = 0.6
MOST_LINES = 256  # rows or columns that a block keeps in registers


class Tuning(NamedTuple):
    # cuSOLVER takes the matrices one at a time, each on the whole GPU. It is faster for a lone
    # matrix from this order, and for b matrices from this order times b^VENDOR_GROWTH. A comment
    # gives a float64 batch, and our us to the vendor's. A block has the arithmetic of only one
    # multiprocessor. By the flop count that is a tenth of its time at these orders, and with slow
    # float64 it would be most of it, so there the orders are halved.
    vendor_from: ByDtype[int]
    # Up to this order a large batch takes panels of 8 columns. LU of 5000x40x40: 109 to 137
    narrow_up_to: float = 48
    widest_panels: bool = False  # They pay for more than a single column too.
    # A thread updates two columns at once if a row of the panel has at most so many bytes. That
    # halves the reads of the panel, and takes registers. QR of 32x512x512: 2271 to 3014
    paired_row_bytes: ByDtype[int] = ByDtype(64, 64, 64, 64)
    # In a large batch, the largest matrix that is kept in shared memory. That is quicker, but fewer
    # blocks fit. 100 right-hand sides of 500x100x100: 114 to 166
    resident_bytes: ByDtype[int] = ByDtype(44_000, 14_000, 14_000, 14_000)
    # A block has at most 8 warps up to this order, and for these numbers of columns.
    half_block_up_to: int = 0
    half_block_columns: range = range(2, 65)
    # From so many columns few blocks fit shared memory, so each gets twice the warps, or all 16.
    double_warps_from: ByDtype[float] = ByDtype(math.inf, math.inf, math.inf, math.inf)
    all_warps_from: ByDtype[float] = ByDtype(math.inf, math.inf, math.inf, math.inf)
    # The windows of block/register_window.hpp, the smallest first, as timed on an H100. Each is a
    # capacity, and the warps that are to fit a multiprocessor's registers. The solves were no
    # faster in registers, and Cholesky only by a tenth and only near 64.
    windows: ByDtype[tuple[tuple[int, int], ...]] = ByDtype((), (), (), ())
    # Further ones, for a batch in which each matrix has a multiprocessor to itself.
    lone_windows: ByDtype[tuple[tuple[int, int], ...]] = ByDtype((), (), (), ())
    windows_from: ByDtype[int] = ByDtype(32, 32, 32, 32)  # rows and columns


LU = Tuning(
    ByDtype(384, 272, 272, 192, slow=(136, 96)),  # 1x256: 531 to 545; 2x512: 2116 to 2040
    half_block_columns=range(0),
    windows=ByDtype(  # 2000x64x64: 123 to 156; 500x100x100: 107 to 124. float64 would spill at 64.
        (
            (48, 20),
            (64, 16),
            (80, 12),
            (104, 16),
            (128, 12),
        ),  # H200, slogdet of 1000x128: 325 to 414
        ((48, 12),),
        ((48, 12), (64, 12)),
        (),
    ),
    lone_windows=ByDtype(((176, 8),), (), (), ()),  # H200, slogdet of 40x176: 156 to 182
    windows_from=ByDtype(32, 41, 41, 32),  # float64 inv of 5000x40x40, H200: 365 with a window, 336
)
CHOLESKY = Tuning(
    ByDtype(272, 224, 224, 136, slow=(112, 68)),  # 1x256: 213 to 171; 2x384: 481 to 388
    widest_panels=True,
)
QR = Tuning(
    ByDtype(384, 288, 288, 192, slow=(144, 96)),  # 1x384: 1723 to 1261; 2x512: 3224 to 3412
    narrow_up_to=math.inf,
    paired_row_bytes=ByDtype(128, 128, 128, 64),
    half_block_up_to=256,
    half_block_columns=range(0),
    windows=ByDtype(  # qr of 2000x64x64: 273 to 443; of 500x100x100: 266 to 370
        ((48, 20), (64, 16), (104, 16)), ((48, 12), (64, 12)), ((48, 12), (64, 12)), ()
    ),
)
SUBSTITUTE = Tuning(
    ByDtype(448, 448, 448, 320, slow=(224, 160)),  # one column, 1x512: 268 to 246
    resident_bytes=ByDtype(90_000, 90_000, 90_000, 90_000),
    double_warps_from=ByDtype(math.inf, 33, 33, 33),
    all_warps_from=ByDtype(math.inf, math.inf, math.inf, 96),  # H100, 1000x113x113: 944 to 1569
)
REFLECT = Tuning(
    ByDtype(448, 384, 384, 192, slow=(192, 96)),  # 1x384: 641 to 427; 2x512: 1011 to 961
    paired_row_bytes=QR.paired_row_bytes,
)
