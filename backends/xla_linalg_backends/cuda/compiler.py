"""Compiles a kernel with NVRTC, unless the disk cache has it."""

import hashlib
import threading
from functools import cache
from importlib.util import find_spec

from cuda.bindings import nvrtc

from . import disk_cache
from .source import HEADERS, Source

# cuda.core takes longer to import than a cached kernel does to load, so that waits for a miss.
if find_spec("cuda.core") is None:
    raise ModuleNotFoundError("No module named 'cuda.core'", name="cuda.core")

_OPTIONS = {
    "std": "c++17",
    "fma": False,  # See scalar.hpp.
    "device_as_default_execution_space": True,
    "minimal": True,
    "no_cache": True,  # NVRTC's own, which would keep a second copy.
}
_importing = threading.Lock()  # Another thread can see cuda.core half initialised.


def architectures() -> list[int]:
    return list(nvrtc.nvrtcGetSupportedArchs()[1])


def cubin(source: Source, architecture: int) -> bytes:
    key = hashlib.sha256(_toolchain_digest() + f"{architecture} {source}".encode()).hexdigest()
    code = disk_cache.read(key)
    if code is None:
        code = _compile(source, architecture)
        disk_cache.write(key, code)
    return code


def _compile(source: Source, architecture: int) -> bytes:
    with _importing:
        from cuda.core import Program, ProgramOptions

    chosen = _OPTIONS | ({"ptxas_options": "-O1"} if source.hurried else {})
    options = ProgramOptions(arch=f"sm_{architecture}", include_path=str(HEADERS), **chosen)
    return bytes(Program(source.text("cuda"), "c++", options).compile("cubin").code)


@cache
def _toolchain_digest() -> bytes:
    digest = hashlib.sha256(f"{nvrtc.nvrtcVersion()[1:]} {_OPTIONS}".encode())
    for header in sorted(HEADERS.rglob("*.hpp")):
        digest.update(header.read_bytes())
    return digest.digest()
