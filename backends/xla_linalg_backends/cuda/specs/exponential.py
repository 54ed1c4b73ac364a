"""The matrix exponential. Its route does not depend on the batch size."""

from ...core.plan.call import Call
from ..device import Device
from ..grid.exponential import matrix_exp
from ..spec import (
    MOST_WARPS,
    STATIC_BYTES,
    Candidate,
    Config,
    KernelSpec,
    ceil_div,
    power_of_two_from,
    rounded_up,
)
from ..tuning import exponential as tuning
from . import grid
from .warp import SUMMARY

_PATCH = 4  # the order of the part of a product that a thread sums


def _in_registers(call: Call, device: Device) -> Config:
    n = call.columns
    lanes = 1 if n * n * call.item_bytes <= tuning.ONE_LANE_BYTES else power_of_two_from(n)
    return Config({"lanes": lanes, "n": n}, 32 // lanes)


def block_bytes(call: Call) -> int:
    return 5 * rounded_up(call.columns, _PATCH) ** 2 * call.item_bytes


def _in_a_block(call: Call, device: Device) -> Config | None:
    # Within that limit it beats the grid tier: 757 us to 1150 for 1000x100x100 on an H200.
    if block_bytes(call) + STATIC_BYTES > device.shared_bytes:
        return None
    return Config(
        {},
        warps=min(MOST_WARPS, ceil_div(ceil_div(call.columns, _PATCH) ** 2, 32)),
        shared_bytes=block_bytes(call),
        assumes={"block::Padded<T>::side": _PATCH},
    )


CANDIDATES: list[Candidate] = [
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
        routines=("matrix_exp",),
        summary="our kernel gives each matrix a block, which squares it as often as it needs",
        configure=_in_a_block,
    ),
    grid.spec(("matrix_exp",), matrix_exp, largest=2**15),  # It indexes a matrix in 32 bits.
]
