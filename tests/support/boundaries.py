"""The sizes at which a test of accuracy runs on each target."""

from functools import cache

import pytest

from xla_linalg_backends.cpu import extension

from . import targets
from .devices import H100, LARGE_BATCH, first_choice, square_call
from .families import DTYPES

# Panels end before, at and after the last column, and a column outgrows a warp's lanes.
_BLOCK_SIZES = [33, 48, 63, 70]
# These reach each number of lanes.
_BORROWED = {
    "float32": [1, 12, 33],
    "float64": [5, 32],
    "complex64": [4, 13, 70],
    "complex128": [6],
}
_RECTANGLES = [(1, 5), (5, 1), (4, 3), (2, 4), (7, 3), (3, 7), (40, 12), (12, 40)]
# One lane, several with a slot to spare, and blocks. Each size in registers costs a build.
_ON_THE_HOST = {
    "float32": ([1, 9, 33], [(2, 3), (40, 12)]),
    "float64": ([2], [(12, 40)]),
    "complex64": ([3], [(7, 5)]),
    "complex128": ([5, 33], [(5, 20)]),
}
_BEST_SIMD = [f"numpy-cpu-{name}" for name in extension.instruction_sets()[:1]]


@cache
def _edges(routine, dtype):
    """Return the orders on both sides of each change of kernel or of lanes, up to 32."""

    def choice(n):
        call = square_call(routine, dtype, n, LARGE_BATCH)
        spec = first_choice(call)
        return spec, spec.configure(call, H100).constants["lanes"]

    changes = [n for n in range(1, targets.LARGEST_IN_A_WARP) if choice(n) != choice(n + 1)]
    return {n + step for n in (*changes, targets.LARGEST_IN_A_WARP) for step in (0, 1)}


def at_boundaries(routine, every_size=True, borrowed=False):
    """Try both sides of each of a routine's routing boundaries, and on a GPU every size it has.

    Each size costs the host a build, so it takes the upper side alone. A function that has
    `borrowed` another's boundaries tries a few fixed sizes there.
    """
    forced = targets.VENDOR + targets.GRID

    def sizes(name, dtype):
        edges = {1, *_edges(routine, dtype)}
        if name in targets.GPU_KERNELS:
            every = every_size and name.startswith("torch")  # CuPy launches the same kernels.
            return sorted({*(range(1, 33) if every else edges), *_BLOCK_SIZES})
        if name in targets.HOST_KERNELS:
            firsts = {n for n in edges if n == 1 or n - 1 in edges}
            return (
                _BORROWED[dtype] if borrowed else sorted({*firsts, targets.LARGEST_IN_A_WARP, 70})
            )
        if name in targets.SIMD:  # Sizes from 2 to 4 are unrolled, and others end a register.
            return [1, 2, 3, 4, 5, 16, 17, 33] + [targets.LARGEST_IN_A_LANE] * (name in _BEST_SIMD)
        return [33, 70] if name in forced else [1, 2, 3, 16, 17, 32, 33, 70]

    cases = [
        targets.parameter(name, dtype, n)
        for name in targets.ARITHMETIC + forced
        for dtype in DTYPES
        for n in sizes(name, dtype)
    ]
    return pytest.mark.parametrize(
        ("target", "dtype", "n"), targets.collected(cases), indirect=["target"]
    )


def at_spectral_boundaries(family):
    """The same for "eigh" or "svd", with rectangles for the latter. It gives m and n."""

    def shapes(name, dtype):
        if name in targets.GRID:
            return [(33, 33), (70, 70), *[(40, 70), (60, 48)] * (family == "svd")]
        if name in targets.GPU_KERNELS:  # See gpu/test_large_spectra.py for the largest.
            sizes, rectangles = [1, 2, 3, *_edges(family, dtype), 70], _RECTANGLES
        elif name in targets.CPU:  # cuSOLVER and LAPACK change their algorithms after 32.
            sizes, rectangles = [1, 2, 3, 9, 32, 33], _RECTANGLES
        else:
            sizes, rectangles = _ON_THE_HOST[dtype]
        return [(n, n) for n in sorted(set(sizes))] + rectangles * (family == "svd")

    cases = [
        targets.parameter(name, dtype, m, n)
        for name in targets.ARITHMETIC + targets.GRID
        if not name.endswith("cuda-library")
        for dtype in DTYPES
        for m, n in shapes(name, dtype)
    ]
    return pytest.mark.parametrize(
        ("target", "dtype", "m", "n"), targets.collected(cases), indirect=["target"]
    )
