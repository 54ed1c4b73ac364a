"""Describes and allocates CuPy arrays."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import attrgetter, methodcaller
from types import SimpleNamespace
from typing import Any

import cupy
from cupy.cuda import Device, Event, Stream, alloc, get_current_stream, runtime
from cupy_backends.cuda.stream import get_default_stream_ptr

from ..core import reentrancy
from ..core.backend import Backend, Kernels
from ..core.types import Array, Layout, Runner, Shape, describe_strided
from ..cuda.availability import kernels_or_warn
from ..cuda.side_streams import SideStreams
from ..cuda.stream_order import after_the_last_call
from .graph_memory import safe_in_graphs
from .namespace import XP
from .routines import CupyFactors, CupyRoutines


class CupyBackend(Backend):
    name = "cupy"
    xp = XP

    def __init__(self) -> None:
        super().__init__()
        self.factors = CupyFactors(self)
        self.routines = CupyRoutines(self)

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        key: tuple[object, ...] = ()
        for x in arrays:
            memory = x.data
            key += x.shape, x.strides, x.dtype, memory.device_id, memory.ptr & 15
        return key

    def describe(self, x: Array) -> Layout:
        return describe_strided(x, x.data.ptr, f"cuda:{x.data.device_id}")

    def dtype_name(self, dtype: Any) -> str:
        return str(cupy.dtype(dtype).name)

    def dtype(self, name: str) -> Any:
        return cupy.dtype(name)

    def is_plain(self, x: Array) -> bool:
        return type(x) is cupy.ndarray

    def scope(self, device: str) -> AbstractContextManager[object]:
        return reentrancy.guarding(Device(_index(device)))

    def to_numpy(self, x: Array) -> Array:
        return x.get()

    def convert(self, x: Array, dtype: str) -> Array:
        if not self.describe(x).addressable:  # CuPy's own kernels would fault on it.
            x = x[..., None].view(cupy.uint8).copy().view(x.dtype)[..., 0]
        return x.astype(dtype, copy=False)

    def finish(self, x: Array) -> Array:
        return x if x.flags.c_contiguous else x.copy()

    def strides(self, x: Array) -> Shape:
        return tuple(x.strides)

    def stack_key(self, x: Array) -> Hashable:
        is_usual = self.is_plain(x) and self.describe(x).addressable
        return (x.shape, x.dtype, x.data.device_id) if is_usual else None

    def stack(self, arrays: Sequence[Array]) -> Array:
        """CuPy's own sends a table of pointers from the host, which a graph cannot capture."""
        stack = cupy.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
        for k, x in enumerate(arrays):
            stack[k] = x
        return stack

    def side_streams(self, device: str) -> SideStreams | None:
        return None if isinstance(self.kernels(device), str) else _side_streams(self, device)

    def kernels(self, device: str) -> Kernels | str:
        if runtime.is_hip:
            return "our kernels need an NVIDIA GPU"
        return kernels_or_warn(_index(device), runtime.runtimeGetVersion() // 1000)

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        index, element = _index(device), cupy.dtype(dtype)
        if runtime.getDeviceCount() == 1:
            return partial(cupy.ndarray, shape, element)

        def allocate() -> Array:
            if runtime.getDevice() == index:
                return cupy.ndarray(shape, element)
            with Device(index):
                return cupy.ndarray(shape, element)

        return allocate

    def scratch_allocator(self, size: int, device: str) -> Callable[[], Array]:
        if runtime.getDeviceCount() > 1:
            return super().scratch_allocator(size, device)
        return lambda: SimpleNamespace(data=alloc(size))  # An array takes twice as long.

    pointer: Any = attrgetter("data.ptr")

    def stream_getter(self, device: str) -> Callable[[], int]:
        # With CUPY_CUDA_PER_THREAD_DEFAULT_STREAM, the null stream stands for the thread's own.
        index, default = _index(device), get_default_stream_ptr()
        return lambda: get_current_stream(index).ptr or default

    def safe_in_graphs(self, run: Runner, device: str) -> Runner:
        return run if runtime.is_hip else safe_in_graphs(run, _index(device))

    def ordered_across_streams(self, run: Runner, device: str) -> Runner:
        stream = partial(get_current_stream, _index(device))
        event = partial(Event, disable_timing=True)
        return after_the_last_call(run, self, device, stream, event)

    def is_capturing(self, device: str) -> bool:
        stream = get_current_stream(_index(device))
        return bool(stream.ptr and not runtime.is_hip and stream.is_capturing())

    def synchronize(self, device: str) -> None:
        Device(_index(device)).synchronize()


@cache
def _side_streams(backend: CupyBackend, device: str) -> SideStreams:
    return SideStreams(
        backend,
        device,
        current=partial(get_current_stream, _index(device)),
        new=partial(Stream, non_blocking=True),
        entered=lambda stream: stream,
        recorded=methodcaller("record"),
        handle=attrgetter("ptr"),
    )


def _index(device: str) -> int:
    return int(device.partition(":")[2])
