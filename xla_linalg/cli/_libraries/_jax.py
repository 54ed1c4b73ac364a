"""JAX, through which every call is jitted."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

from ._numpy import Library


class Jax(Library):
    name = "jax"
    is_eager = False
    differentiates = True

    def __init__(self, device: str) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The GPU is shared.
        super().__init__(device)
        self.module.config.update("jax_enable_x64", True)
        self.module.config.update("jax_default_matmul_precision", "highest")

    def has_device(self) -> bool:
        try:
            return bool(self.module.devices(self.device))
        except RuntimeError:
            return False

    def put(self, x: NDArray[Any]) -> Array:
        return self.module.device_put(x, self.module.devices(self.device)[0])

    def copier(self, x: Array) -> Callable[[Array], Array]:
        copy: Callable[[Array], Array] = self.module.numpy.copy
        return copy

    def device_name(self) -> str:
        device = self.module.devices(self.device)[0]
        return super().device_name() if self.device == "cpu" else str(device.device_kind)

    def blocking(self, function: Callable[..., Any], *operands: Array) -> Callable[[], Any]:
        jitted = self.module.jit(function)

        def call() -> Any:
            result = jitted(*operands)
            # One program makes all the outputs, so they are ready together.
            (result[0] if isinstance(result, tuple | list) else result).block_until_ready()
            return result

        return call

    def with_gradients(
        self, function: Callable[..., Any], places: Sequence[int]
    ) -> Callable[..., Any]:
        def forward(*operands: Array) -> tuple[list[Array], tuple[Array, ...]]:
            returned = function(*operands)
            results = returned if isinstance(returned, tuple) else (returned,)
            return [results[place] for place in places], results

        def both_passes(*operands: Array) -> tuple[Array, ...]:
            used, pull_back, results = self.module.vjp(forward, *operands, has_aux=True)
            # Its complex gradients are the conjugates of torch's.
            return *results, *(g.conj() for g in pull_back([y.conj() for y in used]))

        return both_passes

    def trainer(self, function: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
        gradients = self.module.grad(lambda *operands: function(*operands)[0].sum(), places)
        return lambda *operands: [g.conj() for g in gradients(*operands)]

    def planned_bytes(self, function: Callable[..., Any], *operands: Array) -> int | None:
        sizes = self.module.jit(function).lower(*operands).compile().memory_analysis()
        return int(sizes.temp_size_in_bytes + sizes.output_size_in_bytes) if sizes else None

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        return None  # Its allocator's peak cannot be reset.
