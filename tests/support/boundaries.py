"""The sizes at which a test of accuracy runs on each target."""

import pytest

from xla_linalg_backends.cuda import spectral_tuning
from xla_linalg_backends.cuda.warp_tuning import LANE_LIMITS

from . import targets
from .families import DTYPES

# Panels end before, at and after the last column, and a column outgrows a warp's lanes.
_BLOCK_SIZES = [33, 48, 63, 70]
_RECTANGLES = [(1, 5), (5, 1), (4, 3), (2, 4), (7, 3), (3, 7), (40, 12), (12, 40)]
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


def at_spectral_boundaries(family):
    """The same for "eigh" or "svd", with rectangles for the latter. It gives m and n."""

    def shapes(name, dtype):
        limits = spectral_tuning.LANE_LIMITS[family][dtype]
        edges = sorted({n + step for n in limits for step in (0, 1)})
        if name in targets.VENDOR:
            return [(33, 33), (70, 70)] * (family == "eigh")
        if name in targets.GPU_KERNELS:  # From 130 or 250, a matrix outgrows shared memory.
            sizes, rectangles = [1, 2, 3, *edges, 64, 100, 130, 250], [*_RECTANGLES, (200, 70)]
        elif name in targets.CPU:  # cuSOLVER and LAPACK change their algorithms after 32.
            sizes, rectangles = [1, 2, 3, 9, 32, 33], _RECTANGLES
        elif dtype == "float32":
            sizes, rectangles = [1, *edges], [(2, 3), (3, 7), (40, 12)]
        else:  # The host has less shared memory.
            sizes, rectangles = {"float64": [2, 9], "complex64": [3, 9]}.get(dtype, [65]), [(7, 3)]
        return [(n, n) for n in sorted(set(sizes))] + rectangles * (family == "svd")

    cases = [
        targets.parameter(name, dtype, m, n)
        for name in [*targets.CPU, "numpy-host-kernels", *targets.GPU_KERNELS, *targets.VENDOR]
        for dtype in DTYPES
        for m, n in shapes(name, dtype)
    ]
    return pytest.mark.parametrize(("target", "dtype", "m", "n"), cases, indirect=["target"])
