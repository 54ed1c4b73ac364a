"""The small kernels that other routines and their derivatives call."""

from ...core.dtypes import ITEM_BYTES, real_of
from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, STATIC_BYTES, Config, KernelSpec, ceil_div, rounded_up
from ..tuning import lanes_for
from ..tuning import utility as tuning

# In the order of `GapRoutine` in launch/entries/gap_weights.hpp, which the compiler asserts.
_GAPS = ("gap_weights", "normal_scales", "general_scales", "sum_quotients", "defect_check")
_STAGING_FLAGS = ("below", "diagonal", "above", "scales", "divides", "cholesky", "hermitian")
_SECTOR_BYTES = 32


def _warps_to_copy(entries: int) -> int:
    return min(MOST_WARPS, ceil_div(entries, 32 * tuning.ENTRIES_PER_THREAD))


def _gaps_fit(call: Call, device: Device) -> bool:
    # The scales take a thread to each column, which adds up all of its rows.
    return max(call.columns, call.rows * (call.routine == "normal_scales")) <= tuning.LARGEST_GAPS


def _gaps(call: Call, device: Device) -> Config:
    """The sizes are arguments, so a few kernels serve all of them."""
    uses = zip(("uses_values",), map(bool, call.options), strict=False)
    constants = {"routine": _GAPS.index(call.routine), **dict(uses)}
    assumes = {f"GapRoutine::{call.routine}": constants["routine"]}
    pairs = call.rows * call.columns
    if pairs <= tuning.GAP_PAIRS_FOR_A_WARP:
        lanes = lanes_for(pairs, tuning.GAP_LANES)
        return Config(constants | {"lanes": lanes}, 32 // lanes, assumes=assumes)
    warps = min(MOST_WARPS, pairs // tuning.GAP_PAIRS_PER_WARP)
    return Config(constants | {"lanes": 0}, warps=warps, assumes=assumes)  # 0 is `whole_block`.


def _sort_pencil(call: Call, device: Device) -> Config | None:
    n, lanes = call.columns, lanes_for(call.columns, tuning.PENCIL_LANES)
    # See launch/entries/sort_pencil.hpp.
    needed = 2 * rounded_up(n * ITEM_BYTES[real_of(call.dtype)], 16) + rounded_up(4 * n, 16)
    if needed + STATIC_BYTES > device.shared_bytes:
        return None
    constants, matrices = {"lanes": lanes, "resident": True}, 32 // lanes
    return Config(constants, matrices, warps=_warps_to_copy(n * n), shared_bytes=matrices * needed)


def _take_rows(call: Call, device: Device) -> Config:
    n = call.columns
    matrices = next((count for most, count in tuning.TAKEN_MATRICES.items() if n <= most), 1)
    return Config({"matrices": matrices}, matrices, warps=_warps_to_copy(matrices * n * n))


def _staging(call: Call, least_columns: int) -> Config:
    """The call's only option is a string that names the flags which are on."""
    return Config(
        {name: name in str(call.options[0]).split() for name in _STAGING_FLAGS},
        nrhs_per_task=max(least_columns, ceil_div(call.nrhs, tuning.STAGING_TASKS)),
        warps=_warps_to_copy(call.rows * least_columns),
    )


CANDIDATES = [
    KernelSpec(
        name="LuDet",
        file="lu",
        routines=("lu_det", "lu_slogdet"),
        summary="a warp reads the pivots",
        configure=lambda call, device: Config({"lanes": 32}),
    ),
    KernelSpec(
        name="KeepSquare",
        routines=("keep_square",),
        summary="our kernel gives each row a warp",
        configure=lambda call, device: Config({}, nrhs_per_task=1),
    ),
    KernelSpec(
        name="GapWeights",
        routines=_GAPS,
        summary="our kernel compares each pair of values, in a warp or a block",
        when=_gaps_fit,
        configure=_gaps,
    ),
    KernelSpec(
        name="SortPencil",
        routines=("sort_pencil",),
        summary="a pencil in mixed units is reduced in the order of its scales",
        configure=_sort_pencil,
    ),
    KernelSpec(
        name="TakeRows",
        routines=("take_rows",),
        summary="the rows of a sorted pencil's vectors are put back in order",
        configure=_take_rows,
    ),
    KernelSpec(
        name="Stage",
        routines=("stage",),
        summary="cuSOLVER needs screened copies in Fortran order",
        configure=lambda call, device: _staging(call, 1),
    ),
    KernelSpec(
        name="Unstage",
        routines=("unstage",),
        summary="cuSOLVER's results are copied back to C order",
        configure=lambda call, device: _staging(call, _SECTOR_BYTES // call.item_bytes),
    ),
]
