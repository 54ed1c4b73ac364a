"""The small kernels that other routines call."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import MOST_WARPS, Config, KernelSpec, ceil_div
from ..tuning import utility as tuning

_STAGING_FLAGS = ("below", "diagonal", "above", "scales", "divides", "cholesky")
_SECTOR_BYTES = 32


def _warps_to_copy(entries: int) -> int:
    return min(MOST_WARPS, ceil_div(entries, 32 * tuning.ENTRIES_PER_THREAD))


def _staging(call: Call, least_columns: int) -> Config:
    """The call's only option is a string that names the flags which are on."""
    return Config(
        {name: name in str(call.options[0]).split() for name in _STAGING_FLAGS},
        nrhs_per_task=max(least_columns, ceil_div(call.nrhs, tuning.STAGING_TASKS)),
        warps=_warps_to_copy(call.rows * least_columns),
    )


def _columns_to_unstage(call: Call, device: Device) -> int:
    """A block writes whole sectors, unless a narrow matrix would then leave the GPU idle."""
    for_each = ceil_div(call.count * call.nrhs, device.multiprocessors)
    return min(_SECTOR_BYTES // call.item_bytes, max(1, for_each))


def _turning(call: Call, device: Device) -> Config:
    """Two sizes of a task are enough to keep most threads busy."""
    matrices = 32 if max(call.columns, call.sizes.get("t", 0)) <= 8 else 2
    return Config({"matrices": matrices}, matrices_per_task=matrices, warps=4)


CANDIDATES = [
    KernelSpec(
        name="TurnVectors",
        routines=("turn_vectors",),
        summary="a thread turns each vector",
        configure=_turning,
    ),
    KernelSpec(
        name="LuDet",
        file="lu",
        routines=("lu_det", "lu_slogdet"),
        summary="a warp reads the pivots",
        configure=lambda call, device: Config({"lanes": 32}),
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
        configure=lambda call, device: _staging(call, _columns_to_unstage(call, device)),
    ),
]
