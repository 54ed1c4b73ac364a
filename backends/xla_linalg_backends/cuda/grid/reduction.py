"""The reductions to tridiagonal and bidiagonal form: see kernels/grid/reduction.hpp."""

from collections.abc import Sequence

from ...core.dtypes import real_of
from ...core.plan.call import Call
from ..spec import MOST_WARPS, rounded_up
from ..tuning import grid_spectral as tuning
from .matrices import Matrices
from .products import LOWER, subtract_product
from .schedule import Schedule


def shared_bytes(call: Call, warps: int = MOST_WARPS) -> int:
    """Three padded columns, and two strips of 512 bytes for each warp."""
    column = rounded_up(max(call.rows, call.columns) * call.item_bytes, 32) + 8 * call.item_bytes
    return 3 * column + 1024 * warps


def reduce(
    on: Schedule, a: Matrices, reflectors: Sequence[Matrices], hermitian: bool
) -> tuple[Matrices, Matrices]:
    """Return the band, with its two diagonals interleaved, and a row of taus for each side.

    `a` and the reflectors of each side, which may be absent, hold their columns as rows.
    """
    n, m, width = a.rows, a.columns, tuning.PANEL
    band, taus = on.allocate(1, 2 * n, real_of(on.call.dtype)), on.allocate(2, n)
    x, y = on.allocate(2 * width, m), on.allocate(2 * width, n)
    steps = 1 if hermitian else 2  # for each column
    constants = {
        "hermitian": hermitian,
        "panel_columns": 2 * width,
        "resident_warps": tuning.RESIDENT_WARPS.at(on.call, on.device),
        "avoids_spills": True,
    }

    def sharing(start: int) -> tuple[int, int]:
        return tuning.blocks_and_warps(on.call, on.device, (m - start) * (n - start) * steps // 2)

    terms = [on.allocate(sharing(0)[0], m) for _ in range(2)]
    for start in range(0, n, width):
        stop = min(start + width, n)
        (blocks, warps), begin, end = sharing(start), start * steps, stop * steps
        at_once = 1 if blocks > 1 else end + 1 - begin
        for step in range(begin, end + 1, at_once):
            earlier, later = terms[step % 2][:blocks], terms[1 - step % 2][:blocks]
            on.launch(
                "reduction:Reduction",
                (a, x, y, earlier, later, band, taus, *reflectors),
                (begin, end, step, step + at_once),
                warps=warps,
                parts=blocks if step < end else 1,
                shared_bytes=shared_bytes(on.call, warps),
                constants=constants,
            )
        rest, left, right = a[stop:, stop:], x[:, stop:], y[:, stop:]
        subtract_product(
            on, rest.transposed(), left.transposed(), right.conjugate(), LOWER * hermitian
        )
    return band, taus
