"""The matrix exponential: see kernels/grid/exponential.hpp."""

from ..spec import ceil_div
from ..tuning import grid as tuning
from .copies import by_strips
from .products import multiply, tiling
from .schedule import Schedule

_NOTES = 6  # rows
_BEFORE_POWERS, _AFTER_POWERS = range(4), range(4, 6)  # the passes
_ALL = 2**30


def matrix_exp(on: Schedule) -> None:
    (a,), (result,), n = on.inputs, on.outputs, on.call.columns
    strips = by_strips(result)
    spare, x, square, cube = (on.allocate(n, n) for _ in range(4))
    notes = on.allocate(_NOTES, strips["parts"], "int32")  # Its padding has room for the choices.
    operands = result, spare, x, square, cube, on.allocate(1, 2 * n), notes
    for number in _BEFORE_POWERS:
        on.launch("exponential:ExponentialPass", (*operands, a), (number,), **strips)
    multiply(on, square, x, x)
    multiply(on, cube, square, x)
    for number in _AFTER_POWERS:
        on.launch("exponential:ExponentialPass", (*operands, a), (number,), **strips)
    kernel, how = "exponential:ExponentialProduct", tiling(on, result, result, result)
    usual, tiles = tuning.EXPONENTIAL_LAUNCHES, how.pop("parts")
    launches = usual * (2 if n >= tuning.TWICE_THE_LAUNCHES_FROM else 1)
    # Few matrices need the later launches, which therefore get only blocks enough to fill the GPU.
    few = min(tiles, ceil_div(tuning.RESIDENT_TILES * on.device.multiprocessors, on.call.count))
    for step in range(launches):
        parts = tiles if step < usual else few
        on.launch(kernel, (*operands, on.codes), (step, step + 1), parts=parts, **how)
    how["parts"] = min(tiles, on.most_cooperating)
    on.launch(kernel, (*operands, on.codes), (launches, _ALL), cooperative=how["parts"] > 1, **how)
