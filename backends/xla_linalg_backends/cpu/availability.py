"""Whether our CPU kernels are installed, and what to do if not."""

from collections.abc import Callable

from ..core.backend import Kernels
from ..core.errors import warn_of_slower_routines
from . import extension
from .lapack.library import Lapack
from .routing import CpuKernels

MISSING = "the CPU extension was not built"
REMEDY = "Install g++ or clang++, then install xla_linalg again."


def kernels_or_warn(thread_limit: Callable[[], int], lapack: Lapack) -> Kernels | str:
    if supported := extension.instruction_sets():
        return CpuKernels(supported[0], thread_limit, lapack)
    warn_of_slower_routines(MISSING, REMEDY)
    return MISSING
