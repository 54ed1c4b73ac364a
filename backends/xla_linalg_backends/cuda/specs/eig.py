"""General eigenproblems and Schur forms. The batch size affects where vectors lie, not results."""

from typing import NamedTuple

from ...core.dtypes import ITEM_BYTES, complex_of
from ...core.plan.call import ITERATIONS, TRIANGULAR, Call
from ..device import Device
from ..spec import (
    MOST_WARPS,
    STATIC_BYTES,
    Config,
    Fallback,
    KernelSpec,
    ceil_div,
    power_of_two_from,
    rounded_up,
)
from ..tuning import eig as tuning
from ..tuning import lanes_for

_SPARE_ROWS = 2
_PATCH_COLUMNS = 4


def _configure(call: Call, device: Device) -> Config:
    lanes = lanes_for(call.columns, tuning.LANES.at(call, device))
    with_vectors, schur_form = call.routine != "eigvals", call.routine.startswith("schur")
    blocks = device.shared_bytes // (_shared_bytes(call, 32, resident=True) + STATIC_BYTES)
    enough_blocks = blocks >= min(tuning.LEAST_RESIDENT_BLOCKS, call.count / device.multiprocessors)
    resident = lanes < 32 or not with_vectors or enough_blocks
    needed = _shared_bytes(call, lanes, resident)
    fits = needed + STATIC_BYTES <= device.shared_bytes
    return Config(
        {
            "lanes": lanes,
            "with_vectors": with_vectors,
            "resident": resident,
            "schur_form": schur_form,
        },
        matrices_per_task=32 // lanes,
        warps=1 if call.columns <= tuning.ONE_WARP.at(call, device) else ceil_div(call.columns, 32),
        shared_bytes=needed if fits else 0,
        scratch_bytes=0 if fits else needed,
        assumes={"eig::spare_rows": _SPARE_ROWS},
    )


def _shared_bytes(call: Call, lanes: int, resident: bool) -> int:
    """See launch/entries/eig.hpp."""
    n, pitch = call.columns, call.columns | 1
    entries = n * (pitch + (call.routine != "eigvals") * (_SPARE_ROWS + resident * pitch))
    group_pitch = (ceil_div(entries, lanes) | 1) * lanes
    group_bytes = pitch * ITEM_BYTES[complex_of(call.dtype)] + group_pitch * call.item_bytes
    return rounded_up(32 // lanes * group_bytes, 16)


def _triangular(call: Call, device: Device) -> Config:
    """See launch/entries/triangular.hpp."""
    m, n = call.rows, call.columns
    needs_two = call.routine in ("triangular_stein", "triangular_log")
    shapes = [(m, n)] * (1 + needs_two) + [(m, m), (n, n)] * ("m" in call.sizes)
    needed = sum(rounded_up(rows * (width | 1) * call.item_bytes, 16) for rows, width in shapes)
    needed = (needed // 16 | 1) * 16  # The groups of a warp start in different banks.
    lanes = lanes_for(max(m, n), tuning.TRIANGULAR_LANES)
    if 32 // lanes * needed + STATIC_BYTES > device.shared_bytes:
        lanes = 32
    fits = needed + STATIC_BYTES <= device.shared_bytes
    return Config(
        {"lanes": lanes, "needs_two": needs_two},
        matrices_per_task=32 // lanes,
        warps=min(MOST_WARPS, ceil_div(min(m, n), 32)),
        shared_bytes=32 // lanes * needed if fits else 0,
        scratch_bytes=0 if fits else needed,
    )


class Padding(NamedTuple):
    """How eig/padded.hpp divides a call's matrices."""

    rows: int
    patch_rows: int
    item_bytes: int

    @classmethod
    def of(cls, call: Call) -> "Padding":
        rows = rounded_up(max(call.rows, call.columns), _PATCH_COLUMNS)
        least, most = tuning.LEAST_PATCH_ROWS, getattr(tuning.MOST_PATCH_ROWS, call.dtype)
        return cls(rows, rows // 4 if least < rows // 4 <= most else least, call.item_bytes)

    @property
    def patches(self) -> int:
        return self.rows**2 // (self.patch_rows * _PATCH_COLUMNS)

    def pieces(self, lanes: int) -> int:
        """Return a group's memory, in units of 16 bytes. Groups start in different banks."""
        needed = (4 * self.rows + _PATCH_COLUMNS) * (self.rows * self.item_bytes // 16 | 1)
        pairs = ceil_div(lanes, 2)
        return (ceil_div(needed, pairs) | 1) * pairs


def _iterate(call: Call, device: Device) -> Config | None:
    padding, kind = Padding.of(call), ITERATIONS.index(call.routine)
    lanes = min(32, power_of_two_from(padding.patches))
    needed = 32 // lanes * padding.pieces(lanes) * 16
    if needed + STATIC_BYTES > device.shared_bytes:
        return None
    sizes = {
        "m": call.rows,
        "n": call.columns,
        "rows": padding.rows,
        "memory": padding.pieces(lanes),
    }
    return Config(
        {"kind": kind, "lanes": lanes, "patch_rows": padding.patch_rows, **sizes},
        matrices_per_task=32 // lanes,
        warps=1,
        shared_bytes=needed,
    )


EIG = KernelSpec(
    name="Eig",
    routines=("eig", "eigvals", "schur", "schur_where_marked"),
    summary="our kernel runs the QR iteration on each matrix",
    largest=tuning.LARGEST,
    configure=_configure,
)
CANDIDATES = [
    KernelSpec(
        name="Iterate",
        routines=ITERATIONS,
        summary="our kernel tries an iteration, and marks the matrices that need a Schur form",
        largest=tuning.LARGEST_ITERATED,
        tiled=(0, 1, 2),
        configure=_iterate,
    ),
    EIG,
    Fallback(
        routines=("eig", "eigvals"),
        summary="we have no kernel for eig at this size, so the library's routine runs",
        blocks_host=True,
    ),
    KernelSpec(
        name="Triangular",
        routines=TRIANGULAR,
        summary="our kernel works on each Schur form, a diagonal at a time",
        largest=tuning.LARGEST_TRIANGULAR,
        configure=_triangular,
    ),
    Fallback(
        routines=("schur", *TRIANGULAR),
        summary="we have no kernel at this size",
        blocks_host=True,
    ),
]
