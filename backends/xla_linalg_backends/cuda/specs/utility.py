"""The small kernels that other routines call."""

from ...core.dtypes import ITEM_BYTES, real_of
from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, STATIC_BYTES, Config, KernelSpec, ceil_div, rounded_up
from ..tuning import lanes_for
from ..tuning import utility as tuning

_STAGING_FLAGS = ("below", "diagonal", "above", "scales", "divides", "cholesky")
_SECTOR_BYTES = 32


def _warps_to_copy(entries: int) -> int:
    return min(MOST_WARPS, ceil_div(entries, 32 * tuning.ENTRIES_PER_THREAD))


def _sort_pencil(call: Call, device: Device) -> Config | None:
    n, lanes = call.columns, lanes_for(call.columns, tuning.PENCIL_LANES)
    # See launch/entries/sort_pencil.hpp.
    needed = 2 * rounded_up(n * ITEM_BYTES[real_of(call.dtype)], 16) + rounded_up(4 * n, 16)
    if needed + STATIC_BYTES > device.shared_bytes:
        return None
    constants, matrices = {"lanes": lanes}, 32 // lanes
    return Config(constants, matrices, warps=_warps_to_copy(n * n), shared_bytes=matrices * needed)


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
        name="SortPencil",
        routines=("sort_pencil",),
        summary="a pencil in mixed units is reduced in the order of its scales",
        configure=_sort_pencil,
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
