"""The grid tier."""

from typing import NamedTuple

from ...core.plan.call import Call
from ..device import Device
from . import ByDtype


def uses_tensor_cores(device: Device) -> bool:
    return device.architecture >= 80 and not device.has_slow_float64


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # of a slab
    stages: int
    warps_down: int
    warps_across: int
    resident_warps: int = 16
    # A product takes the first tile for which it is large enough, or else the last.
    least_fill: float = 0  # the share of the tiles' entries that lie inside the result
    least_waves: float = 0  # blocks for each multiprocessor


TILE_CONSTANTS = Tile._fields[:7]
TILES = ByDtype(
    (Tile(64, 64, 32, 3, 2, 2, 16, 0.6, 1), Tile(32, 32, 32, 3, 2, 2)),
    (Tile(64, 64, 16, 3, 2, 2, 12, 0.6, 1), Tile(32, 32, 16, 3, 2, 2)),
    (Tile(64, 64, 16, 3, 2, 4, 16, 0.6, 1), Tile(32, 32, 16, 3, 2, 2)),
    (Tile(64, 64, 8, 3, 2, 4, 8, 0.6, 1), Tile(32, 32, 8, 3, 2, 2)),
)

THREAD_BYTES = 256  # of a panel, in registers
PANELS: ByDtype[tuple[int, ...]] = ByDtype((32, 16, 8), (32, 16, 8, 4), (32, 16, 8, 4), (16, 8, 4))
LEAST_PANEL_WARPS = 4
TRIANGLE = ByDtype(64, 32, 32, 16)  # the largest that is solved by substitution
SUBSTITUTION_WARPS = 4
NARROWEST_TRIANGLE = 32
EXPONENTIAL_LAUNCHES = 20


def reflectors_at_once(call: Call, device: Device) -> int:
    return 64


def cholesky_warps(call: Call, device: Device) -> int:
    return 4 if call.count <= 8 else 8
