"""The matrix exponential: see kernels/grid/exponential.hpp."""

from ..tuning import grid as tuning
from .copies import by_strips
from .products import multiply, tiling
from .schedule import Schedule

_NOTES = 6  # rows
_BEFORE_POWERS, _AFTER_POWERS = range(4), range(4, 6)  # the passes
_ALL = 2**30
_RESERVED_BYTES = 2048  # of shared memory that a block takes beside its own, at most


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
    tiles, each_bytes = how.pop("parts"), how["shared_bytes"] + _RESERVED_BYTES
    resident = min(
        how["constants"]["resident_warps"] // how["warps"], on.device.shared_bytes // each_bytes
    )
    parts = min(tiles, max(1, resident * on.device.multiprocessors // on.call.count))
    launches = tuning.EXPONENTIAL_LAUNCHES * (parts < tiles)
    for step in range(launches):
        on.launch(kernel, (*operands, on.codes), (step, step + 1), parts=tiles, **how)
    on.launch(
        kernel, (*operands, on.codes), (launches, _ALL), parts=parts, cooperative=parts > 1, **how
    )
