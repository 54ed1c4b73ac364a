"""The sizes at which a test of accuracy runs on each target."""

import pytest

from xla_linalg_backends.cuda.warp_tuning import LANE_LIMITS

from . import targets
from .families import DTYPES

# Panels end before, at and after the last column, and a column outgrows a warp's lanes.
_BLOCK_SIZES = [33, 48, 63, 70]
BEST_SIMD = "torch-cpu-simd"


def at_boundaries(kernel, every_size=True):
    """Try both sides of each of a kernel's routing boundaries, and on a GPU every size it has."""

    def sizes(name, dtype):
        edges = {1, *(n + step for n in LANE_LIMITS[kernel][dtype] for step in (0, 1))}
        if name in targets.GPU_KERNELS:
            return sorted({*(range(1, 33) if every_size else edges), *_BLOCK_SIZES})
        if name in targets.HOST_KERNELS:
            return sorted({*edges, 70})
        if name in targets.SIMD:  # Sizes from 2 to 4 are unrolled, and others end a register.
            return [1, 2, 3, 4, 5, 16, 17, 33] + [targets.LARGEST_IN_A_LANE] * (name == BEST_SIMD)
        return [33, 70] if name in targets.VENDOR else [1, 2, 3, 16, 17, 32, 33, 70]

    cases = [
        targets.parameter(name, dtype, n)
        for name in targets.ALL + targets.VENDOR
        for dtype in DTYPES
        for n in sizes(name, dtype)
    ]
    return pytest.mark.parametrize(("target", "dtype", "n"), cases, indirect=["target"])
