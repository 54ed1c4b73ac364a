"""torch, on the CPU or a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

from ._numpy import Library


class Torch(Library):
    name = "torch"
    differentiates = True

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._on_gpu = device == "cuda"
        if self._on_gpu and self.has_device():
            self.module.set_float32_matmul_precision("highest")

    def has_device(self) -> bool:
        return not self._on_gpu or bool(self.module.cuda.is_available())

    def device_name(self) -> str:
        return str(self.module.cuda.get_device_name()) if self._on_gpu else super().device_name()

    def put(self, x: NDArray[Any]) -> Array:
        return self.module.from_numpy(x).to(self.device)

    def get(self, x: Array) -> NDArray[Any]:
        return np.asarray(x.numpy(force=True))

    def copier(self, x: Array) -> Callable[[Array], Array]:
        copy: Callable[[Array], Array] = type(x).clone
        return copy

    def synchronizer(self) -> Callable[[], object]:
        if not self._on_gpu:
            return super().synchronizer()
        synchronize: Callable[[], object] = self.module.cuda.current_stream().synchronize
        return synchronize

    def with_gradients(
        self, function: Callable[..., Any], places: Sequence[int]
    ) -> Callable[..., Any]:
        pivot_dtype = self.module.int32

        def both_passes(*operands: Array) -> tuple[Array, ...]:
            given = [x.detach().requires_grad_(x.dtype != pivot_dtype) for x in operands]
            leaves = [x for x in given if x.requires_grad]
            returned = function(*given)
            results = returned if isinstance(returned, tuple) else (returned,)
            used = [results[place] for place in places]
            # Handing a GPU's backward pass to another thread can take longer than the pass does.
            with self.module.autograd.set_multithreading_enabled(False):
                return *results, *self.module.autograd.grad(used, leaves, used)

        return both_passes

    def trainer(self, function: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
        autograd = self.module.autograd

        def gradients(*operands: Array) -> Any:
            given = [
                x.detach().requires_grad_() if k in places else x for k, x in enumerate(operands)
            ]
            with autograd.set_multithreading_enabled(False):
                return autograd.grad(function(*given)[0].sum(), [given[k] for k in places])

        return gradients

    def replayer(self, function: Callable[..., Any]) -> Callable[..., Any]:
        graph, results = self.module.cuda.CUDAGraph(), list[Array]()

        def replay(*operands: Array) -> list[Array]:
            if not results:
                function(*operands)
                with self.module.cuda.graph(graph):
                    results.extend(function(*operands))
            graph.replay()
            return results

        return replay

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        if not self._on_gpu:
            return None  # Its CPU allocator keeps no statistics.
        cuda = self.module.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        call()
        return int(cuda.max_memory_allocated() - before)

    def release_memory(self) -> None:
        if self._on_gpu:
            self.module.cuda.empty_cache()
