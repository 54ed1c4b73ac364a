"""Whether our CPU kernels are installed, and what to do if not."""

import warnings
from collections.abc import Callable
from functools import cache

from ..core.backend import Kernels
from . import extension
from .routing import CpuKernels

MISSING = "the CPU extension was not built"
REMEDY = "Install g++ or clang++, then install xla_linalg again."


def kernels_or_warn(thread_limit: Callable[[], int]) -> Kernels | str:
    if supported := extension.instruction_sets():
        return CpuKernels(supported[0], thread_limit)
    _warn_once()
    return MISSING


@cache
def _warn_once() -> None:
    message = f"xla_linalg runs slower routines: {MISSING}. {REMEDY}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)
