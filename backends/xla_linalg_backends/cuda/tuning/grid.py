"""The grid tier, as timed on an H200.

Unless it says otherwise, a comment gives a float32 batch, and the us with the choice and without.
"""

import math
from typing import NamedTuple

from ...core.plan.call import Call
from ..device import Device
from . import ByDtype


class Crossover(NamedTuple):
    """The orders from which the tier is faster than a block for each matrix.

    The order of a rectangle is that of a square with as many entries. That of a solve is the one
    at which as many right-hand sides as rows would be the same work.
    """

    small_batch: ByDtype[int]  # Each launch then costs more than its work does.
    large_batch: ByDtype[int]  # at least a matrix for each multiprocessor
    # A tall panel is narrow, so cuSOLVER is the faster again for a lone matrix from so many rows,
    # and for b matrices from b^2 times as many.
    vendor_from: ByDtype[float]
    lone: ByDtype[float] = ByDtype(math.inf, math.inf, math.inf, math.inf)  # if that is sooner


_NEVER = math.inf, math.inf
LU = Crossover(
    ByDtype(208, 208, 272, 304),  # 64x160: 185 to 142; 64x224: 235 to 281
    ByDtype(144, 144, 176, 128),  # 1000x128: 401 to 393; 1000x160: 635 to 735
    # 1x2048: 4368 to 4962; 1x4096: 14849 to 12437
    ByDtype(3072, 1536, 1536, 896, slow=(1536, 192)),
    ByDtype(math.inf, 192, 192, 192, slow=_NEVER),  # complex64 inv of 1x256: 468 to 653
)
CHOLESKY = Crossover(
    ByDtype(208, 240, 224, 224),  # 2x160: 102 to 63; 2x224: 84 to 112
    ByDtype(192, 112, 128, 96),  # 1000x160: 363 to 315; 1000x224: 598 to 717
    ByDtype(2048, 768, math.inf, 320, slow=(768, 136)),  # 1x1024: 359 to 389; 1x2048: 788 to 753
    ByDtype(math.inf, 192, 192, 136, slow=_NEVER),  # complex64 1x192: 102 to 149
)
# For qr_pivoted and LDL, from where a matrix no longer fits a block's shared memory.
_BEYOND_A_BLOCK = ByDtype(238, 168, 168, 118)
PIVOTED = Crossover(
    _BEYOND_A_BLOCK, _BEYOND_A_BLOCK, ByDtype(math.inf, math.inf, math.inf, math.inf)
)
# One matrix takes 1116 us in a block at 180 and 2033 at 236, and 1195 on the grid at 256.
QR_PIVOTED = PIVOTED._replace(small_batch=ByDtype(168, 152, 152, 118))
# cholesky_update of 1000x236 takes 1195 us in blocks, and of 1000x240 on the grid 725.
_HALF_A_BLOCK = ByDtype(168, 118, 118, 84)
UPDATE = Crossover(_HALF_A_BLOCK, _HALF_A_BLOCK, PIVOTED.vendor_from)
GEQRF = Crossover(
    ByDtype(176, 176, 176, 160),  # 64x160: 215 to 206; 64x224: 325 to 419
    ByDtype(144, 144, 144, 128),  # 1000x128: 645 to 651; 1000x160: 947 to 1233
    ByDtype(math.inf, 2049, 2049, 1025),  # qr of 1x4096x1024: 5211 to 7797; float64: 8459 to 8309
)
QR = Crossover(
    ByDtype(144, 128, 128, 176),  # 64x128: 215 to 206; 64x160: 296 to 313
    ByDtype(128, 96, 128, 96),  # 1000x96: 672 to 407; 1000x128: 1001 to 1139
    GEQRF.vendor_from,
)
REFLECT = Crossover(
    ByDtype(384, 384, 384, 256),  # orgqr of 1x320: 297 to 149; of 1x512: 293 to 833
    ByDtype(176, 176, 176, 144),  # 1000x160: 648 to 660; 1000x224: 1224 to 1821
    ByDtype(math.inf, 3072, 3072, 1536),  # float64 1x4096: 10167 to 9084
)
SUBSTITUTE = Crossover(
    ByDtype(320, 352, 352, 384),  # 32x256: 82 to 74; 4x512: 136 to 182
    ByDtype(144, 128, 128, 128),  # 1000x128: 258 to 268; 1000x160: 427 to 526
    ByDtype(math.inf, math.inf, math.inf, 896),  # complex128 1x2048: 2271 to 1777
    ByDtype(math.inf, 128, 128, 128, slow=_NEVER),  # with LU, complex64 1x256x64: 467 to 676
)
LEAST_NRHS = 32  # 8x1024 with one column: 391 to 307; with 32: 267 to 1223


def uses_tensor_cores(device: Device) -> bool:
    """A product of 640x512x512 reaches 56 TFLOP/s with them and 35 without.

    Three products of split operands in TF32 reached 51, and were less accurate.
    """
    return device.architecture >= 80 and not device.has_slow_float64


class Tile(NamedTuple):
    """The `Config` of grid/tile.hpp. matrix_exp needs as many rows as columns."""

    rows: int
    columns: int
    depth: int  # of a slab
    stages: int
    warps_down: int
    warps_across: int
    resident_warps: int


# A product takes the first tile if it fills so much of them, and has one for each multiprocessor.
LEAST_FILL = 0.6
TILES: ByDtype[tuple[Tile, ...]] = ByDtype(
    # TFLOP/s at 640x512x512: 56 and 47, and 51 for 128x128
    (Tile(64, 64, 32, 3, 2, 2, 16), Tile(32, 32, 32, 3, 2, 2, 16)),
    (Tile(64, 64, 16, 3, 2, 2, 12), Tile(32, 32, 16, 3, 2, 2, 16)),  # 48, and 37 for 128x128
    (Tile(64, 64, 16, 3, 2, 4, 16), Tile(32, 32, 16, 3, 2, 2, 16)),  # 55
    (Tile(32, 32, 16, 3, 2, 2, 16),),  # 46, and 43 for 64x64
)

# A long sum is cut into at least so many runs. qr of 1x4096x256: 1239 to 3032 without any
LEAST_RUNS, LEAST_TERMS = 4, 192  # Half as many terms in a run are within 4 %.

THREAD_BYTES = 256  # of a panel, in registers. LU of 8x2048: 5718 to 6626 with half
# LU and QR take the widest panel that a block's registers hold.
PANELS: ByDtype[tuple[int, ...]] = ByDtype((32, 16, 8), (32, 16, 8, 4), (32, 16, 8, 4), (16, 8, 4))
LEAST_PANEL_WARPS = 4
REFLECTORS_AT_ONCE = 64  # qr of 640x512: 10115, to 12368 for 32 and 11052 for 128
# The largest triangle that is solved by substitution, and the width of Cholesky's panel.
TRIANGLE = ByDtype(64, 32, 32, 16)  # Cholesky of 1x1024: 359 to 605 with half
SUBSTITUTION_WARPS = 4  # inv of 640x512: 8483 to 8713 with 8
# If its tiles do not all fit the GPU at once, Horner's rule and the squarings get so many launches.
# A cooperative one makes any further products.
EXPONENTIAL_LAUNCHES = 20
RESIDENT_TILES = 4  # of a multiprocessor


def overlaps_launches(call: Call) -> bool:
    """slogdet of 40x352: 445 to 469; qr of 8x2048: 12062 to 11704; eigh of 40x176: 784 to 745."""
    if call.routine.startswith(("eig", "svd")):
        return call.count == 1
    return call.count * call.rows * call.columns <= 2**23


def qr_thread_bytes(call: Call) -> int:
    """On an H100, qr of 1000x128: 952 to 1068; of 40x176: 312 to 341."""
    return min(THREAD_BYTES, 128) if call.item_bytes == 4 and call.rows <= 256 else THREAD_BYTES


def cholesky_warps(call: Call) -> int:
    return 4 if call.count <= 8 else 8  # 1x1024: 378 to 433; 640x512: 2021 to 2126
