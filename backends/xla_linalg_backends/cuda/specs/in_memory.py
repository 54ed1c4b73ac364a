"""Routines that work on a matrix of any size in memory: a group's share, or else global scratch."""

from dataclasses import replace

from ...core.ops.qr import pivoted_after_qr
from ...core.plan.call import UPDATES, Call
from ..device import Device
from ..grid import cholesky_update, pivoted, tridiagonal
from ..spec import (
    MOST_WARPS,
    STATIC_BYTES,
    Candidate,
    Config,
    Fallback,
    KernelSpec,
    ceil_div,
    rounded_up,
)
from ..tuning import in_memory as tuning
from ..tuning import lanes_for
from ..tuning.grid import UPDATE
from . import grid

_MOST_BYTES = 2**31 - 16  # Kernels count a workspace in 32 bits.
_INDEX_BYTES = 4


def _layout(device: Device, needed: int, lanes: int, warps: int, **constants: int) -> Config | None:
    if needed > _MOST_BYTES:
        return None
    if 32 // lanes * needed + STATIC_BYTES > device.shared_bytes:
        lanes = 32
    fits = needed + STATIC_BYTES <= device.shared_bytes
    return Config(
        {"lanes": lanes, **constants},
        matrices_per_task=32 // lanes,
        warps=min(MOST_WARPS, warps) if lanes == 32 else 1,
        shared_bytes=32 // lanes * needed if fits else 0,
        scratch_bytes=0 if fits else needed,
    )


def _dense(call: Call, device: Device) -> Config | None:
    """See launch/entries/in_memory.hpp."""
    m, n, item = call.rows, call.columns, call.item_bytes
    sides, indices = (n | 1) * call.nrhs * item, n * _INDEX_BYTES
    others = {
        "ldl_factor": [indices, 2 * n * item],
        "ldl_solve": [indices, sides],
        "qr_pivoted": [m * item, n * item, n * item, indices],
    }.get(call.routine, [sides])
    needed = sum(rounded_up(size, 16) for size in ((m | 1) * n * item, *others))
    needed = (needed // 16 | 1) * 16  # The groups of a warp start in different banks.
    size = max(m, n, call.nrhs * (call.routine == "ldl_solve"))
    warps = ceil_div(size * (2 if call.routine == "qr_pivoted" and size > 32 else 1), 32)
    constants = {"downdates": call.routine == UPDATES[1]} if call.routine in UPDATES else {}
    return _layout(device, needed, lanes_for(size, tuning.LANES), warps, **constants)


def _tridiagonal(call: Call, device: Device) -> Config | None:
    pairs = ceil_div(call.columns, 2)
    needed = (tridiagonal.entries_for(pairs) | 1) * call.item_bytes
    warps = min(ceil_div(pairs, tuning.PAIRS_OF_A_WARP), MOST_WARPS // (1 + call.item_bytes // 16))
    config = _layout(device, needed, lanes_for(call.columns, tuning.TRIDIAGONAL_LANES), warps)
    if config is None:
        return None
    # The right-hand sides are shared out only as far as it takes to fill the card.
    enough = device.multiprocessors * (1 if config.scratch_bytes else MOST_WARPS)
    shares = ceil_div(enough, ceil_div(call.count, config.matrices_per_task))
    return config._replace(nrhs_per_task=max(1, ceil_div(call.nrhs, shares)))


def _is_long(call: Call, device: Device) -> bool:
    return call.nrhs > 0 and call.columns * call.item_bytes > tuning.LONGEST_BAND_BYTES


def _overflows(call: Call, device: Device) -> bool:
    config = _dense(call, device)
    return not (config and config.shared_bytes)


def _is_tall(call: Call, device: Device) -> bool:
    """In global memory, one thread would sum along each long column."""
    return call.rows >= tuning.TALL * call.columns and _overflows(call, device)


def _repeats_large_factors(call: Call, device: Device) -> bool:
    """A block would copy them to scratch memory for each solve."""
    is_repeated = call.distinct < call.count
    return is_repeated and _overflows(call, device) and pivoted.fits(call, device, call.rows)


def _is_large_update(call: Call, device: Device) -> bool:
    return 0 < call.nrhs <= grid.MOST_NRHS and grid.is_faster(UPDATE, call, device)


CANDIDATES: list[Candidate] = [
    Fallback(
        routines=("qr_pivoted",),
        summary="a QR factorisation leaves a triangle that has the same pivots",
        when=_is_tall,
        find=lambda request, self: pivoted_after_qr,
    ),
    replace(
        grid.spec(("ldl_solve",), pivoted.ldl_solve, above=32, when=_repeats_large_factors),
        summary="our kernel reads the repeated factors where they lie",
    ),
    replace(
        grid.spec(
            UPDATES, cholesky_update.update, above=32, largest=grid.MOST_NRHS, when=_is_large_update
        ),
        summary="our kernels share each factor among blocks, a panel of columns at a time",
    ),
    *(
        KernelSpec(
            name=name,
            file="in_memory",
            routines=routines,
            summary="our kernel works on each matrix in memory, a column at a time",
            can_be_strict=name == "LdlFactor",
            configure=_dense,
        )
        for name, routines in (
            ("CholeskyUpdate", UPDATES),
            ("LdlFactor", ("ldl_factor",)),
            ("LdlSolve", ("ldl_solve",)),
            ("QrPivoted", ("qr_pivoted",)),
        )
    ),
    replace(
        grid.spec(("solve_tridiagonal",), tridiagonal.solve, when=_is_long),
        summary="our kernels share each system among blocks, for cyclic reduction with pivoting",
    ),
    KernelSpec(
        name="SolveTridiagonal",
        routines=("solve_tridiagonal",),
        summary="our kernel runs cyclic reduction with pivoting on each system",
        configure=_tridiagonal,
    ),
]
