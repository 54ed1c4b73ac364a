"""Tells the handlers of native/ about this process, and registers them with XLA."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jax

from ...cpu import extension
from ...cpu.lapack.library import NUMPYS
from ...cpu.threads import default_thread_limit
from ...cuda import libcuda

CPU_TARGET, CUDA_TARGET = "xla_linalg_cpu", "xla_linalg_cuda"
_PACKAGE = Path(__file__).parents[2]
_registering = threading.Lock()


@cache
def version() -> str:
    """Return a digest of the sources that read a record. A cubin needs none, being part of it."""
    folders = _PACKAGE / "cpu" / "native", Path(__file__).parent / "native"
    files = (path for folder in folders for path in sorted(folder.rglob("*.[ch]pp")))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


def register() -> None:
    """It starts none of XLA's backends. A program that was compiled elsewhere needs it too."""
    with _registering:
        _register()


@cache
def _register() -> None:
    if not extension.has_handlers():
        return
    own = (*extension.instruction_sets(), "lapack", "foreign")
    paths = {name: path for name in own if (path := extension.path(name))}
    handlers = extension.library("foreign")
    configure(handlers, {**paths, "numpy": NUMPYS.module, "cuda": libcuda.NAME})
    on_cpu, on_cuda = map(jax.ffi.pycapsule, (handlers.handle_cpu, handlers.handle_cuda))
    jax.ffi.register_ffi_target(CPU_TARGET, on_cpu, platform="cpu")
    stages = {"initialize": on_cuda, "execute": on_cuda}
    jax.ffi.register_ffi_target(CUDA_TARGET, stages, platform="CUDA")


def configure(handlers: ctypes.CDLL, library_paths: Mapping[str, str]) -> None:
    """Records name these libraries."""
    handlers.configure(version().encode(), default_thread_limit())
    for name, path in library_paths.items():
        handlers.add_library(name.encode(), os.fsencode(path))
