"""cholesky_update of a large factor, with a launch for each panel of columns."""

from ...core.plan.call import UPDATES
from ..spec import MOST_WARPS, ceil_div
from .copies import ENTRY, ZERO, Checks, finish, load
from .schedule import Schedule

_WIDTH, _LEAST_WARPS = 32, 4


def update(on: Schedule) -> None:
    (factor, v), (result,), checks, n = on.inputs, on.outputs, Checks(on), on.call.columns
    load(on, result, factor, (ENTRY, ENTRY, ZERO), checks)
    v = load(on, on.allocate(n, v.columns), v, checks=checks)
    for start in range(0, n, _WIDTH):
        panel = slice(start, n), slice(start, min(start + _WIDTH, n))
        on.launch(
            "cholesky_update:UpdatePanel",
            (factor[panel], result[panel], v[start:], checks.severities),
            (n, start, on.call.routine == UPDATES[1]),
            warps=max(_LEAST_WARPS, min(v.columns, MOST_WARPS)),
            parts=max(1, ceil_div(n - start, _WIDTH) - 1),
            shared_bytes=2 * _WIDTH * (_WIDTH + 1) * factor.item_bytes,
        )
    finish(on, result, checks)
