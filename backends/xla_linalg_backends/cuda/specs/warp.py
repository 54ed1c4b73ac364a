"""The direct routines that keep a matrix in the registers of one warp.

Up to 32x32 the batch does not affect the arithmetic, and so not the bits of a result.
"""

from collections.abc import Callable
from functools import partial

from ...core.plan.call import REFLECTIONS, SUBSTITUTIONS, Call
from ..device import Device
from ..spec import Config, KernelSpec, ceil_div, power_of_two_from, rounded_up
from ..tuning import lanes_for
from ..tuning import warp as tuning

SUMMARY = "our kernel keeps each matrix in registers"


def in_registers(call: Call, lanes: int, rounds: int = 1, **constants: int) -> Config:
    """Each group of `lanes` takes `rounds` matrices, one after another."""
    slow_to_compile = call.dtype == "complex128" and call.columns >= tuning.LOW_OPTIMISATION_FROM
    constants = {"lanes": lanes, "rounds": rounds, "n": call.columns, **constants}
    return Config(constants, 32 // lanes * rounds, low_optimisation=slow_to_compile)


def _lanes(table: tuning.Tuning, call: Call, device: Device) -> int:
    return lanes_for(max(call.rows, call.columns), table.lanes.at(call, device))


def _fits(table: tuning.Tuning, call: Call, device: Device) -> bool:
    two_rows = call.rows == call.columns and call.distinct >= tuning.LARGE_BATCH
    largest = table.two_rows.at(call, device) if two_rows else tuning.LARGEST
    return max(call.rows, call.columns) <= largest


def _solve_fits(table: tuning.Tuning, call: Call, device: Device) -> bool:
    repeats = call.count - call.distinct
    factor_once = call.columns >= tuning.FACTOR_ONCE_ROWS and repeats >= tuning.FACTOR_ONCE_REPEATS
    return not factor_once and _fits(table, call, device)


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


def _qr(call: Call, device: Device) -> Config:
    q_columns = call.nrhs if call.routine == "qr" else 0
    return in_registers(call, _lanes(tuning.QR, call, device), m=call.rows, q_columns=q_columns)


def _reflect(call: Call, device: Device) -> Config:
    return _by_columns(tuning.QR, call, device, m=call.rows, reflectors=call.sizes["t"])


_kernel: Callable[..., KernelSpec] = partial(KernelSpec, summary=SUMMARY, tiled=(0,))

CANDIDATES = [
    _kernel(
        name="Inverse",
        can_be_strict=True,
        file="lu",
        routines=("inv", "inv_slogdet"),
        when=partial(_fits, tuning.INVERSE),
        configure=partial(_square, tuning.INVERSE),
    ),
    _kernel(
        name="Det",
        can_be_strict=True,
        file="lu",
        routines=("det", "slogdet"),
        when=partial(_fits, tuning.DET),
        configure=partial(_square, tuning.DET),
    ),
    _kernel(
        name="SolveVector",
        file="lu",
        routines=("solve",),
        tiled=(0, 1),
        when=lambda call, device: call.nrhs == 1 and _solve_fits(tuning.SOLVE, call, device),
        configure=partial(_square, tuning.SOLVE),
    ),
    _kernel(
        name="SolveColumns",
        can_be_strict=True,
        file="lu",
        routines=("solve",),
        when=lambda call, device: (
            (call.nrhs != 1 or call.strict) and _solve_fits(tuning.INVERSE, call, device)
        ),
        configure=partial(_by_columns, tuning.INVERSE),
    ),
    _kernel(
        name="LuFactor",
        can_be_strict=True,
        file="lu",
        routines=("lu_factor",),
        largest=tuning.LARGEST,
        when=lambda call, device: call.rows == call.columns,
        configure=partial(_square, tuning.DET),
    ),
    _kernel(
        name="CholeskyFactor",
        can_be_strict=True,
        file="cholesky",
        routines=("cholesky",),
        when=partial(_fits, tuning.CHOLESKY),
        configure=partial(_square, tuning.CHOLESKY),
    ),
    _kernel(
        name="SubstituteVector",
        file="substitute",
        routines=SUBSTITUTIONS,
        tiled=(0, 1, 2),
        largest=tuning.LARGEST,
        when=lambda call, device: call.nrhs == 1,
        configure=partial(_square, tuning.SOLVE),
    ),
    _kernel(
        name="SubstituteColumns",
        file="substitute",
        routines=SUBSTITUTIONS,
        tiled=(0, 2),
        largest=tuning.LARGEST,
        configure=partial(_by_columns, tuning.INVERSE),
    ),
    _kernel(name="Qr", routines=("qr", "geqrf"), when=partial(_fits, tuning.QR), configure=_qr),
    _kernel(
        name="ReflectColumns",
        file="qr",
        routines=REFLECTIONS,
        tiled=(0, 1),
        largest=tuning.LARGEST,
        when=lambda call, device: call.sizes["t"] > 0,
        configure=_reflect,
    ),
]
