"""Our kernels as custom calls in XLA programs.

The runners here take and return JAX arrays. Each native call becomes one `jax.ffi.ffi_call`, whose
record says what to run, and holds no address of this process.
"""

from ...core.backend import Kernels
from ...core.errors import warn_of_slower_routines
from ...cpu import extension
from ...cpu.availability import MISSING, REMEDY
from .handlers import register

__all__ = ["kernels", "register"]


def kernels(platform: str) -> Kernels | str:
    """Return our kernels for one of XLA's platforms, or the reason that it has none."""
    if platform not in ("cpu", "cuda"):
        return f"we have no kernels for {platform}"
    if not extension.has_handlers():
        warn_of_slower_routines(MISSING, REMEDY)
        return MISSING
    register()
    if platform == "cpu":
        from .cpu import cpu_kernels

        return cpu_kernels()
    from .cuda import cuda_kernels

    return cuda_kernels()
