"""`xla-linalg info`."""

import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec

from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cpu.availability import MISSING, REMEDY
from xla_linalg_backends.cpu.threads import default_thread_limit
from xla_linalg_backends.cuda import availability, disk_cache

from ._libraries import KINDS


def run() -> int:
    # A bare checkout has no version.
    version = next((found.version for found in distributions(name="xla_linalg")), "(checkout)")
    print(f"xla_linalg {version}, Python {platform.python_version()}\n\nLibraries")
    for name in ("array_api_compat", *KINDS):
        print(f"  {name:<17} {_version(name)}")
    print(f"\nDevices\n  cpu: {KINDS['numpy']('cpu').device_name()}")
    print(f"    {_cpu_kernels()}")
    for line in (*_gpus("torch"), *_gpus("cupy")):
        print(f"  {line}")
    print(f"\nKernel cache\n  {disk_cache.directory()}")
    return 0


def _version(name: str) -> str:
    if not find_spec(name):
        return "not installed"
    try:
        return str(import_module(name).__version__)
    except ImportError as error:  # Typically a CUDA library that is missing.
        return f"cannot be imported: {' '.join(str(error).split())}"


def _cpu_kernels() -> str:
    if supported := extension.instruction_sets():
        return f"our kernels are on: {supported[0]}, on up to {default_thread_limit()} threads"
    return f"our kernels are off: {MISSING}. {REMEDY}"


def _gpus(name: str) -> Iterator[str]:
    try:
        names, cuda_major = {"torch": _torch_gpus, "cupy": _cupy_gpus}[name]()
    except ImportError:
        extras = "torch and cuda13 extras" if name == "torch" else "cupy-cuda13x extra"
        yield f"cuda through {name}: off. With an NVIDIA GPU, install xla_linalg's {extras}."
        return
    if not cuda_major:
        yield f"cuda through {name}: off. With an NVIDIA GPU, install a CUDA build of {name}."
    elif not names:
        yield f"cuda through {name}: off, as it finds no GPU."
    for index, device_name in enumerate(names):
        yield f"cuda:{index} through {name}: {device_name}, CUDA {cuda_major}"
        found = availability.probe(index, cuda_major)
        if isinstance(found, availability.Unavailable):
            yield f"  our kernels are off: {found.reason}. {found.remedy}".rstrip()
        else:
            yield "  our kernels are on"


def _torch_gpus() -> tuple[list[str], int]:
    """Return the GPUs' names and CUDA's major version, which is 0 for a build without CUDA."""
    torch = import_module("torch")
    if torch.version.cuda is None:
        return [], 0
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = [torch.cuda.get_device_name(index) for index in range(count)]
    return names, int(torch.version.cuda.split(".")[0])


def _cupy_gpus() -> tuple[list[str], int]:
    cuda = import_module("cupy").cuda
    runtime = cuda.runtime
    if runtime.is_hip:
        return [], 0
    count = runtime.getDeviceCount() if cuda.is_available() else 0
    names = [runtime.getDeviceProperties(index)["name"].decode() for index in range(count)]
    return names, runtime.runtimeGetVersion() // 1000
