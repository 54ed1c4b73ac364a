"""`xla-linalg info`."""

import platform
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from xla_linalg_backends.cpu import extension
from xla_linalg_backends.cpu.availability import MISSING, REMEDY
from xla_linalg_backends.cpu.threads import default_thread_limit
from xla_linalg_backends.cuda import availability, disk_cache

from .. import __version__
from . import _check
from ._gpus import LIBRARIES, gpus_of
from ._libraries import KINDS


def run(check: bool) -> int:
    print(f"xla_linalg {__version__}, Python {platform.python_version()}\n\nLibraries")
    for name in ("array_api_compat", *KINDS):
        print(f"  {name:<17} {_version(name)}")
    print(f"\nDevices\n  cpu: {KINDS['numpy']('cpu').device_name()}")
    print(f"    {_cpu_kernels()}")
    for name in LIBRARIES:
        for line in _gpus(name):
            print(f"  {line}")
    print(f"\nKernel cache\n  {disk_cache.directory()}")
    return _check.run() if check else 0


def _version(name: str) -> str:
    if not find_spec(name):
        return "not installed"
    try:
        return str(import_module(name).__version__)
    except Exception as error:  # A broken install can raise anything.
        return f"cannot be imported: {_one_line(error)}"


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def _cpu_kernels() -> str:
    try:
        supported = extension.instruction_sets()
    except OSError as error:
        return f"our kernels cannot be loaded: {error}. {REMEDY}"
    if supported:
        return f"our kernels are on: {supported[0]}, on up to {default_thread_limit()} threads"
    return f"our kernels are off: {MISSING}. {REMEDY}"


def _gpus(name: str) -> Iterator[str]:
    try:
        names, cuda_major = gpus_of(name)
    except Exception as error:
        if find_spec(name):
            yield f"cuda through {name}: off, as {name} fails: {_one_line(error)}"
            return
        extra = _check.suitable_extra()
        extras = f"torch and {extra} extras" if name == "torch" else f"cupy-{extra}x extra"
        yield f"cuda through {name}: off. With an NVIDIA GPU, install xla_linalg's {extras}."
        return
    if not cuda_major:
        yield f"cuda through {name}: off. With an NVIDIA GPU, install a CUDA build of {name}."
    elif fault := availability.driver_fault(name, cuda_major):
        yield f"cuda through {name}: off, as {fault.reason}. {fault.remedy}"
    elif not names:
        yield f"cuda through {name}: off, as it finds no GPU."
    for index, device_name in enumerate(names):
        yield f"cuda:{index} through {name}: {device_name}, CUDA {cuda_major}"
        found = availability.probe(index, cuda_major)
        if isinstance(found, availability.Unavailable):
            yield f"  our kernels are off: {found.reason}. {found.remedy}".rstrip()
        else:
            yield "  our kernels are on"
