"""Which kernel judges the gaps between values, for a derivative."""

from ..core.plan.call import Call
from .kernel import MOST_WARPS, Kernel, fits_in

# `GapRoutine` of thread_warp/gaps/routines.hpp
ROUTINES = ("gap_weights", "normal_scales", "general_scales", "sum_quotients", "defect_check")

# These limits are reasoned from the pairs that each thread gets, and not measured.
_LARGEST = 512  # Beyond it, one block is slower than the library's elementwise passes.
_PAIRS_FOR_FOUR_LANES, _PAIRS_FOR_A_WARP, _PAIRS_PER_WARP = 64, 1024, 256


def select(call: Call) -> Kernel | None:
    """The sizes are arguments, so a few kernels serve all of them."""
    pairs = call.rows * call.columns
    # The scales take a thread to each column, which adds up all of its rows.
    if max(call.columns, call.rows * (call.routine == "normal_scales")) > _LARGEST:
        return None
    constants = {"routine": ROUTINES.index(call.routine)}
    constants |= zip(("uses_values", "uses_vectors"), map(bool, call.options), strict=False)
    untiled = tuple(range(6))
    if pairs <= _PAIRS_FOR_A_WARP:
        lanes = 4 if pairs <= _PAIRS_FOR_FOUR_LANES else 32
        shape = {**constants, "lanes": lanes}
        return Kernel("GapWeights", shape, fits_in(lanes), 32 // lanes, untiled=untiled)
    warps = min(MOST_WARPS, pairs // _PAIRS_PER_WARP)
    return Kernel(
        "BlockGapWeights", constants, "a block has each matrix", untiled=untiled, warps=warps
    )
