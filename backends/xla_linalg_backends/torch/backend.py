"""Describes and allocates torch tensors."""

import cmath
import ctypes
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial, reduce
from operator import attrgetter, or_
from typing import Any

import array_api_compat.torch
import torch

from ..core import reentrancy
from ..core.backend import Backend, Kernels
from ..core.errors import LinAlgError
from ..core.operation import Operation
from ..core.plan.planner import Plan
from ..core.types import (
    Array,
    Axes,
    Layout,
    Options,
    Runner,
    Shape,
    dense_strides,
    pointer_alignment,
)
from ..cpu import availability as cpu
from ..cpu.lapack.library import Lapack
from ..cuda import availability as cuda
from ..cuda.side_streams import SideStreams
from ..cuda.stream_order import after_the_last_call
from . import _compat
from ._compat import autocast_is_on, is_batched_gradient
from .factors import TorchFactors
from .guards import keep, recall
from .namespaces import FOR_DERIVATIVES
from .routines import TorchRoutines, autocasts
from .tracing import PLAIN_TYPES, beneath, has_pointer, is_plain, is_watched, sizes

_LAPACK = Lapack(_compat.EXTENSION_MODULE, "{}_64_", widens=False, has_openmp=True)  # MKL


class TorchLinAlgError(LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """A `LinAlgError` that torch's users catch too."""


class TorchBackend(Backend):
    name = "torch"
    xp = array_api_compat.torch
    derivative_xp = FOR_DERIVATIVES
    error_type = TorchLinAlgError

    def __init__(self) -> None:
        super().__init__()
        self.factors = TorchFactors(self)
        self.routines = TorchRoutines(self, torch)
        self._recorders: dict[str, Backend] = {}

    def plan(
        self, operation: Operation, arrays: Sequence[Array], options: Options, caller: str
    ) -> Plan:
        name = operation, options, caller
        plan: Plan | None = recall(self.planner, name, arrays)
        if plan is None:
            if is_watched(arrays):
                plan = self.recorder(caller).planner.plan(operation, arrays, options)
                plan = plan._replace(reports=True)
            else:
                plan = self.planner.plan(operation, arrays, options)
            keep(self.planner, name, arrays, plan)
        return plan

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        key: tuple[object, ...] = autocast_is_on(), torch.get_default_dtype()
        for x in arrays:
            if x.layout is not torch.strided or x.is_nested:
                return None  # No plan is ever stored for it, since `describe` refuses it.
            key += (
                x.shape,
                x.stride(),
                x.dtype,
                x.device,
                x.data_ptr() & 15,
                x.is_conj(),
                x.is_neg(),
            )
        return key

    def matcher(self, arrays: Sequence[Array]) -> Callable[[Sequence[Array]], bool]:
        """It also tells which of them need a gradient, and which are not plain tensors."""
        ids = [*map(id, arrays)]
        if len({*ids}) < len(ids):  # torch's test refuses a tensor that comes twice.
            each = [self.matcher([x]) for x in arrays]
            return lambda others: all(test([x]) for test, x in zip(each, others, strict=True))
        are_alike, pointer = _compat.tensor_guard(arrays), self.pointer
        offsets = [pointer(x) & 15 for x in arrays]
        if arrays and not any(offsets):  # This usual case takes half as long.
            return lambda others: are_alike(*others) and not reduce(or_, map(pointer, others)) & 15
        return lambda others: are_alike(*others) and [pointer(x) & 15 for x in others] == offsets

    def describe(self, x: Array) -> Layout:
        if x.is_nested:
            raise TypeError("needs a dense tensor, but got a nested one. Pad it or unbind it.")
        if x.layout is not torch.strided:
            raise TypeError(f"needs a dense tensor, but got {x.layout}. Call its to_dense method.")
        return Layout(
            sizes(x.shape),
            sizes(x.stride()),
            self.dtype_name(x.dtype),
            str(x.device),
            pointer_alignment(x.data_ptr() if has_pointer(x) else x.element_size()),
            conjugated=x.is_conj(),
            addressable=not x.is_neg(),
            autocast=autocasts(x),
        )

    def dtype_name(self, dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    def default_float(self) -> str:
        return self.dtype_name(torch.get_default_dtype())

    def can_read(self, x: Array) -> bool:
        return bool(x.is_cpu)

    is_plain: Any = staticmethod(is_plain)

    def is_zero(self, codes: Array) -> bool:
        """For a few, torch's `any` takes as long as the kernel that wrote them."""
        codes, size = codes.contiguous(), codes.nbytes
        return ctypes.string_at(codes.data_ptr(), size) == bytes(size)

    def frobenius(self, x: Array) -> Array:
        if x.is_complex():  # The norm of complex entries takes a square root for each.
            return torch.linalg.vector_norm(torch.view_as_real(x.resolve_conj()), dim=(-3, -2, -1))
        return torch.linalg.vector_norm(x, dim=(-2, -1))

    def norm_bounds(self, x: Array) -> tuple[float, float]:
        return self.bounds(self.frobenius(x))

    def is_finite(self, x: Array) -> bool:
        return cmath.isfinite(x.sum().item())

    def bounds(self, x: Array) -> tuple[float, float]:
        if x.numel() == 1:
            return (value := x.item()), value
        least, greatest = x.aminmax()
        return least.item(), greatest.item()

    is_watched: Any = staticmethod(is_watched)

    def adds_in_pairs(self, x: Array, axes: Axes) -> bool:
        return True

    def recorder(self, caller: str) -> Backend:
        if caller not in self._recorders:
            from .recorder import TorchRecorder  # It registers our operators, which takes a while.

            self._recorders[caller] = TorchRecorder(caller)
        return self._recorders[caller]

    in_backward_pass: Any = staticmethod(_compat.in_backward_pass)
    beneath: Any = staticmethod(beneath)

    def detach(self, x: Array) -> Array:
        # The older vmap cannot detach. Its tensors only reach operations with no derivative.
        return x if is_batched_gradient(x) else x.detach()

    def scope(self, device: str) -> AbstractContextManager[object]:
        return reentrancy.guard_if_needed()

    def to_numpy(self, x: Array) -> Array:
        return x.numpy(force=True)

    def convert(self, x: Array, dtype: str) -> Array:
        return x.to(self.dtype(dtype)).resolve_neg()

    def finish(self, x: Array) -> Array:
        return x.contiguous().resolve_conj()

    def strides(self, x: Array) -> Shape:
        return tuple(x.stride())

    def stack_key(self, x: Array) -> Hashable:
        if type(x) not in PLAIN_TYPES or x.layout is not torch.strided or x.is_nested:
            return None
        return x.shape, x.dtype, x.device, x.requires_grad

    def stack(self, arrays: Sequence[Array]) -> Array:
        return torch.stack([*arrays])

    def unstack(self, x: Array) -> Sequence[Array]:
        if not x.requires_grad:
            return tuple(x.unbind())
        # Autograd refuses writes to the views of `unbind`. No backward pass reads this copy.
        return [part.squeeze(0) for part in x.clone().unsafe_split(1)]

    def side_streams(self, device: str) -> SideStreams | None:
        has_driver = device.startswith("cuda") and not isinstance(self.kernels(device), str)
        return _side_streams(self, device) if has_driver else None

    def kernels(self, device: str) -> Kernels | str:
        if device == "cpu":
            return cpu.kernels_or_warn(torch.get_num_threads, _LAPACK)
        if not device.startswith("cuda") or torch.version.cuda is None:
            return "our kernels need an NVIDIA GPU"
        cuda_major = int(torch.version.cuda.split(".")[0])
        return cuda.kernels_or_warn(torch.device(device).index, cuda_major)

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        element, place = self.dtype(dtype), torch.device(device)
        if place.type == "cpu" or (place.type == "cuda" and torch.cuda.device_count() == 1):
            # It costs a third of `torch.empty`, but takes no device.
            return partial(_compat.allocator(place.type), shape, dense_strides(shape), element)
        return partial(torch.empty, shape, dtype=element, device=place)

    pointer: Any = staticmethod(torch.Tensor.data_ptr)

    def stream_getter(self, device: str) -> Callable[[], int]:
        if not device.startswith("cuda"):
            return super().stream_getter(device)
        # The public torch.cuda.current_stream takes longer than the launch does.
        return partial(_compat.raw_stream_getter(), torch.device(device).index)

    def ordered_across_streams(self, run: Runner, device: str) -> Runner:
        stream = partial(torch.cuda.current_stream, device)
        return after_the_last_call(run, self, device, stream, torch.cuda.Event)

    def is_capturing(self, device: str) -> bool:
        if not device.startswith("cuda"):
            return False
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def synchronize(self, device: str) -> None:
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)


@cache
def _side_streams(backend: TorchBackend, device: str) -> SideStreams:
    return SideStreams(
        backend,
        device,
        current=partial(torch.cuda.current_stream, device),
        new=partial(torch.cuda.Stream, device),
        entered=torch.cuda.stream,
        recorded=torch.cuda.Stream.record_event,
        handle=attrgetter("cuda_stream"),
    )
