"""Recursive Cholesky factorisation, in place in its result."""

from ..spec import ceil_div
from ..tuning import grid as tuning
from .copies import ENTRY, ZERO, Checks, by_strips, load
from .products import LOWER, halves, subtract_product_from
from .schedule import Schedule


def cholesky(on: Schedule) -> None:
    (a,), (result,), upper = on.inputs, on.outputs, bool(on.call.options[0])
    checks, n, width = Checks(on), a.rows, tuning.TRIANGLE.at(on.call, on.device)
    given = a  # The first step on each entry reads it from here.
    if not on.reads_in_place(a):
        given = load(on, result, a, (ENTRY, ENTRY, ZERO)[:: -1 if upper else 1])
    squares = on.allocate(n, width)
    # If U^H U = A, then U^T is the lower factor of A^T.
    lower, given = (x.transposed() if upper else x for x in (result, given))

    def factor_panel(own: slice) -> None:
        panel, square = lower[own.start :, own], squares[own, : own.stop - own.start]
        square = square.transposed() if upper else square
        source = (lower if own.start else given)[own.start :, own]
        row_bytes = (width + 1) * a.item_bytes
        pairs = min(on.free_bytes // (64 * row_bytes), ceil_div(panel.rows, 64))
        warps = min(tuning.cholesky_warps(on.call), 2 * pairs)  # They cover whole rows.
        parts = 1 if panel.rows <= width else ceil_div(panel.rows - width, 32 * warps - width)
        on.launch(
            "cholesky:CholeskyPanel",
            (panel, square, a[own, own], checks.reserve(1), source, lower[own, own.start :]),
            (n, own.start),
            warps=warps,
            parts=parts,
            shared_bytes=32 * warps * row_bytes,
            constants={"width": width, "avoids_spills": True, "strict": on.call.strict},
        )

    def factor(start: int, stop: int) -> None:
        if stop - start <= width:
            factor_panel(slice(start, stop))
            return
        middle = start + halves(stop - start)[0].stop
        factor(start, middle)
        done = lower[middle:, start:middle]
        old, new = (x[middle:, middle:stop] for x in (lower if start else given, lower))
        subtract_product_from(on, new, old, done, done[: stop - middle].adjoint(), LOWER)
        factor(middle, stop)

    factor(0, n)
    operands = result, squares, checks.severities, on.codes, a.transposed() if upper else a
    on.launch("cholesky:CholeskyFinish", operands, **by_strips(result, warps=4))
