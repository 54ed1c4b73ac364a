"""Describes and allocates NumPy arrays."""

import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import array_api_compat.numpy
import numpy as np

from ..core import reentrancy
from ..core.backend import Backend, Kernels
from ..core.fallback.sums import LONGEST_RUNNING_SUM
from ..core.types import Array, Axes, Layout, Shape, describe_strided
from ..cpu import availability as cpu
from ..cpu.lapack.library import NUMPYS
from ..cpu.threads import default_thread_limit
from .routines import NumpyDrivers, NumpyFactors, NumpyRoutines

# `PyArray_DATA`, which every extension module compiles in, reads the field after the object's
# header. Each way to ask from Python takes a microsecond, and a small call asks five times.
_DATA_FIELD = object.__basicsize__
_read_address = ctypes.c_size_t.from_address


class NumpyBackend(Backend):
    name = "numpy"
    xp = array_api_compat.numpy
    has_scalars = True

    def __init__(self) -> None:
        super().__init__()
        self.factors, self.routines = NumpyFactors(self), NumpyRoutines(self, np)
        self.drivers = NumpyDrivers(self.factors)

    def signature(self, arrays: Sequence[Array]) -> Hashable:
        key: tuple[object, ...] = ()
        for x in arrays:
            key += x.__class__, x.shape, x.strides, x.dtype, self.pointer(x) & 15
        return key

    def describe(self, x: Array) -> Layout:
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError("needs a plain array, but got a masked one. Call its filled method.")
        return describe_strided(x, self.pointer(x), "cpu")

    def dtype_name(self, dtype: Any) -> str:
        return str(np.dtype(dtype).name)

    def can_read(self, x: Array) -> bool:
        return True

    def is_plain(self, x: Array) -> bool:
        return type(x) is np.ndarray

    def frobenius(self, x: Array) -> Array:
        if x.flags.c_contiguous:  # Each dot product has a fixed cost.
            entries = x.reshape(*x.shape[:-2], -1)
            return np.sqrt(np.vecdot(entries, entries).real)
        return np.sqrt(np.vecdot(x, x).real.sum(axis=-1))

    def norm_bounds(self, x: Array) -> tuple[float, float]:
        if x.ndim == 2:
            entries = x.ravel("K")
            norm = math.sqrt(np.vdot(entries, entries).real)
            return norm, norm
        norms = self.frobenius(x)
        return float(norms.min()), float(norms.max())

    def adds_in_pairs(self, x: Array, axes: Axes) -> bool:
        return x.flags.c_contiguous and all(axis % x.ndim >= x.ndim - len(axes) for axis in axes)

    def longest_vecdot(self, a: Array, b: Array) -> float:
        # Over adjacent entries, the BLAS keeps a running sum in each lane of several registers.
        adjacent = a.strides[-1] == b.strides[-1] == a.itemsize
        return LONGEST_RUNNING_SUM * (16 if adjacent else 1)

    def scope(self, device: str) -> AbstractContextManager[object]:
        return reentrancy.guarding(np.errstate(all="ignore"))

    def adopt(self, x: Array) -> Array:
        return np.asarray(x)

    to_numpy = adopt

    def convert(self, x: Array, dtype: str) -> Array:
        x = np.asarray(x, dtype)
        return x if self.describe(x).addressable else x.copy()

    def finish(self, x: Array) -> Array:
        if not x.ndim:
            return x[()]  # A scalar, as NumPy's own functions return.
        return x if x.flags.c_contiguous and x.flags.writeable else x.copy()

    def strides(self, x: Array) -> Shape:
        return tuple(x.strides)

    def kernels(self, device: str) -> Kernels | str:
        return cpu.kernels_or_warn(default_thread_limit, NUMPYS)

    def allocator(self, shape: Shape, dtype: str, device: str) -> Callable[[], Array]:
        return partial(np.empty, shape, dtype)

    @staticmethod
    def pointer(x: Array) -> int:
        if isinstance(x, np.ndarray):
            return _read_address(id(x) + _DATA_FIELD).value
        return int(x.__array_interface__["data"][0])
