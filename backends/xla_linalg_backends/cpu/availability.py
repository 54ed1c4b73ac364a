"""Whether our CPU kernels can run here, and what to install if not."""

from collections.abc import Callable

from ..core.backend import Kernels


def kernels_or_warn(thread_limit: Callable[[], int]) -> Kernels | str:
    return "we have no kernels for the CPU"
