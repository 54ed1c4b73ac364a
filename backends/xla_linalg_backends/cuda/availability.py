"""Whether our CUDA kernels can run here, and what to install if not."""

import warnings
from functools import cache, partial
from typing import NamedTuple

from ..core.backend import Kernels
from .routing import CudaKernels
from .vendor.routes import VendorRoutes

_OLDEST_ARCHITECTURE = 70


class Unavailable(NamedTuple):
    reason: str
    remedy: str = ""


@cache
def probe(index: int, cuda_major: int) -> Kernels | Unavailable:
    """Return the kernels for a device. `cuda_major` is the array library's, for the advice."""
    install = f"Install xla_linalg's cuda{cuda_major} extra"
    try:
        from .compiler import architectures
        from .launcher import CudaLauncher

        supported = architectures()
    except (ImportError, RuntimeError) as error:  # The latter if NVRTC's library is not found.
        missing = getattr(error, "name", None) or "NVRTC"
        return Unavailable(f"{missing} is not installed", f"{install} to switch our kernels on.")
    launcher = CudaLauncher(index)
    target = f"sm_{launcher.architecture}"
    if launcher.architecture < _OLDEST_ARCHITECTURE:
        return Unavailable(f"our kernels need sm_{_OLDEST_ARCHITECTURE} or later, not {target}")
    if launcher.architecture not in supported:
        extra = "cuda12" if launcher.architecture < min(supported) else "cuda13"
        remedy = f"Install xla_linalg's {extra} extra, with the newest NVRTC that it allows."
        return Unavailable(f"this NVRTC cannot compile for {target}", remedy)
    without_nvmath = Unavailable("nvmath is not installed", f"{install} for large matrices.")
    return CudaKernels(
        launcher, VendorRoutes(launcher.in_context, partial(_reported, without_nvmath))
    )


def kernels_or_warn(index: int, cuda_major: int) -> Kernels | str:
    found = probe(index, cuda_major)
    return _reported(found) if isinstance(found, Unavailable) else found


def _reported(found: Unavailable) -> str:
    if found.remedy:
        _warn_once(f"xla_linalg runs slower routines: {found.reason}. {found.remedy}")
    return found.reason


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
