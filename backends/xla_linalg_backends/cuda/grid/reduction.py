"""The reductions to tridiagonal and bidiagonal form: see kernels/grid/reduction.hpp."""

from collections.abc import Sequence

from ...core.dtypes import real_of
from ..spec import MOST_WARPS, rounded_up
from ..tuning import grid_spectral as tuning
from ..tuning.spectral import reduction_in_registers
from .matrices import ABSENT, Matrices
from .products import LOWER, subtract_product
from .schedule import Schedule
from .tridiagonalization import fits_shared_memory, tridiagonalize

_WARP_BYTES = 1024  # of shared memory: two strips
_OVERHANG = 8  # entries past the end of a vector


def _results(on: Schedule, n: int) -> tuple[Matrices, Matrices]:
    return on.allocate(1, 2 * n, real_of(on.call.dtype)), on.allocate(2, n)


def reduce_in_registers(
    on: Schedule, to_reduce: Sequence[Matrices], reflectors: Matrices
) -> tuple[Matrices, Matrices] | None:
    """As `reduce`, for a Hermitian input that fits them. It scales that for itself."""
    (a,), found = on.inputs, reduction_in_registers(on.call, on.device)
    staging_bytes = rounded_up(a.rows * (a.rows | 1) * a.item_bytes, 16)
    if not found or staging_bytes + found[1] > on.free_bytes:
        return None
    band, taus = _results(on, a.rows)
    on.launch(
        "small_reduction:SmallReduction",
        (band, taus, reflectors, *to_reduce),
        warps=found[0]["warps"],
        shared_bytes=staging_bytes + found[1],
        constants={**found[0], "vectors": reflectors is not ABSENT},
    )
    return band, taus


def reduce(on: Schedule, a: Matrices, reflectors: Sequence[Matrices]) -> tuple[Matrices, Matrices]:
    """Return the band, with its two diagonals interleaved, and a row of taus for each side.

    `a` and the reflectors of each side, which may be absent, hold their columns as rows. A
    Hermitian matrix has one side.
    """
    n, m, width, sides = a.rows, a.columns, tuning.PANEL, len(reflectors)
    band, taus = _results(on, n)
    x, y = on.allocate(2 * width, m), on.allocate(2 * width, n)

    def sharing(start: int) -> tuple[int, int]:
        return tuning.blocks_and_warps(on.call, on.device, (m - start) * (n - start) * sides // 2)

    most_blocks, entries = sharing(0)[0], 3 * (a.down + _OVERHANG)
    terms = [on.allocate(most_blocks, m) for _ in range(2)]
    resident = entries * a.item_bytes + MOST_WARPS * _WARP_BYTES <= on.free_bytes
    spare = ABSENT if resident else on.allocate(most_blocks, entries)
    constants = {
        "hermitian": sides == 1,
        "resident": resident,
        "panel_columns": 2 * width,
        "resident_warps": tuning.RESIDENT_WARPS.at(on.call, on.device),
        "avoids_spills": True,
    }
    for start in range(0, n, width):
        if sides == 1 and fits_shared_memory(on, n - start):
            tridiagonalize(on, a, start, band, taus, reflectors[0])
            break
        stop = min(start + width, n)
        (blocks, warps), begin, end = sharing(start), start * sides, stop * sides
        at_once = 1 if blocks > 1 else end + 1 - begin
        for step in range(begin, end + 1, at_once):
            earlier, later = terms[step % 2][:blocks], terms[1 - step % 2][:blocks]
            on.launch(
                "reduction:Reduction",
                (a, x, y, earlier, later, band, taus, spare, *reflectors),
                (begin, end, step, step + at_once),
                warps=warps,
                parts=blocks if step < end else 1,
                shared_bytes=resident * entries * a.item_bytes + warps * _WARP_BYTES,
                constants=constants,
            )
        rest, left = a[stop:, stop:].transposed(), x[:, stop:].transposed()
        subtract_product(on, rest, left, y[:, stop:].conjugate(), LOWER * (sides == 1))
    return band, taus
