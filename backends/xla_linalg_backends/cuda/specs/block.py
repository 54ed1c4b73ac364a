"""The direct routines that give a matrix a whole block, and cuSOLVER where that is faster."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...core.plan.call import REFLECTIONS, SAME_BITS_UP_TO, SUBSTITUTIONS, Call
from ..device import Device
from ..spec import (
    MOST_WARPS,
    Candidate,
    Config,
    Fallback,
    KernelSpec,
    ceil_div,
    power_of_two_from,
    rounded_up,
)
from ..tuning import block as tuning
from . import grid

MOST_ROWS, MOST_COLUMNS = 2**27, 2**30  # The kernels index them, and a panel, in 32 bits.
_NARROWEST = 4  # columns of a panel
_STATIC_BYTES = 10 * 1024
_SOLVES = (*SUBSTITUTIONS, "lu_inverse")


class Arrangement(NamedTuple):
    width: int  # the columns of a panel, which are halved until it fits
    span: int  # the columns that a thread updates at once
    warps: int
    resident: bool  # the matrix is kept in shared memory, if it fits


def vendor_is_faster(table: tuning.Tuning, call: Call, device: Device) -> bool:
    # It applies a repeated matrix to all of its columns in one call.
    calls = call.distinct if call.routine in (*_SOLVES, "ormqr") else call.count
    order: float = table.vendor_from.at(call, device) * calls**tuning.VENDOR_GROWTH
    return call.rows * min(call.rows, call.columns) >= order**2


def _can_index(call: Call, device: Device) -> bool:
    return call.rows < MOST_ROWS and max(call.columns, call.nrhs) < MOST_COLUMNS


def _needs_vendor(table: tuning.Tuning, call: Call, device: Device) -> bool:
    return vendor_is_faster(table, call, device) or not _can_index(call, device)


def _in_registers(table: tuning.Tuning, call: Call, device: Device) -> Config | None:
    """See block/register_window.hpp. A line is a row in LU, and a column in QR."""
    m, n, forms_q = call.rows, call.columns, call.routine == "qr"
    if call.routine == "lu_repair" or (forms_q and call.nrhs > n):
        return None
    columns = n + m * forms_q
    lines, length = (m, n) if call.routine == "lu_factor" else (columns, m)
    windows = table.windows.at(call, device)
    if call.count <= device.multiprocessors:
        windows += table.lone_windows.at(call, device)
    window = next((x for x in windows if length <= x[0]), None)
    if not window or min(m, n) < table.windows_from.at(call, device) or lines > tuning.MOST_LINES:
        return None
    constants = {"width": window[0], "resident_warps": window[1], "span": 1, "resident": True}
    counts = m * (columns | 1), (call.routine != "lu_factor") * min(m, n)
    needed = sum(rounded_up(count * call.item_bytes, 16) for count in counts)
    constants |= {"in_registers": True, **_variant(call)}
    config = Config(constants, warps=ceil_div(lines, 32), shared_bytes=needed)
    return config if needed <= device.shared_bytes - _STATIC_BYTES else None


def _variant(call: Call, permutes_last: bool = False) -> dict[str, bool]:
    if call.routine in _SOLVES:
        inverts = call.routine == "lu_inverse"
        return {"inverts": inverts, "permutes_last": inverts and permutes_last}
    return {"forms_q": call.routine == "qr"} if call.routine in ("qr", "geqrf") else {}


def _configure(table: tuning.Tuning, call: Call, device: Device) -> Config | None:
    config = _in_registers(table, call, device)
    if call.routine == "qr":  # Otherwise it is composed from geqrf and orgqr.
        return None if vendor_is_faster(table, call, device) else config
    if config:
        return config
    steps = min(call.rows, call.columns)
    count = device.multiprocessors if steps <= SAME_BITS_UP_TO else call.count
    nrhs, columns = 0, call.columns
    if call.routine in _SOLVES + REFLECTIONS:
        # A small batch fills the GPU by sharing out its columns.
        tasks = max(1, device.multiprocessors // count, ceil_div(call.nrhs, tuning.MOST_NRHS))
        nrhs = rounded_up(max(1, ceil_div(call.nrhs, tasks)), tuning.LEAST_NRHS)
        columns = min(nrhs, call.nrhs)
    width, span, warps, resident = _arrange(table, call, device, columns, count)
    width = min(width, max(_NARROWEST, power_of_two_from(steps)))
    free_bytes = device.shared_bytes - _STATIC_BYTES
    panel_fits = _panel_bytes(call, _NARROWEST) <= free_bytes
    while panel_fits and _panel_bytes(call, width) > free_bytes:
        width //= 2
    panel_bytes, matrix_bytes = _panel_bytes(call, width), _matrix_bytes(call, columns)
    resident &= panel_bytes + matrix_bytes <= free_bytes
    constants = {"in_registers": False, "width": width, "span": span, "resident": resident}
    return Config(
        constants | _variant(call, permutes_last=resident and columns == call.nrhs),
        nrhs_per_task=nrhs,
        warps=warps,
        shared_bytes=panel_fits * panel_bytes + resident * matrix_bytes,
        scratch_bytes=0 if panel_fits else rounded_up(panel_bytes, 16),
        assumes={"block::Panel<T, width>::pitch": _panel_pitch(call, width)},
    )


def _arrange(
    table: tuning.Tuning, call: Call, device: Device, columns: int, count: int
) -> Arrangement:
    if columns >= table.all_warps_from.at(call, device):
        return Arrangement(16, 1, MOST_WARPS, True)
    size, load = max(call.rows, columns), count / device.multiprocessors
    large_batch = load > tuning.LARGE_BATCH

    width = 16
    if call.item_bytes == 16 or (large_batch and size <= table.narrow_up_to):
        width = 8
    elif call.item_bytes == 4 and size >= tuning.WIDEST_FROM:
        width = 32 if table.widest_panels or columns == 1 else 16
    paired = columns > 1 and width * call.item_bytes <= table.paired_row_bytes.at(call, device)
    is_small = _matrix_bytes(call, columns) <= table.resident_bytes.at(call, device)

    # A thread for each row, and more where the batch would leave the GPU idle.
    needed = ceil_div(size, 32)
    if large_batch and size <= tuning.ONE_WARP_UP_TO[columns == 1]:
        needed = 1
    elif columns >= table.double_warps_from.at(call, device):
        needed *= 2
    half = size <= table.half_block_up_to or columns in table.half_block_columns
    warps = min(MOST_WARPS // (1 + half), max(needed, min(int(MOST_WARPS / load), 4 * needed)))
    return Arrangement(width, 1 + paired, warps, is_small or not large_batch)


def _panel_pitch(call: Call, width: int) -> int:
    return width * call.item_bytes // 16 | 1  # in chunks of 16 bytes


def _panel_bytes(call: Call, width: int) -> int:
    return max(call.rows, width) * 16 * _panel_pitch(call, width) + _pivot_bytes(call)


def _pivot_bytes(call: Call) -> int:
    """An LU solve keeps a permutation and its inverse."""
    return rounded_up(8 * call.rows, 16) * (call.routine in ("lu_solve", "lu_inverse"))


def _matrix_bytes(call: Call, columns: int) -> int:
    """See launch/block_kernel.hpp."""
    pitch = columns if columns <= 8 else (columns + 7) // 16 * 16 + 8
    return rounded_up(call.rows * pitch * call.item_bytes, 16)


def _is_tall_qr_for_vendor(call: Call, device: Device) -> bool:
    """Up to the grid's limit, the steps of a QR may be faster on different routes."""
    is_tall = call.rows > max(grid.LARGEST, call.columns) and call.nrhs == call.columns
    return is_tall and all(_needs_vendor(x, call, device) for x in (tuning.QR, tuning.REFLECT))


def _vendor(routines: tuple[str, ...], when: Callable[[Call, Device], bool]) -> Fallback:
    return Fallback(
        routines=routines,
        summary="cuSOLVER gives each of a few large matrices the whole GPU in turn",
        when=when,
        find=lambda request, self: request.vendor.solver(request, self),
    )


def _vendor_or_kernel(
    name: str, table: tuning.Tuning, routines: tuple[str, ...], kernel_only: tuple[str, ...] = ()
) -> list[Candidate]:
    kernel = KernelSpec(
        name=name,
        routines=routines + kernel_only,
        summary="our kernel gives each matrix a block, which works in registers or by panels",
        when=_can_index,
        configure=partial(_configure, table),
        static_bytes=_STATIC_BYTES,
        can_be_strict=name in ("BlockLu", "BlockCholesky"),
    )
    return [_vendor(routines, partial(_needs_vendor, table)), kernel]


CANDIDATES = [
    *_vendor_or_kernel("BlockLu", tuning.LU, ("lu_factor",), ("lu_repair",)),
    *_vendor_or_kernel("BlockCholesky", tuning.CHOLESKY, ("cholesky",)),
    _vendor(("qr",), _is_tall_qr_for_vendor),
    *_vendor_or_kernel("BlockQr", tuning.QR, ("geqrf",), ("qr",)),
    *_vendor_or_kernel("BlockReflect", tuning.REFLECT, REFLECTIONS),
    Fallback(
        routines=("lu_inverse",),
        summary="cuSOLVER solves for the columns of the identity",
        when=partial(_needs_vendor, tuning.SUBSTITUTE),
        find=lambda request, self: request.primitive.decomposition,
    ),
    *_vendor_or_kernel("BlockSubstitute", tuning.SUBSTITUTE, SUBSTITUTIONS, ("lu_inverse",)),
]
