"""The vectors of a band by divide and conquer: see kernels/grid/merge.hpp."""

from collections.abc import Sequence

from ..spec import MOST_WARPS, ceil_div
from ..tuning import grid_spectral as tuning
from .copies import by_strips
from .matrices import Matrices
from .products import tiling
from .schedule import Schedule

_MULTIPLYING, _ORDERING = 5, 6  # the last two phases
_RECORDS = 8, 4, 6  # the doubles of a column, a pole and a root


def find_vectors(on: Schedule, band: Matrices, sides: Sequence[Matrices]) -> None:
    """Fill the eigenvectors, or the right and the left singular vectors."""
    n, real = band.columns // 2, on.in_real_numbers()
    lanes = tuning.merge_lanes(on.call, on.device)
    records = [on.allocate(1, size * n, "float64") for size in _RECORDS]
    order = on.allocate(1, n, "int32")
    # Until the end, the memory of each result holds the vectors of the merges.
    matrices = [
        [x.viewed_as(band.item_bytes)[:n, :n], *(on.allocate(n, n, real.call.dtype) for _ in "ab")]
        for x in sides
    ]
    operands = band, *records, order, *(x for side in matrices for x in side)

    def run(least: int, most: int, phases: range) -> None:
        is_in_a_block = most * lanes <= 32 * MOST_WARPS and most <= tuning.LARGEST_MERGE_IN_A_BLOCK
        warps = max(tuning.MERGE_WARPS, is_in_a_block * most * lanes // 32)
        at_once = len(phases) if is_in_a_block else 1
        for phase in phases[::at_once]:
            real.launch(
                "merge:Merge",
                operands,
                (least, most, phase, phase + at_once),
                warps=warps,
                parts=ceil_div(n * lanes, 32 * warps),
                constants={"hermitian": len(sides) == 1, "lanes": lanes},
            )

    size = tuning.LARGEST_PLAIN_MERGE
    run(2, size, range(_ORDERING))
    while size < n:
        run(2 * size, 2 * size, range(_MULTIPLYING))
        for of_merges, *of_parts in matrices:
            turn = size.bit_length() % 2
            _multiply(real, of_parts[turn], of_parts[1 - turn], of_merges, size)
        size *= 2
    run(size, size, range(_ORDERING, _ORDERING + 1))
    for x, (_, *of_parts) in zip(sides, matrices, strict=True):
        found = of_parts[1 - size.bit_length() % 2]
        on.launch("spectra:Embed", (x, found, order), **by_strips(x))


def _multiply(on: Schedule, c: Matrices, a: Matrices, b: Matrices, size: int) -> None:
    how = tiling(on, c[:size, : 2 * size], a, b)
    tiles = how.pop("parts")
    parts = tiles * ceil_div(c.rows, size)
    on.launch("merge:MergeProduct", (c, a, b), (size, tiles), parts=parts, **how)
