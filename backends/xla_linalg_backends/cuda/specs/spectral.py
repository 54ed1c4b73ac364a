"""Hermitian eigenvalues and singular values, and pinv and lstsq with them."""

from dataclasses import replace
from functools import partial

from ...core.dtypes import ITEM_BYTES, real_of
from ...core.ops.least_squares.cutoffs import is_default
from ...core.ops.spectral.svd import AFTER_QR
from ...core.plan.call import SAME_BITS_UP_TO, Call
from ..device import Device
from ..grid import spectra
from ..spec import (
    MOST_WARPS,
    STATIC_BYTES,
    Config,
    Fallback,
    KernelSpec,
    ceil_div,
    rounded_up,
)
from ..tuning import grid_spectral, lanes_for
from ..tuning import spectral as tuning
from . import grid
from .warp import SUMMARY

_EIGH = ("eigh", "eigvalsh")
_SUBSETS = ("eigh_subset", "eigvalsh_subset")
_HERMITIAN = (*_EIGH, *_SUBSETS)
_SVD = ("svd", "svdvals")
_LEAST_SQUARES = ("pinv", "lstsq", "lstsq_factors")


def _takes_one_launch(call: Call, device: Device) -> bool:
    factor_once = call.distinct < call.count and min(call.rows, call.columns) > SAME_BITS_UP_TO
    return call.routine != "lstsq" or (call.nrhs <= tuning.LSTSQ_NRHS and not factor_once)


def _is_worth_a_kernel(call: Call, device: Device) -> bool:
    """Any other subset is cut from the whole."""
    if call.routine not in _SUBSETS:
        return True
    whole = replace(call, routine=call.routine.removesuffix("_subset"))
    is_few = call.nrhs <= min(tuning.LARGEST_SUBSET, call.columns // 4)
    has_block = call.columns > 32 and _lanes_and_warps(whole, device)[0] == 32
    return is_few and has_block and call.columns <= tuning.LARGEST_WITH_SUBSET


def _has_vectors(call: Call) -> bool:
    return call.routine not in ("eigvalsh", "eigvalsh_subset", "svdvals")


def _is_large_batch(call: Call, device: Device) -> bool:
    small_matrix = min(call.rows, call.columns) <= SAME_BITS_UP_TO
    return small_matrix or call.count > tuning.LARGE_BATCH * device.multiprocessors


def _constants(call: Call) -> dict[str, int]:
    if call.routine in _HERMITIAN:
        return {"vectors": _has_vectors(call), "subset": call.routine in _SUBSETS}
    n, m = sorted((call.rows, call.columns))
    # Only a decomposition shows its small singular values.
    qr_first = call.routine in _SVD and spectra.starts_with_qr(m, n)
    inverts = call.routine == "pinv"
    return {"vectors": _has_vectors(call), "inverts": inverts, "qr_first": qr_first} | _cutoff(call)


def _cutoff(call: Call) -> dict[str, int]:
    if call.routine == "lstsq_factors":
        return {"solves": False, "default_cutoff": bool(call.options[0])}
    if call.routine == "lstsq":
        return {"solves": True, "default_cutoff": is_default(call.options[0])}
    return {}


def _in_registers(call: Call, device: Device) -> Config | None:
    shorter, longer = sorted((call.rows, call.columns))
    limits = tuning.LANES[call.routine].at(call, device)
    # All of a tall matrix's left vectors are formed, wanted or not.
    if longer > max(limits[1], 2 * shorter) or longer > limits[-1]:
        return None
    lanes, complete = lanes_for(longer, limits), bool(call.square_order) and longer > shorter
    shape = {"lanes": lanes, "m": call.rows, "n": call.columns, "complete": complete}
    is_long = call.routine == "svd" and shorter >= tuning.LOW_OPTIMISATION_FOR_SVD_FROM
    return Config(_constants(call) | shape, 32 // lanes, low_optimisation=is_long)


def _lstsq_in_registers(call: Call, device: Device) -> Config | None:
    m, n, nrhs = call.rows, call.columns, call.nrhs
    widest = tuning.LANES["svd"].at(call, device)[1]
    if m < n or n > widest or nrhs > tuning.LSTSQ_NRHS_IN_REGISTERS:
        return None
    for lanes in (1, 2, 4, 8):
        entries = ceil_div(m, lanes) * (n + nrhs) + ceil_div(n, lanes) * n
        if entries * call.item_bytes <= tuning.LSTSQ_LANE_BYTES:
            shape = {"lanes": lanes, "m": m, "n": n, "nrhs": nrhs}
            return Config(shape | _cutoff(call), 32 // lanes)
    return None


def _in_memory(call: Call, device: Device) -> Config | None:
    lanes, warps = _lanes_and_warps(call, device)
    free_bytes = device.shared_bytes - STATIC_BYTES
    while lanes < 32 and 32 // lanes * (_shared_bytes(call, lanes, True) + 256) > free_bytes:
        lanes *= 2
    resident = _shared_bytes(call, lanes * warps, True) <= free_bytes
    if not resident and call.routine in _LEAST_SQUARES:
        return None
    if not resident:  # More loads in flight. eigh of 32x256x256 float32, on an H200: 7462 to 13071
        warps = MOST_WARPS
    config = memory_config(call, lanes, warps, resident)
    if resident and lanes == 32 and call.routine in _HERMITIAN:
        config = _reducing_in_registers(call, device, warps) or config
    if call.routine == "eigh_subset":  # for all the vectors of a graded matrix
        vectors = _aligned_sum(call.columns**2 * call.item_bytes)
        config = config._replace(scratch_bytes=config.scratch_bytes + rounded_up(vectors, 32))
    return config if config.shared_bytes <= free_bytes or call.routine not in _SUBSETS else None


def _reducing_in_registers(call: Call, device: Device, least_warps: int) -> Config | None:
    if not (found := tuning.reduction_in_registers(call, device, least_warps)):
        return None
    (constants, exchanged), warps = found, found[0]["warps"]
    config = memory_config(call, 32, warps)
    shared_bytes = _shared_bytes(call, 32 * warps, True, exchanged)
    if shared_bytes + STATIC_BYTES > device.shared_bytes:
        return None
    return config._replace(constants={**config.constants, **constants}, shared_bytes=shared_bytes)


def memory_config(call: Call, lanes: int, warps: int = 1, resident: bool = True) -> Config:
    shared_bytes = _shared_bytes(call, lanes * warps, resident)
    if lanes < 32:  # The groups of a warp start in different banks.
        run = min(64, lanes * call.item_bytes)
        shared_bytes = (ceil_div(shared_bytes, run) | 1) * run
    in_memory = {"capacity": 0} if call.routine in _HERMITIAN else {}
    return Config(
        _constants(call) | {"lanes": lanes, "resident": resident} | in_memory,
        matrices_per_task=32 // lanes,
        warps=warps,
        shared_bytes=32 // lanes * shared_bytes,
        scratch_bytes=0 if resident else _matrix_bytes(call, resident=False),
    )


def _lanes_and_warps(call: Call, device: Device) -> tuple[int, int]:
    shorter, longer = sorted((call.rows, call.columns))
    # A narrow matrix has less work for its lanes than its longer side suggests.
    size = max(shorter, longer // 4)
    if _is_large_batch(call, device):
        if size <= 32:
            return lanes_for(size, (0, 0, 0, *tuning.SHARED_LANES.at(call, device))), 1
        in_a_warp = tuning.EIGH_IN_A_WARP if call.routine in _HERMITIAN else tuning.SVD_IN_A_WARP
        longest, lanes = in_a_warp.at(call, device)
        if longer <= longest:
            return lanes, 1
    # A thread for each row (eigh of 500x100x100 float32, H200: 1016 to 1181), or two if a
    # multiprocessor has few blocks: in a small batch, or if its shared memory holds only one.
    alone = call.routine not in _HERMITIAN and 2 * _matrix_bytes(call, True) > device.shared_bytes
    alone &= tuning.TWO_THREADS_IF_ALONE.at(call, device)
    few_blocks = alone or call.count <= tuning.SMALL_BATCH * device.multiprocessors
    threads_per_row = 2 if few_blocks and shorter > SAME_BITS_UP_TO else 1
    return 32, min(tuning.MOST_RESIDENT_WARPS, ceil_div(longer, 32) * threads_per_row)


def _aligned_sum(*sizes: int) -> int:
    return sum(rounded_up(size, 16) for size in sizes)


def _matrix_bytes(call: Call, resident: bool) -> int:
    """See block/spectral/workspace.hpp, as for the next."""
    n, m = sorted((call.rows, call.columns))
    if resident and call.routine in _HERMITIAN:
        return rounded_up(n * call.item_bytes, 16) * (n + _has_vectors(call))
    shapes = [(m, m if call.square_order else n)]
    shapes += [(n, n)] * (call.routine not in _HERMITIAN and _has_vectors(call))
    entries = [(rows | 1 if resident else rounded_up(rows, 8)) * width for rows, width in shapes]
    return _aligned_sum(*(count * call.item_bytes for count in entries))


def _shared_bytes(call: Call, threads: int, resident: bool, exchanged: int = 0) -> int:
    n, m = sorted((call.rows, call.columns))
    item, real = call.item_bytes, ITEM_BYTES[real_of(call.dtype)]
    column, reflectors = _aligned_sum(n * item), _aligned_sum(m * item, n * item)
    if call.routine in _HERMITIAN:
        factors, kept, reduction = 1, reflectors, 3 * column + max(column, 16 * threads)
    else:
        factors, kept, reduction = 2, _aligned_sum(n * real), reflectors + column
    kept += resident * _matrix_bytes(call, resident) + _aligned_sum((n + 1) * 2 * real)
    iteration = _has_vectors(call) * _aligned_sum(4 * n, 16, 4 * factors * n * real)
    k, entries = call.nrhs, _has_vectors(call) * call.nrhs * (n | 1)
    subset = _aligned_sum(k * real, entries * item, entries * real, entries * real)
    # The later steps reuse the reduction's memory.
    return kept + max(exchanged or reduction, iteration, subset * (call.routine in _SUBSETS))


def _takes_the_grid(call: Call, device: Device) -> bool:
    n = min(call.rows, call.columns)
    return n > tuning.LARGEST or (n > 32 and grid_spectral.is_faster(call, device))


_on_the_grid = partial(grid.spec, largest=grid_spectral.LARGEST, when=_takes_the_grid)
_IN_MEMORY = "our kernel keeps each matrix in shared memory, or in global memory if it must"

CANDIDATES = [
    _on_the_grid(_EIGH, spectra.eigh),
    _on_the_grid(_SVD, spectra.svd),
    KernelSpec(
        name="WarpEigh",
        routines=_EIGH,
        summary=SUMMARY,
        tiled=(0,),
        largest=32,
        when=_is_large_batch,
        configure=_in_registers,
    ),
    KernelSpec(
        name="BlockEigh",
        routines=_HERMITIAN,
        summary=_IN_MEMORY,
        largest=tuning.LARGEST,
        when=_is_worth_a_kernel,
        configure=_in_memory,
    ),
    Fallback(
        routines=_EIGH,
        summary="we have no kernel for eigh at this size, so the library's routine runs",
        blocks_host=True,
    ),
    KernelSpec(
        name="WarpSvd",
        routines=(*_SVD, "pinv"),
        summary=SUMMARY,
        tiled=(0,),
        largest=32,
        when=_is_large_batch,
        configure=_in_registers,
    ),
    KernelSpec(
        name="WarpLstsq",
        routines=("lstsq",),
        summary=SUMMARY,
        tiled=(0, 1),
        largest=tuning.LARGEST,
        configure=_lstsq_in_registers,
    ),
    KernelSpec(
        name="BlockSvd",
        routines=_SVD + _LEAST_SQUARES,
        summary=_IN_MEMORY,
        largest=tuning.LARGEST,
        when=_takes_one_launch,
        configure=_in_memory,
    ),
    Fallback(
        routines=_SVD,
        summary="a QR factorisation leaves a triangle that fits our kernels",
        when=lambda call, device: min(call.rows, call.columns) <= grid_spectral.LARGEST,
        find=lambda request, self: AFTER_QR[request.primitive],
    ),
    Fallback(
        routines=_SVD,
        summary="cuSOLVER's polar method is the fastest at this size, and we check its result",
        blocks_host=True,
        find=lambda request, self: request.vendor.solver(request, self),
    ),
    Fallback(
        routines=_LEAST_SQUARES, summary="composed from the SVD", largest=grid_spectral.LARGEST
    ),
    Fallback(routines=_LEAST_SQUARES, summary="composed from the SVD", blocks_host=True),
]
