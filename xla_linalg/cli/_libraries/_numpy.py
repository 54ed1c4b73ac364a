"""NumPy and SciPy."""

import os
import platform
import tracemalloc
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array


class Library:
    """NumPy, and the interface that the others override."""

    name = "numpy"
    is_backend = True  # xla_linalg takes its arrays
    is_eager = True  # It needs no compiler for each new shape.
    differentiates = False

    def __init__(self, device: str) -> None:
        self.device = device
        self.module: Any = import_module(self.name)

    def has_device(self) -> bool:
        return self.device == "cpu"

    def device_name(self) -> str:
        return f"{platform.machine()} CPU, {os.cpu_count()} cores"

    def put(self, x: NDArray[Any]) -> Array:
        return x

    def get(self, x: Array) -> NDArray[Any]:
        return np.asarray(x)

    def copier(self, x: Array) -> Callable[[Array], Array]:
        copy: Callable[[Array], Array] = type(x).copy
        return copy

    def synchronizer(self) -> Callable[[], object]:
        """Return the cheapest call that waits for the queued work."""
        return lambda: None

    def blocking(self, function: Callable[..., Any], *operands: Array) -> Callable[[], Any]:
        """Return a call that gives the function's result once it is computed."""
        synchronize = self.synchronizer()

        def call() -> Any:
            result = function(*operands)
            synchronize()
            return result

        return call

    def with_gradients(
        self, function: Callable[..., Any], places: Sequence[int]
    ) -> Callable[..., Any]:
        """Return a function that gives the results, and then a gradient for each operand.

        The loss is half the sum of the squares of the results in these places. Each is then its
        own gradient, so the loss adds no work.
        """
        raise TypeError(f"{self.name} has no gradients")

    def trainer(self, function: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
        """Return a function that differentiates the first result's sum by these operands."""
        raise TypeError(f"{self.name} has no gradients")

    def replayer(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that captures its first call in a CUDA graph, and replays that."""
        raise TypeError(f"the benchmark captures no graphs through {self.name}")

    def planned_bytes(self, function: Callable[..., Any], *operands: Array) -> int | None:
        """Return the memory that a compiler sets aside for a call, if there is one."""
        return None

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        """Return the most memory that the call holds at once, if it can be known."""
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def release_memory(self) -> None:
        """Give cached memory back, for the other libraries to use."""


class SciPy(Library):
    name = "scipy"
    is_backend = False

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        return None  # Tracing slows its Python loops several times over.
