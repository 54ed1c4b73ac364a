"""Compiles a kernel with NVRTC, unless the disk cache has it."""

import hashlib
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from cuda.bindings import nvrtc

from . import disk_cache
from .miscompilation import is_miscompiled
from .source import HEADERS, Source
from .status import checked

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # See scalar/arithmetic.hpp.
    "--device-as-default-execution-space",
    "--minimal",
)
_FIRST_WITH_A_CACHE = (12, 9)  # NVRTC's own, which would keep a second copy.
_MOST_THREADS = 8  # Each takes some hundred MiB.


def version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def architectures() -> list[int]:
    return list(checked(nvrtc.nvrtcGetSupportedArchs()))


def cubin(source: Source, architecture: int) -> bytes:
    key = hashlib.sha256(_toolchain_digest() + f"{architecture} {source}".encode()).hexdigest()
    code = disk_cache.read(key)
    if code is None:
        code = compile_afresh(source, architecture)
        disk_cache.write(key, code)
    return code


def cubins(sources: Iterable[Source], architecture: int) -> dict[Source, bytes]:
    """Compile them at the same time, which NVRTC does without the GIL.

    It has no executor, since that would refuse a thread that outlives the main one.
    """
    distinct, found = [*dict.fromkeys(sources)], dict[Source, bytes]()
    waiting = distinct[::-1]

    def work() -> None:
        with suppress(Exception):  # None is left, or one fails, and will again for the caller.
            while source := waiting.pop():
                found[source] = cubin(source, architecture)

    threads = [threading.Thread(target=work) for _ in distinct[1:_MOST_THREADS]]
    for thread in threads:
        with suppress(RuntimeError):  # The process may have no more, or is about to exit.
            thread.start()
    work()
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
    return {source: found.get(source) or cubin(source, architecture) for source in distinct}


def compile_afresh(source: Source, architecture: int) -> bytes:
    code = _compile(source, architecture, 1 if source.low_optimisation else None)
    # Only with no optimisation is it sure to be right. That is slow, but no known kernel needs it.
    return _compile(source, architecture, 0) if is_miscompiled(code, architecture) else code


def _compile(source: Source, architecture: int, level: int | None) -> bytes:
    options = [*_OPTIONS, f"--gpu-architecture=sm_{architecture}", f"--include-path={HEADERS}"]
    options += ["--no-cache"] * (version() >= _FIRST_WITH_A_CACHE)
    options += [f"--ptxas-options=-O{level}"] * (level is not None)
    text, name = source.text("cuda").encode(), f"{source.entry}.cu".encode()
    program = checked(nvrtc.nvrtcCreateProgram(text, name, 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])[0]:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            details = log.rstrip(b"\0").decode(errors="replace")
            raise RuntimeError(f"xla_linalg: NVRTC could not compile {source.entry}:\n{details}")
        code = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _toolchain_digest() -> bytes:
    digest = hashlib.sha256(f"{version()} {_OPTIONS}".encode())
    for header in sorted(HEADERS.rglob("*.hpp")):
        digest.update(header.read_bytes())
    return digest.digest()
