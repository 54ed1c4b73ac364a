"""Loads and launches kernels through the CUDA driver, in the context that the libraries share."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver

from .compiler import cubin
from .launch_plan import Launch, Start
from .source import Source


class CudaLauncher:
    name = "cuda"

    def __init__(self, index: int) -> None:
        _checked(driver.cuInit(0))
        device = _checked(driver.cuDeviceGet(index))

        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(driver.cuDeviceGetAttribute(code, device)))

        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * major + minor
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.processors = attribute("MULTIPROCESSOR_COUNT")
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._loaded: dict[Source, tuple[Any, int]] = {}
        self._loading = threading.Lock()

    def bind(self, launch: Launch) -> Start:
        function, threads = self._load(launch.source)
        if launch.warps:
            blocks, threads = launch.tasks, 32 * launch.warps
        else:
            blocks = -(-launch.tasks * 32 // threads)
        room = launch.room_bytes
        context = int(self._context)
        pack = struct.Struct(f"{launch.pointers}Q").pack_into
        idle: list[tuple[Any, int]] = []  # buffers of arguments: each thread needs its own
        current_context, launch_kernel = driver.cuCtxGetCurrent, driver.cuLaunchKernel

        def start(stream: int, pointers: Sequence[int]) -> None:
            if int(current_context()[1]) != context:  # Another device's, or a new thread.
                with self._made_current():
                    return start(stream, pointers)
            try:
                buffer, address = held = idle.pop()
            except IndexError:
                buffer, address = held = _new_arguments(launch)
            pack(buffer, 8, *pointers)
            result = launch_kernel(function, blocks, 1, 1, threads, 1, 1, room, stream, address, 0)
            idle.append(held)
            if result[0]:
                _checked(result)

        return start

    def _load(self, source: Source) -> tuple[Any, int]:
        """Return a kernel and its largest block. It stays loaded, since a graph may refer to it."""
        with self._loading, self._made_current():
            if source not in self._loaded:
                module = _checked(driver.cuModuleLoadData(cubin(source, self.architecture)))
                function = _checked(driver.cuModuleGetFunction(module, source.entry.encode()))
                threads, static_bytes = (
                    _checked(driver.cuFuncGetAttribute(_function_attribute(name), function))
                    for name in ("MAX_THREADS_PER_BLOCK", "SHARED_SIZE_BYTES")
                )
                room = _function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
                _checked(
                    driver.cuFuncSetAttribute(function, room, self.shared_bytes - static_bytes)
                )
                self._loaded[source] = function, threads
            return self._loaded[source]

    def in_context(self, function: Callable[[Any], None], argument: Any) -> None:
        if driver.cuCtxGetCurrent()[1] == self._context:
            return function(argument)
        with self._made_current():
            return function(argument)

    @contextmanager
    def _made_current(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            _checked(driver.cuCtxPopCurrent())


def _new_arguments(launch: Launch) -> tuple[Any, int]:
    """The first word is the driver's list of parameters, and points at the one that follows."""
    buffer = (ctypes.c_int64 * (1 + launch.pointers + len(launch.sizes)))()
    address = ctypes.addressof(buffer)
    buffer[:] = [address + 8, *[0] * launch.pointers, *launch.sizes]
    return buffer, address


def _function_attribute(name: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        raise RuntimeError(f"xla_linalg: the CUDA driver reported {status.name}.")
    return values[0] if values else None
