"""Whether our CUDA kernels can run here, and what to install if not."""

from functools import cache, partial
from importlib.util import find_spec
from typing import NamedTuple

from ..core.errors import warn_of_slower_routines
from . import libcuda
from .routing import CudaKernels
from .vendor.routes import VendorRoutes

_OLDEST_ARCHITECTURE = 70
_OLDEST_NVRTC = (12, 6)
# Where both are installed, cuda-bindings of either version loads CUDA 13's.
_WITHOUT_NVRTC_13 = ", and uninstall nvidia-cuda-nvrtc"


class Unavailable(NamedTuple):
    reason: str
    remedy: str = ""


@cache
def probe(index: int, cuda_major: int) -> CudaKernels | Unavailable:
    """Return the kernels for a device. `cuda_major` is the array library's, for the advice."""
    if fault := compiler_fault(f"cuda{cuda_major}"):
        return fault
    from . import compiler, launcher

    if fault := driver_fault("NVRTC", compiler.version()[0]):
        return fault
    capability, supported = launcher.compute_capability(index), compiler.architectures()
    if capability < _OLDEST_ARCHITECTURE:
        return Unavailable(
            f"our kernels need sm_{_OLDEST_ARCHITECTURE} or later, not sm_{capability}"
        )
    # A cubin also runs on the later devices of its major version.
    usable = [number for number in supported if capability // 10 * 10 <= number <= capability]
    if not usable:
        remedy = (
            f"Install xla_linalg's cuda12 extra{_WITHOUT_NVRTC_13}."
            if capability < min(supported)
            else "Install xla_linalg's cuda13 extra, with the newest NVRTC that it allows."
        )
        return Unavailable(f"this NVRTC cannot compile for sm_{capability}", remedy)
    on_device = launcher.CudaLauncher(index, max(usable))
    vendor = VendorRoutes(on_device.in_context, partial(_nvmath_fault, cuda_major))
    return CudaKernels(on_device, vendor)


def _nvmath_fault(cuda_major: int) -> str:
    remedy = f"Install xla_linalg's cuda{cuda_major} extra for large matrices."
    return "" if find_spec("nvmath") else _reported(Unavailable("nvmath is not installed", remedy))


def compiler_fault(extra: str) -> Unavailable | None:
    remedy = f"Install xla_linalg's {extra} extra to switch our kernels on."
    try:
        from . import compiler

        found = compiler.version()
    except ModuleNotFoundError:
        return Unavailable("cuda-bindings is not installed", remedy)
    except ImportError as error:
        return Unavailable(f"cuda-bindings cannot be imported ({error})", remedy)
    except RuntimeError:  # Its library was not found.
        return Unavailable("NVRTC is not installed", remedy)
    if found < _OLDEST_NVRTC:
        reason = f"our kernels need NVRTC {_dotted(_OLDEST_NVRTC)} or later, not {_dotted(found)}"
        return Unavailable(reason, remedy)
    return None


def driver_fault(part: str, cuda_major: int) -> Unavailable | None:
    """A driver runs the cubins and libraries of any toolkit up to its own major version."""
    found = libcuda.version()
    if found is None or found[0] >= cuda_major:
        return None
    remedy = f"Update the driver to one for CUDA {cuda_major}"
    if found[0] >= _OLDEST_NVRTC[0]:
        remedy += (
            f", or install a build of torch or CuPy for CUDA {found[0]} "
            f"and xla_linalg's cuda{found[0]} extra"
        )
        if part == "NVRTC":
            remedy += _WITHOUT_NVRTC_13
    return Unavailable(
        f"the NVIDIA driver supports CUDA {_dotted(found)}, but {part} is for CUDA {cuda_major}",
        f"{remedy}.",
    )


def kernels_or_warn(index: int, cuda_major: int) -> CudaKernels | str:
    found = probe(index, cuda_major)
    return _reported(found) if isinstance(found, Unavailable) else found


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


def _reported(found: Unavailable) -> str:
    if found.remedy:
        warn_of_slower_routines(*found)
    return found.reason
