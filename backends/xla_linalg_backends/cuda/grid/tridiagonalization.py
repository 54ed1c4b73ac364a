"""The end of a Hermitian reduction, in shared memory: see kernels/grid/tridiagonalization.hpp."""

from typing import NamedTuple

from ..spec import MOST_WARPS, ceil_div, power_of_two_from, rounded_up
from ..tuning import grid_spectral as tuning
from .copies import ZERO, load
from .matrices import ABSENT, Matrices
from .schedule import Schedule

_WARP_BYTES = 512  # of a column, in one slot
_STEPS = 16  # A launch makes a multiple of these, which keeps the rows of the next aligned.


class _Arrangement(NamedTuple):
    blocks: int  # of a matrix
    teams: int  # of a block
    warps: int  # of a team
    room: int  # the bundles that a block keeps in shared memory
    overflows: bool
    shared_bytes: int


def _slots(on: Schedule, n: int) -> int:
    """The fewest are the fastest."""
    return power_of_two_from(ceil_div(n * on.call.item_bytes, _WARP_BYTES * MOST_WARPS))


def _arrange(on: Schedule, n: int, slots: int) -> _Arrangement:
    bundle, item_bytes = tuning.BUNDLE.at(on.call, on.device), on.call.item_bytes
    all_bundles, warps = ceil_div(n, bundle), ceil_div(n * item_bytes, _WARP_BYTES * slots)
    column_bytes = all_bundles * bundle * item_bytes
    is_small = n * column_bytes <= min(tuning.BLOCK_ALONE_BYTES, on.free_bytes * 3 // 4)
    bundles = all_bundles if is_small else ceil_div(all_bundles, on.most_cooperating)
    blocks = ceil_div(all_bundles, bundles)
    # the factors, the sums of the warps, and the products
    other_bytes = bundles * bundle * item_bytes * (2 + (warps > 1) * warps)
    other_bytes += (blocks == 1) * 2 * column_bytes
    room = min(bundles, (on.free_bytes - other_bytes) // (bundle * column_bytes))
    shared_bytes = other_bytes + max(0, room) * bundle * column_bytes
    neighbours = min(
        ceil_div(on.call.count, on.device.multiprocessors), max(1, on.free_bytes // shared_bytes)
    )
    teams = min(bundles, tuning.MOST_TEAMS, MOST_WARPS // neighbours // warps)
    return _Arrangement(blocks, max(1, teams), warps, room, room < bundles, shared_bytes)


def fits_shared_memory(on: Schedule, n: int) -> bool:
    """Whether a matrix of this order does, or nearly so in a batch that the cache can help with."""
    how = _arrange(on, n, _slots(on, n))
    if not how.overflows:
        return True
    total_bytes = on.device.multiprocessors * on.free_bytes
    is_cached = (
        on.call.count * n * n * on.call.item_bytes
        <= tuning.OVERFLOW.at(on.call, on.device) * total_bytes
    )
    return how.room >= 0 and how.blocks > 1 and is_cached


def tridiagonalize(
    on: Schedule, a: Matrices, start: int, band: Matrices, taus: Matrices, reflectors: Matrices
) -> None:
    """Make the steps from `start` on. Each launch arranges anew what the last has left."""
    slots, bundle = _slots(on, a.rows - start), tuning.BUNDLE.at(on.call, on.device)
    while n := a.rows - start:
        how, products, counter = _arrange(on, n, slots), ABSENT, ABSENT
        steps = _STEPS * max(1, round(n * (1 - tuning.SHRINKING) / _STEPS))
        while steps < n and not _is_better(_arrange(on, n - steps, slots), how):
            steps += _STEPS
        if how.blocks > 1:
            zeros = load(on, on.allocate(1, 2 * rounded_up(n, bundle) + 1), wanted=(ZERO,) * 3)
            products, counter = zeros[:, :-1], zeros[:, -1:].viewed_as(4)
        on.launch(
            "tridiagonalization:Tridiagonalization",
            (a[start:, start:], products, counter, band, taus, reflectors),
            (start, min(steps, n), how.warps, how.room),
            warps=how.teams * how.warps,
            parts=how.blocks,
            shared_bytes=how.shared_bytes,
            constants={"slots": slots, "bundle": bundle, "avoids_spills": True},
            cooperative=how.blocks > 1,
        )
        start += min(steps, n)


def _is_better(later: _Arrangement, now: _Arrangement) -> bool:
    return now.overflows or later.blocks == 1 < now.blocks or 2 * later.warps <= now.warps
