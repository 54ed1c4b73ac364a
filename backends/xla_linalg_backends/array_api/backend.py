"""Describes the arrays of a library that is known only through the standard."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..core import reentrancy
from ..core.backend import Backend, Kernels
from ..core.dtypes import SUPPORTED
from ..core.types import Array, Layout
from .routines import ArrayApiDrivers, ArrayApiFactors, ArrayApiRoutines


class _Namespace:
    """The library's, with what an older version of the standard or a 32-bit device lacks."""

    broadcast_shapes = staticmethod(np.broadcast_shapes)

    def __init__(self, library: Any, index: Any) -> None:
        self._library, self.int64 = library, index

    def __getattr__(self, name: str) -> Any:
        if name == "linalg" and not hasattr(self._library, name):
            raise NotImplementedError(
                f"{self.__name__} has no linalg extension. Convert to NumPy, torch or CuPy arrays."
            )
        return getattr(self._library, name)


class ArrayApiBackend(Backend):
    def __init__(self, library: Any, is_lazy: bool, real: Any, index: Any) -> None:
        super().__init__()
        self.library, self.name, self.xp = library, library.__name__, _Namespace(library, index)
        self.is_lazy, self._real = is_lazy, real
        self.factors, self.drivers = ArrayApiFactors(self), ArrayApiDrivers(self)
        self.routines = ArrayApiRoutines(self)

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        return tuple((tuple(x.shape), x.dtype) for x in arrays)

    def describe(self, x: Array) -> Layout:
        if any(size is None for size in x.shape):
            raise ValueError(f"needs known sizes, but got shape {x.shape}.")
        # The standard does not say where a device is, so a readable array counts as on the CPU.
        device = "lazy" if self.is_lazy else "cpu"
        return Layout(tuple(x.shape), self.strides(x), self.dtype_name(x.dtype), device)

    def dtype(self, name: str) -> Any:
        return getattr(self.library, name)

    def dtype_name(self, dtype: Any) -> str:
        names = (name for name in SUPPORTED if hasattr(self.library, name))
        return next((name for name in names if self.dtype(name) == dtype), str(dtype))

    def default_float(self) -> str:
        return self.dtype_name(self._real)

    def scope(self, device: str) -> AbstractContextManager[object]:
        return reentrancy.guarding(np.errstate(all="ignore"))  # Many compute with NumPy.

    def kernels(self, device: str) -> Kernels | str:
        return "the library's own functions run, and we cannot know that they do not wait"
