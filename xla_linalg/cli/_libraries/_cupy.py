"""CuPy."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xla_linalg_backends.core.types import Array

from ._numpy import Library


class CuPy(Library):
    name = "cupy"

    def __init__(self, device: str) -> None:
        os.environ["CUPY_TF32"] = "0"
        super().__init__(device)

    def has_device(self) -> bool:
        return bool(self.module.cuda.is_available())

    def device_name(self) -> str:
        runtime = self.module.cuda.runtime
        return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())

    def put(self, x: NDArray[Any]) -> Array:
        return self.module.asarray(x, blocking=True)

    def get(self, x: Array) -> NDArray[Any]:
        return np.asarray(x.get())

    def synchronizer(self) -> Callable[[], object]:
        synchronize: Callable[[], object] = self.module.cuda.get_current_stream().synchronize
        return synchronize

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        changes = [0]  # The pool keeps no peak, but reports each change to a hook.

        class Recorder(self.module.cuda.MemoryHook):  # type: ignore[misc,name-defined]
            name = "xla_linalg"

            def malloc_postprocess(self, mem_size: int, **_: int) -> None:
                changes.append(mem_size)

            def free_postprocess(self, mem_size: int, **_: int) -> None:
                changes.append(-mem_size)

        with Recorder():
            call()
        return int(np.cumsum(changes).max())

    def release_memory(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()
