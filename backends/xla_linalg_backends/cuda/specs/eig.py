"""General eigenproblems. The batch size affects where Schur vectors are stored, not results."""

from ...core.dtypes import ITEM_BYTES, complex_of
from ...core.plan.call import Call
from ..device import Device
from ..spec import STATIC_BYTES, Config, Fallback, KernelSpec, ceil_div, rounded_up
from ..tuning import eig as tuning
from ..tuning import lanes_for

_SPARE_ROWS = 2


def _configure(call: Call, device: Device) -> Config:
    lanes = lanes_for(call.columns, tuning.LANES.at(call, device))
    with_vectors = call.routine == "eig"
    blocks = device.shared_bytes // (_shared_bytes(call, 32, resident=True) + STATIC_BYTES)
    enough_blocks = blocks >= min(tuning.LEAST_RESIDENT_BLOCKS, call.count / device.multiprocessors)
    resident = lanes < 32 or not with_vectors or enough_blocks
    needed = _shared_bytes(call, lanes, resident)
    fits = needed + STATIC_BYTES <= device.shared_bytes
    return Config(
        {"lanes": lanes, "with_vectors": with_vectors, "resident": resident},
        matrices_per_task=32 // lanes,
        warps=1 if call.columns <= tuning.ONE_WARP.at(call, device) else ceil_div(call.columns, 32),
        shared_bytes=needed if fits else 0,
        scratch_bytes=0 if fits else needed,
        assumes={"eig::spare_rows": _SPARE_ROWS},
    )


def _shared_bytes(call: Call, lanes: int, resident: bool) -> int:
    """See launch/entries/eig.hpp."""
    n, pitch = call.columns, call.columns | 1
    entries = n * (pitch + (call.routine == "eig") * (_SPARE_ROWS + resident * pitch))
    group_pitch = (ceil_div(entries, lanes) | 1) * lanes
    group_bytes = pitch * ITEM_BYTES[complex_of(call.dtype)] + group_pitch * call.item_bytes
    return rounded_up(32 // lanes * group_bytes, 16)


CANDIDATES = [
    KernelSpec(
        name="Eig",
        routines=("eig", "eigvals"),
        summary="our kernel runs the QR iteration on each matrix",
        largest=tuning.LARGEST,
        configure=_configure,
    ),
    Fallback(
        routines=("eig", "eigvals"),
        summary="we have no kernel for eig at this size, so the library's routine runs",
        blocks_host=True,
    ),
]
