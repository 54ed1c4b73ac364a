"""Loads and launches kernels through the CUDA driver, in the context that the libraries share."""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from cuda.bindings import driver

from . import graphs, replays
from .compiler import cubins
from .device import Device
from .launch_plan import Launch, Launcher, Series, Start
from .source import Source
from .status import checked

# A switch of cuda-bindings can make 0 mean the thread's own stream, which it is not to torch.
LEGACY_STREAM = 1


def compute_capability(index: int) -> int:
    major, minor = (_attribute(index, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


class CudaLauncher(Launcher):
    name = "cuda"

    def __init__(self, index: int, architecture: int) -> None:
        self.device = Device(
            architecture,
            _attribute(index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            _attribute(index, "MULTIPROCESSOR_COUNT"),
            _attribute(index, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        )
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        self._loaded: dict[Source, tuple[Any, int]] = {}
        self._pending: list[Source] = []  # bound, but not yet loaded
        self._loading = threading.Lock()
        version = checked(driver.cuDriverGetVersion())
        # An older driver cannot capture launches that overlap, and its graphs take much memory.
        self._can_overlap = architecture >= 90 and version >= 12030
        self._can_replay, self.replays = version >= 12040, replays.Replays()

    def bind(self, launch: Launch) -> Start:
        """The first launch loads all kernels that are bound by then, so they compile together."""
        if launch.source not in self._loaded:
            with self._loading:
                self._pending.append(launch.source)
        function: Any = None
        context: int | None = None  # until the kernel is loaded
        blocks = threads = 0
        shared = launch.shared_bytes
        pack = struct.Struct(f"{launch.pointers}Q").pack_into
        idle: list[tuple[Any, int]] = []  # buffers of arguments: each thread needs its own
        current_context, launch_kernel = driver.cuCtxGetCurrent, driver.cuLaunchKernel

        def load() -> None:
            nonlocal function, context, blocks, threads, launch_kernel
            function, most_threads = self._load(launch.source)
            threads = 32 * launch.warps or most_threads
            blocks = launch.tasks if launch.warps else -(-launch.tasks * 32 // threads)
            if launch.cooperative:
                launch_kernel = _launch_cooperative
            elif launch.begins_early and self._can_overlap:
                launch_kernel = _early_launcher(blocks, threads, shared)
            context = int(self._context)  # It comes last, since other threads may then launch.

        def start(stream: int, pointers: Sequence[int]) -> None:
            if int(current_context()[1]) != context:  # A first launch, a new thread or device.
                with self._made_current():
                    if context is None:
                        load()
                    return start(stream, pointers)
            try:
                buffer, address = arguments = idle.pop()
            except IndexError:
                buffer, address = arguments = _new_arguments(launch)
            pack(buffer, 8, *pointers)
            stream = stream or LEGACY_STREAM
            result = launch_kernel(
                function, blocks, 1, 1, threads, 1, 1, shared, stream, address, 0
            )
            idle.append(arguments)
            if result[0]:
                checked(result)

        return start

    def bind_series(self, series: Series) -> Start:
        in_turn = super().bind_series(series)
        if not (self._can_replay and replays.LEAST_NODES <= len(series) <= replays.MOST_NODES):
            return in_turn

        def start(key: tuple[Any, ...]) -> None:
            _, stream, pointers = key
            if graphs.being_captured(stream):
                in_turn(stream, pointers)
            elif not self.replays.launch(key, stream):
                in_turn(stream, pointers)
                # A graph would run on all of the device, though a green context has only a part.
                if self.replays.is_due(key) and self._is_in_our_context(stream):
                    self.replays.add(key, self._nodes(series, pointers))

        name = object()
        return lambda stream, pointers: self.in_context(
            start, (name, stream or LEGACY_STREAM, tuple(pointers))
        )

    def _is_in_our_context(self, stream: int) -> bool:
        return int(checked(driver.cuStreamGetCtx(stream))) == int(self._context)

    def _nodes(self, series: Series, pointers: Sequence[int]) -> Iterator[replays.Node]:
        for launch, places in series:
            buffer, address = _new_arguments(launch)
            buffer[1 : 1 + len(places)] = [pointers[k] for k in places]
            sizes = launch.tasks, 32 * launch.warps, launch.shared_bytes
            kind = launch.cooperative, launch.begins_early and self._can_overlap
            yield replays.Node(int(self._loaded[launch.source][0]), *sizes, address, *kind)

    def _load(self, source: Source) -> tuple[Any, int]:
        """Return a kernel and its largest block. It stays loaded, since a graph may refer to it."""
        with self._loading:
            missing = [x for x in (source, *self._pending) if x not in self._loaded]
            self._pending.clear()
            for each, code in cubins(missing, self.device.architecture).items():
                self._loaded[each] = self._function(code, each.entry)
            return self._loaded[source]

    def _function(self, code: bytes, entry: str) -> tuple[Any, int]:
        module = checked(driver.cuModuleLoadData(code))
        function = checked(driver.cuModuleGetFunction(module, entry.encode()))
        threads, static_bytes = (
            checked(driver.cuFuncGetAttribute(_function_attribute(name), function))
            for name in ("MAX_THREADS_PER_BLOCK", "SHARED_SIZE_BYTES")
        )
        limit = _function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        checked(driver.cuFuncSetAttribute(function, limit, self.device.shared_bytes - static_bytes))
        return function, threads

    def in_context(self, function: Callable[[Any], None], argument: Any) -> None:
        if driver.cuCtxGetCurrent()[1] == self._context:
            return function(argument)
        with self._made_current():
            return function(argument)

    @contextmanager
    def _made_current(self) -> Iterator[None]:
        checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            checked(driver.cuCtxPopCurrent())


def _launch_cooperative(*arguments: Any) -> Any:
    """It lacks the last argument of `cuLaunchKernel`."""
    return driver.cuLaunchCooperativeKernel(*arguments[:-1])


def _early_launcher(blocks: int, threads: int, shared: int) -> Callable[..., Any]:
    """Return a stand-in for `cuLaunchKernel` that makes a programmatic dependent launch."""

    @lru_cache(maxsize=8)
    def config_for(stream: int) -> Any:
        config, attribute = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        attribute.id = (
            driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        )
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes, config.hStream = shared, driver.CUstream(stream)
        config.attrs, config.numAttrs = [attribute], 1
        return config

    def launch(function: Any, *others: int) -> Any:
        return driver.cuLaunchKernelEx(config_for(others[-3]), function, others[-2], 0)

    return launch


def _new_arguments(launch: Launch) -> tuple[Any, int]:
    """The first word is the driver's list of parameters, and points at the one that follows."""
    buffer = (ctypes.c_int64 * (1 + launch.pointers + len(launch.sizes)))()
    address = ctypes.addressof(buffer)
    buffer[:] = [address + 8, *[0] * launch.pointers, *launch.sizes]
    return buffer, address


def _attribute(index: int, name: str) -> int:
    checked(driver.cuInit(0))
    code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(code, checked(driver.cuDeviceGet(index)))))


def _function_attribute(name: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
