"""The direct routines that keep a matrix in the registers of one warp.

Up to 32x32 the batch does not affect the arithmetic, and so not the bits of a result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ...core.plan.call import REFLECTIONS, SUBSTITUTIONS, Call
from ..device import Device
from ..spec import Config, KernelSpec, ceil_div, power_of_two_from, rounded_up
from ..tuning import lanes_for
from ..tuning import warp as tuning

SUMMARY = "our kernel keeps each matrix in registers"


def in_registers(call: Call, lanes: int, rounds: int = 1, **constants: int) -> Config:
    """Each group of `lanes` takes `rounds` matrices, one after another."""
    slow_to_compile = call.dtype == "complex128" and call.columns >= tuning.LOW_OPTIMISATION_FROM
    if call.routine in ("inv", "inv_slogdet"):
        slow_to_compile |= call.columns >= tuning.LOW_OPTIMISATION_FOR_INVERSES_FROM
    constants = {"lanes": lanes, "rounds": rounds, "n": call.columns, **constants}
    return Config(constants, 32 // lanes * rounds, low_optimisation=slow_to_compile)


def _lanes(table: tuning.Tuning, call: Call, device: Device) -> int:
    return lanes_for(max(call.rows, call.columns), table.lanes.at(call, device))


def _fits(table: tuning.Tuning, call: Call, device: Device) -> bool:
    two_rows = call.rows == call.columns and call.distinct >= tuning.LARGE_BATCH
    largest = table.two_rows.at(call, device) if two_rows else tuning.LARGEST
    return max(call.rows, call.columns) <= largest


def _seldom_repeats(call: Call) -> bool:
    repeats = call.count - call.distinct
    return call.columns < tuning.FACTOR_ONCE_ROWS or repeats < tuning.FACTOR_ONCE_REPEATS


def _square(table: tuning.Tuning, call: Call, device: Device) -> Config:
    rounds = max(1, tuning.LEAST_BYTES_PER_LANE // (call.columns**2 * call.item_bytes))
    return in_registers(call, _lanes(table, call, device), rounds)


def _by_columns(table: tuning.Tuning, call: Call, device: Device, **constants: int) -> Config:
    # A lane for each column keeps the stores coalesced.
    lanes = max(_lanes(table, call, device), power_of_two_from(min(call.nrhs, 32)))
    config = in_registers(call, lanes, **constants)
    warps = ceil_div(call.count, config.matrices_per_task)
    to_fill = round(tuning.WARPS_TO_FILL_A_MULTIPROCESSOR * device.multiprocessors)
    nrhs = rounded_up(max(1, call.nrhs * warps // to_fill), tuning.LEAST_NRHS_PER_WARP)
    return config._replace(nrhs_per_task=nrhs)


def _qr(table: tuning.Tuning, call: Call, device: Device) -> Config:
    q_columns = call.nrhs if call.routine == "qr" else 0
    return in_registers(call, _lanes(table, call, device), m=call.rows, q_columns=q_columns)


def _reflect(table: tuning.Tuning, call: Call, device: Device) -> Config:
    return _by_columns(table, call, device, m=call.rows, reflectors=call.sizes["t"])


def _kernel(
    name: str,
    routines: tuple[str, ...],
    table: tuning.Tuning,
    configure: Callable[[tuning.Tuning, Call, Device], Config] = _square,
    only: Callable[[Call], bool] = lambda call: True,
    **fields: Any,
) -> KernelSpec:
    """Declare a kernel that takes its lanes and its largest size from a table."""
    return KernelSpec(
        name=name,
        routines=routines,
        summary=SUMMARY,
        when=lambda call, device: only(call) and _fits(table, call, device),
        configure=partial(configure, table),
        **{"tiled": (0,), **fields},
    )


_lu = partial(_kernel, file="lu", can_be_strict=True)
_substitution = partial(_kernel, file="substitute", largest=tuning.LARGEST)

CANDIDATES = [
    _lu("Inverse", ("inv", "inv_slogdet"), tuning.INVERSE),
    _lu("Det", ("det", "slogdet"), tuning.DET),
    _kernel(
        "SolveVector",
        ("solve",),
        tuning.SOLVE,
        only=lambda call: call.nrhs == 1 and _seldom_repeats(call),
        file="lu",
        tiled=(0, 1),
    ),
    _lu("SolveColumns", ("solve",), tuning.INVERSE, _by_columns, _seldom_repeats),
    _lu(
        "LuFactor",
        ("lu_factor",),
        tuning.DET,
        only=lambda call: call.rows == call.columns,
        largest=tuning.LARGEST,
    ),
    _kernel("CholeskyFactor", ("cholesky",), tuning.CHOLESKY, file="cholesky", can_be_strict=True),
    _substitution(
        "SubstituteVector",
        SUBSTITUTIONS,
        tuning.SOLVE,
        only=lambda call: call.nrhs == 1,
        tiled=(0, 1, 2),
    ),
    _substitution("SubstituteColumns", SUBSTITUTIONS, tuning.INVERSE, _by_columns, tiled=(0, 2)),
    _kernel("Qr", ("qr", "geqrf"), tuning.QR, _qr),
    _kernel(
        "ReflectColumns",
        REFLECTIONS,
        tuning.QR,
        _reflect,
        only=lambda call: call.sizes["t"] > 0,
        file="qr",
        tiled=(0, 1),
        largest=tuning.LARGEST,
    ),
]
