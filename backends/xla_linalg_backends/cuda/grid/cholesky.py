"""Recursive Cholesky factorisation, in place in its result."""

from ..tuning import grid as tuning
from .copies import ENTRY, ZERO, Checks, finish, load
from .products import LOWER, halves, solve, subtract_product
from .schedule import Schedule


def cholesky(on: Schedule) -> None:
    (a,), (result,), upper = on.inputs, on.outputs, bool(on.call.options[0])
    checks, n, order = Checks(on), a.rows, tuning.TRIANGLE.at(on.call, on.device)
    load(on, result, a, (ENTRY, ENTRY, ZERO)[:: -1 if upper else 1], checks)
    # If U^H U = A, then U^T is the lower factor of A^T.
    lower = result.transposed() if upper else result

    def factor_square(own: slice) -> None:
        width = tuning.CHOLESKY_PANEL.at(on.call, on.device)
        panel_bytes = order * 16 * (width * a.item_bytes // 16 | 1)
        on.launch(
            "cholesky:CholeskySquare",
            (result[own, own], a[own, own], checks.reserve(1)),
            (n, own.start),
            warps=tuning.CHOLESKY_WARPS,
            shared_bytes=order * (order + 1) * a.item_bytes + panel_bytes,
            constants={"order": order, "width": width, "upper": upper, "avoids_spills": True},
        )

    def factor(start: int, stop: int) -> None:
        if stop - start <= order:
            own = slice(start, stop)
            factor_square(own)
            solve(on, lower[own, own].conjugate(), lower[stop:, own].transposed())
            return
        middle = start + halves(stop - start)[0].stop
        factor(start, middle)
        done = lower[middle:, start:middle]
        subtract_product(
            on, lower[middle:, middle:stop], done, done[: stop - middle].adjoint(), LOWER
        )
        factor(middle, stop)

    factor(0, n)
    finish(on, result, checks)
