"""Describes and allocates torch tensors."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import array_api_compat.torch
import torch

from ..core.backend import Backend, Kernels
from ..core.errors import LinAlgError
from ..core.types import Array, Layout, Shape, dense_strides, pointer_alignment
from ..cpu import availability as cpu
from ..cuda import availability as cuda
from .factors import TorchDrivers, TorchFactors
from .routines import TorchRoutines, autocasts
from .tracing import forward_mode_is_on, has_values, is_traced, is_tracked

_autocast_is_on = torch._C._is_any_autocast_enabled


class TorchLinAlgError(LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """A `LinAlgError` that torch's users catch too."""


class TorchBackend(Backend):
    name = "torch"
    xp = array_api_compat.torch
    error_type = TorchLinAlgError

    def __init__(self) -> None:
        super().__init__()
        self.factors, self.drivers = TorchFactors(self), TorchDrivers(self)
        self.routines = TorchRoutines(self)

    def signature(self, x: Array) -> Hashable:
        if x.layout is not torch.strided or x.is_nested:
            return None  # No plan is ever stored for it, since `describe` refuses it.
        if is_traced(x):
            return self.describe(x), self.default_float(), forward_mode_is_on()
        return (
            x.shape,
            x.stride(),
            x.dtype,
            x.device,
            x.data_ptr() & 15,
            x.is_conj(),
            x.is_neg(),
            x.requires_grad and torch.is_grad_enabled(),
            _autocast_is_on(),
            torch.get_default_dtype(),
        )

    def describe(self, x: Array) -> Layout:
        if x.is_nested:
            raise TypeError("needs a dense tensor, but got a nested one. Pad it or unbind it.")
        if x.layout is not torch.strided:
            raise TypeError(f"needs a dense tensor, but got {x.layout}. Call its to_dense method.")
        layout = Layout(
            tuple(map(int, x.shape)),
            tuple(map(int, x.stride())),
            self.dtype_name(x.dtype),
            str(x.device),
            autocast=autocasts(x),
        )
        if is_traced(x):
            reason = "torch must see the operations on a traced, dual or subclassed tensor"
            return layout._replace(library_only=reason, concrete=has_values(x))
        return layout._replace(
            alignment=pointer_alignment(x.data_ptr()),
            conjugated=x.is_conj(),
            addressable=not x.is_neg(),
            library_only="the tensor needs a gradient" if is_tracked(x) else "",
        )

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def default_float(self) -> str:
        return self.dtype_name(torch.get_default_dtype())

    def can_read(self, x: Array) -> bool:
        return x.is_cpu and has_values(x)

    def is_tracked(self, x: Array) -> bool:
        return is_tracked(x)

    def scope(self, device: str) -> AbstractContextManager[object]:
        return nullcontext()

    def convert(self, x: Array, dtype: str) -> Array:
        return x.to(self.dtype(dtype)).resolve_neg()

    def finish(self, x: Array) -> Array:
        return x.contiguous().resolve_conj()

    def strides(self, x: Array) -> Shape:
        return tuple(x.stride())

    def detach(self, x: Array) -> Array:
        return x.detach()

    def kernels(self, device: str) -> Kernels | str:
        if device == "cpu":
            return cpu.kernels_or_warn(torch.get_num_threads)
        if not device.startswith("cuda") or torch.version.cuda is None:
            return "our kernels need an NVIDIA GPU"
        cuda_major = int(torch.version.cuda.split(".")[0])
        return cuda.kernels_or_warn(torch.device(device).index, cuda_major)

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        element, place = self.dtype(dtype), torch.device(device)
        if place.type == "cuda" and torch.cuda.device_count() == 1:
            # What compiled graphs call, at a third of the cost. It takes no device.
            on_current_device = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
            return partial(on_current_device, shape, dense_strides(shape), element)
        return partial(torch.empty, shape, dtype=element, device=place)

    pointer: Any = staticmethod(torch.Tensor.data_ptr)

    def stream_getter(self, device: str) -> Callable[[], int]:
        if not device.startswith("cuda"):
            return super().stream_getter(device)
        # The public torch.cuda.current_stream takes longer than the launch does.
        return partial(torch._C._cuda_getCurrentRawStream, torch.device(device).index)

    def is_capturing(self, device: str) -> bool:
        return device.startswith("cuda") and torch.cuda.is_current_stream_capturing()

    def synchronize(self, device: str) -> None:
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)
