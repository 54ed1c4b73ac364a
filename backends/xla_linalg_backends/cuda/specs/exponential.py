"""The matrix exponential. Its route does not depend on the batch size."""

from ...core.plan.call import Call
from ..device import Device
from ..spec import (
    MOST_WARPS,
    STATIC_BYTES,
    Config,
    KernelSpec,
    ceil_div,
    power_of_two_from,
    rounded_up,
)
from ..tuning import exponential as tuning
from .warp import SUMMARY

_PATCH = 4  # the order of the part of a product that a thread sums


def _in_registers(call: Call, device: Device) -> Config:
    n = call.columns
    lanes = 1 if n * n * call.item_bytes <= tuning.ONE_LANE_BYTES else power_of_two_from(n)
    return Config({"lanes": lanes, "n": n}, 32 // lanes)


def block_bytes(call: Call) -> int:
    """Two matrices and two rows for their diagonals, or five matrices."""
    order = rounded_up(call.columns, _PATCH)
    return (2 * order + 2 if call.routine == "squarings" else 5 * order) * order * call.item_bytes


def _in_a_block(call: Call, device: Device) -> Config | None:
    squares_only, patches = call.routine == "squarings", ceil_div(call.columns, _PATCH)
    if not squares_only and call.columns > tuning.LARGEST_IN_A_BLOCK.at(call, device):
        return None
    needed = block_bytes(call)
    fits = needed + STATIC_BYTES <= device.shared_bytes
    return Config(
        {"squares_only": squares_only},
        warps=min(MOST_WARPS, ceil_div(patches**2, 32)),
        shared_bytes=needed if fits else 0,
        scratch_bytes=0 if fits else needed,
        assumes={"block::Padded<T>::side": _PATCH},
    )


CANDIDATES = [
    KernelSpec(
        name="Exponential",
        routines=("matrix_exp",),
        summary=SUMMARY,
        tiled=(0,),
        when=lambda call, device: call.columns <= tuning.LARGEST_IN_REGISTERS.at(call, device),
        configure=_in_registers,
    ),
    KernelSpec(
        name="BlockExponential",
        routines=("matrix_exp", "squarings"),
        summary="our kernel gives each matrix a block, which squares it as often as it needs",
        configure=_in_a_block,
    ),
]
